"""The exit plan as settings. Any strategy's entries take from it each exit that they do not set themselves."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from tapehouse.core.settings import FrozenSettings


class ExitRules(FrozenSettings):
    hard_stop: float | None = Field(
        default=None, gt=0, description="A stop, in percent from the entry before slippage."
    )
    trailing_take: float | None = Field(
        default=None, gt=0, description="Leave at a close that is in profit and this many percent under the peak."
    )
    staleness_since_profit: float | None = Field(
        default=None, ge=0, description="The peak, in percent, from which a trade can go stale."
    )
    staleness_since_minutes: int | None = Field(
        default=None, gt=0, description="Leave when the peak is this many minutes old."
    )
    stale_minutes: int | None = Field(default=None, gt=0, description="Leave this many minutes after the entry's own.")

    def exit_terms(self) -> dict[str, float]:
        """By the names of an order's options."""
        terms = {
            "hard_stop_pct": self.hard_stop,
            "trailing_take_pct": self.trailing_take,
            "stale_profit_pct": self.staleness_since_profit,
            "stale_minutes": self.staleness_since_minutes,
            "life_minutes": self.stale_minutes,
        }
        return {name: value for name, value in terms.items() if value is not None}


class ExitPlan(ExitRules):
    zone_entry: Literal["first", "candle"] = Field(
        default="first", description="Enter a zone at the first price inside it, or at a price made up from the candle."
    )
