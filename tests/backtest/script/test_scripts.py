import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse.backtest.script.grammar import STATEMENTS, read_script
from tapehouse.backtest.script.running import ScriptFailure, run_script
from tapehouse.core.errors import InputError

HEAD = """[masterdata]
{"instruments": [{"id": 1, "code": "ETH1", "ticksize": "0.5"}],
 "underlyings": [{"id": 9, "code": "USDT"}], "accounts": [{"accountId": 3}]}
[strategies]
{"strategyName": "JoinBid", "parameters": {"market": {"id": 1, "accountId": 3}}}
[script]
"""
JOINING = HEAD + "+50 update ETH1 BID 8 2500.5\nexpect order-place ETH1 BID 2 2500.5 --name quote\n"
EXAMPLE = JOINING + "+50 trade ETH1 BID 9 2500.5\nexpect fill quote 1\n+50 wait\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="case.script"):
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return save


def test_the_example_passes(cli, saved):
    assert "2 expectations met" in cli("script", saved(EXAMPLE)).stdout


def test_the_example_as_windows_saves_it_and_people_type_it(saved):
    typed = EXAMPLE.replace("[script]", "# why\n[Script]\n").replace("BID", "bid").replace("wait", "WAIT  # rest")
    assert run_script(saved("\ufeff" + typed.replace(" ETH1 ", "\teth1  ").replace("\n", "\r\n"))) == 2


def test_a_failure_gives_the_line_what_was_expected_and_what_happened(cli, saved):
    path = saved(EXAMPLE.replace("quote 1", "quote 2"))
    report = cli("script", path, status=1).stdout
    assert "line 10:\n  expected: fill quote 2\n  happened: fill quote ETH1 BID 1 2500.5 at 100 ms" in report
    assert json.loads(cli("script", path, "--json", status=1).stdout)["scripts"][0]["line"] == 10


def test_an_order_takes_twenty_milliseconds_and_market_data_wins_a_tie(saved):
    assert run_script(saved(JOINING + "+21 wait")) == 1
    with pytest.raises(ScriptFailure, match=r"nothing in time\s+later, order-place ETH1 BID 2 2500.5 at 70 ms"):
        run_script(saved(JOINING + "+20 wait"))


def test_orders_are_expected_as_the_exchange_rounds_them(saved):
    head = HEAD.replace("JoinBid", "MarketMaker").replace('"0.5"', '"0.5", "lot_size": "0.1"')
    # 4 basis points from 2,001 is 2,000.1996 and 2,001.8004, and 500 buys 0.24997 and 0.24978.
    steps = "+1 update ETH1 BID 1 2000.5\n+1 update ETH1 ASK 1 2001.5\n"
    assert (
        run_script(saved(head + steps + "expect order-place ETH1 BID 0.2 2000\nexpect order-place ETH1 ASK 0.2 2002"))
        == 2
    )


def test_every_expectation(saved):
    steps = """
        expect nothing
        +50 update ETH1 BID 1 2501
        expect order-modify quote 2 2501
        +50 trade ETH1 BID 1.5 2501
        expect position ETH1 0.5
        +0 trade ETH1 BID 0.25 2501
        expect fill quote 0.75
        +50 update ETH1 BID 0 2500.5
        +0 update ETH1 BID 0 2501
        expect order-cancel quote
    """
    assert run_script(saved(JOINING + steps)) == 6


@pytest.mark.parametrize(
    "wrong",
    ["expect nothing", "expect position ETH1 2", "expect order-cancel quote", "expect order-place ETH1 BID 2 2500.5"],
)
def test_each_expectation_can_fail(saved, wrong):
    with pytest.raises(ScriptFailure, match="line 10"):
        run_script(saved(f"{JOINING}+50 trade ETH1 BID 9 2500.5\n{wrong}"))


def test_a_strategy_file_with_messages_two_instruments_a_position_and_a_limit(saved):
    code = """
from tapehouse import Strategy

class Hedger(Strategy):
    hedge: str = ""

    @property
    def other_symbols(self):
        return [self.hedge]

    def on_start(self):
        self.open_channel("orders")

    def on_message(self, message):
        self.desk(self.hedge).sell(float(message.body) + self.position.quantity)
"""
    saved(code, "hedger.py")
    script = """
        [masterdata]
        {"instruments": [{"id": 1, "code": "A"}, {"id": 2, "code": "B"}, {"id": 3, "code": "UNUSED"}],
         "accounts": [{"accountId": 3, "wallet": [{"underlyingId": 9, "marginBalance": "1000"}],
                       "positions": [{"instrumentId": 1, "position": "2"}]}]}
        [strategies]
        {"strategyFile": "hedger.py", "strategyName": "Hedger", "parameters": {
            "market": {"id": 1, "accountId": 3}, "hedge": {"id": 2, "accountId": 3, "maxPosition": {"ask": "4"}}}}
        [script]
        +1 update A BID 5 10
        +1 update A ASK 5 11
        +1 update B BID 9 20
        +50 message orders 1
        expect order-place B ASK 3 MARKET --name first
        expect fill first 3
        +50 message orders 1
        expect order-place B ASK 3 MARKET
        expect position B -3
        expect position A 2
    """
    assert run_script(saved(script)) == 5


def test_fills_are_judged_for_a_strategy_that_listens_to_them_too(saved):
    code = "from tapehouse.strategies import join_bid\nclass Keen(join_bid.JoinBid):\n"
    saved(code + "    def on_fill(self, fill): pass\n    def on_order(self, order): pass\n", "keen.py")
    assert run_script(saved(EXAMPLE.replace('"JoinBid"', '"Keen", "strategyFile": "keen.py"'))) == 2


