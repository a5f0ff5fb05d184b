"""Gets the days that a run lacks. With nothing to get, it loads nothing that downloads."""

from __future__ import annotations

import logging

from tapehouse.core.errors import DataError
from tapehouse.core.instrument import Instrument
from tapehouse.core.terminal import progress_bar
from tapehouse.core.times import format_day
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES, load_exchange
from tapehouse.warehouse.reading import held_ranges
from tapehouse.warehouse.spans import Span, days_of, describe_days, merge, subtract, today_ms
from tapehouse.warehouse.unpublished import unpublished_days
from tapehouse.warehouse.warehouse import Warehouse

log = logging.getLogger(__name__)


def fetch_missing(
    warehouse: Warehouse,
    instrument: Instrument,
    start_ms: int,
    end_ms: int,
    *,
    warmup_from_ms: int | None,
    offline: bool,
    base_url: str | None = None,
) -> list[str]:
    """Fetch trades if any are held, else klines; and funding. Gives the days of the run that are not published.

    Raises `DataError` where nothing of a day of the run itself can be had. A missing warm-up or missing funding
    never stops a run. Rules may land too, so look the instrument up again afterwards.
    """
    if instrument.exchange not in EXCHANGE_NAMES:
        return []
    today = Span.day(today_ms())
    run = Span(start_ms, min(end_ms, today.start_ms))
    server = None if offline else base_url or ""
    with warehouse.connect() as connection:
        has_trades = held_ranges(warehouse, instrument, "trades")
        dataset = "trades" if has_trades and "trades" in load_exchange(instrument.exchange).routes else "klines"
        with_warmup = Span(min(start_ms, start_ms if warmup_from_ms is None else warmup_from_ms), run.end_ms)
        unpublished = unpublished_days(connection, instrument, dataset, server)
        wanted = {dataset: _lacking_days(warehouse, instrument, "bars", with_warmup) - unpublished}
        if instrument.is_perpetual and not offline:
            lacking = _lacking_days(warehouse, instrument, "funding", run)
            wanted["funding"] = lacking - unpublished_days(connection, instrument, "funding", server)
    cause = "--offline is set." if offline else ""
    if not offline and any(wanted.values()):
        absent, cause = _fetch(warehouse, instrument, wanted, base_url)
        unpublished |= absent

    held = held_ranges(warehouse, instrument, "bars")
    empty = set(Span(start_ms, min(end_ms, today.end_ms)).days()) - days_of(held)
    if missing := sorted(empty - unpublished - {today.start_ms}):
        options = " --bars-only" * (dataset == "klines") + (f" --base-url {base_url}" if base_url else "")
        raise DataError(
            f"{instrument} has no data for {describe_days(missing)}, and {cause}\n"
            f"Get it with: tapehouse ingest {instrument} --from {format_day(missing[0])} --to {format_day(missing[-1])}"
            + options
        )
    if not offline and cause:
        log.warning(f"The run goes on without some of the warm-up or funding of {instrument}: {cause}")
    return [format_day(day_ms) for day_ms in sorted(empty)]


def _lacking_days(warehouse: Warehouse, instrument: Instrument, kind: str, span: Span) -> set[int]:
    return days_of(subtract(span, held_ranges(warehouse, instrument, kind)))


def _fetch(
    warehouse: Warehouse, instrument: Instrument, wanted: dict[str, set[int]], base_url: str | None
) -> tuple[set[int], str]:
    """The days without published prices, and why a fetch failed, if one did."""
    source = load_exchange(instrument.exchange)
    wanted = {name: days for name, days in wanted.items() if days and (name in source.routes or name == "klines")}
    if not wanted:
        return set(), ""
    from tapehouse.warehouse.exchanges.client import Client
    from tapehouse.warehouse.ingesting import fetch

    unpublished, cause = set(), ""
    with Client(base_url) as client:
        for dataset, days in wanted.items():
            log.info(
                f"Fetching {len(days)} day{'s' * (len(days) > 1)} of {dataset} for {instrument}: {describe_days(days)}."
            )
            with progress_bar(f"{instrument} {dataset}") as progress:
                spans = {instrument: merge(map(Span.day, days))}
                report = fetch(
                    warehouse, client, source, dataset, spans, progress, with_rules=dataset == next(iter(wanted))
                )
            if dataset != "funding":
                unpublished = set(report.unpublished.get(instrument.symbol, ()))
            if report.refused and not cause:
                cause = f"the fetch failed: {report.refused[0].reason}"
    return unpublished, cause
