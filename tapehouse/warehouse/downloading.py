"""Gets ranges of one dataset from an exchange: downloads run ahead on threads, and land in time order."""

from __future__ import annotations

import logging
import tempfile
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tapehouse.core.errors import DataError, TapehouseError
from tapehouse.core.instrument import Instrument
from tapehouse.core.terminal import Progress
from tapehouse.core.times import DAY_MS
from tapehouse.warehouse.batching import land_each
from tapehouse.warehouse.columns import Columns, take
from tapehouse.warehouse.datasets import Landed, Parcel, Refused
from tapehouse.warehouse.exchanges.base import Archive, Calls, Exchange, Files, NotPublishedError, Route
from tapehouse.warehouse.exchanges.client import Client
from tapehouse.warehouse.exchanges.recognition import CHECKSUM_SUFFIX, verify
from tapehouse.warehouse.landing import as_klines
from tapehouse.warehouse.spans import Span, intersect, now_ms, subtract_all
from tapehouse.warehouse.text.table import TextTable
from tapehouse.warehouse.warehouse import Warehouse

_THREADS = 8
_SMALL_JOBS_AHEAD = 512
_DAYS_WORTH_A_MONTHLY_FILE = 20

log = logging.getLogger(__name__)


@dataclass
class _Job:
    """One archive or one run of API calls, and the part of it that is wanted for each instrument."""

    route: Route
    name: str
    wanted: dict[Instrument, Span] = field(default_factory=dict)


class _File(NamedTuple):
    path: Path
    sha256: str | None


class _Failure(NamedTuple):
    job: _Job
    refused: Refused


