"""The settings of an order-book replay."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Final, Literal

from pydantic import BeforeValidator, Field

from tapehouse.core.errors import InputError
from tapehouse.core.settings import FrozenSettings

if TYPE_CHECKING:
    from tapehouse.backtest.settings import Settings
    from tapehouse.trading.strategy import Strategy

BOOK_CALLBACKS = ("on_book", "on_other_trade", "on_accept", "on_timer", "on_message")
"""A strategy with any of these is run on the order book."""
_HOUR_US = 3_600_000_000
_USUAL_LATENCY_US = 10_000
_CAUTIOUS_MODEL: Final = "REMOVE_INFERIOR"


def _in_capitals(name: object) -> object:
    return name.strip().upper() if isinstance(name, str) else name


def _for_both_sides(limit: object) -> object:
    return limit if isinstance(limit, Mapping | SideLimits) else {"bid": limit, "ask": limit}


def _listed(paths: object) -> object:
    return [paths] if isinstance(paths, str) else paths


Latency = Annotated[int, Field(ge=0, le=_HOUR_US)]
QueueModelName = Annotated[
    Literal["REMOVE_SUPERIOR", "REMOVE_EVENLY", "REMOVE_INFERIOR"], BeforeValidator(_in_capitals)
]


class SideLimits(FrozenSettings):
    bid: float | None = Field(default=None, ge=0)
    ask: float | None = Field(default=None, ge=0)


class InstrumentSettings(FrozenSettings):
    latency_us: Latency | None = None
    queue_model: QueueModelName | None = None
    max_order_count: Annotated[SideLimits, BeforeValidator(_for_both_sides)] = Field(default_factory=SideLimits)
    max_position: Annotated[SideLimits, BeforeValidator(_for_both_sides)] = Field(default_factory=SideLimits)
    position: float = 0.0
    """To start with. Like `max_position`, it is base coin, or contracts on an inverse market."""


class ReplaySettings(FrozenSettings):
    book: bool = Field(default=False, description="Replay the order book. A strategy with on_book always does.")
    latency_us: Latency | None = Field(default=None, description="One way, in a replay. Default: latency_ms, or 10 ms.")
    queue_model: QueueModelName = Field(
        default=_CAUTIOUS_MODEL, description="Where cancels leave a queue; or REMOVE_EVENLY, REMOVE_SUPERIOR."
    )
    instruments: dict[str, InstrumentSettings] = Field(default_factory=dict)
    """By symbol."""
    wallet: float | None = Field(default=None, gt=0, description="In the wallet's own currency, in place of balance.")
    message_inputs: Annotated[list[str], BeforeValidator(_listed)] = Field(default_factory=list)

    def replays_book(self, strategies: Iterable[type[Strategy] | None]) -> bool:
        if self.book or any(strategy.overrides(name) for strategy in strategies if strategy for name in BOOK_CALLBACKS):
            return True
        for name, unset in (("queue_model", _CAUTIOUS_MODEL), ("instruments", {}), ("message_inputs", [])):
            if getattr(self, name) != unset:
                raise InputError(
                    f"{name} applies only where the order book is replayed. Set book=true, or leave it out."
                )
        return False


def latency_us_of(settings: Settings, own: InstrumentSettings | None = None) -> int:
    """`latency_ms` is a floor, so that what delays a run on bars delays a replay too."""
    given = settings.latency_us if own is None or own.latency_us is None else own.latency_us
    floor = 1000 * settings.latency_ms
    return (floor or _USUAL_LATENCY_US) if given is None else max(given, floor)
