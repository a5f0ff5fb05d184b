"""The sections that ask where the result came from, and whether it was luck."""

from __future__ import annotations

import calendar
from collections.abc import Mapping
from typing import Any

import numpy as np
from markupsafe import Markup

from tapehouse.analytics.breakdown import by_label, day_kinds
from tapehouse.analytics.glossary import CHANCE, METRICS, PERCENT, RATIO, format_value
from tapehouse.analytics.metrics import Metrics
from tapehouse.analytics.montecarlo import PERCENTILES, Bootstrap
from tapehouse.analytics.page import ACCENT, BAD, GOOD, INK, Cell, Figure, Section, chart, facts, panels, table
from tapehouse.analytics.report.subject import Subject
from tapehouse.core.ratios import mean, ratio
from tapehouse.core.times import DAY_MS, HOUR_MS
from tapehouse.trading.resample import resample

_GROUP_COLUMNS = ("total_trades", "net_pnl", "win_rate_pct", "profit_factor", "expectancy_r", "fees")
_SHORT_LABELS = {"profit_factor": "PF", "expectancy_r": "Mean R"}
_THURSDAY = 3  # the weekday of the epoch


def monte_carlo(subject: Subject) -> Section | None:
    if not subject.bootstraps:
        return None
    titles = {"trades": "Whole trades, redrawn", "days": "Daily returns, redrawn in blocks"}
    parts = {
        titles[unit]: _fan(bootstrap, unit, subject) + facts(_bootstrap_figures(bootstrap, unit, subject))
        for unit, bootstrap in subject.bootstraps.items()
    }
    lead = "Other histories that the same results could have made. Redrawing trades assumes that they are independent."
    if next(iter(subject.bootstraps)) == "days":
        lead += (
            " Days come first here: the closed trades of a portfolio, or without stops, hide the risk that they ran."
        )
    return Section("Monte Carlo", [panels(parts)], lead)


