"""The stored parameters of `mlp`."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from oceangrid.methods.base import StoredParameters, TrainingHistory
from oceangrid.methods.paper_method import PaperParameters

type Zone = Literal["coastal", "offshore", "pooled"]


class ZoneParameters(StoredParameters):
    """The fitted values of one zone's network.

    Attributes
    ----------
    history : list of dict
        The training loss of each epoch, without and with the L2 penalty.
    bfloat16_allowed : bool
        Whether the network passed the bfloat16 tolerance test.
    """

    history: TrainingHistory
    bfloat16_allowed: bool = Field(alias="reducible")


class MlpParameters(PaperParameters):
    """The fitted values of `mlp`.

    Attributes
    ----------
    networks : dict of ZoneParameters
        By zone: "coastal" and "offshore", or only "pooled". The stored form is flat: `networks`
        lists the zones, and their values have keys such as "offshore history".
    """

    networks: dict[Zone, ZoneParameters]

    @model_validator(mode="before")
    @classmethod
    def _nest_zone_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not isinstance(values.get("networks"), list):
            return values
        networks: dict[str, dict[str, Any]] = {str(zone): {} for zone in values["networks"]}
        nested = {}
        for key, value in values.items():
            zone, _, name = key.partition(" ")
            if zone in networks:
                networks[zone][name] = value
            else:
                nested[key] = value
        return nested | {"networks": networks}

    @model_serializer(mode="wrap")
    def _flatten_zone_keys(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values = serialize(self)
        zone_values = {
            f"{zone} {name}": value
            for zone, network in values["networks"].items()
            for name, value in network.items()
        }
        return values | {"networks": list(self.networks)} | zone_values

    def get_histories(self) -> dict[str, TrainingHistory]:
        return {zone: network.history for zone, network in self.networks.items()}
