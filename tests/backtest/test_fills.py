"""Which price fills an order on bars. Each case runs from SQL and from Python, long and mirrored short."""

import pytest

from tests.backtest.markets import MINUTE, START_MS, candles, mirrored, not_traded, play, rows_of, signal, tape

PRICES = ("stop_loss", "take_profit", "limit_price")


@pytest.fixture(params=["sql-long", "sql-short", "python-long", "python-short"])
def trade(request):
    """Enters at the close of a flat bar at 100, and gives (entry, exit, reason, PnL) as a long would see them."""
    way, side = request.param.split("-")

    def flip(price):
        return price if side == "long" else 200 - price

    def run(rows, settings=None, **columns):
        bars = candles(100, *rows)
        columns = {"quantity": 1} | {name: flip(value) if name in PRICES else value for name, value in columns.items()}
        result = signal(way, {0: (side, columns)}, bars if side == "long" else mirrored(bars), **settings or {})
        found = rows_of(result.trades, "entry_price", "exit_price", "exit_reason", "pnl")
        return [(round(flip(entry), 8), round(flip(exit), 8), reason, pnl) for entry, exit, reason, pnl in found]

    return run


BRACKET = {"stop_loss": 95, "take_profit": 105}
CASES = {
    "an up bar meets its low first": (["100/106/94/103"], {}, BRACKET, (100, 95, "sl", -5)),
    "a down bar meets its high first": (["100/106/94/97"], {}, BRACKET, (100, 105, "tp", 5)),
    "worst, up bar": (["100/106/94/103"], {"intrabar": "worst"}, BRACKET, (100, 95, "sl", -5)),
    "worst, down bar": (["100/106/94/97"], {"intrabar": "worst"}, BRACKET, (100, 95, "sl", -5)),
    "worst, but the open is past the target": (
        [100, "106/107/94/97"],
        {"intrabar": "worst"},
        BRACKET,
        (100, 105, "tp", 5),
    ),
    "worst, after a limit entry": (
        ["100/106/97/102"],
        {"intrabar": "worst"},
        {"limit_price": 98, **BRACKET},
        (98, 102, "end_of_data", 4),
    ),
    "a gap through the stop": ([100, "90/92/88/91"], {}, {"quantity": 2, "stop_loss": 95}, (100, 90, "sl", -20)),
    "stop_fill trigger": ([100, "90/92/88/91"], {"stop_fill": "trigger"}, {"stop_loss": 95}, (100, 95, "sl", -5)),
    "a gap through the target": ([100, "110/112/108/111"], {}, BRACKET, (100, 105, "tp", 5)),
    "a touch triggers a stop": (["100/101/95/99"], {}, BRACKET, (100, 95, "sl", -5)),
    "a touch is not a target": (["100/105/99/104"], {}, BRACKET, (100, 104, "end_of_data", 4)),
    "an entry that gaps past its stop": (["93/96/92/96"], {}, BRACKET, (93, 93, "sl", 0)),
    "percents count from the fill": (["100/103/99.5/101"], {}, {"stop_pct": 1, "target_pct": 2}, (100, 102, "tp", 2)),
    "a limit needs a price beyond it": (["100/101/98/99"], {}, {"limit_price": 98}, None),
    "and then fills at its own": (
        ["100/101/98/99", "99/100/97.9/99.5"],
        {},
        {"limit_price": 98},
        (98, 99.5, "end_of_data", 1.5),
    ),
    "limit_fill touch": (["100/101/98/99"], {"limit_fill": "touch"}, {"limit_price": 98}, (98, 99, "end_of_data", 1)),
    "a resting limit gains nothing from a gap": ([100, 96], {}, {"limit_price": 98}, (98, 96, "end_of_data", -2)),
    "a limit that crosses takes the open": (
        ["101/102/100/102"],
        {},
        {"limit_price": 103},
        (101, 102, "end_of_data", 1),
    ),
    "a target that came before the entry": (
        ["100/106/97/99"],
        {},
        {"limit_price": 98, **BRACKET},
        (98, 99, "end_of_data", 1),
    ),
    "a limit entry stopped in its own bar": (["100/101/94/96"], {}, {"limit_price": 98, **BRACKET}, (98, 95, "sl", -3)),
    "market_fill close": (["104/106/103/105"], {"market_fill": "close"}, {}, (100, 105, "end_of_data", 5)),
    "stops round towards the entry": (
        ["100/100/98.4/99"],
        {"tick_size": 0.5},
        {"stop_loss": 98.2},
        (100, 98.5, "sl", -1.5),
    ),
    "max_minutes": ([100, 101, 102, 103], {}, {"max_minutes": 2}, (100, 102, "time", 2)),
    "a stop on the wrong side": ([100], {}, {"stop_loss": 100}, None),
}


