import numpy as np

from tapehouse.core.market import Tape
from tapehouse.trading.resample import bars_from_tape


def test_a_bar_of_trades_has_their_decimal_sums_as_a_stored_bar_does():
    time_ms, is_sale = np.array([0, 1, 59_999, 180_000]), np.array([False, False, True, True])
    bars = bars_from_tape(Tape(time_ms, np.array([3.0, 4, 1, 2]), np.array([0.1, 0.2, 0.4, 5]), is_sale), 60_000)
    names = "time_ms", "open", "high", "low", "close", "volume", "buy_volume", "quote_volume", "trade_count"
    rows = np.column_stack([getattr(bars, name) for name in names]).tolist()
    assert rows == [[0, 3, 4, 1, 1, 0.7, 0.3, 1.5, 3], [180_000, 2, 2, 2, 2, 5, 0, 10, 1]]
