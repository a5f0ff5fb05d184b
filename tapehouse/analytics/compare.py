"""Runs side by side: their curves, and how their metrics and settings differ from the first's."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from tapehouse.analytics.glossary import GROUPS, METRICS, MONEY, TIME, format_metric, format_value, typed
from tapehouse.analytics.metric_parts import metric_heading
from tapehouse.analytics.page import Cell, Section, chart, for_notebook, paragraph, render_page, table
from tapehouse.analytics.privacy import public_header
from tapehouse.analytics.report.curves import line, time_layout
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import InputError
from tapehouse.warehouse.run_types import Run, RunHeader, flatten
from tapehouse.warehouse.runs import load_whole_run
from tapehouse.warehouse.warehouse import Warehouse

_MOST_RUNS = len(ascii_uppercase)
# fmt: off
KEY_METRICS = (
    "net_pnl", "total_return_pct", "max_drawdown_pct", "sharpe", "sortino", "probabilistic_sharpe", "calmar",
    "total_trades", "win_rate_pct", "profit_factor", "expectancy_r", "exposure_pct", "fees", "slippage", "funding_net",
)
# fmt: on


@dataclass(frozen=True)
class Comparison:
    runs: Sequence[Run]

    @property
    def headers(self) -> list[RunHeader]:
        return [run.header for run in self.runs]

    @property
    def letters(self) -> list[str]:
        return list(ascii_uppercase[: len(self.runs)])

    def differences(self, name: str) -> list[float | None]:
        """Each run's metric less the first run's. Amounts of different currencies have no difference."""
        first, *_ = values = self._values(name)
        if first is None or not self._is_comparable(name):
            return [None] * len(values)
        return [None if value is None else value - first for value in values]

    def best(self, name: str) -> list[bool]:
        values, better = self._values(name), METRICS[name].better
        scores = {better * value for value in values if value is not None}
        has_winner = len(scores) > 1 and self._is_comparable(name)
        return [has_winner and value is not None and better * value == max(scores) for value in values]

    def cells(self, name: str) -> list[Cell]:
        """Each run's value, its difference from the first, and a star for the best."""
        cells = []
        for header, difference, is_best in zip(self.headers, self.differences(name), self.best(name), strict=True):
            text = format_metric(name, header.metrics)
            if difference:
                amount = format_value(difference, METRICS[name].unit, header.metrics["initial_equity"] or 1)
                text += f" ({'+' if difference > 0 else ''}{amount})"
            cells.append(
                Cell(f"* {text}" if is_best else text, header.metrics.get(name), "good" if is_best else "plain")
            )
        return cells

    def settings(self) -> dict[str, list[str]]:
        """The settings, and the strategies' sources, that are not the same in all runs."""
        described = [_describe(public_header(header)) for header in self.headers]
        paths = dict.fromkeys(path for settings in described for path in settings)
        values = {path: [settings.get(path, "–") for settings in described] for path in paths}
        return {path: texts for path, texts in values.items() if len(set(texts)) > 1}

    def to_json(self) -> dict[str, object]:
        return {
            "runs": [{"run_id": run.run_id, "title": run.title, "metrics": typed(run.metrics)} for run in self.headers],
            "differences": {name: self.differences(name) for name in METRICS},
            "settings": self.settings(),
        }

    def _repr_html_(self) -> str:
        return for_notebook(render_comparison(self))

    def _values(self, name: str) -> list[float | None]:
        return [header.metrics.get(name) for header in self.headers]

    def _is_comparable(self, name: str) -> bool:
        unit = METRICS[name].unit
        return unit is not TIME and (unit is not MONEY or len({header.currency for header in self.headers}) == 1)


def compare_runs(warehouse: Warehouse, runs: Sequence[str]) -> Comparison:
    """Each of `runs` is an id, or `last`."""
    runs = as_list(runs)
    if not 2 <= len(runs) <= _MOST_RUNS:
        raise InputError(f"A comparison takes 2 to {_MOST_RUNS} runs, not {len(runs)}.")
    return Comparison([load_whole_run(warehouse, run) for run in runs])


def render_comparison(comparison: Comparison) -> str:
    letters, headers = comparison.letters, [public_header(header) for header in comparison.headers]
    listed = [
        [letter, header.title, header.period, header.currency, header.created_at[:16].replace("T", " "), header.comment]
        for letter, header in zip(letters, headers, strict=True)
    ]
    metrics = [[metric_heading(name), *comparison.cells(name)] for group in GROUPS.values() for name in group]
    settings = [[path, *values] for path, values in comparison.settings().items()]
    returns, drawdowns = [], []
    for letter, header, run in zip(letters, headers, comparison.runs, strict=True):
        name, time_ms, equity = f"{letter}: {header.title}", run.equity["timestamp_ms"], run.equity["equity"]
        returns.append(line(name, time_ms, 100 * (equity / equity[0] - 1)))
        drawdowns.append(line(name, time_ms, -run.equity["drawdown_pct"], showlegend=False, line={"width": 1}))
    curves = [chart(returns, time_layout("Return, %"), 380), chart(drawdowns, time_layout("Drawdown, %"), 200)]
    differing = table(["Setting", *letters], settings, is_sortable=False) if settings else paragraph("None.")
    sections = [
        Section("Runs", [table(["", "Run", "Period", "Money in", "Created", "Comment"], listed, is_sortable=False)]),
        Section("Return and drawdown", curves, "Click a name in the legend to hide its return."),
        Section("Settings that differ", [differing]),
        Section(
            "Metrics",
            [table(["Metric", *letters], metrics, is_sortable=False)],
            "In brackets, the difference from A. A star marks the best.",
        ),
    ]
    return render_page(f"{len(headers)} runs compared", sections, subtitle=" · ".join(run.run_id for run in headers))


def _describe(header: RunHeader) -> dict[str, str]:
    config = {name: value for name, value in header.config.items() if name not in ("name", "comment")}
    sources = {
        f"source of {name}": hashlib.sha256(text.encode()).hexdigest()[:8] for name, text in header.sources.items()
    }
    return {**flatten(config), **sources, "version": header.version}
