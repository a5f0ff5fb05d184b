"""How well a strategy has been doing lately, from trades that have closed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection

import numpy as np

from tapehouse.core import ratios
from tapehouse.core.ledger import Records
from tapehouse.core.market import Bools, Floats
from tapehouse.core.times import DAY_MS
from tapehouse.trading.gate_settings import ScoreSettings
from tapehouse.trading.orderflow_settings import Regime

_SHARPE_FOR_FULL_BONUS = 3


class TrackRecord:
    """A strategy's closed trades that were entered within the window before `now_ms`."""

    def __init__(self, closed_trades: Records, is_own_leg: Bools, now_ms: int, settings: ScoreSettings) -> None:
        since_ms = now_ms - settings.window_days * DAY_MS
        # np.searchsorted would first copy the whole column.
        trades = closed_trades[bisect_left(closed_trades["exit_ms"], since_ms) :]
        is_counted = is_own_leg[trades["leg"]] & (trades["entry_ms"] >= since_ms)
        self._pnl: Floats = trades["pnl"][is_counted]
        self._risk: Floats = trades["risk"][is_counted]
        self._settings = settings

    @property
    def win_rate(self) -> float | None:
        """None while there are too few trades."""
        if len(self._pnl) < self._settings.min_trades:
            return None
        return int(np.count_nonzero(self._pnl > 0)) / len(self._pnl)

    def score(self, regime: Regime, favoured: Collection[Regime]) -> float:
        factor = self._settings.favoured_factor if regime in favoured else self._settings.other_factor
        return min(1.0, self._merit() * factor)

    def _merit(self) -> float:
        has_stop = self._risk > 0
        r_net = self._pnl[has_stop] / self._risk[has_stop]
        if len(r_net) < self._settings.min_trades:
            return self._settings.untried
        bonus = min(max((ratios.sharpe(r_net) or 0) / _SHARPE_FOR_FULL_BONUS, 0), 1)
        return min(1.0, (self.win_rate or 0) * max(0, ratios.mean(r_net) or 0) * (1 + bonus))
