"""The settings of what stands between a signal and its order: scoring, a model and the risk engine."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from tapehouse.core.settings import FrozenSettings

ModelKind: TypeAlias = Literal["logistic", "forest", "boosting"]
Share = Annotated[float, Field(ge=0, le=1)]
Percentile = Annotated[float, Field(ge=0, le=100)]

ROLLING = "rolling"
"""The name that asks for a model trained as the run goes."""


class ScoreSettings(FrozenSettings):
    window_days: float = Field(default=30, gt=0)
    min_trades: int = Field(default=30, ge=2)
    untried: Share = 0.5
    favoured_factor: float = Field(default=1.2, ge=0)
    other_factor: float = Field(default=0.7, ge=0)
    minimum: Share = 0.25


class RiskSettings(FrozenSettings):
    risk_pct: float = Field(default=1, gt=0, le=100)
    atr_window: int = Field(default=500, ge=2, le=500)
    calm_percentile: Percentile = 30
    volatile_percentile: Percentile = 70
    normal_factor: Share = 0.75
    volatile_factor: Share = 0.5
    trend_factor: Share = 1
    range_factor: Share = 0.8
    expansion_factor: Share = 0.7
    unknown_factor: Share = 0.7
    compression_factor: Share = 0.6
    kelly_floor: Share = 0.05
    kelly_cap: float = Field(default=0.25, gt=0, le=1)
    max_trade_leverage: float = Field(default=10, gt=0)
    max_gross_leverage: float = Field(default=1.5, gt=0)
    max_open_trades: int = Field(default=3, ge=1)
    daily_loss_pct: float = Field(default=3, gt=0, le=100)


class RollingSettings(FrozenSettings):
    kind: ModelKind = "logistic"
    retrain_days: float = Field(default=7, gt=0)
    max_trades: int = Field(default=5000, ge=200)


class GateSettings(FrozenSettings):
    scoring: bool = Field(default=False, description="Trade only while the strategy's recent trades score well.")
    risk_engine: bool | None = Field(
        default=None, description="Size each entry by its stop, within the risk limits. Off, unless a model is set."
    )
    model: str | None = Field(default=None, description="A stored model's name, or `rolling` to train as the run goes.")
    model_threshold: Share = Field(default=0, description="Skip an entry whose predicted win rate is below this.")
    score: ScoreSettings = Field(default_factory=ScoreSettings)
    risk: RiskSettings = Field(default_factory=RiskSettings)
    rolling: RollingSettings = Field(default_factory=RollingSettings)

    @property
    def sizes_by_risk(self) -> bool:
        return bool(self.model) if self.risk_engine is None else self.risk_engine

    @property
    def has_gate(self) -> bool:
        return bool(self.scoring or self.risk_engine or self.model or self.model_threshold)
