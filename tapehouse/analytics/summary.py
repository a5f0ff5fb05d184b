"""A run in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

import click

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.breakdown import by_label
from tapehouse.analytics.glossary import CHANCE, METRICS, MONEY, PERCENT, RATIO, format_metric, format_value
from tapehouse.analytics.montecarlo import Bootstrap
from tapehouse.analytics.verdict import Verdict, caveats
from tapehouse.warehouse.run_types import Run

# fmt: off
_LEFT = (
    "net_pnl", "total_return_pct", "buy_and_hold_pct", "final_equity", "max_drawdown_pct", "sharpe", "sortino",
    "calmar", "exposure_pct", "fees", "slippage", "funding_net", "tape_fills", "bar_fills", "max_volume_share_pct",
)
_RIGHT = (
    "total_trades", "wins", "losses", "win_rate_pct", "break_even_win_rate_pct", "profit_factor", "payoff",
    "expectancy", "expectancy_r", "standard_error_r", "sharpe_r", "sortino_r", "trades_needed",
    "longest_losing_streak", "mean_holding_minutes",
)
# fmt: on
_BY_REGIME = ("total_trades", "net_pnl", "win_rate_pct", "profit_factor", "expectancy_r", "sharpe_r")
_COLOURS = {"good": "green", "warn": "yellow", "bad": "red", "plain": None}


def print_summary(assessment: Assessment) -> None:
    run, header = assessment.run, assessment.run.header
    click.secho(f"{header.title}, {header.timeframe}, {header.period}", bold=True)
    click.echo(f"Run {header.run_id}. Money is in {header.currency}.\n")
    print_verdict(assessment.verdict)
    if header.metrics["total_trades"]:
        for rows, text_columns in ((_figures(run), (0, 2)), (_regimes(run), (0,)), (_simulations(assessment), (0,))):
            _print_aligned(list(rows), text_columns)
    for caveat in caveats(header):
        click.echo(f"Note: {caveat}")


def print_verdict(verdict: Verdict) -> None:
    click.secho(verdict.headline, fg=_COLOURS[verdict.tone], bold=True)
    click.echo("".join(f"  {reason}\n" for reason in verdict.reasons))


def _bootstrap_figures(bootstrap: Bootstrap, balance: float) -> dict[str, str]:
    final = (format_value(bootstrap.final_equity[percentile], MONEY, balance) for percentile in (5, 50, 95))
    drawdown = (format_value(bootstrap.max_drawdown_pct[percentile], PERCENT) for percentile in (50, 95))
    sharpe = (format_value(value, RATIO) for value in (bootstrap.sharpe_p5, bootstrap.sharpe_p95))
    return {
        "Paths": f"{bootstrap.paths:,}",
        "Final equity P5 / P50 / P95": " / ".join(final),
        "Max drawdown P50 / P95": " / ".join(drawdown),
        "Probability of profit": format_value(bootstrap.probability_of_profit, CHANCE),
        "Probability of ruin": format_value(bootstrap.probability_of_ruin, CHANCE),
        "Sharpe, 90% interval": "n/a" if bootstrap.sharpe_mean is None else " to ".join(sharpe),
    }


def _figures(run: Run) -> Iterator[list[str]]:
    metrics = run.header.metrics
    left = ["book_fills" if name == "tape_fills" and metrics["book_fills"] else name for name in _LEFT]
    for names in zip(left, _RIGHT, strict=True):
        yield [text for name in names for text in (METRICS[name].label, format_metric(name, metrics))]


def _regimes(run: Run) -> Iterator[list[str]]:
    if "regime" in run.trades:
        yield ["Regime at entry", *(METRICS[name].label for name in _BY_REGIME)]
        for regime, metrics in by_label(run.trades, run.trades["regime"]).items():
            yield [regime, *(format_metric(name, {**run.header.metrics, **metrics}) for name in _BY_REGIME)]


def _simulations(assessment: Assessment) -> Iterator[list[str]]:
    balance = assessment.run.equity["equity"][0]
    columns = [_bootstrap_figures(bootstrap, balance) for bootstrap in assessment.bootstraps.values()]
    if columns:
        units = {"trades": "By trade (Sharpe per trade)", "days": "By day (Sharpe annualised)"}
        yield ["Monte Carlo", *(units[unit] for unit in assessment.bootstraps)]
        yield from ([label, *(figures[label] for figures in columns)] for label in columns[0])


def _print_aligned(rows: list[list[str]], text_columns: tuple[int, ...]) -> None:
    """Not `print_table`: a backtest should not wait for rich to be imported."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(widths[at]) if at in text_columns else cell.rjust(widths[at]) for at, cell in enumerate(row)
        )
        click.echo("   ".join(cells))
    if rows:
        click.echo()
