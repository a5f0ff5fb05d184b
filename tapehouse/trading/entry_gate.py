"""What scoring, a model and the risk engine are shown of an entry, and what they answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from tapehouse.core.ledger import Records


class Entry(NamedTuple):
    """An order or signal that would open or add to a position, as it stands at the decision."""

    leg: int
    decision_ms: int
    side: int
    price: float
    """Where it is expected to fill."""
    stop_price: float | None
    target_price: float | None
    features: Mapping[str, object]
    """The strategy's own, by their `feature_*` names."""


class Account(Protocol):
    """The account at the decision. Money is in the wallet's currency."""

    @property
    def equity(self) -> float: ...

    @property
    def open_notional(self) -> float: ...

    @property
    def open_trades(self) -> int: ...

    @property
    def closed_trades(self) -> Records:
        """The ledger's trades so far, in the order of exit."""


class Verdict(NamedTuple):
    quantity: float | None = None
    """Base coin, or None to leave the size as it is."""
    refusal: str | None = None
    """A cause in snake_case, which the summary counts. A refused reversal still closes the old position."""
