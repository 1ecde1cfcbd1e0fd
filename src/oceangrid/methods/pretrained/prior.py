"""A prior's weights and its record, and the directory that stores them."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import BeforeValidator, Field, ValidationError

from oceangrid.errors import ModelError, ParameterError
from oceangrid.methods.base import StoredParameters
from oceangrid.numerics.jit import Array
from oceangrid.storage.digests import compute_digest
from oceangrid.storage.path import StoragePath

DEFAULT_DIRECTORY = StoragePath.from_path(Path(__file__).parent / "default")
_RECORD_NAME = "prior.json"
_WEIGHTS_NAME = "weights.safetensors"


class PriorRecord(StoredParameters):
    """The content of prior.json.

    Attributes
    ----------
    architecture : int
        The version of the features and of the network.
    weights_sha256 : str
        The hash of weights.safetensors.
    half_width_factor : float
        What makes the network's half-widths cover 95% of the errors in the validation blocks.
    ratios : dict of str to float
        The geometric mean over those blocks of the RMSE over the reference's, by kind of pair.
    block_count, later_cell_count : int
        The size of the training data, the validation blocks included.
    settings : dict
        The settings of the training.
    """

    architecture: Literal[1] = 1
    weights_sha256: str
    half_width_factor: float = Field(gt=0)
    ratios: dict[str, float]
    block_count: int
    later_cell_count: int
    settings: dict[str, int | float]

    @property
    def digest(self) -> str:
        """A hash of the weights and their calibration."""
        return compute_digest(self.model_dump())


def encode_weights(weights: dict[str, Array]) -> bytes:
    """Encode weights as safetensors of float16."""
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(array, np.float16) for name, array in weights.items()}
    )


@dataclass(frozen=True, eq=False)
class Prior:
    """A trained prior: its `record`, and the network's `weights`."""

    record: PriorRecord
    weights: dict[str, Array]

    @classmethod
    def load(cls, directory: StoragePath) -> Self:
        """Read a directory that `save` wrote, or raise ModelError."""
        with directory.translate_read_errors(ModelError):
            text = (directory / _RECORD_NAME).read_optional_bytes()
            data = (directory / _WEIGHTS_NAME).read_optional_bytes()
        if text is None or data is None:
            raise ModelError(
                f"{directory} is not a prior: expected {_RECORD_NAME} and {_WEIGHTS_NAME}, as "
                "`oceangrid pretrain` writes them."
            )
        try:
            record = PriorRecord.model_validate_json(text)
        except ValidationError as error:
            raise ModelError(
                f"{directory / _RECORD_NAME} is damaged or from a later release: "
                f"{error.errors()[0]['msg']}."
            ) from None
        if hashlib.sha256(data).hexdigest() != record.weights_sha256:
            raise ModelError(
                f"{directory / _WEIGHTS_NAME} does not match its hash in {_RECORD_NAME}."
            )
        return cls(record, safetensors.numpy.load(data))

    def save(self, directory: StoragePath) -> None:
        """Write the weights, and then the record."""
        (directory / _WEIGHTS_NAME).write_bytes(encode_weights(self.weights))
        (directory / _RECORD_NAME).write_json(self.record.model_dump())


class PriorLocation(StoredParameters):
    """The directory of a prior, and the hash of its record, by which a changed one is noticed."""

    path: str
    digest: str


def parse_prior_setting(value: Any, base: StoragePath | None = None) -> Any:
    """Replace the path of a prior, which may be relative to `base`, by its `PriorLocation`."""
    if isinstance(value, str) and value.strip().lower() in ("default", "none"):
        return value.strip().lower()
    if isinstance(value, Mapping | PriorLocation):
        return value
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ParameterError(
            f'Invalid prior={value!r}: expected "default", "none" or the path of a directory.'
        )
    directory = StoragePath.from_path(value, base)
    if str(directory) != directory.url:
        raise ParameterError("The URL of `prior` contains credentials. Use the environment.")
    return {"path": directory.url, "digest": Prior.load(directory).record.digest}


type PriorSetting = Annotated[
    Literal["default", "none"] | PriorLocation,
    BeforeValidator(lambda value: parse_prior_setting(value)),
]


def load_prior(setting: PriorSetting) -> Prior | None:
    """Load the prior that a recipe names."""
    if isinstance(setting, PriorLocation):
        return Prior.load(StoragePath.from_path(setting.path))
    return Prior.load(DEFAULT_DIRECTORY) if setting == "default" else None
