"""A finished run, as an engine hands it over for metrics, storage and reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import Ledger
from tapehouse.core.market import Bars


class Leg(NamedTuple):
    """One strategy on one instrument. The ledger's `leg` fields index a list of these."""

    strategy: str
    instrument: Instrument
    timeframe: str


class Gap(NamedTuple):
    """A stretch without data that was too long to pad."""

    exchange: str
    symbol: str
    start_ms: int
    end_ms: int
    position: float
    """Signed base coin held across it."""


@dataclass(frozen=True)
class RunNotes:
    """What a reader must know before believing the figures."""

    not_traded: Mapping[str, int] = field(default_factory=dict)
    """Signals and orders that did not trade, by cause."""
    ended_by: str | None = None
    """`liquidation` or `target_drawdown`, where that ended the run early."""
    gaps: Sequence[Gap] = ()
    unpublished_days: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By instrument."""
    assumptions: Sequence[str] = ()
    """Whole sentences: unknown instrument rules, flat funding, optimistic fill models, a short warm-up."""


@dataclass(frozen=True)
class RunRecord:
    """The functions are slow, and are called only when the run is stored or its journal is read."""

    ledger: Ledger
    legs: Sequence[Leg]
    currency: str
    config: Mapping[str, Any]
    """As JSON: `start`, `end`, `name`, `comment`, `settings` and `strategies`."""
    sources: Mapping[str, str]
    """Each strategy's source text, by file name."""
    notes: RunNotes
    fingerprint: Callable[[], Mapping[str, str]]
    """A digest of each piece of data that the run read, by a name that a user would recognise."""
    features: Callable[[], Mapping[str, NDArray[Any]]]
    """For each trade: `regime`, the order-flow features and any `feature_*` columns, as at its decision."""
    minutes: Callable[[Instrument], Bars]
    """The 1m bars that the run traded on."""
