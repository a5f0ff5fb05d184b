"""The settings of a replay: those of any run, the squeeze rules, and the policy that filters signals."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from tapehouse.backtest.settings import Settings
from tapehouse.core.settings import FrozenSettings
from tapehouse.trading.exit_plan import ExitRules

Action: TypeAlias = Literal["enter", "tighten", "invert", "veto"]

MAX_LIFE_MINUTES = 90 * 24 * 60
DEFAULT_LIFE_MINUTES = 240
DEFAULT_EXITS = {"hard_stop": 2, "trailing_take": 1, "staleness_since_profit": 1, "staleness_since_minutes": 120}
"""Used where no exit at all is set."""


class Squeeze(FrozenSettings):
    squeeze_policy: Literal["none", "ignore", "tighten", "veto", "invert"] = Field(
        default="none", description="What to do when the pressure against a signal reaches the threshold."
    )
    squeeze_threshold: float = Field(default=0.6, gt=0, le=1, description="A share of the window's volume.")
    cascade_window_minutes: int = Field(default=30, ge=1, le=1440, description="The window of the pressure.")
    tighten_factor: float = Field(default=0.5, gt=0, le=1, description="What `tighten` multiplies trailing_take by.")
    vol_z_threshold: float = Field(default=2, description="The volume z-score from which the regime is anomalous.")
    vol_baseline_window: int = Field(default=20, ge=2, le=240, description="The candles that it is measured against.")

    def action(self, is_squeezed: bool) -> Action:
        policy = self.squeeze_policy
        return "enter" if policy == "none" or policy == "ignore" or not is_squeezed else policy


class Rules(Squeeze, ExitRules):
    """All that is fitted, and that a signal is traded by."""

    stale_minutes: int = Field(default=DEFAULT_LIFE_MINUTES, gt=0, le=MAX_LIFE_MINUTES)

    def tightened(self) -> Self:
        return self.model_copy(
            update={"trailing_take": self.trailing_take and self.trailing_take * self.tighten_factor}
        )


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


class Policy(FrozenSettings):
    allow: Annotated[tuple[Literal["enter", "tighten", "invert"], ...], BeforeValidator(_listed)] = Field(
        default=("enter", "invert", "tighten"), description="The actions that may be taken."
    )
    min_risk_reward: float | None = Field(default=None, description="Drop a symbol whose fitted figure is lower.")
    rr_metric: Literal["mean", "p95", "p99"] = Field(default="mean", description="Which figure that is.")


class SignalSettings(Settings, Squeeze, Policy):
    size_pct: float = Field(default=10, gt=0, description="Each signal's size, as a share of the starting balance.")
    overlap: Literal[True] = True
    merge_minutes: int = Field(default=60, ge=0, description="Posts this soon after a like one are the same signal.")
    folds: int = Field(default=4, ge=2, le=20, description="The blocks of time that `fit` scores.")

    @model_validator(mode="after")
    def _has_no_gate(self) -> Self:
        if self.has_gate:
            raise ValueError("scoring, risk_engine and model size a strategy's entries, and do not apply to signals")
        return self

    @property
    def given_rules(self) -> dict[str, Any]:
        return self.model_dump(include=Rules.model_fields.keys() & self.model_fields_set)

    @property
    def policy(self) -> Policy:
        return Policy(**self.model_dump(include=set(Policy.model_fields)))

    @property
    def of_the_run(self) -> Settings:
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})
