"""A study as a table, and as a page with a plot for each horizon."""

from __future__ import annotations

from collections.abc import Mapping

from markupsafe import Markup

from tapehouse.analytics import page
from tapehouse.core.times import format_time
from tapehouse.research.study.returns import CONFIDENCE, Estimate
from tapehouse.research.study.study import Study

CAPTION = f"Mean forward return in basis points, ± its {CONFIDENCE:.0%} interval"


def study_table(study: Study) -> tuple[list[str], list[list[object]]]:
    """A header and its rows."""

    def row(label: str, by_horizon: Mapping[str, Estimate]) -> list[object]:
        return [label, max(one.observations for one in by_horizon.values()), *map(_as_text, by_horizon.values())]

    rows = [row(*one) for one in study.groups] + [row("All bars", study.all_bars)]
    if study.spreads:
        rows.append(row("Highest less lowest", study.spreads))
    return ["Value", "Bars", *study.all_bars], rows


def study_page(study: Study) -> str:
    plots = page.panels({f"Next {horizon}": _plot(study, horizon) for horizon in study.all_bars})
    method = [
        "A return runs from the first open after the bar's close to the first open a horizon later.",
        "Intervals are from sums over blocks of time, which allows for overlapping returns and for related symbols.",
        "The verdict widens them further, for the number of groups and horizons that were looked at.",
        "Quantiles are of the whole period, which a strategy could not have known in advance.",
    ]
    return page.render_page(
        f"Study of {study.expression}",
        [
            page.Section("Forward returns", [plots], f"{CAPTION}. The grey band is the cost of a round trip."),
            page.Section("Table", [page.table(*study_table(study), is_sortable=False)], f"{CAPTION}."),
            page.Section("Method", [page.bullets(method)]),
        ],
        subtitle=f"{', '.join(study.symbols)}, {format_time(study.start_ms)} to {format_time(study.end_ms)} UTC",
        verdict=study.verdict,
    )


def _as_text(estimate: Estimate) -> str:
    if estimate.mean_bps is None:
        return "n/a"
    return f"{estimate.mean_bps:+.2f} ± " + ("n/a" if estimate.margin_bps is None else f"{estimate.margin_bps:.2f}")


def _plot(study: Study, horizon: str) -> Markup:
    estimates = [one.by_horizon[horizon] for one in study.groups]
    points = {
        "x": [one.label for one in study.groups],
        "y": [one.mean_bps for one in estimates],
        "error_y": {"array": [one.margin_bps for one in estimates]},
        "mode": "markers",
        "marker": {"size": 8, "color": page.ACCENT},
    }
    cost = {"type": "rect", "xref": "paper", "x0": 0, "x1": 1, "y0": -study.cost_bps, "y1": study.cost_bps}
    cost |= {"fillcolor": page.MUTED, "opacity": 0.15, "line": {"width": 0}, "layer": "below"}
    return page.chart([points], {"xaxis": {"type": "category"}, "yaxis": {"title": {"text": "bps"}}, "shapes": [cost]})
