import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.times import MINUTE_MS
from tapehouse.warehouse.datasets import Parcel
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.warehouse import Warehouse

MIDNIGHT_MS = 1_709_251_200_000  # 2024-03-01
ALL = "'COIN', '2024-02-29', '2024-03-02'"
# Minutes from midnight, price, quantity, and whether the taker sold.
TRADES = [
    (-1, 0.2, 4, True),
    (0, 0.3, 1, False),
    (0, 0.35, 2, False),
    (0, 0.1, 3, True),
    (1, 0.3, 5, False),
    (2, 0.2, 1, True),
]


@pytest.fixture(scope="module")
def select(tmp_path_factory):
    warehouse = Warehouse(tmp_path_factory.mktemp("research") / "test.duckdb")

    def put(symbol, dataset, minutes, **columns):
        rows = {"timestamp_ms": MIDNIGHT_MS + np.array(minutes) * MINUTE_MS} | {
            name: np.array(values) for name, values in columns.items()
        }
        land(warehouse, Parcel(Instrument("test", symbol), dataset, "synthetic", lambda: [rows]))

    minutes, price, size, is_sell = zip(*TRADES, strict=True)
    put("COIN", "trades", minutes, price=price, size=np.array(size, float), is_buyer_maker=is_sell)
    put("COIN", "funding", [-2000, 2], rate=[0.001, 0.002])
    put(
        "COIN",
        "open_interest",
        [-4, 1],
        known_ms=MIDNIGHT_MS + np.array([1, 6]) * MINUTE_MS,
        open_interest=[70.0, 80.0],
    )
    put("CANDLES", "klines", [0], open=[2.0], high=[6.0], low=[1.0], close=[2.0], volume=[10.0])
    with warehouse.connect():
        yield lambda query: [tuple(row.values()) for row in warehouse.arrow(query).to_pylist()]


def test_cumulative_volume_delta(select):
    assert select("SELECT delta, cvd, day_cvd FROM cvd('1m') ORDER BY symbol, time") == [
        (None, None, None), (-4, -4, -4), (0, -4, 0), (5, 1, 5), (-1, 0, 4),
    ]  # fmt: skip


def test_vwap(select):
    expected = [(3, 3), (0.2, 0.2), (1.3 / 6, 1.3 / 6), (0.3, 2.8 / 11), (0.2, 3 / 12)]
    np.testing.assert_allclose(select("SELECT vwap, day_vwap FROM vwap('1m') ORDER BY symbol, time"), expected)


def test_footprint(select):
    footprint = "footprint('COIN', '2024-03-01', '2024-03-01 00:02', '1m', 0.1)"
    query = f"SELECT minute(time), price, buy_volume, sell_volume, delta FROM {footprint}"
    assert select(f"{query} ORDER BY ALL") == [(0, 0.1, 0, 3, -3), (0, 0.3, 3, 0, 3), (1, 0.3, 5, 0, 5)]


def test_volume_profile(select):
    assert select(f"SELECT price, volume, share_pct, is_poc FROM volume_profile({ALL}, 0.1) ORDER BY price") == [
        (0.1, 3, 18.75, False), (0.2, 5, 31.25, False), (0.3, 8, 50, True),
    ]  # fmt: skip
    with pytest.raises(InputError, match="price step must be above 0"):
        select(f"FROM volume_profile({ALL}, 0)")


@settings(max_examples=15)
@given(st.integers(1, 20))
def test_volume_bars_equal_a_plain_loop(select, bar_volume):
    bars, total = {}, 0
    for _, price, quantity, _ in TRADES:
        bars.setdefault(total // bar_volume, []).append((price, quantity))
        total += quantity
    expected = [(bar[0][0], max(bar)[0], bar[-1][0], sum(quantity for _, quantity in bar)) for bar in bars.values()]
    assert sorted(select(f"SELECT open, high, close, volume FROM volume_bars({ALL}, {bar_volume})")) == sorted(expected)


def test_dollar_bars(select):
    # The running total is 0.8, 1.1, 1.8, 2.1, 3.6, 3.8.
    assert select(f"SELECT volume, trade_count FROM dollar_bars({ALL}, 1.8) ORDER BY time") == [(7, 3), (8, 2), (1, 1)]


def test_large_trades(select):
    assert select(f"SELECT side, notional FROM large_trades({ALL}, 0.8) ORDER BY time") == [("sell", 0.8), ("buy", 1.5)]


def test_bars_get_what_was_known_at_their_close(select):
    query = "SELECT funding_rate, open_interest FROM ohlcv_context('1m') WHERE symbol = 'COIN' ORDER BY time"
    assert select(query) == [(None, None), (None, 70), (0.002, 70), (0.002, 70)]
