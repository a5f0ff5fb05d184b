"""The kinds of market data, and the parcel in which each travels from a source to the warehouse."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS
from tapehouse.warehouse.spans import Span

if TYPE_CHECKING:
    import pyarrow as pa

    from tapehouse.warehouse.columns import Columns


class Dataset(NamedTuple):
    """A parcel's rows have `timestamp_ms` and the `required` columns, and may have the `optional` ones."""

    table: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    step_ms: int = 1  # the time that one row stands for
    longest_gap_ms: int = HOUR_MS  # between rows of a source that names no period; a longer one is a hole
    is_one_row_a_time: bool = True
    is_sparse: bool = False  # a day without rows is no hole

    def rows_of(self, instrument_id: int) -> str:
        """The SQL condition that picks an instrument's rows of this dataset from `table`."""
        return f"instrument_id = {instrument_id}" + (" AND NOT is_from_trades" if self.table == "stored_bars" else "")


_PRICES = ("open", "high", "low", "close")

DATASETS = {
    "trades": Dataset(
        "stored_trades",
        ("price", "size", "is_buyer_maker"),
        ("microseconds", "nanoseconds", "agg_trade_id", "trade_count", "is_side_known"),
        is_one_row_a_time=False,
    ),
    "klines": Dataset(
        "stored_bars",
        (*_PRICES, "volume"),
        ("buy_volume", "sell_volume", "quote_volume", "trade_count", "contracts"),
        MINUTE_MS,
    ),
    "marks": Dataset("stored_marks", _PRICES, step_ms=MINUTE_MS),
    "funding": Dataset("stored_funding", ("rate",), ("interval_hours", "mark_price"), longest_gap_ms=DAY_MS),
    "open_interest": Dataset("stored_open_interest", ("known_ms", "open_interest"), ("notional", "contracts")),
    "liquidations": Dataset(
        "stored_liquidations",
        ("price", "quantity", "is_forced_sell"),
        ("contracts",),
        is_one_row_a_time=False,
        is_sparse=True,
    ),
    "book_depth": Dataset("stored_book_depth", ("distance_pct", "quantity", "notional"), is_one_row_a_time=False),
}


@dataclass(frozen=True)
class Parcel:
    """One source's rows of one dataset and instrument. They land in one transaction.

    `read` gives Arrow tables, or dicts of NumPy columns, with rows in any order. It may be called twice.
    `span` is the period that the source holds in full, where it says so, and the rows replace all of it.
    Without one, or with `may_be_excerpt`, they replace only what is held at their own times.
    A trade's `size` is base coin, or with `in_contracts` the instrument's contracts.
    """

    instrument: Instrument
    dataset: str
    source: str
    read: Callable[[], Iterable[Columns | pa.Table]]
    span: Span | None = None
    in_contracts: bool = False
    sha256: str | None = None
    may_be_excerpt: bool = False  # believe `span` only as far as the rows bear it out

    @property
    def is_authority(self) -> bool:
        return self.span is not None and not self.may_be_excerpt


class Landed(NamedTuple):
    """What one parcel added."""

    exchange: str
    symbol: str
    dataset: str
    source: str
    rows: int
    spans: list[Span]


class Refused(NamedTuple):
    """A source that could not be fetched or landed. `reason` names it too."""

    source: str
    reason: str
