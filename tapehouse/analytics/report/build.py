"""A run's HTML report."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.page import Section, render_page
from tapehouse.analytics.report import curves, evidence, listings
from tapehouse.analytics.report.subject import MinuteReader, Subject
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars
from tapehouse.warehouse.reading import read_bars

if TYPE_CHECKING:
    from tapehouse.warehouse.run_types import RunHeader
    from tapehouse.warehouse.warehouse import Warehouse

SECTIONS: dict[str, Callable[[Subject], Section | None]] = {
    "equity": curves.equity,
    "position": curves.position,
    "candles": curves.candles,
    "monthly": curves.monthly,
    "monte-carlo": evidence.monte_carlo,
    "breakdown": evidence.breakdown,
    "costs": evidence.costs,
    "metrics": listings.metrics,
    "trades": listings.trades,
    "fills": listings.fills,
    "settings": listings.settings,
}
_WITHOUT_TRADES = ("candles", "settings")
_HEADLINE = ("net_pnl", "total_return_pct", "max_drawdown_pct", "sharpe", "profit_factor", "total_trades")


def render_report(assessment: Assessment, read_minutes: MinuteReader, *, without: Collection[str] = ()) -> str:
    for name in without:
        if name not in SECTIONS:
            raise InputError(f"A report has no section {name!r}. {did_you_mean(name, SECTIONS)}")
    subject = Subject(assessment, read_minutes, without)
    header = subject.header
    names = SECTIONS if header.metrics["total_trades"] else _WITHOUT_TRADES
    sections = [section for name in names if name not in without and (section := SECTIONS[name](subject))]
    about = (header.period, f"{header.timeframe} bars", f"money in {header.currency}", f"run {header.run_id}")
    return render_page(
        header.title,
        sections,
        subtitle=" · ".join(filter(None, (header.comment, *about))),
        verdict=assessment.verdict,
        headline=[subject.figure(name) for name in _HEADLINE],
    )


def stored_minutes(warehouse: Warehouse, header: RunHeader) -> MinuteReader:
    def read(exchange: str, symbol: str) -> Bars:
        return read_bars(warehouse, Instrument(exchange, symbol), header.start_ms, header.end_ms)

    return read
