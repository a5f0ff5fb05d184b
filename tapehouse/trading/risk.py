"""The risk engine: how much to stake on an entry, and when to take none."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tapehouse.core.market import Floats
from tapehouse.core.times import DAY_MS, bucket_start
from tapehouse.trading.entry_gate import Account, Entry, Verdict
from tapehouse.trading.gate_settings import RiskSettings
from tapehouse.trading.orderflow_settings import Regime


class Outlook(NamedTuple):
    """What the size depends on, beside the entry and the account."""

    atr: Floats
    """One value a minute, ending with the decision's."""
    regime: Regime
    win_rate: float
    size_scale: float = 1.0
    is_inverse: bool = False


@dataclass
class _Day:
    start_ms: int
    pnl: float = 0.0
    lowest_pnl: float = 0.0
    is_halted: bool = False


class RiskEngine:
    def __init__(self, settings: RiskSettings | None = None) -> None:
        self._settings = settings = settings or RiskSettings()
        self._regime_factors = {
            Regime.TREND_UP: settings.trend_factor,
            Regime.TREND_DOWN: settings.trend_factor,
            Regime.RANGE: settings.range_factor,
            Regime.EXPANSION: settings.expansion_factor,
            Regime.UNKNOWN: settings.unknown_factor,
            Regime.COMPRESSION: settings.compression_factor,
        }
        self._trades_seen = 0
        self._day = _Day(0)

    def size(self, entry: Entry, account: Account, outlook: Outlook) -> Verdict:
        """The quantity that loses the stake at the entry's stop, within the limits. The exchange rounds it down."""
        settings, equity = self._settings, account.equity
        if entry.stop_price is None or entry.stop_price == entry.price:
            return Verdict(refusal="risk_engine_needs_a_stop")
        if self._is_halted(account, entry.decision_ms):
            return Verdict(refusal="daily_loss_limit")
        if account.open_trades >= settings.max_open_trades:
            return Verdict(refusal="open_trades_limit")
        room = min(settings.max_trade_leverage * equity, settings.max_gross_leverage * equity - account.open_notional)
        if room <= 0:
            return Verdict(refusal="gross_exposure_limit")

        stop_distance = abs(entry.price - entry.stop_price)
        payoff = 1.0 if entry.target_price is None else abs(entry.target_price - entry.price) / stop_distance
        stake = self._stake(equity, self._percentile(outlook.atr), outlook.regime, outlook.win_rate, payoff)
        if stake <= 0:
            return Verdict(refusal="no_expected_gain")
        # An inverse wallet is in coin: a coin of position is a coin of notional, and its loss is paid at the stop.
        unit_loss, unit_notional = (
            (stop_distance / entry.stop_price, 1.0) if outlook.is_inverse else (stop_distance, entry.price)
        )
        return Verdict(min(outlook.size_scale * stake / unit_loss, room / unit_notional))

    def _stake(self, equity: float, atr_percentile: float, regime: Regime, win_rate: float, payoff: float) -> float:
        """The money to lose at the stop. `payoff` is the target's distance over the stop's."""
        settings = self._settings
        if atr_percentile < settings.calm_percentile:
            volatility = 1.0
        elif atr_percentile < settings.volatile_percentile:
            volatility = settings.normal_factor
        else:
            volatility = settings.volatile_factor
        kelly = win_rate - (1 - win_rate) / payoff if payoff else 0.0
        edge = min(max(kelly, settings.kelly_floor), settings.kelly_cap) / settings.kelly_cap
        return equity * settings.risk_pct / 100 * volatility * self._regime_factors[regime] * edge

    def _percentile(self, atr: Floats) -> float:
        """The share of recent values that are below the latest. Unknown volatility counts as the highest."""
        recent = atr[-self._settings.atr_window :]
        if not len(recent) or math.isnan(recent[-1]):
            return 100.0
        return 100 * int(np.count_nonzero(recent < recent[-1])) / int(np.count_nonzero(recent == recent))

    def _is_halted(self, account: Account, now_ms: int) -> bool:
        """Whether the day's closed trades have at any point lost the limit, of the equity without their result."""
        if (day_ms := bucket_start(now_ms, DAY_MS)) != self._day.start_ms:
            self._day = _Day(day_ms)
        day, new = self._day, account.closed_trades[self._trades_seen :]
        self._trades_seen += len(new)
        for exit_ms, pnl in zip(new["exit_ms"].tolist(), new["pnl"].tolist(), strict=True):
            if exit_ms >= day_ms:
                day.pnl += pnl
                day.lowest_pnl = min(day.lowest_pnl, day.pnl)
        day.is_halted |= day.lowest_pnl <= -self._settings.daily_loss_pct / 100 * (account.equity - day.pnl)
        return day.is_halted
