"""Turns the rows of a strategy's query into signal tables, and names the first row that is wrong."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import NDArray

from tapehouse.backtest.lookahead import differs
from tapehouse.backtest.sql.sandbox import Sandbox
from tapehouse.backtest.sql.tree import Statement
from tapehouse.core.errors import StrategyError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bools, Ints
from tapehouse.core.times import format_time
from tapehouse.trading.signals import FEATURE_PREFIX, ORDER_COLUMNS, SIDES, Signals
from tapehouse.warehouse.access import quote, quote_name

_KEYS = ("time", "symbol", "exchange", "side")
_NEVER_NEGATIVE = ("quantity", "stop_pct", "target_pct", "trailing_pct", "max_minutes")
_NUMBER_TYPE = re.compile(r'\w+INT|U?INTEGER|DOUBLE|FLOAT|DECIMAL\(.*\)|BOOLEAN|"NULL"')
_NO_SIDE, _UNKNOWN_SIDE, _UNKNOWN_SYMBOL = 2, 3, -1
_NO_TIME = -(2**62)

Rows = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Timeline:
    """The opening times of one instrument's bars."""

    instrument: Instrument
    time_ms: Ints


class SignalQuery:
    """A strategy's query, wrapped so that its rows come back as plain arrays."""

    def __init__(
        self, sandbox: Sandbox, query: Statement, params: Mapping[str, Any], lines: Sequence[Timeline], strategy: str
    ) -> None:
        self._connection = sandbox.connection
        self._query, self._params, self._timelines, self._strategy = query, params, lines, strategy
        described = sandbox.column_types(query.sql, query.arguments(params))
        self._check_columns([name.lower() for name, _ in described])
        self._types = {name.lower(): kind for name, kind in described}
        self._values = [name for name in self._types if name not in _KEYS]
        self._codes = {"time_us": self._time(), "leg": self._leg(), "side": self._side()}
        columns = self._codes | {name: self._value(name) for name in self._values}
        self._columns = ", ".join(f"{sql} AS {quote_name(name)}" for name, sql in columns.items())

    def run(self, last_ms: int | None = None, quicker: Statement | None = None) -> list[Signals]:
        """One table for each timeline, from the rows of the bars that open by `last_ms`.

        `quicker` stands in for the query, and gives the same rows.
        """
        query = quicker or self._query
        found = self._connection.execute(f"SELECT {self._columns} FROM ({query.sql})", query.arguments(self._params))
        rows = cast(Rows, found.fetchnumpy())
        is_signal = rows["side"] != _NO_SIDE
        if "weight" in rows:
            is_signal |= ~np.isnan(rows["weight"])
        if last_ms is not None:
            is_signal &= rows["time_us"] <= last_ms * 1000
        rows = _take(rows, is_signal)
        rows = _take(rows, np.lexsort((rows["time_us"], rows["leg"])))
        self._check_values(rows)
        if "weight" in rows:
            rows["side"] = np.where(np.isnan(rows["weight"]), rows["side"], np.sign(rows["weight"]))
        rows = self._drop_repeats(rows)
        starts = rows["leg"].searchsorted(np.arange(len(self._timelines) + 1))
        return [
            self._signals(_take(rows, slice(start, end)), timeline)
            for timeline, start, end in zip(self._timelines, starts, starts[1:], strict=False)
        ]

    def _check_columns(self, names: Sequence[str]) -> None:
        for name in names:
            if names.count(name) > 1:
                raise StrategyError(f"{self._strategy} returns two columns named {name!r}. Keep one.")
            if name not in (*_KEYS, *ORDER_COLUMNS) and not name.startswith(FEATURE_PREFIX):
                raise StrategyError(
                    f"{self._strategy} returns the unknown column {name!r}. "
                    f"{did_you_mean(name, (*_KEYS, *ORDER_COLUMNS))} To keep a value in the journal, "
                    f"begin its name with {FEATURE_PREFIX}."
                )
        required = {
            "time": "time" in names,
            "side ('long', 'short' or 'flat') or weight": "side" in names or "weight" in names,
            "symbol, as it runs on several": "symbol" in names or len(self._timelines) == 1,
        }
        for column, is_present in required.items():
            if not is_present:
                raise StrategyError(f"{self._strategy} must return the column {column}. It has: {', '.join(names)}.")

    def _time(self) -> str:
        if not self._types["time"].startswith(("TIMESTAMP", "DATE")):
            raise StrategyError(f"{self._strategy} returns time as {self._types['time']}. Return a bar's own `time`.")
        return f"coalesce(epoch_us(time::TIMESTAMP), {_NO_TIME})"

    def _leg(self) -> str:
        keys = [key for key in ("exchange", "symbol") if key in self._types]
        tests = [
            " AND ".join(f"{key}::VARCHAR = {quote(getattr(line.instrument, key))}" for key in keys) or "true"
            for line in self._timelines
        ]
        if len(set(tests)) < len(tests):
            raise StrategyError(f"{self._strategy} must return exchange too: it runs on one symbol on two exchanges.")
        cases = " ".join(f"WHEN {test} THEN {leg}" for leg, test in enumerate(tests))
        return f"CASE {cases} ELSE {_UNKNOWN_SYMBOL} END"

    def _side(self) -> str:
        if "side" not in self._types:
            return str(_NO_SIDE)
        cases = " ".join(f"WHEN '{name}' THEN {side}" for name, side in SIDES.items())
        return f"CASE coalesce(lower(side::VARCHAR), '') {cases} WHEN '' THEN {_NO_SIDE} ELSE {_UNKNOWN_SIDE} END"

    def _value(self, name: str) -> str:
        kind, column = self._types[name], quote_name(name)
        if _NUMBER_TYPE.fullmatch(kind):
            return f"coalesce({column}::DOUBLE, 'NaN')"
        if name in ORDER_COLUMNS:
            raise StrategyError(f"{self._strategy} returns {name} as {kind}. It must be a number.")
        return f"coalesce({column}::VARCHAR, '')"

    def _check_values(self, rows: Rows) -> None:
        symbols = ", ".join(line.instrument.symbol for line in self._timelines)
        self._refuse(rows, rows["time_us"] == _NO_TIME, "has no time.")
        self._refuse(rows, rows["leg"] == _UNKNOWN_SYMBOL, f"is for a symbol outside this run, which has {symbols}.")
        self._refuse(rows, rows["side"] == _UNKNOWN_SIDE, "has an unknown side. Use 'long', 'short' or 'flat'.")
        for name in ORDER_COLUMNS:
            if name in rows:
                self._refuse(rows, np.isinf(rows[name]), f"has an infinite {name}.")
                if name in _NEVER_NEGATIVE:
                    self._refuse(rows, rows[name] < 0, f"has a negative {name}. The side gives the direction.")
        if "weight" in rows:
            has_weight = ~np.isnan(rows["weight"])
            is_contrary = has_weight & (rows["side"] != _NO_SIDE) & (rows["side"] != np.sign(rows["weight"]))
            self._refuse(rows, is_contrary, "has a side against the sign of its weight. Return one of the two.")
            if "quantity" in rows:
                self._refuse(rows, has_weight & ~np.isnan(rows["quantity"]), "has both a weight and a quantity.")

    def _drop_repeats(self, rows: Rows) -> Rows:
        repeats = np.flatnonzero((np.diff(rows["time_us"]) == 0) & (np.diff(rows["leg"]) == 0))
        if not len(repeats):
            return rows
        for name in ("side", *self._values):
            is_other = differs(rows[name][repeats], rows[name][repeats + 1])
            self._refuse(_take(rows, repeats), is_other, f"is one of two for that bar that differ in {name}. Keep one.")
        return {name: np.delete(values, repeats + 1) for name, values in rows.items()}

    def _signals(self, rows: Rows, timeline: Timeline) -> Signals:
        bar = timeline.time_ms.searchsorted(rows["time_us"] // 1000)
        is_on_bar = bar < len(timeline.time_ms)
        is_on_bar[is_on_bar] = timeline.time_ms[bar[is_on_bar]] * 1000 == rows["time_us"][is_on_bar]
        self._refuse(rows, ~is_on_bar, "has a time at which no bar opens. Return a bar's own `time`, from `bars`.")
        columns = {name: rows[name] for name in self._values}
        for values in columns.values():
            if values.dtype == object:
                values[values == ""] = None
        return Signals(bar, rows["side"].astype(np.int64), columns)

    def _refuse(self, rows: Rows, is_bad: Bools, problem: str) -> None:
        if is_bad.any():
            first = np.flatnonzero(is_bad)[rows["time_us"][is_bad].argmin()]
            self._raise_for({key: int(rows[key][first]) for key in self._codes}, problem)

    def _raise_for(self, keys: Mapping[str, int], problem: str) -> NoReturn:
        """The arrays hold codes, so the row is looked up again as the user wrote it."""
        is_the_row = " AND ".join(f"{self._codes[key]} = {code}" for key, code in keys.items())
        names = [name for name in self._types if name != "time"]
        shown = ", ".join(f"{quote_name(name)}::VARCHAR" for name in names)
        lookup = f"SELECT {shown} FROM ({self._query.sql}) WHERE {is_the_row} LIMIT 1"
        row = self._connection.execute(lookup, self._query.arguments(self._params)).fetchone() or ()
        values = ", ".join(f"{name} {value!r}" for name, value in zip(names, row, strict=False) if value is not None)
        when = "" if keys["time_us"] == _NO_TIME else f" at {format_time(keys['time_us'] // 1000)}"
        raise StrategyError(f"{self._strategy}: the row{when} ({values}) {problem}")


def _take(rows: Rows, which: Any) -> Rows:
    return {name: values[which] for name, values in rows.items()}
