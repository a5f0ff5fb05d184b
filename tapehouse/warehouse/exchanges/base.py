"""What an exchange module provides: how to name, fetch and read its data."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tapehouse.core.errors import DataError, InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import parse_moment, to_datetime
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.spans import ALL_TIME, Span

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.client import Client
    from tapehouse.warehouse.text.table import TextTable

Unit: TypeAlias = Literal["day", "month", "all"]

DATE_IN_NAME = r"(?P<date>\d{4}-\d\d(?:-\d\d)?)"
_QUOTE_CURRENCIES = ("USDT", "USDC", "FDUSD", "TUSD", "BUSD", "USD1", "USD", "BTC", "ETH", "BNB", "EUR", "TRY", "BRL")


class NotPublishedError(DataError):
    """The server answered that it has no such data, which is not a failure."""


class ThrottledError(DataError):
    """The server asked for a pause."""


class Host(NamedTuple):
    """A server. `--base-url` takes the place of every `root`."""

    root: str
    requests_per_second: float | None = None
    throttle_status: int = 429
    burst_seconds: float = 0  # how much of an unused allowance may be spent at once


class Periods(NamedTuple):
    """How a source cuts up time. Its days may begin `offset_ms` after UTC's."""

    unit: Unit
    offset_ms: int = 0

    def around(self, time_ms: int) -> Span:
        if self.unit == "all":
            return ALL_TIME
        first = to_datetime(time_ms - self.offset_ms).date()
        if self.unit == "month":
            first = first.replace(day=1)
        after = first + timedelta(1) if self.unit == "day" else (first + timedelta(31)).replace(day=1)
        return Span(parse_moment(first) + self.offset_ms, parse_moment(after) + self.offset_ms)

    def over(self, span: Span) -> Iterator[Span]:
        time_ms = span.start_ms
        while time_ms < span.end_ms:
            yield (period := self.around(time_ms))
            time_ms = period.end_ms

    def label(self, period: Span) -> str:
        """`2024-03-05` or `2024-03`, as in a file's name."""
        return to_datetime(period.start_ms - self.offset_ms).strftime("%Y-%m-%d" if self.unit == "day" else "%Y-%m")


class Files(NamedTuple):
    """Archives, each at `path(symbol, period's label)`."""

    periods: Periods
    host: Host
    path: Callable[[str, str], str]
    has_checksums: bool = False


class Calls(NamedTuple):
    """An API. `pull` gives the rows of a range within one period, following the paging to its end.

    Trades are sized in contracts on inverse markets, and in coin on the others.
    """

    periods: Periods
    pull: Callable[[Client, Instrument, Span], Columns]


Route: TypeAlias = Files | Calls

DAYS, MONTHS, ALL_AT_ONCE = Periods("day"), Periods("month"), Periods("all")


@dataclass(frozen=True)
class Archive:
    """A file to read. `symbols` are the ones wanted or, for a file that names none, the one that it is."""

    table: TextTable
    symbols: Sequence[str]
    with_rules: Callable[[Instrument], Instrument]  # for a contract size that the symbol does not tell
    symbol_for: Callable[[str, str | None], str] | None = None

    @property
    def name(self) -> str:
        return self.table.path.name

    def symbol(self, named: str | None) -> str:
        if self.symbol_for:
            return self.symbol_for(self.name, named)
        if symbol := self.symbols[0] if self.symbols else named:
            return symbol
        raise InputError(f"{self.name} does not say which symbol it holds. Name it with --symbol.")

    def period(self, date: str | None, offset_ms: int = 0) -> Span | None:
        """The span that a date in the file's name stands for."""
        if date is None:
            return None
        unit: Unit = "month" if len(date) == len("YYYY-MM") else "day"
        try:
            first = datetime.strptime(date, "%Y-%m" if unit == "month" else "%Y-%m-%d").replace(tzinfo=UTC)
        except ValueError:
            raise DataError(f"{self.name} is named for {date}, which is not a date.") from None
        return Periods(unit, offset_ms).around(parse_moment(first) + offset_ms)


class Exchange(ABC):
    """To add one, subclass this in a module of its own and name it in `registry`."""

    name: str
    example = "BTCUSDT"
    tells_of_delisted = True
    """Whether `fetch_symbols` has those too."""
    routes: Mapping[str, Sequence[Route]]
    """By dataset. What one route does not have is asked of the next."""

    def instrument(self, symbol: str) -> Instrument:
        """As much as the symbol itself tells."""
        if not re.fullmatch(r"\w[\w.-]{0,63}", symbol):
            raise InputError(f"{symbol!r} is not a symbol. Write it as {self.name} does, such as {self.example}.")
        return self._describe(symbol.upper())

    @abstractmethod
    def _describe(self, symbol: str) -> Instrument: ...

    @abstractmethod
    def fetch_rules(self, client: Client, symbols: Sequence[str]) -> Iterable[Instrument]:
        """The instruments that the exchange lists, with their rules: `symbols` at least, if it has them."""

    def fetch_symbols(self, client: Client, dataset: str) -> Iterable[str]:
        """Every symbol that has data."""
        return (instrument.symbol for instrument in self.fetch_rules(client, ()))

    def recognises(self, archive: Archive) -> bool:
        """Whether the file is, or may be, one of this exchange's archives."""
        return False

    def is_plausible(self, archive: Archive) -> bool:
        """Where exchanges share a format: whether the name, the folder and the first row allow this one."""
        return True

    def read(self, archive: Archive) -> list[Parcel]:
        """The parcels of a file that this exchange recognises."""
        raise DataError(f"{self.name} publishes no archives, so {archive.name} cannot be one.")

    def _listed(self, symbol: str, **rules: object) -> Instrument:
        return replace(self._describe(symbol), **rules)  # type: ignore[arg-type]


def quote_currency(symbol: str) -> str:
    """Of a pair written without a separator, or nothing if it is not a usual one."""
    return next((currency for currency in _QUOTE_CURRENCIES if symbol.endswith(currency)), "")


def require_contract_size(instrument: Instrument) -> float:
    if not instrument.contract_size:
        raise DataError(
            f"The size of a contract of {instrument} is not known, so its volumes cannot be put in coin.\n"
            f"Get it with: tapehouse ingest {instrument} --dataset instruments"
        )
    return instrument.contract_size
