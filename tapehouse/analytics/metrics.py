"""A run's figures, from its ledger. glossary.py says what each one means."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from tapehouse.core import ratios
from tapehouse.core.ledger import Ledger, PriceSource, Records
from tapehouse.core.market import Bools, Floats, Ints
from tapehouse.core.ratios import DAYS_A_YEAR, mean, ratio
from tapehouse.core.times import DAY_MS, HOUR_MS, MINUTE_MS

Metrics: TypeAlias = dict[str, float | int | None]

_BEST_TRADES = 5
_MONTHS_A_YEAR = 12
_TWO_MONTHS_MS = (31 + 28) * DAY_MS
_INTEGERS = (int, np.integer)


def compute_metrics(
    ledger: Ledger, pair_of_leg: Sequence[Hashable] | None = None, daily: Floats | None = None
) -> Metrics:
    """Every metric, by name. `pair_of_leg` tells which legs trade one instrument; without it, none do.

    `daily` are the ledger's `daily_returns`, from a caller that has them already.
    """
    trades = ledger.trades
    figures = {
        **_account_metrics(ledger),
        **_return_metrics(ledger, daily_returns(ledger) if daily is None else daily),
        **_fill_metrics(ledger),
        **outcome_metrics(trades["pnl"].copy()),
        **r_metrics(net_r(trades)),
        **_holding_metrics(trades),
        "pnl_without_best_pair": _pnl_without_best_pair(trades, pair_of_leg),
    }
    return {name: _plain(value) for name, value in figures.items()}


def daily_returns(ledger: Ledger) -> Floats:
    """Of margin equity, by UTC day. A part of a day at either end counts as one."""
    return period_returns(period_closes(ledger.equity["time_ms"], ledger.equity["equity"], DAY_MS))


def period_closes(time_ms: Ints, equity: Floats, period_ms: int) -> Floats:
    """The opening equity, then the close of each UTC hour or day."""
    ends_ms = np.arange(time_ms[0] // period_ms + 1, -(-time_ms[-1] // period_ms) + 1) * period_ms
    return _closes_at(time_ms, equity, ends_ms)


def months_of(time_ms: Ints) -> Records:
    """The calendar months that the equity rows at these times touch."""
    first, last = (np.datetime64(int(instant), "ms").astype("M8[M]") for instant in (time_ms[0], time_ms[-1] - 1))
    return np.arange(first, last + np.timedelta64(1, "M"))


def monthly_returns(time_ms: Ints, equity: Floats) -> Floats:
    return period_returns(_closes_at(time_ms, equity, _month_ends_ms(int(time_ms[0]), int(time_ms[-1]))))


@lru_cache
def _month_ends_ms(*span_ms: int) -> Ints:
    """The runs of a sweep all ask for the same."""
    return (months_of(np.array(span_ms)) + np.timedelta64(1, "M")).astype("M8[ms]").astype(np.int64)


def period_returns(closes: Floats) -> Floats:
    """An account that has lost everything has no later returns."""
    is_broke = closes[:-1] <= 0
    alive = closes[: is_broke.argmax() + 1] if is_broke.any() else closes
    return alive[1:] / alive[:-1] - 1


def net_r(trades: Records) -> Floats:
    """Each trade's PnL in units of its initial risk: NaN without a stop."""
    risk = trades["risk"]
    multiples: Floats = trades["pnl"] / np.where(risk > 0, risk, np.nan)
    return multiples


def excursion_pct(trades: Records, price_field: str) -> Floats:
    """The move from the entry to `best_price`, `worst_price` or `exit_price`, positive in the trade's favour."""
    move: Floats = 100 * trades["side"] * (trades[price_field] / trades["entry_price"] - 1)
    return move


