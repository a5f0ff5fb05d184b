"""The sections that list: metrics, trades, fills, settings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from tapehouse.analytics.breakdown import by_label
from tapehouse.analytics.glossary import GROUPS, money_decimals
from tapehouse.analytics.metric_parts import metric_heading
from tapehouse.analytics.page import Figure, Section, bullets, facts, folded, listing, panels, table, widget
from tapehouse.analytics.report.subject import Subject
from tapehouse.analytics.thinning import rounded, significant
from tapehouse.analytics.verdict import caveats
from tapehouse.warehouse.run_types import flatten

_MOST_TRADES, _MOST_FILLS = 20_000, 5_000

_WARNINGS = (
    "Overfitting: parameters chosen on this period will look better here than they will later.",
    "Many tries: the best of many runs on one data set is partly luck. A sweep's report allows for that.",
    "Look-ahead: strategies are checked for it, but a rule written with hindsight passes any check.",
    "Survivorship: symbols picked from today's listings leave out those that died.",
    "Costs: real orders move the price, and slip most when it matters most. A stress test shows the margin for that.",
)


def metrics(subject: Subject) -> Section:
    groups = {title: facts([subject.figure(name) for name in group]) for title, group in GROUPS.items()}
    return Section("All figures", [panels(groups)], f"Money is in {subject.header.currency}. n/a means undefined.")


def trades(subject: Subject) -> Section:
    count = len(subject.trades["pnl"])
    lead = "Click a heading to sort, or a trade to see it on the chart."
    if count > _MOST_TRADES:
        lead += f" These are the {_MOST_TRADES:,} largest of {count:,}; the journal has them all."
    grid = widget("grid", {"columns": trade_columns(subject), "isClickable": True, "pageRows": 15})
    return Section("Trades", [grid], lead)


def trade_columns(subject: Subject) -> list[dict[str, object]]:
    largest = np.sort(np.argsort(-np.abs(subject.trades["pnl"]), kind="stable")[:_MOST_TRADES])
    rows = {name: values[largest] for name, values in subject.trades.items()}
    rows["instrument"] = subject.instrument_of(rows)
    decimals = money_decimals(subject.balance)
    return [
        _column(rows, "trade_id", "#"),
        *([_column(rows, "strategy", "Strategy")] if len(set(rows["strategy"])) > 1 else []),
        _column(rows, "instrument", "Symbol"),
        _column(rows, "direction", "Side"),
        _column(rows, "timestamp_ms", "Entered"),
        _column(rows, "exit_ms", "Exited"),
        _column(rows, "pnl", "Net PnL", decimals, "After fees, slippage and funding.", isSigned=True),
        _column(rows, "r_net", "R", 2, "Net PnL / what the first stop would have lost before costs."),
        _column(rows, "exit_reason", "Reason"),
        _column(rows, "quantity", "Quantity", tip="Base coin, all entries together."),
        _column(rows, "entry_price", "Entry", tip="The average price."),
        _column(rows, "exit_price", "Exit", tip="The average price."),
        _column(rows, "sl_price", "Stop", tip="As first set."),
        _column(rows, "tp_price", "Target", tip="As first set."),
        _column(rows, "mfe_pct", "Best %", 2, "The furthest that price moved in the trade's favour."),
        _column(rows, "mae_pct", "Worst %", 2, "The furthest that price moved against the trade."),
        *([_column(rows, "regime", "Regime")] if "regime" in rows else []),
    ]


def fills(subject: Subject) -> Section:
    count = len(subject.fills["price"])
    rows = {name: values[:_MOST_FILLS] for name, values in subject.fills.items()}
    rows["instrument"] = subject.instrument_of(rows)
    rows["role"] = np.where(rows["is_maker"], "maker", "taker").astype(object)
    decimals = money_decimals(subject.balance)
    columns = [
        _column(rows, "timestamp_ms", "Time"),
        _column(rows, "order_id", "Order"),
        _column(rows, "strategy", "Strategy"),
        _column(rows, "instrument", "Symbol"),
        _column(rows, "side", "Side"),
        _column(rows, "reason", "Action", tip="An entry, or why the position was reduced."),
        _column(rows, "role", "Role"),
        _column(rows, "source", "Priced by", tip="Recorded trades (tape), a recorded book, or a guess from a bar."),
        _column(rows, "quantity", "Quantity"),
        _column(rows, "price", "Price"),
        _column(rows, "notional", "Notional", decimals),
        _column(rows, "fee", "Fee", decimals),
        _column(rows, "realised_pnl", "PnL", decimals, "Realised by this fill, before costs.", isSigned=True),
        _column(rows, "position", "Position", tip="Signed base coin, afterwards."),
        _column(rows, "wallet", "Wallet", decimals, "Afterwards."),
    ]
    lead = f"The first {_MOST_FILLS:,} of {count:,}; the table `fills` has them all." if count > _MOST_FILLS else ""
    parts = [widget("grid", {"columns": columns, "pageRows": 10})]
    if len(set(subject.fills["strategy"])) > 1:
        parts.insert(0, _strategy_totals(subject))
    return Section("Fills", parts, lead)


def settings(subject: Subject) -> Section:
    header = subject.header
    listed = [Figure(path, value) for path, value in flatten(header.config.get("settings")).items()]
    in_tables = [figure for figure in listed if "." in figure.label]
    strategies = {
        f"{number}. {entry.get('name', 'Strategy')}": facts([Figure(*setting) for setting in flatten(entry).items()])
        for number, entry in enumerate(header.config.get("strategies", ()), start=1)
    }
    notes = {"Assumed in this run": bullets(caveats(header))} if caveats(header) else {}
    parts = [
        panels({**notes, "What no backtest rules out": bullets(_WARNINGS)}),
        panels({"Settings": facts([figure for figure in listed if figure not in in_tables], in_columns=True)}),
        panels(strategies),
        *([folded("More settings", facts(in_tables, in_columns=True))] if in_tables else []),
        *(listing(name, source) for name, source in header.sources.items() if source),
    ]
    return Section("Assumptions", parts)


def _strategy_totals(subject: Subject) -> Markup:
    names = ("volume", "fees", "net_pnl")
    rows = []
    for strategy, totals in by_label(subject.trades, subject.trades["strategy"]).items():
        volume = subject.fills["notional"][subject.fills["strategy"] == strategy].sum()
        rows.append([strategy, *(subject.cell(name, {**totals, "volume": volume}) for name in names)])
    return table(["Strategy", *map(metric_heading, names)], rows)


def _column(
    rows: Mapping[str, NDArray[Any]], name: str, title: str, decimals: int | None = None, tip: str = "", **more: bool
) -> dict[str, object]:
    """A column of page.js's grid. Text is sent once, and its rows as indexes."""
    values = rows[name]
    column: dict[str, object] = {"name": name, "title": title, "tip": tip, "decimals": decimals, **more}
    if values.dtype.kind == "f":
        return {**column, "values": significant(values) if decimals is None else rounded(values, decimals)}
    if values.dtype.kind == "i":
        return {**column, "values": values.tolist(), "isTime": name.endswith("_ms")}
    index_of = {label: index for index, label in enumerate(dict.fromkeys(values))}
    return {**column, "labels": list(index_of), "values": [index_of[label] for label in values]}
