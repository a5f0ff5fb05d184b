"""The sections that follow the account through time."""

from __future__ import annotations

import calendar
from typing import Any

import numpy as np
from markupsafe import Markup

from tapehouse.analytics.candles import candle_chart
from tapehouse.analytics.glossary import PERCENT, format_value
from tapehouse.analytics.metrics import monthly_returns, months_of
from tapehouse.analytics.page import ACCENT, BAD, DIVERGING, GOOD, MUTED, WARN, Section, chart, paragraph, tiles
from tapehouse.analytics.report.listings import trade_columns
from tapehouse.analytics.report.subject import Subject
from tapehouse.analytics.thinning import envelope, extreme_rows, significant
from tapehouse.core.market import Floats, Ints
from tapehouse.core.times import MINUTE_MS


def line(name: str, time_ms: Ints, values: Floats, color: str | None = None, **style: Any) -> dict[str, Any]:
    rows = extreme_rows(values)
    return {
        "name": name,
        "x": time_ms[rows],
        "y": significant(values[rows], 7),
        "mode": "lines",
        **style,
        "line": {"color": color, "width": 1.6, **style.get("line", {})},
    }


def time_layout(title: str, **more: Any) -> dict[str, Any]:
    return {"xaxis": {"type": "date"}, "yaxis": {"title": {"text": title}}, "hovermode": "x unified", **more}


def equity(subject: Subject) -> Section:
    rows, time_ms = subject.equity, subject.equity["timestamp_ms"]
    edge: dict[str, Any] = {"line": {"width": 0}, "hoverinfo": "skip", "legendgroup": "range"}
    # A level far below the curve would flatten it; it is a click away.
    is_near = np.nanmax(rows["maintenance_margin"], initial=0) > rows["equity_low"].min() / 5
    traces = [
        line("Low", time_ms, rows["equity_low"], showlegend=False, **edge),
        line("Range", time_ms, rows["equity_high"], fill="tonexty", fillcolor="rgba(43,95,217,.16)", **edge),
        *_buy_and_hold(subject),
        line("Wallet", time_ms, rows["wallet"], WARN, line={"width": 1, "shape": "hv"}),
        line("Equity", time_ms, rows["equity"], ACCENT),
        line("Liquidation level", time_ms, rows["maintenance_margin"], BAD, visible=bool(is_near) or "legendonly"),
        line("Drawdown, %", time_ms, -rows["drawdown_pct"], BAD, yaxis="y2", **_area("207,63,69"), showlegend=False),
    ]
    layout = time_layout(
        "",
        xaxis={"type": "date", "anchor": "y2"},
        yaxis={"title": {"text": subject.header.currency}, "domain": [0.3, 1]},
        yaxis2={
            "title": {"text": "Drawdown"},
            "domain": [0, 0.24],
            "ticksuffix": "%",
            "autorangeoptions": {"maxallowed": 0},
        },
        legend={"traceorder": "normal"},
    )
    lead = "Equity is the wallet plus open PnL. Its range and the drawdown cover every minute's close."
    return Section("Equity", [chart(traces, layout, 480)], lead)


def position(subject: Subject) -> Section:
    time_ms, long, short = _open_notional(subject)
    (_, long), (time_ms, short) = envelope(time_ms, long), envelope(time_ms, short)
    traces = [
        line("Long", time_ms, long, GOOD, **_area("20,134,109", "hv")),
        line("Short", time_ms, -short, BAD, **_area("207,63,69", "hv")),
    ]
    figures = tiles([subject.figure(name) for name in ("exposure_pct", "mean_position_pct", "max_position_pct")])
    return Section("Position size", [figures, chart(traces, time_layout(f"Notional, {subject.header.currency}"), 240)])


