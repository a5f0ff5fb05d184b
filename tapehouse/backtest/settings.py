"""A run's settings. The defaults are the realistic ones."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from tapehouse.backtest.book.settings import ReplaySettings
from tapehouse.core.instrument import MarginTier, Market
from tapehouse.core.settings import FrozenSettings
from tapehouse.core.times import HOUR_MS, MINUTE_MS, parse_timeframe
from tapehouse.trading.exit_plan import ExitPlan
from tapehouse.trading.gate_settings import GateSettings
from tapehouse.trading.orderflow_settings import OrderflowSettings

DEFAULT_LEVERAGE = 10.0
DEFAULT_FUNDING_RATE = 0.0001
DEFAULT_MAINTENANCE_RATE = 0.005

Rate = Annotated[float, Field(gt=-0.1, lt=0.1)]
Step = Annotated[float, Field(ge=0)]


class CloseByMargin(FrozenSettings):
    profit: float = Field(default=1, ge=1, description="Cut when equity reaches the wallet times this. 1 is off.")
    loss: float = Field(default=1, gt=0, le=1, description="Cut when equity falls to the wallet times this. 1 is off.")
    size: float = Field(default=1, gt=0, le=1, description="The share of each position to cut.")
    each: bool = Field(default=False, description="Judge each position by its own unrealised PnL.")


class Settings(ReplaySettings, GateSettings, ExitPlan):
    balance: float = Field(default=10_000, gt=0, description="In quote currency. An inverse wallet holds it as coin.")
    size_pct: float = Field(default=100, gt=0, description="An entry without a quantity, as a share of equity.")
    leverage: float | None = Field(default=None, gt=0, description="The most open notional, times equity. 10; spot 1.")
    risk_multiplier: float = Field(default=1, gt=0, description="Scales every order that is not reduce-only.")
    market: Market | None = Field(default=None, description="Trade the prices as this kind of market.")
    netting: Literal["strategy", "account"] = Field(default="strategy", description="Who owns a position.")
    overlap: bool = Field(default=False, description="Make each signal its own trade, with its own exits.")

    taker_fee: Rate = Field(default=0.0005, description="A fraction of the fill's notional.")
    maker_fee: Rate = Field(default=0.0003, description="For resting limit orders, take-profits included.")
    slippage: float = Field(default=0.0005, ge=0, lt=0.1, description="A fraction of the price, against takers.")
    funding_rate: Rate | None = Field(default=None, description="A flat rate, in place of the recorded ones.")
    funding_interval_hours: int = Field(default=8, ge=1, le=24, description="Between flat settlements.")
    funding_multiplier: float = Field(default=1, ge=0, description="Scales every funding rate.")

    intrabar: Literal["tape", "path", "worst"] = Field(
        default="tape", description="What decides inside a minute. `tape` is `path` where no trades are held."
    )
    limit_fill: Literal["through", "touch"] = Field(default="through", description="What fills a limit order.")
    market_fill: Literal["next", "close", "flow"] = Field(default="next", description="What prices a market order.")
    stop_fill: Literal["gap", "trigger"] = Field(default="gap", description="What prices a stop that is jumped.")
    volume_cap: bool = Field(default=True, description="A limit order takes no more than traded through its price.")
    latency_ms: int = Field(default=0, ge=0, le=HOUR_MS, description="From a decision to the exchange.")

    liquidation: bool = Field(default=True, description="End the run at the maintenance margin.")
    maintenance_margin_rate: float | None = Field(
        default=None, ge=0, lt=0.5, description="Of open notional. By default the instrument's tiers, or 0.005."
    )
    margin_tiers: dict[str, list[MarginTier]] = Field(
        default_factory=dict, description="By symbol, a list of [floor, rate, deduction]."
    )
    target_drawdown: float = Field(default=0, ge=0, le=100, description="End the run this many percent under the peak.")
    target_drawdown_open: float = Field(
        default=0, ge=0, le=100, description="End the run when open losses are this many percent of the wallet."
    )
    open_positions_limiter: int = Field(default=0, ge=0, description="The most positions open at once. 0 is off.")
    close_by_margin: CloseByMargin = Field(default_factory=CloseByMargin)

    tick_size: Step | None = Field(default=None, description="In place of the instrument's own.")
    lot_size: Step | None = Field(default=None, description="Base coin, or contracts on an inverse market.")
    min_notional: Step | None = Field(default=None, description="In quote currency.")
    contract_size: float | None = Field(default=None, gt=0, description="Quote currency on an inverse market.")

    warmup_days: float = Field(default=0, ge=0, description="Read at least this much from before the run.")
    equity_interval: str | None = Field(
        default=None, description="Between stored equity rows, 1m to 1h. By default as fine as 50,000 rows allow."
    )
    orderflow: OrderflowSettings = Field(default_factory=OrderflowSettings)

    @field_validator("equity_interval")
    @classmethod
    def _divides_the_hour(cls, interval: str | None) -> str | None:
        if interval and (HOUR_MS % parse_timeframe(interval) or parse_timeframe(interval) % MINUTE_MS):
            raise ValueError("it must be whole minutes that divide the hour, such as 1m, 15m or 1h")
        return interval

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.overlap and self.netting == "account":
            raise ValueError("overlap keeps trades apart and netting = account merges them; choose one")
        if self.market_fill == "flow" and self.intrabar != "tape":
            raise ValueError("market_fill = flow reads the trades, so it needs intrabar = tape")
        if (self.staleness_since_profit is not None) and not self.staleness_since_minutes:
            raise ValueError("staleness_since_profit needs staleness_since_minutes")
        return self
