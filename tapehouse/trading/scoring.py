"""How well a strategy has been doing lately, from trades that have closed."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Collection

import numpy as np

from tapehouse.core import ratios
from tapehouse.core.ledger import Records
from tapehouse.core.times import DAY_MS
from tapehouse.trading.gate_settings import ScoreSettings
from tapehouse.trading.orderflow_settings import Regime

_SHARPE_FOR_FULL_BONUS = 3


class TrackRecord:
    """A strategy's closed trades that were entered within the window, as of the last `update`."""

    def __init__(self, own_legs: Collection[int], settings: ScoreSettings) -> None:
        self._own_legs, self._settings, self._trades_seen = own_legs, settings, 0
        # One item a trade, in order of entry, so that the oldest leave from the front.
        self._entry_ms, self._is_win, self._r_net = array("q"), bytearray(), array("d")

    def update(self, closed_trades: Records, now_ms: int) -> None:
        """Both only grow from call to call."""
        new, self._trades_seen = closed_trades[self._trades_seen :], len(closed_trades)
        columns = (new[name].tolist() for name in ("leg", "entry_ms", "pnl", "risk"))
        for leg, entry_ms, pnl, risk in zip(*columns, strict=True):
            if leg in self._own_legs:
                at = bisect_right(self._entry_ms, entry_ms)
                self._entry_ms.insert(at, entry_ms)
                self._is_win.insert(at, pnl > 0)
                self._r_net.insert(at, pnl / risk if risk > 0 else np.nan)
        too_old = bisect_left(self._entry_ms, now_ms - self._settings.window_days * DAY_MS)
        del self._entry_ms[:too_old], self._is_win[:too_old], self._r_net[:too_old]

    @property
    def win_rate(self) -> float | None:
        """None while there are too few trades."""
        count = len(self._is_win)
        return self._is_win.count(True) / count if count >= self._settings.min_trades else None

    def score(self, regime: Regime, favoured: Collection[Regime]) -> float:
        factor = self._settings.favoured_factor if regime in favoured else self._settings.other_factor
        return min(1.0, self._merit() * factor)

    def _merit(self) -> float:
        r_net = np.array(self._r_net)
        r_net = r_net[~np.isnan(r_net)]
        if len(r_net) < self._settings.min_trades:
            return self._settings.untried
        bonus = min(max((ratios.sharpe(r_net) or 0) / _SHARPE_FOR_FULL_BONUS, 0), 1)
        return min(1.0, (self.win_rate or 0) * max(0, ratios.mean(r_net) or 0) * (1 + bonus))
