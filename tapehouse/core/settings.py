"""The base of every group of settings."""

from pydantic import BaseModel, ConfigDict


class FrozenSettings(BaseModel):
    """An unknown name is an error. Its validator is built on first use, which keeps imports quick."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