@pytest.mark.parametrize(("rows", "settings", "columns", "expected"), CASES.values(), ids=CASES)
def test_one_trade(trade, rows, settings, columns, expected):
    assert trade(rows, settings, **columns) == ([expected] if expected else [])


@pytest.mark.parametrize("side", [1, -1])
def test_a_trailing_stop_does_not_see_the_high_early(side):
    bars = candles(100, "100/110/99/109", "109/115/108/114", "114/114/110/111")

    def enter(self):
        enter, leave = (self.buy, self.sell) if side > 0 else (self.sell, self.buy)
        enter(1), leave(1, trail_distance=3, reduce_only=True)

    trades = play({0: enter}, bars if side > 0 else mirrored(bars)).trades
    assert rows_of(trades, "pnl", "exit_ms", "exit_reason") == [(12, START_MS + 3 * MINUTE, "trailing_stop")]


@pytest.mark.parametrize("way", ["sql", "python"])
def test_a_trailing_exit_follows_the_best_price(way):
    result = signal(
        way, {0: ("long", {"quantity": 1, "trailing_pct": 10})}, candles(100, "100/120/95/119", "119/119/100/101")
    )
    assert rows_of(result.trades, "sl_price", "exit_price", "exit_reason") == [(90, 108, "trailing_stop")]


@pytest.mark.parametrize("way", ["sql", "python"])
def test_slippage_and_fees_follow_the_kind_of_order(way):
    costs = {"slippage": 0.001, "taker_fee": 0.002, "maker_fee": 0.0005}
    rows = {0: ("long", {"quantity": 2, "take_profit": 110}), 2: ("short", {"quantity": 2, "stop_loss": 120})}
    result = signal(way, rows, candles(100, 100, "100/111/100/110", 110, "110/125/110/121"), **costs)
    assert rows_of(result.fills, "price", "is_maker", "fee") == [
        (100.1, False, 0.4004),
        (110, True, 0.11),
        (109.89, False, 0.43956),
        (120.12, False, 0.48048),
    ]
    assert rows_of(result.trades, "pnl", "slippage") == [(19.2896, 0.2), (-21.38004, 0.46)]


def test_a_limit_that_crosses_slips_no_further_than_its_price():
    steps = {0: lambda self: (self.buy(1, limit_price=100.05), self.buy(1, limit_price=105))}
    assert sorted(play(steps, candles(100, 100), slippage=0.001).fills.price[:2].round(6)) == [100.05, 100.1]


def test_orders_fill_as_the_path_meets_them_not_as_placed():
    steps = {0: lambda self: [self.buy(1, limit_price=price) for price in (97, 99, 98)]}
    assert play(steps, candles(100, "100/100/96/96")).fills.price.tolist() == [99, 98, 97, 96]


def test_a_stop_entry_and_a_stop_limit():
    steps = {0: lambda self: (self.buy(1, stop_price=102), self.buy(2, stop_price=104, limit_price=104.5))}
    fills = play(steps, candles(100, "100/103/100/103", "106/107/105/106", "106/106/104/105")).fills
    assert rows_of(fills[:2], "price", "quantity", "is_maker") == [(102, 1, False), (104.5, 2, True)]


