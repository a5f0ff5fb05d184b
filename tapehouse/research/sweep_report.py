"""The optimizer's HTML report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from tapehouse.analytics import page
from tapehouse.analytics.glossary import CHANCE, METRICS, format_value
from tapehouse.analytics.metric_parts import metric_cell, metric_figure, metric_heading
from tapehouse.analytics.page import Cell, Figure, Section
from tapehouse.core.market import Floats, Ints
from tapehouse.research.report_parts import settings_section
from tapehouse.research.space import Axis
from tapehouse.research.trials import describe_value, direction
from tapehouse.warehouse.run_types import period_of

if TYPE_CHECKING:
    from tapehouse.research.result import SweepResult

_MAX_SETS = 24
_MAX_CELLS_A_SIDE = 100
# A browser keeps about sixteen 3D charts alive at once.
_MAX_SURFACES = 12
_SET_PATHS = ("symbol", "strategy")


def render_sweep(result: SweepResult) -> str:
    header, judgement = result.header, result.judgement
    overfitting = judgement.cross_validation and judgement.cross_validation.overfitting
    headline = [
        *(metric_figure(name, trial.metrics) for trial in result.top(1) for name in result.shown_metrics[:3]),
        Figure(
            "Deflated Sharpe",
            format_value(judgement.deflated_sharpe, CHANCE),
            "The chance that the winner's true Sharpe ratio is above that of the luckiest of all the trials.",
            "bad" if judgement.is_overfitted else "good",
        ),
        Figure(
            "Probability of overfitting",
            format_value(overfitting, CHANCE),
            "How often the best run on half of the days is below the median run on the other half.",
        ),
        Figure("Trials counted", f"{judgement.trials:,}", "Every stored run of this strategy on overlapping data."),
    ]
    tried = f"{len(result):,} of {header.space.size:,} combinations"
    sections = [_top_section(result), *_landscapes(result), _luck_section(result)]
    return page.render_page(
        f"Sweep: {header.name}",
        [*sections, settings_section(header.config, header.sources)],
        subtitle=f"{period_of(*header.period)} · {tried} · {header.sweep_id}",
        verdict=judgement.verdict,
        headline=headline,
    )


def _top_section(result: SweepResult) -> Section:
    metric = result.header.settings.metric
    heading: list[str | Cell] = [
        Cell("Run", tip="The combination's number, by which it can be rerun."),
        *(axis.path for axis in result.header.axes),
        *map(metric_heading, result.shown_metrics),
        Cell("Neighbours' mean", tip=f"{METRICS[metric].label} of the runs that are one step away on one axis."),
        Cell("Worst neighbour", tip="The worst of those runs."),
        Cell("Peak", tip="Fragile where the neighbours' mean is under half of a positive result."),
    ]
    rows = [
        [
            trial.number,
            *(value if isinstance(value, int | float) else describe_value(value) for value in trial.params.values()),
            *(metric_cell(name, trial.metrics) for name in result.shown_metrics),
            *(metric_cell(metric, {**trial.metrics, metric: value}) for value in (mean, worst)),
            Cell("fragile", tone="bad") if is_fragile else "",
        ]
        for trial, _, mean, worst, is_fragile in result.judgement.plateaus
    ]
    lead = "A setting whose neighbours do well too is likelier to last than an isolated peak."
    return Section("Best combinations", [page.table(heading, rows)], lead)


def _landscapes(result: SweepResult) -> Iterator[Section]:
    """A set of charts for each symbol and strategy, over the two numeric axes with most values."""
    space, board, settings = result.header.space, result.scoreboard, result.header.settings
    positions = {
        axis.path: board.numbers // step % axis.size for axis, step in zip(space.axes, space.strides, strict=True)
    }
    varied = [axis for axis in space.axes if axis.size > 1]
    drawn = sorted((axis for axis in varied if axis.is_numeric), key=lambda axis: -axis.size)[:2]
    if not drawn:
        yield _all_runs_section(result)
        return
    split = [axis for axis in varied if axis.path.rpartition(".")[2] in _SET_PATHS]
    hidden = [axis.path for axis in varied if axis not in (*drawn, *split)]
    lead = f"Each point is the best run over the other settings: {', '.join(hidden)}." if hidden else ""
    ranked = np.argsort(-board.scores, stable=True)
    set_of = sum((positions[axis.path] * space.strides[space.axes.index(axis)] for axis in split), 0 * board.numbers)
    sets, surfaces = list(dict.fromkeys(set_of[ranked].tolist())), 0
    if len(sets) > _MAX_SETS:
        lead += f" Only the {_MAX_SETS} best of {len(sets):,} sets are drawn."
    for key in sets[:_MAX_SETS]:
        rows = ranked[set_of[ranked] == key]
        places = [positions[axis.path][rows] for axis in drawn]
        parts, lines = [], {}
        for name in settings.charts:
            label, ticks, cells = METRICS[name].label, *_grid(drawn, places, board.metrics[name][rows])
            if len(drawn) == 1:
                lines[label] = _line(drawn[0], ticks[0], cells, settings.chart_height * 3 // 5)
                continue
            charts = {label: _heatmap(drawn, ticks, cells, name, settings.chart_height)}
            if (surfaces := surfaces + 1) <= _MAX_SURFACES:
                charts[f"{label}, in 3D"] = _surface(drawn, ticks, cells, name, settings.chart_height)
            parts.append(page.panels(charts))
        title = ", ".join(describe_value(space.values(key)[axis.path]) for axis in split) or "Landscape"
        yield Section(title, parts or [page.panels(lines)], lead)


def _grid(axes: Sequence[Axis], places: Sequence[Ints], values: Floats) -> tuple[list[Floats], Floats]:
    """Each axis's ticks, and the first of `values` in each cell. A long axis is cut into bands."""
    ticks, cell_of = [], []
    for axis, place in zip(axes, places, strict=True):
        settings = np.asarray(axis.choices, float)[place]
        distinct = np.unique(settings)
        ticks.append(distinct[:: -(-len(distinct) // _MAX_CELLS_A_SIDE)])
        cell_of.append(ticks[-1].searchsorted(settings, "right") - 1)
    cells = np.full([len(tick) for tick in ticks], np.nan)
    filled, first = np.unique(np.ravel_multi_index(cell_of, cells.shape), return_index=True)
    cells.flat[filled] = values[first]
    return ticks, cells.T


def _line(axis: Axis, ticks: Floats, cells: Floats, height: int) -> Markup:
    trace = {"x": ticks, "y": cells, "mode": "lines+markers", "name": ""}
    return page.chart([trace], {"xaxis": {"title": {"text": axis.path}}}, height)


def _trace(kind: str, ticks: Sequence[Floats], cells: Floats, metric: str) -> dict[str, Any]:
    """Green is better. Where a metric has a break-even, only the runs above it are green."""
    across, along = ticks
    is_signed = metric.endswith(("return_pct", "pnl", "sharpe", "sortino", "calmar", "expectancy"))
    middle = 1 if metric == "profit_factor" else 0 if is_signed else None
    loss, even, gain = (colour for _, colour in page.DIVERGING)
    scale, known = page.DIVERGING, cells[~np.isnan(cells)]
    if middle is not None and (is_loss := known < middle).size and is_loss.all() == is_loss.any():
        scale, middle = [[0, loss], [1, even]] if is_loss.all() else [[0, even], [1, gain]], None
    return {
        "type": kind,
        "x": across,
        "y": along,
        "z": cells,
        "colorscale": scale,
        "reversescale": direction(metric) < 0,
        "zmid" if kind == "heatmap" else "cmid": middle,
        "hovertemplate": "%{x}, %{y}: <b>%{z:,.4~f}</b><extra></extra>",
    }


def _heatmap(axes: Sequence[Axis], ticks: Sequence[Floats], cells: Floats, metric: str, height: int) -> Markup:
    trace = _trace("heatmap", ticks, cells, metric) | {"hoverongaps": False, "colorbar": {"thickness": 10}}
    layout = {
        name: {"title": {"text": axis.path}, "type": "category", "showgrid": False}
        for name, axis in zip(("xaxis", "yaxis"), axes, strict=True)
    }
    return page.chart([trace], layout, height)


def _surface(axes: Sequence[Axis], ticks: Sequence[Floats], cells: Floats, metric: str, height: int) -> Markup:
    trace = _trace("surface", ticks, cells, metric) | {"showscale": False, "connectgaps": True}
    titles = zip(("xaxis", "yaxis", "zaxis"), (*(axis.path for axis in axes), METRICS[metric].label), strict=True)
    scene = {name: {"title": {"text": title}} for name, title in titles}
    view = {"aspectmode": "cube", "camera": {"eye": {"x": 1.7, "y": -1.7, "z": 1.0}}}
    return page.chart([trace], {"scene": scene | view, "margin": dict.fromkeys("lrtb", 0)}, height)


def _all_runs_section(result: SweepResult) -> Section:
    names = list(dict.fromkeys((*result.shown_metrics, *result.header.settings.charts)))
    rows = [
        [*map(describe_value, trial.params.values()), *(metric_cell(name, trial.metrics) for name in names)]
        for trial in result.top(1000)
    ]
    heading: list[str | Cell] = [*(axis.path for axis in result.header.axes), *map(metric_heading, names)]
    return Section("Runs", [page.table(heading, rows)], "Those that traded, up to the best 1,000.")


def _luck_section(result: SweepResult) -> Section:
    sharpes = result.scoreboard.metrics["sharpe"]
    counts, edges = np.histogram(sharpes[~np.isnan(sharpes)], 40)
    marks = [("luckiest without skill", result.judgement.luckiest_sharpe, page.BAD)]
    marks += [("winner", best.metrics["sharpe"] or 0, page.GOOD) for best in result.top(1)]
    traces = [
        {"type": "bar", "x": (edges[:-1] + edges[1:]) / 2, "y": counts, "name": "runs"},
        *(
            {
                "x": [at, at],
                "y": [0, counts.max()],
                "mode": "lines",
                "name": name,
                "line": {"color": colour, "dash": "dash"},
            }
            for name, at, colour in marks
        ),
    ]
    layout = {"xaxis": {"title": {"text": METRICS["sharpe"].label}}, "bargap": 0.05}
    lead = "The more combinations are tried, the better the luckiest looks. A winner must stand well clear of it."
    return Section("Skill or luck", [page.chart(traces, layout)], lead)