def breakdown(subject: Subject) -> Section:
    trades, entry_ms = subject.trades, subject.trades["timestamp_ms"]
    groups = {"By side": by_label(trades, trades["direction"]), "By exit": by_label(trades, trades["exit_reason"])}
    if "regime" in trades:
        groups["By regime at entry"] = by_label(trades, trades["regime"])
    lead = ""
    if subject.candles:
        days = {name: resample(bars, DAY_MS) for name, bars in subject.candles.items()}
        by_day = by_label(trades, day_kinds(subject.instrument_of(trades), trades["exit_ms"], days))
        groups["By the exit day's trend and volatility"] = by_day
        lead = _best_and_worst(by_day, subject) + (
            " A day trends when its close is over half its range from its open, and is volatile when its range is"
            " above the pair's median."
        )
    groups["By strategy"] = by_label(trades, trades["strategy"])
    groups["By symbol"] = by_label(trades, subject.instrument_of(trades))
    weekday, hour = (entry_ms // DAY_MS + _THURSDAY) % 7, entry_ms // HOUR_MS % 24
    parts = {
        **{title: _group_table(group, subject) for title, group in groups.items()},
        "By weekday of entry": _pnl_bars(list(calendar.day_abbr), weekday, subject),
        "By hour of entry": _pnl_bars([f"{hour:02}" for hour in range(24)], hour, subject),
    }
    return Section("Where it came from", [Markup('<div class="wide">{}</div>').format(panels(parts))], lead)


def costs(subject: Subject) -> Section:
    parts = {"What costs took": _cost_waterfall(subject), "Without the best of it": _fragility(subject)}
    return Section("Costs and fragility", [panels(parts)])


def _cost_waterfall(subject: Subject) -> Markup:
    figure = {name: value or 0.0 for name, value in subject.header.metrics.items()}
    paid = {"Fees": figure["fees"], "Slippage": figure["slippage"], "Funding": -figure["funding_net"]}
    before_costs = figure["net_pnl"] + sum(paid.values())
    waterfall = {
        "type": "waterfall",
        "x": ["Before costs", *paid, "Net PnL"],
        "y": [before_costs, *(-cost for cost in paid.values()), 0],
        "measure": [*["relative"] * (1 + len(paid)), "total"],
        "customdata": [subject.money(amount) for amount in (before_costs, *paid.values(), figure["net_pnl"])],
        "hovertemplate": "%{x}: %{customdata}<extra></extra>",
        "increasing": {"marker": {"color": GOOD}},
        "decreasing": {"marker": {"color": BAD}},
        "totals": {"marker": {"color": ACCENT}},
        "connector": {"line": {"width": 1, "color": "#cdd4de"}},
    }
    shares = [
        Figure(
            f"{name}, share of gross profit",
            format_value(ratio(cost, figure["gross_profit"], 100), PERCENT),
            f"{name} paid / the sum of the winning trades' net PnL.",
        )
        for name, cost in paid.items()
    ]
    return chart([waterfall], {"yaxis": {"title": {"text": subject.header.currency}}}, 240) + facts(shares)


def _fragility(subject: Subject) -> Markup:
    results = {"As run": "net_pnl", "Less top 5": "pnl_without_top5", "Less best pair": "pnl_without_best_pair"}
    amounts = {label: subject.header.metrics[name] for label, name in results.items()}
    worst_open = Figure(
        "Mean worst open PnL",
        subject.money(mean(subject.trades["worst_pnl"])),
        "Each trade's PnL at its worst price, before costs, on average.",
    )
    dependence = [subject.figure("pnl_without_top5"), subject.figure("pnl_without_best_pair"), worst_open]
    return _bars({label: pnl for label, pnl in amounts.items() if pnl is not None}, subject) + facts(dependence)


def _fan(bootstrap: Bootstrap, unit: str, subject: Subject) -> Markup:
    curves = dict(zip(PERCENTILES, bootstrap.fan, strict=True))

    def curve(percentile: int, **style: Any) -> dict[str, Any]:
        drawn = {"x": bootstrap.steps, "y": curves[percentile], "mode": "lines", "line": {"width": 0, "color": ACCENT}}
        return {"name": f"P{percentile}", **drawn, **style}

    band = {"fill": "tonexty", "fillcolor": "rgba(43,95,217,.16)"}
    traces = [curve(5), curve(95, **band), curve(25), curve(75, **band), curve(50, line={"color": ACCENT})]
    start = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": subject.balance, "y1": subject.balance}
    layout = {
        "xaxis": {"title": {"text": unit.capitalize()}},
        "yaxis": {"title": {"text": f"Equity, {subject.header.currency}"}},
        "shapes": [{**start, "line": {"color": INK, "width": 1, "dash": "dot"}}],
        "showlegend": False,
        "hovermode": "x unified",
    }
    return chart(traces, layout, 280)


def _bootstrap_figures(bootstrap: Bootstrap, unit: str, subject: Subject) -> list[Figure]:
    paths = f"{bootstrap.paths:,} paths"
    final = {percentile: subject.money(value) for percentile, value in bootstrap.final_equity.items()}
    sharpe = METRICS["sharpe" if unit == "days" else "sharpe_r"]
    mean_sharpe, low, high = (
        format_value(value, RATIO) for value in (bootstrap.sharpe_mean, bootstrap.sharpe_p5, bootstrap.sharpe_p95)
    )
    return [
        Figure(
            "Probability of profit",
            format_value(bootstrap.probability_of_profit, CHANCE),
            f"The share of {paths} that end above the initial equity.",
        ),
        Figure(
            "Probability of ruin",
            format_value(bootstrap.probability_of_ruin, CHANCE),
            f"The share of {paths} that at some point fall under half the initial equity.",
        ),
        Figure("Final equity, median", final[50], f"Half of {paths} end below this."),
        Figure("Final equity, P25 to P75", f"{final[25]} to {final[75]}", f"Half of {paths} end in the darker band."),
        Figure("Final equity, P5 to P95", f"{final[5]} to {final[95]}", f"90% of {paths} end in the lighter band."),
        Figure(
            "Max drawdown, P50 / P75 / P95",
            " / ".join(format_value(value, PERCENT) for value in bootstrap.max_drawdown_pct.values()),
            f"The drawdown that 50%, 75% and 95% of {paths} stay within, measured between {unit} only.",
        ),
        Figure(
            sharpe.label,
            "n/a" if bootstrap.sharpe_mean is None else f"{mean_sharpe} ({low} to {high})",
            f"Its mean over {paths}, and its 90% interval. {sharpe.definition}",
        ),
    ]


def _best_and_worst(by_day: Mapping[str, Metrics], subject: Subject) -> str:
    ranked = [f"{kind} ({subject.money(metrics['net_pnl'])})" for kind, metrics in by_day.items()]
    return f"Best kind of day: {ranked[0]}. Worst: {ranked[-1]}." if len(ranked) > 1 else ""


def _group_table(groups: Mapping[str, Metrics], subject: Subject) -> Markup:
    headings = [
        Cell(_SHORT_LABELS.get(name, METRICS[name].label), tip=f"{METRICS[name].label}: {METRICS[name].definition}")
        for name in _GROUP_COLUMNS
    ]
    rows = ([label, *(subject.cell(name, metrics) for name in _GROUP_COLUMNS)] for label, metrics in groups.items())
    return table(["", *headings], rows)


def _pnl_bars(labels: list[str], label_of_trade: Any, subject: Subject) -> Markup:
    pnl = np.bincount(label_of_trade, subject.trades["pnl"], len(labels))
    return _bars(dict(zip(labels, pnl.tolist(), strict=True)), subject)


def _bars(pnl: Mapping[str, float], subject: Subject) -> Markup:
    bars = {
        "type": "bar",
        "x": list(pnl),
        "y": list(pnl.values()),
        "marker": {"color": [GOOD if amount > 0 else BAD for amount in pnl.values()]},
        "customdata": [subject.money(amount) for amount in pnl.values()],
        "hovertemplate": "%{x}: %{customdata}<extra></extra>",
    }
    layout = {
        "xaxis": {"type": "category", "tickangle": 0},
        "yaxis": {"title": {"text": f"Net PnL, {subject.header.currency}"}},
        "bargap": 0.3 if len(pnl) > 3 else 0.6,
    }
    return chart([bars], layout, 240)
