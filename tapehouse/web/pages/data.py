"""The Data pages: what is held, and how to get more."""

from __future__ import annotations

import glob
import shutil
from collections import Counter
from datetime import UTC, date, datetime
from pathlib import PureWindowsPath
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse
from starlette.datastructures import UploadFile

from tapehouse.analytics.candles import candle_chart, page_timeframe
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import DAY_MS, format_day, parse_range, to_datetime
from tapehouse.trading.resample import resample
from tapehouse.warehouse.datasets import DATASETS
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES
from tapehouse.warehouse.reading import held_ranges, read_bars
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.status import Series, held_series
from tapehouse.web.jobs import Command
from tapehouse.web.workbench import Bench, Posted, Reply

router = APIRouter()

_SERIES_A_PAGE = 50
_CHARTED_DAYS = 7
_CHECK = "Check the data"
_FOUND_PROBLEMS = 1


@router.get("/")
@router.get("/data")
def page(bench: Bench, offset: int = 0) -> HTMLResponse:
    held = held_series(bench.warehouse)
    extents = [series.extent for series in held]
    check = next((job for job in bench.jobs.newest_first() if job.title == _CHECK and job.state == "done"), None)
    return bench.page(
        "data.html",
        held=[(series, Counter(series.days().values())) for series in held[offset:][:_SERIES_A_PAGE]],
        whole=extents and Span(min(extents).start_ms, max(extent.end_ms for extent in extents)),
        offset=offset,
        page_rows=_SERIES_A_PAGE,
        matching=len(held),
        exchanges=EXCHANGE_NAMES,
        datasets={"trades": "trades", "bars": "bars only", **{name: name.replace("_", " ") for name in DATASETS}},
        findings=check and bench.jobs.output(check),
    )


@router.get("/data/instrument")
def instrument_page(
    bench: Bench,
    exchange: str,
    symbol: str,
    start: Annotated[str, Query(alias="from")] = "",
    end: Annotated[str, Query(alias="to")] = "",
) -> HTMLResponse:
    instrument = Instrument(exchange, symbol)
    start_ms, end_ms = parse_range(start or None, end or None)
    with bench.warehouse.connect():
        held = held_series(bench.warehouse, [glob.escape(symbol)], exchange)
        if ranges := held_ranges(bench.warehouse, instrument, "bars"):
            end_ms = end_ms or ranges[-1].end_ms
            start_ms = start_ms or max(ranges[0].start_ms, end_ms - _CHARTED_DAYS * DAY_MS)
        minutes = read_bars(bench.warehouse, instrument, start_ms or 0, end_ms or 0)
    timeframe_ms = page_timeframe((end_ms or 0) - (start_ms or 0))
    return bench.page(
        "instrument.html",
        instrument=instrument,
        calendars={series.dataset: _calendar(series) for series in held},
        can_download=exchange in EXCHANGE_NAMES,
        start=format_day(start_ms) if start_ms else "",
        end=format_day(end_ms - 1) if end_ms else "",
        chart=len(minutes) and candle_chart({symbol: resample(minutes, timeframe_ms)}, timeframe_ms),
    )


@router.post("/data/download")
def download(bench: Bench, form: Posted) -> Reply:
    form.required("symbols", "Name at least one symbol, such as BTCUSDT.")
    if (exchange := form["exchange"]) not in EXCHANGE_NAMES:
        raise InputError(f"Choose an exchange from: {', '.join(EXCHANGE_NAMES)}.")
    symbols = form.words("symbols")
    dataset = ["--bars-only"] if form["dataset"] == "bars" else form.options("dataset")
    arguments = ["ingest", exchange, *symbols, *form.options("from", "to"), *dataset, *form.options("base-url")]
    return bench.run_or_preview(Command(f"Download {exchange} {', '.join(symbols)}", arguments, is_data=True), form)


@router.post("/data/upload")
def upload(bench: Bench, form: Posted) -> Reply:
    uploads = [file for file in form.posted.getlist("files") if isinstance(file, UploadFile) and file.filename]
    if not uploads:
        raise InputError("Choose a file.")
    # A folder of its own: a file's name tells its symbol and day, so it cannot be changed to make it unique.
    folder = f"uploads/{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
    paths = {bench.project.inside(PureWindowsPath(file.filename or "").name, folder): file for file in uploads}
    if not form.is_preview:
        for path, file in paths.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as target:
                shutil.copyfileobj(file.file, target)
    names = [path.name if form.is_preview else bench.project.name_of(path) for path in paths]
    title = f"Import {next(iter(paths)).name}" + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    return bench.run_or_preview(
        Command(title, ["import", *names, *form.options("exchange", "symbol")], is_data=True), form
    )


@router.post("/data/check")
def check(bench: Bench, form: Posted) -> Reply:
    return bench.run_or_preview(Command(_CHECK, ["check"], is_data=True, done_statuses=(0, _FOUND_PROBLEMS)), form)


@router.post("/data/delete")
def delete(bench: Bench, form: Posted) -> Reply:
    bench.jobs.require_idle()
    form.required("symbol", "Name the symbol to delete.")
    symbols = [glob.escape(symbol) for symbol in form.words("symbol")]
    arguments = ["delete", "data", *symbols, *form.options("exchange", "from", "to"), "--yes"]
    return bench.run_or_preview(Command(f"Delete data of {form['symbol']}", arguments, is_data=True), form)


def _calendar(series: Series) -> dict[date, str]:
    return {to_datetime(day_ms).date(): state for day_ms, state in series.days().items()}
