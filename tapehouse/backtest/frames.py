"""Market data given as data frames, Arrow tables or dicts of arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import InputError
from tapehouse.core.jit import kernel
from tapehouse.core.market import Bars, Floats, Flow, Ints, Readings, Tape, column
from tapehouse.core.times import MINUTE_MS, SECOND_MS, format_time, ticks_a_second

_TIME_NAMES = ("timestamp_ms", "bucket_ts", "time_ms", "time", "timestamp", "open_time", "transact_time", "date")
_ENOUGH_STEPS = 8


class _Frame:
    """Columns by name in any letter case."""

    def __init__(self, frame: Any, kind: str) -> None:
        self._frame, self._kind = frame, kind
        names = getattr(frame, "column_names", None) or getattr(frame, "columns", frame)
        self._names = {str(name).lower(): name for name in names}

    def get(self, name: str) -> NDArray[Any] | None:
        return np.asarray(self._frame[self._names[name]]) if name in self._names else None

    def need(self, *names: str, dtype: type = float) -> NDArray[Any]:
        for name in names:
            if (values := self.get(name)) is not None:
                if values.dtype.kind not in "biuf" and dtype is bool:
                    raise InputError(f"The {name} of {self._kind}= must be True or False.")
                try:
                    return column(values, dtype)
                except (TypeError, ValueError) as error:
                    raise InputError(f"The {name} of {self._kind}= must be numbers: {error}") from None
        raise InputError(f"{self._kind}= has no column {names[0]!r}. It has: {', '.join(self._names)}.")

    def time_ms(self) -> Ints:
        name = next((name for name in _TIME_NAMES if name in self._names), "")
        times = self._frame[self._names[name]] if name else getattr(self._frame, "index", None)
        if not name and getattr(getattr(times, "dtype", None), "kind", "") != "M":
            raise InputError(
                f"{self._kind}= needs a datetime index, or a column named one of {', '.join(_TIME_NAMES)}."
            )
        is_zoned = getattr(getattr(times, "dtype", None), "tz", None) is not None
        values = np.asarray(times, "M8[ms]" if is_zoned else None)
        if values.dtype.kind in "OU":
            import pandas as pd

            texts = values
            values = pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce").tz_localize(None).to_numpy()
            if (is_bad := np.isnat(values)).any():
                raise InputError(f"In {self._kind}=, write the time {texts[is_bad.argmax()]!r} as 2024-03-05 14:30.")
        if values.dtype.kind in "Mf" and np.isnan(values).any():
            raise InputError(f"{self._kind}= has a row without a time.")
        if values.dtype.kind == "M":
            return column(values.astype("M8[ms]").view(np.int64), np.int64)
        return column(values if name.endswith("_ms") or not len(values) else _epoch_ms(values), np.int64)


def _epoch_ms(epochs: NDArray[Any]) -> NDArray[Any]:
    """The unit may change from row to row, as that of Binance's spot archives does in 2025."""
    if ticks_a_second(epochs.min()) == ticks_a_second(epochs.max()) == SECOND_MS:
        return epochs
    ticks = ticks_a_second(epochs)
    # Seconds are rounded: as a float, a time may fall just short of its millisecond.
    in_seconds = np.rint(epochs * (ticks == 1) * float(SECOND_MS))
    return np.asarray(np.where(ticks == 1, in_seconds, epochs // np.maximum(ticks // SECOND_MS, 1)))


def by_symbol(frames: Any, kind: str) -> dict[str | None, Any]:
    """From a dict of frames, a frame with a `symbol` column, or one instrument's frame, whose key is None."""
    if frames is None:
        return {}
    if isinstance(frames, Bars | Tape):
        return {None: frames}
    if isinstance(frames, Mapping) and not {str(name).lower() for name in frames} & {"close", "price", "rate"}:
        return dict(frames)
    frame = _Frame(frames, kind)
    if (symbols := frame.get("symbol")) is None or not len(symbols):
        return {None: frames}
    if (symbols == symbols[0]).all():
        return {str(symbols[0]): frames}
    columns = {name: frame.get(name) for name in frame._names} | {"timestamp_ms": frame.time_ms()}
    return {
        str(symbol): {name: np.asarray(values)[symbols == symbol] for name, values in columns.items()}
        for symbol in dict.fromkeys(symbols)
    }


def to_bars(source: Any) -> Bars:
    if isinstance(source, Bars):
        bars = source
    else:
        frame = _Frame(source, "bars")
        time_ms = frame.time_ms()

        def optional(name: str) -> Floats:
            return np.full(len(time_ms), np.nan) if frame.get(name) is None else frame.need(name)

        def flow() -> Flow:
            return Flow(*map(optional, Flow._fields))

        open, high, low, close = map(frame.need, ("open", "high", "low", "close"))
        bars = Bars(time_ms, open, high, low, close, optional("volume"), flow)
    if any(len(values) != len(bars) for values in (bars.open, bars.high, bars.low, bars.close, bars.volume)):
        raise InputError("The columns of bars= differ in length.")
    if not _are_sound(bars.time_ms, bars.open, bars.high, bars.low, bars.close, bars.volume):
        bars = bars[np.argsort(bars.time_ms, kind="stable")]
        _explain_unsound(bars)
    return bars


@kernel
def _are_sound(time_ms: Ints, open: Floats, high: Floats, low: Floats, close: Floats, volume: Floats) -> bool:
    faults, later, irregular = 0, time_ms[1:], 0
    for row in range(len(low)):
        is_ordered = (low[row] <= open[row]) & (low[row] <= close[row]) & (open[row] <= high[row])
        faults += (not is_ordered & (close[row] <= high[row]) & (low[row] > 0) & (high[row] < np.inf)) | (
            volume[row] < 0
        )
    for row in range(len(later)):
        irregular += later[row] - time_ms[row] != MINUTE_MS
    for row in range(len(time_ms) if irregular else min(len(time_ms), 1)):
        faults += time_ms[row] % MINUTE_MS != 0 or (row > 0 and time_ms[row] <= time_ms[row - 1])
    return faults == 0


def _explain_unsound(bars: Bars) -> None:
    """Returns only where the bars were merely out of order."""
    lowest, highest = np.minimum(bars.open, bars.close), np.maximum(bars.open, bars.close)
    problems = {
        "does not open on a whole minute": bars.time_ms % MINUTE_MS != 0,
        "is there twice": np.append(np.diff(bars.time_ms) == 0, False),
        "has a price that is missing or not above 0": ~((bars.low > 0) & (lowest > 0) & (bars.high < np.inf)),
        "has a low or high that is not its extreme": (bars.low > lowest) | (bars.high < highest),
        "has a negative volume": bars.volume < 0,
    }
    for problem, is_bad in problems.items():
        if is_bad.any():
            raise InputError(f"In bars=, the bar of {format_time(bars.time_ms[is_bad.argmax()])} {problem}.")


def bar_length_ms(bars: Bars) -> int:
    """A thin market's minutes are far apart too, but not at multiples of one longer step."""
    first_steps = np.diff(bars.time_ms[: _ENOUGH_STEPS + 1])
    if len(first_steps) < _ENOUGH_STEPS or np.gcd.reduce(first_steps) == MINUTE_MS:
        return MINUTE_MS
    return int(np.gcd.reduce(np.diff(bars.time_ms)))


def to_tape(source: Any) -> Tape:
    if isinstance(source, Tape):
        return source
    frame = _Frame(source, "trades")
    tape = Tape(frame.time_ms(), frame.need("price"), frame.need("quantity"), frame.need("is_buyer_maker", dtype=bool))
    if len({len(tape), len(tape.price), len(tape.quantity), len(tape.is_buyer_maker)}) > 1:
        raise InputError("The columns of trades= differ in length.")
    ids = frame.get("agg_trade_id")
    ids = column(ids, np.int64) if ids is not None and ids.dtype.kind in "iu" else tape.time_ms
    if not _is_sound_tape(tape.time_ms, ids, tape.price, tape.quantity):
        tape = tape[np.lexsort((ids, tape.time_ms))]
        is_bad = ~((tape.price > 0) & (tape.quantity >= 0) & (tape.price + tape.quantity < np.inf))
        if is_bad.any():
            raise InputError(
                f"In trades=, the trade of {format_time(tape.time_ms[is_bad.argmax()])} has no price or size."
            )
    return tape


@kernel
def _is_sound_tape(time_ms: Ints, ids: Ints, price: Floats, quantity: Floats) -> bool:
    faults, later_ms, later_ids = 0, time_ms[1:], ids[1:]
    for row in range(len(price)):
        faults += not (price[row] > 0) & (quantity[row] >= 0) & (price[row] + quantity[row] < np.inf)
    for row in range(len(later_ms)):
        faults += (later_ms[row] < time_ms[row]) | (later_ids[row] < ids[row])
    return faults == 0


def to_funding(source: Any) -> Readings:
    frame = _Frame(source, "funding")
    time_ms, rate = frame.time_ms(), frame.need("rate", "funding_rate")
    if not np.isfinite(rate).all():
        raise InputError("funding= has a rate that is missing.")
    order = np.argsort(time_ms, kind="stable")
    return Readings(time_ms[order], rate[order])