TELLER = """
from tapehouse import Strategy

class Teller(Strategy):
    def on_start(self):
        self.open_channel("tell")

    def on_message(self, message):
        self.buy(self.orders.equity / 1000, limit_price=1)
"""
COIN, CASH = 8, 9


def with_accounts(saved, accounts, expected="expect nothing", account_ids=(3,), **instrument):
    """A script whose strategies order a thousandth of their equity, at a mid of 100."""
    saved(TELLER, "teller.py")
    described = {"id": 1, "code": "A", "base_underlying_id": COIN, "counter_underlying_id": CASH, **instrument}
    teller = {"strategyFile": "teller.py", "strategyName": "Teller"}
    strategies = [teller | {"parameters": {"market": {"id": 1, "accountId": one}}} for one in account_ids]
    return saved(
        f"[masterdata]\n{json.dumps({'instruments': [described], 'accounts': accounts})}\n"
        f"[strategies]\n{json.dumps(strategies)}\n"
        f"[script]\n+1 update A BID 5 99\n+1 update A ASK 5 101\n+50 message tell now\n{expected}"
    )


def account(account_id, balances, position=None):
    wallet = [{"underlyingId": one, "marginBalance": str(balance)} for one, balance in balances.items()]
    positions = [{"instrumentId": 1, "position": position}] if position else []
    return {"accountId": account_id, "wallet": wallet, "positions": positions}


@pytest.mark.parametrize(
    ("instrument", "equity", "position"),
    [({}, 5000, 0), ({"type": "spot"}, 5000 + 20 * 100, 20), ({"is_inverse": True}, 20, 0)],
)
def test_a_run_takes_the_wallets_that_its_instrument_moves_from_its_own_account(saved, instrument, equity, position):
    accounts = [account(3, {COIN: 20, CASH: 5000}), account(4, {CASH: 1}, position=7)]
    expected = f"expect order-place A BID {equity / 1000} 1\nexpect position A {position}"
    assert run_script(with_accounts(saved, accounts, expected, **instrument)) == 2


@pytest.mark.parametrize(
    ("accounts", "message"),
    [
        ([account(3, {COIN: 20})], "one wallet of the underlying 9, .* have 0"),
        ([account(3, {CASH: 1}), account(4, {CASH: 2})], "one wallet of the underlying 9, .* have 2"),
        ([account(3, {CASH: 1}), account(4, {}, position=7)], "only the first strategy on A"),
    ],
)
def test_accounts_that_one_wallet_cannot_stand_for_are_refused(saved, accounts, message):
    with pytest.raises(InputError, match=message):
        run_script(with_accounts(saved, accounts, account_ids=(3, 4)))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("+50 wait", "+50 wiat", "line 11: 'wiat' cannot follow +50. Did you mean 'wait'?"),
        ("+50 wait", "50 wait", "line 11: a statement begins with +MS or expect"),
        ("+50 wait", "+1e12 wait", "at most 7 days"),
        ("BID 8", "BUY 8", "line 7: SIDE is BID or ASK"),
        ("BID 8 2500.5", "BID 8", "line 7: write it as: +MS update SYM SIDE QTY PRICE"),
        ("BID 8 2500.5", "BID 8 2500,5", "line 7: PRICE cannot be '2500,5'"),
        ("trade ETH1", "trade ETH2", "line 9: [masterdata] has no instrument 'ETH2'"),
        ("fill quote", "fill other", "line 10: no order above is named 'other'"),
        ('"USDT"}]', '"USDT"]', "line 3: this is not valid JSON"),
        ('"code": "ETH1", ', "", "'code' is missing"),
        ("JoinBid", "JoinBids", "Did you mean 'join_bid'?"),
        ('{"id": 1, "acc', '{"id": 7, "acc', "no instrument with the id 7"),
        ("[strategies]", "[strategy]", "line 4: there is no section 'strategy'"),
    ],
)
def test_a_mistake_is_named(cli, saved, old, new, message):
    assert message in cli("script", saved(EXAMPLE.replace(old, new)), status=2).stderr


@given(
    st.lists(
        st.sampled_from(
            ["+5", "expect", "update", "fill", "wait", "order-place", "BID", "1", "nan", "--name", "x", "#"]
        ),
        max_size=8,
    )
)
def test_any_line_is_read_or_refused_by_its_number(tmp_path_factory, words):
    path = tmp_path_factory.getbasetemp() / "any.script"
    path.write_text(f"{HEAD}+1 wait\n{' '.join(words)}", encoding="utf-8")
    try:
        assert read_script(path).statements[0].verb == "wait"
    except InputError as error:
        assert "line 8" in str(error)


def test_help_lists_the_grammar(cli):
    text = " ".join(cli("script", "--help").stdout.split())
    assert all(usage in text for usage in STATEMENTS)


def test_pytest_collects_scripts_and_loads_no_engine_before_it_runs_one(saved, tmp_path, monkeypatch):
    saved(EXAMPLE, "good.script")
    saved(EXAMPLE.replace("quote 1", "quote 2"), "bad.script")
    saved("echo hello", "foreign.script")
    saved("import sys\nassert 'numpy' not in sys.modules", "conftest.py")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "tapehouse.backtest.script.plugin"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert "1 failed, 1 passed" in output
    assert "expected: fill quote 2" in output
