"""The tables `[model]` and `[validation]` of a recipe."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from oceangrid.config.parsing import PathSetting, Section, parse_settings, to_lower_case
from oceangrid.methods.base import Method
from oceangrid.methods.pretrained.prior import parse_prior_setting
from oceangrid.methods.registry import DEFAULT, find_method
from oceangrid.validation.splits import BLOCK_KM, Split


class ModelConfig(Section):
    """The method or a trained model. Any other key is a setting of the method."""

    model_config = ConfigDict(extra="allow")
    method: Annotated[str | None, BeforeValidator(to_lower_case)] = Field(
        default=None, description=f'The name of the method; by default "{DEFAULT}".'
    )
    trained: PathSetting | None = Field(
        default=None,
        description="An output, version or saved model whose model is used without training.",
    )

    retrain: Annotated[str, BeforeValidator(to_lower_case)] = Field(
        default="always",
        description='Whether changed tracks retrain the model: "always", "never", or only after '
        'the model has reached an age in days, such as "30d".',
    )

    @model_validator(mode="before")
    @classmethod
    def _locate_prior(cls, given: Any, info: ValidationInfo) -> Any:
        if not (isinstance(given, Mapping) and "prior" in given):
            return given
        base, _ = info.context or (None, {})
        return dict(given) | {"prior": parse_prior_setting(given["prior"], base)}

    @field_validator("retrain")
    @classmethod
    def _validate_retrain(cls, rule: str) -> str:
        if not re.fullmatch(r"always|never|\d{1,5}d", rule):
            raise ValueError('should be "always", "never", or days such as "30d"')
        return rule

    @property
    def max_model_age_days(self) -> float:
        """The age up to which a model is reused when the tracks change."""
        special_values = {"always": 0, "never": math.inf}
        return (
            special_values[self.retrain]
            if self.retrain in special_values
            else int(self.retrain[:-1])
        )

    def build_method(self, saved: Method | None = None) -> Method:
        """Build the method. Its settings override those of a `saved` one."""
        settings_type = find_method(self.method or DEFAULT) if saved is None else type(saved)
        settings = ({} if saved is None else saved.model_dump()) | (self.model_extra or {})
        return parse_settings(
            settings_type, settings, ("model",), extra_keys=("method", "trained", "retrain")
        )


class ValidationConfig(Section):
    """Which ship data is withheld to score the method."""

    split: Annotated[Literal[Split, "none"], BeforeValidator(to_lower_case)] = Field(
        default="blocks",
        description='How points are withheld for scoring: "blocks", "cruises", "stratified", '
        '"random" or "none".',
    )
    refit: bool | None = Field(
        default=None,
        description="Whether to train again on all points after scoring. By default true, except "
        "for `densenet`, `cnn` and `mlp`, and for a job so large that it trains on a sample.",
    )
    folds: int = Field(
        default=5,
        ge=2,
        le=100,
        description="Fold count; 1/`folds` of the points form the test set.",
    )
    block_km: float = Field(
        default=BLOCK_KM, gt=0, description='Side of a block of the "blocks" split, in km.'
    )
    buffer_km: float = Field(
        default=0,
        ge=0,
        description="Points within this distance of a withheld point, in km, are excluded from "
        "training.",
    )