def test_a_bar_caps_limit_orders_at_its_volume_and_the_rest_waits():
    steps = {0: lambda self: (self.buy(3, limit_price=98), self.buy(4, limit_price=99))}
    bars = candles(100, "100/100/97/98", "98/98/97/97", volume=5)
    result = play(steps, bars)
    assert rows_of(result.fills[:3], "price", "quantity") == [(99, 4), (98, 1), (98, 2)]
    assert result.record.ledger.totals["max_volume_share"] == 7 / 5
    assert rows_of(play(steps, bars, volume_cap=False).fills[:2], "price", "quantity") == [(99, 4), (98, 3)]


@pytest.mark.parametrize("way", ["sql", "python"])
def test_nothing_fills_on_a_padded_minute(way):
    result = signal(way, {0: ("long", {"quantity": 1})}, trades=tape((30, 100, 1), (190, 108, 1)))
    assert rows_of(result.trades, "timestamp_ms", "entry_price") == [(START_MS + 190_000, 108)]


def test_nothing_fills_on_the_flat_rows_of_a_halt():
    bars = candles(100, 100, 100, 108).assign(volume=[1.0, 0, 0, 1])
    assert rows_of(play({0: lambda self: self.buy(1)}, bars).trades, "entry_price") == [(108,)]


def test_a_long_gap_is_listed_with_the_position_held_across_it():
    bars = candles(100, 100, 90, 91).assign(timestamp_ms=[START_MS + MINUTE * n for n in (0, 1, 63, 124)])
    strategy_steps = {0: lambda self: self.buy(2, stop_loss=95)}
    result = play(strategy_steps, bars)
    [gap] = result.record.notes.gaps
    assert (gap.start_ms, gap.end_ms, gap.position) == (START_MS + 2 * MINUTE, START_MS + 63 * MINUTE, 2)
    assert rows_of(result.trades, "exit_price", "exit_reason") == [(90, "sl")]


@pytest.mark.parametrize("way", ["sql", "python"])
def test_signals_ignore_the_held_side_reverse_and_cancel_an_unfilled_entry(way):
    one = {"quantity": 1}
    rows = {
        0: ("long", one | {"limit_price": 50}),
        1: ("long", one),
        2: ("long", {"quantity": 9}),
        3: ("short", {"quantity": 2}),
        4: ("flat", {}),
        5: ("flat", {}),
    }
    result = signal(way, rows, candles(100, 101, 102, 103, 104, 105, 40))
    assert rows_of(result.trades, "direction", "quantity", "entry_price", "exit_price") == [
        ("long", 1, 102, 104),
        ("short", 2, 104, 105),
    ]
    assert not_traded(result) == {"replaced_by_signal": 1, "side_already_held": 1, "nothing_to_reduce": 1}


def test_excursions_cover_only_the_time_that_the_trade_was_open():
    bars = candles("100/150/50/100", "100/104/99/103", "103/103/97/98", "98/130/90/95")
    trades = play({0: lambda self: self.buy(1, take_profit=110)}, bars).trades
    assert rows_of(trades, "mfe_pct", "mae_pct", "exit_reason") == [(10, -3, "tp")]


def test_a_bar_that_closes_at_its_open_meets_its_low_first():
    result = signal("python", {0: ("long", {"quantity": 1, **BRACKET})}, candles(100, "100/106/94/100"))
    assert result.trades.exit_reason.tolist() == ["sl"]


@pytest.mark.parametrize(("latency_ms", "price"), [(500, 101), (60_000, 102)])
def test_on_bars_latency_counts_in_whole_minutes(latency_ms, price):
    assert play({0: lambda self: self.buy(1)}, candles(100, 101, 102), latency_ms=latency_ms).fills.price[0] == price