def outcome_metrics(pnl: Floats) -> Metrics:
    """Of any set of trades, given in the order of exit."""
    wins, losses = pnl[pnl > 0], pnl[pnl < 0]
    gross_profit, gross_loss = wins.sum(), -losses.sum()
    payoff = ratio(mean(wins), ratio(gross_loss, len(losses)))
    best = np.partition(wins, -_BEST_TRADES)[-_BEST_TRADES:] if len(wins) > _BEST_TRADES else wins
    return {
        "total_trades": len(pnl),
        "wins": len(wins),
        "losses": len(losses),
        "win_rate_pct": ratio(len(wins), len(pnl), 100),
        "gross_profit": gross_profit,
        "gross_loss": gross_loss,
        "profit_factor": ratio(gross_profit, gross_loss),
        "payoff": payoff,
        "break_even_win_rate_pct": None if payoff is None else 100 / (1 + payoff),
        "expectancy": ratio(gross_profit - gross_loss, len(pnl)),
        "largest_win": wins.max() if len(wins) else None,
        "largest_loss": losses.min() if len(losses) else None,
        "longest_losing_streak": _longest_streak(pnl < 0),
        "pnl_without_top5": gross_profit - gross_loss - best.sum() if len(pnl) else None,
    }


def r_metrics(r_net: Floats) -> Metrics:
    """Of the trades that had a stop."""
    multiples = r_net[~np.isnan(r_net)]
    spread = ratios.deviation(multiples)
    return {
        "trades_with_stop": len(multiples),
        "expectancy_r": mean(multiples),
        "standard_error_r": ratio(spread, math.sqrt(len(multiples))),
        "sharpe_r": ratios.sharpe(multiples),
        "sortino_r": ratios.sortino(multiples),
        "trades_needed": ratios.trades_needed(spread) if spread else None,
    }


def _account_metrics(ledger: Ledger) -> Metrics:
    totals, time_ms = ledger.totals, ledger.equity["time_ms"]
    final_equity = float(ledger.equity["equity"][-1])
    growth = final_equity / ledger.balance
    days = int(time_ms[-1] - time_ms[0]) / DAY_MS
    yearly_pct = ratio(ratios.compound_return(growth, days / DAYS_A_YEAR), 0.01)
    return {
        "net_pnl": final_equity - ledger.balance,
        "total_return_pct": 100 * (growth - 1),
        "buy_and_hold_pct": 100 * ledger.buy_and_hold_return,
        "cagr_pct": yearly_pct,
        "monthly_return_pct": ratio(ratios.compound_return(growth, days / DAYS_A_YEAR * _MONTHS_A_YEAR), 0.01),
        "days": days,
        "initial_equity": float(ledger.balance),
        "final_equity": final_equity,
        "min_equity": totals["min_equity"],
        "max_equity": totals["max_equity"],
        "max_drawdown": totals["max_drawdown"],
        "max_drawdown_pct": totals["max_drawdown_pct"],
        "longest_drawdown_days": totals["longest_drawdown_ms"] / DAY_MS,
        "max_open_drawdown_pct": totals["max_open_drawdown_pct"],
        "max_open_drawdown_ms": totals["max_open_drawdown_ms"] if totals["max_open_drawdown_pct"] > 0 else None,
        "recovery_factor": ratio(final_equity - ledger.balance, totals["max_drawdown"]),
        "calmar": ratio(yearly_pct, totals["max_drawdown_pct"]),
        "exposure_pct": ratio(totals["exposed_minutes"], totals["minutes"], 100),
        "mean_position_pct": ratio(totals["position_pct_sum"], totals["exposed_minutes"]),
        "max_position_pct": totals["max_position_pct"],
        "funding_paid": totals["funding_paid"],
        "funding_received": totals["funding_received"],
        "funding_net": totals["funding_received"] - totals["funding_paid"],
    }


