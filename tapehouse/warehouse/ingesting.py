"""`ingest`: works out which days of which symbols are missing, gets them, and says how it went."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tapehouse.core.arguments import as_list
from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import DAY_MS, Moment, format_day, parse_moment, parse_range
from tapehouse.warehouse import catalog
from tapehouse.warehouse.access import transaction
from tapehouse.warehouse.datasets import Landed, Refused
from tapehouse.warehouse.downloading import Download, expected_replies
from tapehouse.warehouse.exchanges.base import Exchange, NotPublishedError
from tapehouse.warehouse.exchanges.client import Client
from tapehouse.warehouse.exchanges.registry import is_pattern, load_exchange
from tapehouse.warehouse.reading import held_ranges
from tapehouse.warehouse.spans import Span, days_of, subtract, today_ms
from tapehouse.warehouse.unpublished import remember_unpublished
from tapehouse.warehouse.warehouse import Warehouse

RULES = "instruments"
_EARLIEST_MS = parse_moment("2014-01-01")  # before any of the exchanges' archives
_MOST_REASONS = 10
_ALIASES = {
    "aggtrades": "trades",
    "agg_trades": "trades",
    "markpriceklines": "marks",
    "mark_prices": "marks",
    "fundingrate": "funding",
    "funding_rates": "funding",
    "metrics": "open_interest",
    "bookdepth": "book_depth",
    "liquidationsnapshot": "liquidations",
}

log = logging.getLogger(__name__)


@dataclass
class IngestReport:
    exchange: str
    dataset: str
    symbols: list[str]
    landed: list[Landed] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    unpublished: dict[str, list[int]] = field(default_factory=dict)  # symbol -> the start of each day

    def days(self, symbol: str) -> list[int]:
        """The start of each day that landed."""
        return sorted(days_of(span for landed in self.landed if landed.symbol == symbol for span in landed.spans))

    def rows(self, symbol: str) -> int:
        return sum(landed.rows for landed in self.landed if landed.symbol == symbol)

    def raise_for_failures(self) -> None:
        if reasons := list(dict.fromkeys(refused.reason for refused in self.refused)):
            more = [f"And {len(reasons) - _MOST_REASONS} more."] if len(reasons) > _MOST_REASONS else []
            ending = "The other days landed. Run the same command again to retry these."
            raise DataError("\n".join([*reasons[:_MOST_REASONS], *more, *([ending] if self.landed else [])]))


def ingest(
    warehouse: Warehouse,
    exchange: str,
    symbols: str | Iterable[str],
    start: Moment | None = None,
    end: Moment | None = None,
    *,
    dataset: str | None = None,
    bars_only: bool = False,
    base_url: str | None = None,
    refresh: bool = False,
    progress: Progress = no_progress,
) -> IngestReport:
    """Land whole UTC days up to yesterday. Without `start`, each symbol goes on from the last day held.

    Days that fail are in the report's `refused`.
    """
    source = load_exchange(exchange)
    dataset = _choose_dataset(source, dataset, bars_only)
    start_ms, end_ms = parse_range(start, end)
    names = as_list(symbols)
    with Client(base_url) as client:
        instruments = _expand(warehouse, client, source, names, dataset)
        if dataset == RULES:
            return _ingest_rules(warehouse, client, source, instruments)
        with warehouse.connect():
            held = {instrument: held_ranges(warehouse, instrument, _stored_as(dataset)) for instrument in instruments}
        wanted = {
            instrument: subtract(days, [] if refresh else held[instrument])
            for instrument, days in _days_asked(held, dataset, start_ms, end_ms).items()
        }
        report = fetch(warehouse, client, source, dataset, wanted, progress)
    # Under a pattern, most symbols are not listed for all of the range.
    found = {landed.symbol for landed in report.landed} | {each.symbol for each in instruments if held[each]}
    if not report.refused and not (found and any(map(is_pattern, names))):
        report.refused += [
            Refused(symbol, _nothing_published(source, symbol, dataset, days))
            for symbol, days in report.unpublished.items()
            if symbol not in found
        ]
    return report


def fetch(
    warehouse: Warehouse,
    client: Client,
    source: Exchange,
    dataset: str,
    wanted: Mapping[Instrument, list[Span]],
    progress: Progress = no_progress,
    *,
    with_rules: bool = True,
) -> IngestReport:
    """Download ranges, and the rules of their instruments."""
    report = IngestReport(source.name, dataset, [instrument.symbol for instrument in wanted])
    wanted = {instrument: spans for instrument, spans in wanted.items() if spans}
    if not wanted:
        return report
    rules = _try_rules(client, source, list(wanted)) if with_rules else {}
    download = Download(warehouse, client, source, dataset, progress)
    left = download.run({rules.get(instrument.symbol, instrument): spans for instrument, spans in wanted.items()})
    report.landed, report.refused = download.landed, download.refused
    report.unpublished = {instrument.symbol: sorted(days_of(spans)) for instrument, spans in left.items() if spans}
    if warehouse.path.exists() and (rules or report.unpublished):
        with warehouse.connect(write=True) as connection, transaction(connection):
            for instrument in rules.values():
                if catalog.find_id(connection, instrument):
                    catalog.store_rules(connection, instrument)
            remember_unpublished(connection, source.name, _stored_as(dataset), report.unpublished, client.base_url)
    return report


def _stored_as(dataset: str) -> str:
    return dataset.removeprefix("raw_")


def _choose_dataset(source: Exchange, name: str | None, bars_only: bool) -> str:
    offered = dict.fromkeys([*source.routes, "klines", RULES])
    if name is None:
        return "klines" if bars_only or "trades" not in offered else "trades"
    dataset = name.lower().replace("-", "_")
    dataset = _ALIASES.get(dataset, dataset)
    if dataset not in offered:
        raise InputError(f"{source.name} has no dataset {name!r}. {did_you_mean(name, offered)}")
    if bars_only and dataset not in ("trades", "klines"):
        raise InputError(f"--bars-only gets klines, so it does not go with --dataset {name}. Leave one of them out.")
    return "klines" if bars_only else dataset


def _expand(warehouse: Warehouse, client: Client, source: Exchange, names: list[str], dataset: str) -> list[Instrument]:
    with warehouse.connect() as connection:
        stored = catalog.stored_instruments(connection, f"exchange = '{source.name}'").values()
    held = {instrument.symbol: instrument for instrument in stored}
    listed: list[str] = []
    if any(map(is_pattern, names)):
        with expected_replies(source), suppress(NotPublishedError):
            listed = sorted(source.fetch_symbols(client, dataset))
        if not source.tells_of_delisted:
            log.warning(f"{source.name} lists no delisted symbols, so a pattern finds only survivors. Name the others.")
    symbols = []
    for name in names:
        matches = [symbol for symbol in [*listed, *held] if fnmatchcase(symbol.upper(), name.upper())]
        if is_pattern(name) and not matches:
            cause = f"No symbol of {source.name} matches" if listed else "The server has no list of symbols to match"
            raise InputError(f"{cause} {name!r}. Name the symbols, such as {source.example}.")
        symbols += matches if is_pattern(name) else [name]
    instruments = dict.fromkeys(map(source.instrument, symbols))
    return [held.get(instrument.symbol, instrument) for instrument in instruments]


def _days_asked(
    held: Mapping[Instrument, list[Span]], dataset: str, start_ms: int | None, end_ms: int | None
) -> dict[Instrument, Span]:
    past = Span(_EARLIEST_MS, today_ms())
    if (end_ms or 0) > past.end_ms or (start_ms or 0) >= past.end_ms:
        log.info(f"Days from {format_day(past.end_ms)} on are not over, so they are left for a later run.")
    held_until = {instrument: spans[-1].end_ms for instrument, spans in held.items() if spans}
    if start_ms is None and not held_until:
        raise InputError(f"No {dataset} of {next(iter(held))} are held yet, so say where to start with --from.")
    if start_ms is None:  # a symbol that is new to a pattern starts where the others go on
        starts = dict.fromkeys(held, max(held_until.values())) | held_until
    else:
        starts = dict.fromkeys(held, start_ms)
    return {
        instrument: Span(first_ms, end_ms or past.end_ms).widened(DAY_MS).clipped(past)
        for instrument, first_ms in starts.items()
    }


def _fetch_rules(client: Client, source: Exchange, instruments: Sequence[Instrument]) -> dict[str, Instrument]:
    symbols = [instrument.symbol for instrument in instruments]
    with expected_replies(source):
        return {listed.symbol: listed for listed in source.fetch_rules(client, symbols) if listed.symbol in symbols}


def _try_rules(client: Client, source: Exchange, instruments: Sequence[Instrument]) -> dict[str, Instrument]:
    """Market data is worth having without them, and a run that lacks them says so."""
    try:
        return _fetch_rules(client, source, instruments)
    except DataError as error:
        if not all(instrument.has_rules for instrument in instruments):
            log.info(f"Tick and lot sizes could not be had, so orders will not be rounded: {error}")
        return {}


def _ingest_rules(
    warehouse: Warehouse, client: Client, source: Exchange, instruments: list[Instrument]
) -> IngestReport:
    rules = _fetch_rules(client, source, instruments)
    with warehouse.connect(write=True) as connection, transaction(connection):
        for instrument in rules.values():
            catalog.store_rules(connection, instrument)
    report = IngestReport(source.name, RULES, [instrument.symbol for instrument in instruments])
    report.landed = [Landed(source.name, symbol, RULES, "API", 1, []) for symbol in rules]
    report.refused = [
        Refused(symbol, f"{source.name} does not list {symbol} now, so it has no rules for it.")
        for symbol in report.symbols
        if symbol not in rules
    ]
    return report


def _nothing_published(source: Exchange, symbol: str, dataset: str, days_ms: list[int]) -> str:
    days = Span(days_ms[0], days_ms[-1] + DAY_MS).describe_days()
    return (
        f"{source.name} has not published {dataset} of {symbol} for {days}. "
        f"Check the dates and the symbol, which is written like {source.example}."
    )
