"""Faults that show in 1m bars."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tapehouse.core.market import Bars
from tapehouse.core.times import DAY_MS, MINUTE_MS, format_time
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.checks.faults import Fault, counted
from tapehouse.warehouse.spans import Span
from tapehouse.warehouse.status import Series

OUTAGE_SPACINGS = 5  # times the wait between traded minutes that 95% of them stay within
SPIKE_PCT = 5
SPIKE_RANGES = 20  # times the median range of the bars around
_SPIKE_NEIGHBOURS = 30

# Futures join the trades of 100 ms into one, which may carry some of them over a minute's edge.
_PRICE_TOLERANCE = {"spot": 1e-9, "linear": 1e-3, "inverse": 1e-3}
_VOLUME_TOLERANCE = 1e-3


def find_repeated_minutes(bars: Bars) -> Iterator[Fault]:
    if (repeats := bars.time_ms[1:][np.diff(bars.time_ms) == 0]).size:
        span = Span(int(repeats[0]), int(repeats[-1]) + MINUTE_MS)
        yield Fault("duplicates", span, f"{counted(len(repeats), 'bar')} for a minute that already has one")


def find_outages(bars: Bars, held: list[Span]) -> Iterator[Fault]:
    """Silences far longer than the instrument's usual ones, in time that is held."""
    traded_ms = bars.time_ms[bars.volume > 0]
    spacings = np.diff(traded_ms)
    usual_ms = max(np.quantile(spacings, 0.95, method="lower") if len(spacings) else 0, MINUTE_MS)
    for span in held:
        within = traded_ms[slice(*np.searchsorted(traded_ms, span))]
        starts, ends = np.append(span.start_ms, within + MINUTE_MS), np.append(within, span.end_ms)
        is_outage = ends - starts >= OUTAGE_SPACINGS * usual_ms
        for start_ms, end_ms in zip(starts[is_outage].tolist(), ends[is_outage].tolist(), strict=True):
            detail = f"nothing traded for {counted((end_ms - start_ms) // MINUTE_MS, 'minute')}"
            yield Fault("outage", Span(start_ms, end_ms), detail)


def find_spikes(bars: Bars) -> Iterator[Fault]:
    """A high or low far from the closes on both sides of it. A move that holds is no spike."""
    if len(bars) < 3:
        return
    before, after = np.append(bars.close[1], bars.close[:-1]), np.append(bars.close[1:], bars.close[-2])
    up, down = bars.high / np.maximum(before, after) - 1, 1 - bars.low / np.minimum(before, after)
    for row in np.flatnonzero(np.maximum(up, down) * 100 > SPIKE_PCT).tolist():
        around = slice(max(row - _SPIKE_NEIGHBOURS, 0), row + _SPIKE_NEIGHBOURS + 1)
        usual_range = np.median((bars.high[around] - bars.low[around]) / bars.close[around])
        if (size := max(up[row], down[row])) > SPIKE_RANGES * usual_range:
            name, price, way = (
                ("high", bars.high[row], "above") if up[row] > down[row] else ("low", bars.low[row], "below")
            )
            time_ms = int(bars.time_ms[row])
            detail = f"a {name} of {price:.10g}, {size:.1%} {way} the minutes on both sides"
            yield Fault("price_spike", Span(time_ms, time_ms + MINUTE_MS), detail)


def find_kline_mismatches(connection: Connection, series: Series, span: Span) -> Iterator[Fault]:
    """By day, among the minutes whose trades are held in full, which are those that hide their kline."""
    rows = f"stored_bars WHERE instrument_id = {series.instrument_id} AND {span.sql()}"
    price_errors = ", ".join(f"abs(rebuilt.{name} / kline.{name} - 1)" for name in ("open", "high", "low", "close"))
    days = connection.execute(
        f"""
        WITH compared AS (
            SELECT
                timestamp_ms, kline.volume, greatest({price_errors}) AS price_error,
                coalesce(rebuilt.volume, 0) - kline.volume AS excess
            FROM (FROM {rows} AND is_hidden AND NOT is_from_trades) AS kline
            LEFT JOIN (FROM {rows} AND is_from_trades) AS rebuilt USING (timestamp_ms)
        ),
        judged AS (
            -- Volume that has only crossed into a neighbouring minute is made up for there.
            SELECT *, least(
                abs(excess), abs(excess + lag(excess) OVER in_order), abs(excess + lead(excess) OVER in_order),
                abs(sum(excess) OVER (in_order ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING))
            ) AS volume_error
            FROM compared
            WINDOW in_order AS (ORDER BY timestamp_ms)
        )
        SELECT min(timestamp_ms), max(timestamp_ms), count(*) FROM judged
        WHERE price_error > {_PRICE_TOLERANCE[series.instrument.market]}
            OR {"abs(excess)" if series.instrument.market == "spot" else "volume_error"} > {_VOLUME_TOLERANCE} * volume
        GROUP BY timestamp_ms // {DAY_MS}
        """
    ).fetchall()
    for first_ms, last_ms, count in days:
        detail = f"the trades disagree with the klines in {counted(count, 'minute')}, from {format_time(first_ms)}"
        yield Fault("kline_mismatch", Span(first_ms, last_ms + MINUTE_MS), detail)
