"""The settings of `oceangrid pretrain`."""

from pydantic import BaseModel, ConfigDict, Field

from oceangrid.methods.base import DEVICE_PATTERN


class PretrainSettings(BaseModel):
    """How a prior is trained. `oceangrid.pretrain` describes the fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    epochs: int = Field(default=12, ge=1)
    pairs: int = Field(default=12, ge=1, le=1000)
    batch: int = Field(default=8, ge=1, le=1024)
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: str = Field(default="auto", pattern=DEVICE_PATTERN)
