"""What each metric means, and how it is written. Tooltips, the terminal and the manual all read this."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from tapehouse.core.times import format_time


class Unit(Enum):
    MONEY = auto()
    PERCENT = auto()
    CHANCE = auto()
    RATIO = auto()
    COUNT = auto()
    MINUTES = auto()
    DAYS = auto()
    TIME = auto()


HIGHER, LOWER, NEITHER = 1, -1, 0


class Metric(NamedTuple):
    label: str
    unit: Unit
    better: int
    definition: str


MONEY, PERCENT, CHANCE, RATIO, COUNT, MINUTES, DAYS, TIME = Unit

GROUPS = {
    "Result": {
        "net_pnl": Metric("Net PnL", MONEY, HIGHER, "Final less initial equity, after fees, slippage and funding."),
        "total_return_pct": Metric("Total return", PERCENT, HIGHER, "Final / initial equity − 1."),
        "buy_and_hold_pct": Metric(
            "Buy and hold",
            PERCENT,
            NEITHER,
            "Last close / first open − 1, without costs, averaged over the run's instruments.",
        ),
        "cagr_pct": Metric("Yearly return", PERCENT, HIGHER, "(Final / initial equity) ^ (365 / days) − 1."),
        "monthly_return_pct": Metric(
            "Monthly return",
            PERCENT,
            HIGHER,
            "The return a month that compounds to the total, at 12 months to 365 days.",
        ),
        "initial_equity": Metric("Initial equity", MONEY, NEITHER, "The wallet at the start."),
        "final_equity": Metric("Final equity", MONEY, HIGHER, "The wallet at the end, with all positions closed."),
        "min_equity": Metric(
            "Lowest equity", MONEY, HIGHER, "The least that wallet plus open PnL was at a minute's close."
        ),
        "max_equity": Metric(
            "Highest equity", MONEY, HIGHER, "The most that wallet plus open PnL was at a minute's close."
        ),
        "gross_profit": Metric("Gross profit", MONEY, HIGHER, "The sum of the winning trades' net PnL."),
        "gross_loss": Metric(
            "Gross loss", MONEY, LOWER, "The sum of the losing trades' net PnL, as a positive amount."
        ),
        "pnl_without_top5": Metric(
            "PnL without the 5 best trades", MONEY, HIGHER, "Net PnL less the five largest wins."
        ),
        "pnl_without_best_pair": Metric(
            "PnL without the best pair",
            MONEY,
            HIGHER,
            "Net PnL less that of the most profitable instrument. Undefined for one instrument.",
        ),
        "days": Metric("Period", DAYS, NEITHER, "Days from the start to the end of the run."),
    },
    "Risk": {
        "max_drawdown_pct": Metric(
            "Max drawdown",
            PERCENT,
            LOWER,
            "The deepest fall of equity from its running peak, at every minute's close, open losses included. "
            "The initial equity is the first peak.",
        ),
        "max_drawdown": Metric(
            "Max drawdown, amount", MONEY, LOWER, "The largest fall of equity from its running peak."
        ),
        "longest_drawdown_days": Metric(
            "Longest drawdown", DAYS, LOWER, "The longest time that equity spent below a peak."
        ),
        "max_open_drawdown_pct": Metric(
            "Max open loss", PERCENT, LOWER, "The largest unrealised loss, as a share of the wallet."
        ),
        "max_open_drawdown_ms": Metric("Max open loss, time", TIME, NEITHER, "When the largest unrealised loss stood."),
        "sharpe": Metric(
            "Sharpe, daily",
            RATIO,
            HIGHER,
            "Mean / sample deviation of the daily returns of equity, × √365, with no risk-free rate. "
            "Under 0.5 is weak, up to 1 acceptable, up to 2 good, and above that excellent.",
        ),
        "sortino": Metric(
            "Sortino, daily",
            RATIO,
            HIGHER,
            "Mean daily return / root mean square of the shortfalls below 0 over all days, × √365.",
        ),
        "probabilistic_sharpe": Metric(
            "Probabilistic Sharpe",
            CHANCE,
            HIGHER,
            "The chance that the true Sharpe ratio is above 0, given the number of days and their skew and kurtosis.",
        ),
        "monthly_sharpe": Metric(
            "Sharpe, monthly",
            RATIO,
            HIGHER,
            "Mean / deviation (divided by N) of calendar-month returns, × √12. Undefined under two months.",
        ),
        "monthly_sortino": Metric(
            "Sortino, monthly",
            RATIO,
            HIGHER,
            "The Sortino ratio of calendar-month returns, × √12. Undefined under two months.",
        ),
        "calmar": Metric("Calmar", RATIO, HIGHER, "Yearly return / max drawdown. Above 1 is good."),
        "recovery_factor": Metric("Recovery factor", RATIO, HIGHER, "Net PnL / the max drawdown's amount."),
        "ulcer_index": Metric(
            "Ulcer index", RATIO, LOWER, "The root mean square of the drawdown of hourly closes, in percent."
        ),
        "value_at_risk_pct": Metric(
            "Value at risk, 95%", PERCENT, LOWER, "The 5th percentile of daily returns, as a loss."
        ),
        "daily_skew": Metric("Skew of daily returns", RATIO, NEITHER, "Below 0, the large days tend to be losses."),
        "daily_kurtosis": Metric(
            "Kurtosis of daily returns", RATIO, NEITHER, "Above 3, extreme days are commoner than normal."
        ),
    },
    "Trades": {
        "total_trades": Metric(
            "Trades",
            COUNT,
            NEITHER,
            "A trade runs from flat to flat. Under 30 the figures are noise, and under 100 they are thin.",
        ),
        "wins": Metric("Wins", COUNT, NEITHER, "Trades whose PnL after costs is above 0."),
        "losses": Metric("Losses", COUNT, NEITHER, "Trades whose PnL after costs is below 0."),
        "win_rate_pct": Metric("Win rate", PERCENT, HIGHER, "Wins / trades."),
        "break_even_win_rate_pct": Metric("Break-even win rate", PERCENT, LOWER, "1 / (1 + payoff)."),
        "profit_factor": Metric(
            "Profit factor",
            RATIO,
            HIGHER,
            "Gross profit / gross loss. Above 1 is profitable, above 1.5 good, and above 2 excellent.",
        ),
        "payoff": Metric("Payoff", RATIO, HIGHER, "Mean win / mean loss."),
        "expectancy": Metric("Expectancy", MONEY, HIGHER, "Net PnL / trades."),
        "largest_win": Metric("Largest win", MONEY, HIGHER, "The best trade's net PnL."),
        "largest_loss": Metric("Largest loss", MONEY, HIGHER, "The worst trade's net PnL."),
        "longest_losing_streak": Metric(
            "Longest losing streak", COUNT, LOWER, "The most losses in a row, in order of exit."
        ),
        "mean_holding_minutes": Metric("Mean holding time", MINUTES, NEITHER, "From the first entry to the last exit."),
        "max_holding_minutes": Metric("Longest holding time", MINUTES, NEITHER, "The longest that one trade was open."),
        "mean_mfe_pct": Metric(
            "Mean best excursion",
            PERCENT,
            HIGHER,
            "The furthest that price moved in a trade's favour while it was open, from its entry, on average.",
        ),
        "mean_mae_pct": Metric(
            "Mean worst excursion",
            PERCENT,
            HIGHER,
            "The furthest that price moved against a trade while it was open, from its entry, on average.",
        ),
        "losers_once_in_profit_pct": Metric(
            "Losers once in profit",
            PERCENT,
            LOWER,
            "The share of losses during which price was once better than the entry, before costs.",
        ),
    },
    "R multiples": {
        "trades_with_stop": Metric(
            "Trades with a stop",
            COUNT,
            NEITHER,
            "Only these have an R: net PnL / what the first stop would have lost before costs.",
        ),
        "expectancy_r": Metric("Expectancy, R", RATIO, HIGHER, "Mean net R."),
        "standard_error_r": Metric("Standard error, R", RATIO, LOWER, "The deviation of net R / √N."),
        "sharpe_r": Metric(
            "Sharpe, per trade", RATIO, HIGHER, "Mean / deviation (divided by N) of net R. Not annualised."
        ),
        "sortino_r": Metric(
            "Sortino, per trade",
            RATIO,
            HIGHER,
            "Mean net R / root mean square of the shortfalls below 0 over all trades.",
        ),
        "trades_needed": Metric(
            "Trades needed",
            COUNT,
            NEITHER,
            "To know mean R within ± 0.25 at 95% confidence: (1.96 × deviation of net R / 0.25)².",
        ),
    },
    "Costs and fills": {
        "fees": Metric("Fees", MONEY, LOWER, "Maker and taker fees on all fills."),
        "slippage": Metric(
            "Slippage", MONEY, LOWER, "What market and stop orders gave up. It is already in the prices."
        ),
        "funding_net": Metric("Funding, net", MONEY, HIGHER, "Funding received less funding paid."),
        "funding_paid": Metric("Funding paid", MONEY, LOWER, "The settlements that cost money."),
        "funding_received": Metric("Funding received", MONEY, HIGHER, "The settlements that brought money."),
        "volume": Metric("Volume traded", MONEY, NEITHER, "The notional of all fills."),
        "fills": Metric("Fills", COUNT, NEITHER, "Executions of orders, partial ones included."),
        "tape_fills": Metric("Fills decided by the tape", COUNT, NEITHER, "Fills priced from recorded trades."),
        "book_fills": Metric(
            "Fills decided by the book", COUNT, NEITHER, "Fills matched against a recorded order book."
        ),
        "bar_fills": Metric(
            "Fills guessed from a bar", COUNT, NEITHER, "Fills priced from a candle and an assumed path."
        ),
        "max_volume_share_pct": Metric(
            "Largest share of volume", PERCENT, LOWER, "The largest share of one minute's volume that an order took."
        ),
    },
    "Exposure": {
        "exposure_pct": Metric("Time in the market", PERCENT, NEITHER, "The share of minutes with an open position."),
        "mean_position_pct": Metric("Mean position", PERCENT, NEITHER, "Open notional / equity, while in the market."),
        "max_position_pct": Metric("Largest position", PERCENT, NEITHER, "The most that open notional / equity was."),
    },
}
METRICS = {name: metric for group in GROUPS.values() for name, metric in group.items()}

_WHOLE = {name for name, metric in METRICS.items() if metric.unit in (COUNT, TIME)}
_ENORMOUS = 1e12


def typed(metrics: Mapping[str, float | None]) -> dict[str, float | int | None]:
    """Stored metrics, which are all floats, with their counts and times as integers again."""
    return {name: int(value) if value is not None and name in _WHOLE else value for name, value in metrics.items()}


def format_metric(name: str, metrics: Mapping[str, float | None]) -> str:
    return format_value(metrics.get(name), METRICS[name].unit, metrics["initial_equity"] or 1)


def format_value(value: float | None, unit: Unit, balance: float = 10_000) -> str:
    """Money has more decimals in a small wallet, such as one held in coin."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if unit is TIME:
        return format_time(int(value))
    if unit is MINUTES or unit is DAYS:
        return _duration(value * (24 * 60 if unit is DAYS else 1))
    number = 100 * value if unit is CHANCE else value
    decimals = {MONEY: money_decimals(balance), COUNT: 0, CHANCE: 1}.get(unit, 2)
    text = f"{number:z,.{decimals}f}" if abs(number) < _ENORMOUS else f"{number:.2e}"
    return f"{text}%" if unit is PERCENT or unit is CHANCE else text


def money_decimals(balance: float) -> int:
    return max(2, 5 - math.floor(math.log10(balance)))


def _duration(minutes: float) -> str:
    if abs(minutes) < 120:
        return f"{minutes:.1f} min"
    return f"{minutes / 60:.1f} h" if abs(minutes) < 48 * 60 else f"{minutes / 60 / 24:,.1f} days"