def candles(subject: Subject) -> Section:
    if not subject.candles:
        return Section("Price and order flow", [paragraph("The warehouse does not hold this run's bars.")])
    trades = trade_columns(subject) if "trades" in subject.without else None
    finest = subject.candle_ms // MINUTE_MS
    lead = f"Drag to zoom in, down to {finest:,}-minute candles. CVD is buy less sell volume, summed."
    return Section("Price and order flow", [candle_chart(subject.candles, subject.candle_ms, trades)], lead)


def monthly(subject: Subject) -> Section:
    time_ms = subject.equity["timestamp_ms"]
    returns = 100 * monthly_returns(time_ms, subject.equity["equity"])
    by_month = dict(zip(months_of(time_ms).tolist(), returns.tolist(), strict=False))
    months = sorted({first.month for first in by_month})
    by_year = {str(first.year): [by_month.get(first.replace(month=month)) for month in months] for first in by_month}
    reach = np.abs(returns).max(initial=1.0)
    heatmap = {
        "type": "heatmap",
        "x": [calendar.month_abbr[month] for month in months],
        "y": list(by_year),
        "z": list(by_year.values()),
        "text": [["" if value is None else f"{value:z.1f}" for value in year] for year in by_year.values()],
        "customdata": [[format_value(value, PERCENT) for value in year] for year in by_year.values()],
        "texttemplate": "%{text}",
        "hovertemplate": "%{x} %{y}: %{customdata}<extra></extra>",
        "hoverongaps": False,
        "colorscale": DIVERGING,
        "zmin": -reach,
        "zmax": reach,
        "showscale": False,
        "xgap": 3,
        "ygap": 3,
    }
    axis = {"type": "category", "showgrid": False, "ticks": "", "fixedrange": True}
    layout = {"xaxis": {**axis, "side": "top", "dtick": 1}, "yaxis": {**axis, "autorange": "reversed"}}
    lead = "Of equity, in percent. The first and last months may be partial."
    drawn = chart([heatmap], layout, 46 + 44 * len(by_year))
    scrolling = Markup('<div class="scroll"><div style="min-width: {}px">{}</div></div>')
    return Section("Monthly returns", [scrolling.format(60 + 44 * len(months), drawn)], lead)


def _area(rgb: str, shape: str = "linear") -> dict[str, Any]:
    return {"fill": "tozeroy", "fillcolor": f"rgba({rgb},.22)", "line": {"width": 0.7, "shape": shape}}


def _buy_and_hold(subject: Subject) -> list[dict[str, Any]]:
    if not subject.candles:
        return []
    time_ms = subject.equity["timestamp_ms"]
    growth = [
        np.interp(
            time_ms, np.append(bars.time_ms, bars.time_ms[-1] + subject.candle_ms), np.append(bars.open, bars.close[-1])
        )
        / bars.open[0]
        for bars in subject.candles.values()
    ]
    return [line("Buy and hold", time_ms, subject.balance * np.mean(growth, axis=0), MUTED, line={"width": 1})]


def _open_notional(subject: Subject) -> tuple[Ints, Floats, Floats]:
    """At each equity row and each fill, as a trade may open and close between two rows."""
    fills, rows = subject.fills, subject.equity
    notional = fills["position"] * fills["notional"] / fills["quantity"]
    long_change, short_change = np.zeros((2, len(notional)))
    is_netted = subject.header.config.get("settings", {}).get("netting") == "account"
    holder = subject.instrument_of(fills) + ("" if is_netted else " " + fills["strategy"])
    for name in dict.fromkeys(holder):
        own = holder == name
        long_change[own] = np.diff(np.maximum(notional[own], 0), prepend=0)
        short_change[own] = np.diff(np.maximum(-notional[own], 0), prepend=0)
    time_ms = np.concatenate((rows["timestamp_ms"], fills["timestamp_ms"]))
    order = time_ms.argsort(kind="stable")
    long = np.concatenate((rows["long_notional"], long_change.cumsum()))
    short = np.concatenate((rows["short_notional"], short_change.cumsum()))
    return time_ms[order], long[order], short[order]
