"""What is traded, and the exchange's rules for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

Market: TypeAlias = Literal["spot", "linear", "inverse"]

CUSTOM_EXCHANGE = "custom"
QUANTO = "quanto"
"""The settlement of a contract that pays in a third currency at a fixed rate, and so is neither linear nor inverse."""


class MarginTier(NamedTuple):
    """From `floor` of notional, in the settlement currency, maintenance is notional × `rate` − `deduction`."""

    floor: float
    rate: float
    deduction: float = 0.0


@dataclass(frozen=True)
class Instrument:
    """A rule of 0 is unknown, and is not applied.

    `lot_size` and `min_quantity` are base coin on spot and linear markets, and contracts on inverse ones.
    `contract_size` is base coin a contract on linear markets, and quote currency a contract on inverse ones.
    `settlement` is the wallet's currency, or empty where it is unknown.
    """

    exchange: str
    symbol: str
    market: Market = "linear"
    settlement: str = ""
    is_perpetual: bool = False
    tick_size: float = 0.0
    lot_size: float = 0.0
    min_quantity: float = 0.0
    min_notional: float = 0.0
    contract_size: float = 1.0
    margin_tiers: tuple[MarginTier, ...] = ()

    @property
    def has_rules(self) -> bool:
        return self.tick_size > 0 or self.lot_size > 0

    def __str__(self) -> str:
        return f"{self.exchange} {self.symbol}"
