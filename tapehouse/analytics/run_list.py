"""Stored runs, sorted and filtered by any metric."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from tapehouse.analytics.glossary import METRICS, format_metric, typed
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.warehouse.run_types import period_of, title_of
from tapehouse.warehouse.runs import store_pending

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse

_LISTED_METRICS = ("total_trades", "net_pnl", "total_return_pct", "max_drawdown_pct", "sharpe", "profit_factor")

_TEXT_FIELDS = ("run_id", "created_at", "name", "comment", "strategy", "symbol", "timeframe", "currency")
_CONDITION = re.compile(r"\s*(\w+)\s*(<=|>=|!=|==?|<|>|~)\s*(.*?)\s*")


class RunList(NamedTuple):
    runs: list[dict[str, Any]]
    """The short fields of `runs`, with `title`, `period` and `metrics`."""
    matching: int
    """How many runs meet the conditions, whatever the limit."""
    shown_metrics: list[str]
    """The usual ones, and those that the runs were sorted or filtered by."""

    def as_table(self) -> tuple[list[str], list[list[object]]]:
        """A header and rows, with a column for every metric."""
        fields = [*_TEXT_FIELDS, "period"]
        rows = [[*(run[field] for field in fields), *map(run["metrics"].get, METRICS)] for run in self.runs]
        return [*fields, *METRICS], rows

    def as_summary(self) -> tuple[list[str], list[list[str]]]:
        """The same for reading: the shown metrics, as text."""
        metrics = self.shown_metrics
        rows = [
            [run["run_id"], run["title"], run["period"], *(format_metric(name, run["metrics"]) for name in metrics)]
            for run in self.runs
        ]
        return ["run_id", "run", "period", *metrics], rows

    def _repr_html_(self) -> str:
        from tapehouse.analytics.page import table

        return table(*self.as_summary(), is_sortable=False)


class _Condition(NamedTuple):
    field: str
    operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> _Condition:
        if not (match := _CONDITION.fullmatch(text)):
            raise InputError(f"{text!r} is not a condition. Write one like 'sharpe > 1' or 'symbol ~ BTC'.")
        return cls(match[1].lower(), match[2], match[3].strip("'\""))


def list_runs(
    warehouse: Warehouse,
    *,
    where: Iterable[str] = (),
    search: str = "",
    sort: str = "created_at",
    ascending: bool = False,
    limit: int | None = None,
    offset: int = 0,
) -> RunList:
    """A run must meet each condition of `where`, and hold `search` in one of its text fields."""
    conditions, sort = [_Condition.parse(text) for text in as_list(where)], sort.lower()
    tests = [_test(condition) for condition in conditions]
    if search:
        tests.append((f"contains(lower(concat_ws(' ', {', '.join(_TEXT_FIELDS)})), lower(?))", search))
    all_tests = " AND ".join(sql for sql, _ in tests) or "true"
    values = [value for _, value in tests]
    order = f"{_expression(sort)} {'ASC' if ascending else 'DESC'} NULLS LAST, created_at DESC"
    fields = (*_TEXT_FIELDS, "start_ms", "end_ms", "metrics")
    store_pending(warehouse)
    with warehouse.connect() as connection:
        # The order is settled first, so that the wide columns are read for one page only.
        ordered = connection.execute(f"SELECT run_id FROM runs WHERE {all_tests} ORDER BY {order}", values).fetchall()
        page = [run_id for (run_id,) in ordered[offset:][:limit]]
        rows = connection.execute(
            f"SELECT {', '.join(fields)} FROM runs WHERE run_id IN (SELECT unnest(?::VARCHAR[]))", [page]
        ).fetchall()
    runs = {run["run_id"]: run for run in (dict(zip(fields, row, strict=True)) for row in rows)}
    named = dict.fromkeys((*_LISTED_METRICS, sort, *(condition.field for condition in conditions)))
    shown = [name for name in named if name in METRICS]
    return RunList([_described(runs[run_id]) for run_id in page], len(ordered), shown)


def _described(run: dict[str, Any]) -> dict[str, Any]:
    return run | {
        "title": title_of(run["name"], run["strategy"], run["symbol"]),
        "period": period_of(run["start_ms"], run["end_ms"]),
        "metrics": typed(run["metrics"]),
    }


def _expression(field: str) -> str:
    if field in METRICS:
        return f"metrics['{field}']"
    if field in _TEXT_FIELDS:
        return f"{field}::VARCHAR"
    raise InputError(f"Runs have no field or metric {field!r}. {did_you_mean(field, [*_TEXT_FIELDS, *METRICS])}")


def _test(condition: _Condition) -> tuple[str, object]:
    field, operator, value = condition
    expression = _expression(field)
    if field not in METRICS:
        test = f"contains(lower({expression}), ?)" if operator == "~" else f"lower({expression}) {operator} ?"
        return test, value.lower()
    if operator == "~" or not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", value, re.IGNORECASE):
        raise InputError(f"{field} is a number, so compare it with one, as in '{field} > 1.5'.")
    return f"{expression} {operator} ?", float(value)
