"""The stored form of the MLP's parameters."""

import pytest
from pydantic import ValidationError

from oceangrid.methods.mlp.parameters import MlpParameters

STORED = {
    "networks": ["coastal", "offshore"],
    "half_width": 2.5,
    "coastal history": [{"loss": 1.0, "check": 1.5}],
    "coastal reducible": False,
    "offshore history": [{"loss": 2.0, "check": 2.5}],
    "offshore reducible": True,
    "tables": {"editing": [{"stage": "as measured", "n": 3}]},
}


def test_format_1_keys_round_trip():
    parameters = MlpParameters.model_validate(STORED)
    assert parameters.networks["offshore"].bfloat16_allowed
    assert not parameters.networks["coastal"].bfloat16_allowed
    assert parameters.get_histories()["offshore"] == STORED["offshore history"]
    assert parameters.model_dump(mode="json") == STORED


@pytest.mark.parametrize(
    "changes",
    [
        {"networks": ["coastal"]},
        {"networks": ["coastal", "offshore", "pooled"]},
        {"coastal scale": 1},
    ],
)
def test_missing_or_unknown_zone_keys_are_rejected(changes):
    with pytest.raises(ValidationError):
        MlpParameters.model_validate(STORED | changes)