def _return_metrics(ledger: Ledger, daily: Floats) -> Metrics:
    time_ms, equity = ledger.equity["time_ms"].copy(), ledger.equity["equity"]
    monthly = monthly_returns(time_ms, equity) if time_ms[-1] - time_ms[0] >= _TWO_MONTHS_MS else np.empty(0)
    hourly_drawdowns = ratios.drawdowns(period_closes(time_ms, equity, HOUR_MS))[1:]
    mean_square_drawdown = mean(np.square(hourly_drawdowns))
    daily_sharpe, shape = ratios.sharpe(daily, is_sample=True), ratios.shape(daily)
    return {
        "sharpe": None if daily_sharpe is None else daily_sharpe * math.sqrt(DAYS_A_YEAR),
        "sortino": ratios.sortino(daily, DAYS_A_YEAR),
        "probabilistic_sharpe": ratios.probabilistic_sharpe(daily_sharpe or 0.0, len(daily), *shape) if shape else None,
        "daily_skew": shape.skew if shape else None,
        "daily_kurtosis": shape.kurtosis if shape else None,
        "monthly_sharpe": ratios.sharpe(monthly, _MONTHS_A_YEAR),
        "monthly_sortino": ratios.sortino(monthly, _MONTHS_A_YEAR),
        "value_at_risk_pct": -100 * _fifth_percentile(daily) if len(daily) > 1 else None,
        "ulcer_index": None if mean_square_drawdown is None else 100 * math.sqrt(mean_square_drawdown),
    }


def _fill_metrics(ledger: Ledger) -> Metrics:
    fills = ledger.fills
    by_source = np.bincount(fills["source"], minlength=len(PriceSource))
    return {
        "fills": len(fills),
        "volume": fills["notional"].sum(),
        "fees": fills["fee"].sum(),
        "slippage": fills["slippage"].sum(),
        "tape_fills": by_source[PriceSource.TAPE],
        "bar_fills": by_source[PriceSource.BAR],
        "book_fills": by_source[PriceSource.BOOK],
        "max_volume_share_pct": 100 * ledger.totals["max_volume_share"] if len(fills) else None,
    }


def _holding_metrics(trades: Records) -> Metrics:
    minutes = (trades["exit_ms"] - trades["entry_ms"]) / MINUTE_MS
    best_pct, is_loss = excursion_pct(trades, "best_price"), trades["pnl"] < 0
    return {
        "mean_holding_minutes": mean(minutes),
        "max_holding_minutes": minutes.max() if len(minutes) else None,
        "mean_mfe_pct": mean(best_pct),
        "mean_mae_pct": mean(excursion_pct(trades, "worst_price")),
        "losers_once_in_profit_pct": ratio((is_loss & (best_pct > 0)).sum(), is_loss.sum(), 100),
    }


def _pnl_without_best_pair(trades: Records, pair_of_leg: Sequence[Hashable] | None) -> float | None:
    if pair_of_leg and len(set(pair_of_leg)) == 1:
        return None
    by_pair: dict[Hashable, float] = {}
    for leg, pnl in enumerate(np.bincount(trades["leg"], trades["pnl"], len(pair_of_leg or ())).tolist()):
        pair = pair_of_leg[leg] if pair_of_leg else leg
        by_pair[pair] = by_pair.get(pair, 0.0) + pnl
    return sum(sorted(by_pair.values())[:-1]) if len(by_pair) > 1 and len(trades) else None


def _closes_at(time_ms: Ints, equity: Floats, ends_ms: Ints) -> Floats:
    if len(ends_ms) == len(time_ms) - 1 and (time_ms[1:] == ends_ms).all():
        return equity.copy()
    return np.concatenate((equity[:1], equity[np.searchsorted(time_ms, ends_ms, "right") - 1]))


def _fifth_percentile(values: Floats) -> float:
    """As `np.percentile` gives it, whose overhead would be a fifth of a sweep's metrics."""
    rank, share = divmod(0.05 * (len(values) - 1), 1)
    lower, upper = np.sort(values)[int(rank) :][:2].tolist()
    return float(lower + share * (upper - lower))


def _longest_streak(is_hit: Bools) -> int:
    misses = np.concatenate(([-1], np.flatnonzero(~is_hit), [len(is_hit)]))
    return int((misses[1:] - misses[:-1]).max()) - 1


def _plain(value: float | None) -> float | int | None:
    if isinstance(value, _INTEGERS):
        return int(value)
    # Adding 0.0 turns a negative zero into zero.
    return float(value) + 0.0 if value is not None and math.isfinite(value) else None