class Download:
    """Asks each of the dataset's routes in turn for what the ones before it did not have."""

    def __init__(
        self, warehouse: Warehouse, client: Client, exchange: Exchange, dataset: str, progress: Progress
    ) -> None:
        self._warehouse, self._client, self._exchange, self._progress = warehouse, client, exchange, progress
        self._bars_from_trades = dataset == "klines" and dataset not in exchange.routes
        self._dataset = "trades" if self._bars_from_trades else dataset
        self._wanted: dict[Instrument, list[Span]] = {}
        self._failures: list[_Failure] = []
        self._asked: set[str] = set()
        self._has_warned = False
        self._jobs_done = 0
        self.landed: list[Landed] = []
        self.refused: list[Refused] = []

    def run(self, wanted: Mapping[Instrument, list[Span]]) -> dict[Instrument, list[Span]]:
        """Gives the ranges that are not published."""
        self._wanted = dict(wanted)
        with tempfile.TemporaryDirectory(prefix="tapehouse-", ignore_cleanup_errors=True) as folder:
            for route, fewest_days in _passes(self._exchange.routes[self._dataset]):
                self._run_jobs(self._plan(route, fewest_days), Path(folder))
        for job, refused in self._failures:
            if any(intersect(self._wanted[instrument], [span]) for instrument, span in job.wanted.items()):
                self._give_up(job, refused)
            else:
                log.warning(f"{refused.reason} Its days came from other files.")
        return self._wanted

    def _plan(self, route: Route, fewest_days: int) -> list[_Job]:
        jobs: dict[str, _Job] = {}
        for instrument, spans in self._wanted.items():
            for period in dict.fromkeys(period for span in spans for period in route.periods.over(span)):
                parts = intersect(spans, [period])
                wanted = Span(parts[0].start_ms, parts[-1].end_ms)
                if isinstance(route, Calls):
                    name = f"{instrument} {self._dataset} of {wanted.describe_days()}"
                elif period.end_ms > now_ms() or sum(part.length_ms for part in parts) < fewest_days * DAY_MS:
                    continue
                else:
                    name = route.path(instrument.symbol, route.periods.label(period))
                if name not in self._asked:
                    jobs.setdefault(name, _Job(route, name)).wanted[instrument] = wanted
        self._asked.update(jobs)
        return list(jobs.values())

    def _run_jobs(self, jobs: list[_Job], folder: Path) -> None:
        total, waiting = self._jobs_done + len(jobs), iter(jobs)
        ahead = _THREADS if self._dataset.endswith("trades") else _SMALL_JOBS_AHEAD
        running: deque[tuple[_Job, Future[_File | Columns]]] = deque()
        pool = ThreadPoolExecutor(_THREADS)
        try:
            while True:
                running += (
                    (job, pool.submit(self._fetch, job, folder)) for job in islice(waiting, ahead - len(running))
                )
                if not running:
                    return
                first_job, first = running[0]
                self._progress(self._jobs_done, total, Path(first_job.name).name)
                first.exception()  # wait here, with the warehouse free
                ready = []
                while running and running[0][1].done():
                    ready.append(running.popleft())
                self._land(ready)
                self._jobs_done += len(ready)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _fetch(self, job: _Job, folder: Path) -> _File | Columns:
        if isinstance(job.route, Files):
            return self._fetch_file(job.route, job.name, folder / job.name)
        [(instrument, span)] = job.wanted.items()
        with expected_replies(self._exchange):
            return job.route.pull(self._client, instrument, span)

    def _fetch_file(self, route: Files, path: str, file: Path, tries: int = 2) -> _File:
        self._client.download(route.host, path, file)
        checksum = self._client.text(route.host, path + CHECKSUM_SUFFIX) if route.has_checksums else None
        if checksum is None and route.has_checksums and not self._has_warned:
            self._has_warned = True
            log.warning(f"{file.name} has no checksum beside it. Such files are checked by their own CRC alone.")
        try:
            return _File(file, None if checksum is None else verify(file, checksum.encode()))
        except DataError:
            if tries == 1:
                raise
            return self._fetch_file(route, path, file, tries - 1)

    def _land(self, ready: Sequence[tuple[_Job, Future[_File | Columns]]]) -> None:
        arrivals: list[tuple[_Job, Instrument, Parcel]] = []
        files = []
        for job, future in ready:
            try:
                fetched = future.result()
                files += [fetched.path] if isinstance(fetched, _File) else []
                arrivals += [(job, instrument, parcel) for instrument, parcel in self._parcels(job, fetched)]
            except NotPublishedError:
                pass
            except TapehouseError as error:
                self._fail(job, Refused(Path(job.name).name, str(error)))
        results = land_each(self._warehouse, [parcel for _, _, parcel in arrivals])
        for (job, instrument, _), result in zip(arrivals, results, strict=True):
            if isinstance(result, Refused):
                self._fail(job, result)
            elif result.spans:
                self.landed.append(result)
                self._wanted[instrument] = subtract_all(self._wanted[instrument], result.spans)
        for file in files:
            file.unlink()

    def _parcels(self, job: _Job, fetched: _File | Columns) -> Iterator[tuple[Instrument, Parcel]]:
        by_symbol = {instrument.symbol: instrument for instrument in job.wanted}
        if isinstance(fetched, _File):
            archive = Archive(TextTable(fetched.path), list(by_symbol), lambda found: by_symbol[found.symbol])
            parcels = [replace(parcel, sha256=fetched.sha256) for parcel in self._exchange.read(archive)]
        else:
            [instrument] = job.wanted
            in_contracts = instrument.market == "inverse"
            parcels = [Parcel(instrument, self._dataset, job.name, lambda: [fetched], in_contracts=in_contracts)]
        for parcel in parcels:
            instrument = by_symbol[parcel.instrument.symbol]
            parcel = _clipped(parcel, job.wanted[instrument])
            yield instrument, as_klines(parcel) if self._bars_from_trades else parcel

    def _fail(self, job: _Job, refused: Refused) -> None:
        if isinstance(job.route, Files) and job.route.periods.unit == "month":
            self._failures.append(_Failure(job, refused))  # a later route may yet bring its days
        else:
            self._give_up(job, refused)

    def _give_up(self, job: _Job, refused: Refused) -> None:
        self.refused.append(refused)
        for instrument, span in job.wanted.items():
            self._wanted[instrument] = subtract_all(self._wanted[instrument], [span])


@contextmanager
def expected_replies(exchange: Exchange) -> Iterator[None]:
    """Turns the errors of reading a reply of the wrong shape into one that says so."""
    try:
        yield
    except TapehouseError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
        raise DataError(f"The API of {exchange.name} did not answer as documented ({error!r}).") from error


def _passes(routes: Sequence[Route]) -> Iterator[tuple[Route, int]]:
    """A monthly file goes before the daily ones where it saves requests, and after them for what they lack."""
    deferred = None
    for route, following in zip(routes, [*routes[1:], None], strict=True):
        has_daily = route.periods.unit == "month" and following is not None and following.periods.unit == "day"
        yield route, _DAYS_WORTH_A_MONTHLY_FILE if has_daily else 0
        if deferred:
            yield deferred, 0
        deferred = route if has_daily else None


def _clipped(parcel: Parcel, span: Span) -> Parcel:
    if parcel.span == span:
        return parcel

    def read() -> Iterator[Columns]:
        for rows in parcel.read():
            is_inside = (rows["timestamp_ms"] >= span.start_ms) & (rows["timestamp_ms"] < span.end_ms)
            yield rows if is_inside.all() else take(rows, is_inside)

    return replace(parcel, read=read, span=span)
