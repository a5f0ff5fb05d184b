import io
import json
import math
import tomllib
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapehouse import Warehouse
from tapehouse.backtest.config import RunConfig, validated
from tapehouse.backtest.hamster.conversion import Conversion, convert_files
from tapehouse.research.space import parse_values
from tests.research.signals.markets import walk

LEVEL = {"id": 1, "type": "EMA", "source": "hl2", "len": 7, "multiplier": 0.98, "lot_x": 0.5, "order_type": "limit"}
CONVERTED_LEVEL = {"average": "EMA", "source": "hl2", "length": 7, "multiplier": 0.98, "lot": 0.5}


def strategy(name="one", kind="mrs2", exchange="Bybit", symbol="ETHUSDT", **sections):
    entry = LEVEL if kind == "mrs2" else [LEVEL, LEVEL | {"len": 9}]
    return {
        "name": name,
        "is_runing": True,
        "exchange": {"name": exchange, "account": "main", "use_upnl": True},
        "basic": {"strategy": kind, "symbol": symbol, "time_frame": "45m", "use_long": True, "use_short": False},
        kind: {"ma_long": entry, "ma_short": entry, "ma_close_long": {"len": 3, "lot_x": 1.0}},
    } | sections


@pytest.fixture
def convert(tmp_path):
    def write_and_convert(tester=None, *strategies):
        (tmp_path / "settings_strategy").mkdir(exist_ok=True)
        if tester:
            (tmp_path / "config_tester.json").write_text(json.dumps(tester), encoding="utf-8-sig")
        for index, content in enumerate(strategies or [strategy()]):
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / "settings_strategy" / f"{index}.json").write_text(text, encoding="utf-8")
        conversion = convert_files(tmp_path)
        validated(RunConfig, tomllib.loads(conversion.to_toml()))
        return conversion

    return write_and_convert


def test_the_account_the_fill_switches_and_the_dates_carry_over(convert):
    account = {"api_key": "SECRET", "open_positions_limiter": 3, "close_by_margin": {"profit": 1.1, "each": True}}
    tester = {"StartDate": "2024-01-01", "EndDate": "2024-02-01", "SlippagePercent": 0.002, "accounts": [account]}
    tester |= {"order_market_delay": False, "order_trigger_fill_worst": True, "target_drawdown": 30}
    conversion = convert(tester | {"FundingIntervalHours": 0, "settings_program": {"risk_multiplier": 2}})
    assert conversion.config["settings"] == {
        "netting": "account",
        "slippage": 0.002,
        "market_fill": "close",
        "stop_fill": "gap",
        "target_drawdown": 30,
        "funding_rate": 0,
        "risk_multiplier": 2,
        "open_positions_limiter": 3,
        "close_by_margin": {"profit": 1.1, "each": True},
    }
    assert conversion.config["end"] == "2024-02-01 00:00"  # that day is not part of the run
    assert conversion.notes[0].endswith("stay off: order_market_delay.")
    assert not conversion.not_carried
    assert "SECRET" not in conversion.to_toml()


def test_several_levels_and_a_window_of_its_own(convert):
    own = strategy(kind="mrs3", tester={"StartDate": "2024-01-05T06:00:00", "EndDate": None})
    [entry] = convert(None, own | {"options": {"stop_loss_long": 4}}).config["strategies"]
    assert entry["params"]["long_entries"] == [CONVERTED_LEVEL, CONVERTED_LEVEL | {"length": 9}]
    assert (entry["params"]["short_entries"], entry["sides"], entry["timeframe"]) == ([], "long", "45m")
    assert (entry["params"]["size_from"], entry["params"]["long_stop_pct"]) == ("equity", 4)
    assert (entry["start"], entry.get("end")) == ("2024-01-05 06:00", None)


@pytest.mark.parametrize(
    ("name", "symbol", "exchange"),
    [("Bybit", "BTCUSD", "bybit-inverse"), ("Binance", "BTCUSDT", "binance-um"), ("MEXC_Spot", "XUSDT", "mexc-spot")],
)
def test_exchanges(convert, name, symbol, exchange):
    assert convert(None, strategy(exchange=name, symbol=symbol)).config["strategies"][0]["exchange"] == exchange


def test_only_what_is_switched_on_is_named(convert):
    own = strategy(options={"ma_crossing": True, "ma_crossing_fast_len": 5, "hd_close": False, "ma_ts_len_long": 20})
    own["mrs2"] |= {"only_profit": True, "replace_open_order": False, "filter_pump_1": {"use": True, "offset": 1}}
    own["mrs2"]["ma_long"] = LEVEL | {"order_type": "market"}
    named = convert({"InitialBalance": 5, "use_runs": True, "use_logger": "False", "brand_new": 3}, own).not_carried
    assert sorted(path for paths in named.values() for path in paths) == [
        "brand_new",
        "mrs2.filter_pump_1.use",
        "mrs2.ma_long.order_type",
        "mrs2.only_profit",
        "options.ma_crossing",
        "options.ma_ts_len_long",
        "use_runs",
    ]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"basic": ', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "no JSON object"),
        ({"colour": "red"}, "neither"),
        (strategy(kind="zigzag"), "'zigzag'"),
        (strategy(exchange="BingX"), "'BingX'"),
        (strategy(mrs2={"ma_long": LEVEL | {"len": "many"}, "ma_close_long": LEVEL}), "mrs2.ma_long.len"),
        (strategy(mrs2={"ma_long": LEVEL | {"type": "XMA"}, "ma_close_long": LEVEL}), "'XMA'"),
        (strategy(mrs2={"ma_long": LEVEL}), "ma_close_long"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_skipped_with_its_reason(convert, bad, reason):
    conversion = convert(None, bad, strategy("good"))
    assert [entry["name"] for entry in conversion.config["strategies"]] == ["good"]
    [(source, given_reason)] = conversion.skipped.items()
    assert source.endswith("0.json") and reason in given_reason


def test_mining_becomes_the_sweep(convert):
    mining = [
        {"name": "settings[2].mrs3.ma_long[1].len", "start": 9.0, "end": 3.0, "step": 2.0, "values": []},
        {"name": "settings[one].basic.risk_long", "start": 1, "end": 2, "step": 1, "values": ["0.5", "2"]},
        {"name": "account[0].open_positions_limiter", "values": ["1", "2"]},
        {"name": "config_tester.order_market_delay", "values": ["true", "false"]},
        {"name": "settings[*].mrs2.only_profit", "values": ["true"]},
        {"name": "settings[nobody].basic.risk_long", "values": ["1"]},
    ]
    tester = {"parameter_mining": mining, "monte_carlo": 7, "walk_forward": {"oos_percent": 25, "metric": "TotalPnL"}}
    conversion = convert(tester, strategy(kind="zigzag"), strategy(), strategy("two", "mrs3"))
    assert conversion.config["sweep"] == {
        "samples": 7,
        "metric": "net_pnl",
        "walk_forward": {"held_out_pct": 25},
        "vary": {
            "strategies[1].long_entries[1].length": "9:3:2",
            "strategies[one].long_risk": [0.5, 2],
            "open_positions_limiter": [1, 2],
            "market_fill": ["next", "close"],
        },
    }
    assert list(conversion.not_carried.values()) == [[f"parameter_mining {axis['name']}" for axis in mining[-2:]]]


def test_a_snapshot_holds_a_whole_run(tmp_path):
    (path := tmp_path / "run.json").write_text(json.dumps({"settings": [strategy()], "tester_config": {"TakerFee": 0}}))
    config = convert_files(path).config
    assert (config["settings"]["taker_fee"], config["strategies"][0]["symbol"]) == (0, "ETHUSDT")


def test_nothing_to_convert_is_an_error(cli, tmp_path):
    (path := tmp_path / "bad.json").write_text(json.dumps(strategy(exchange="BingX")))
    assert "BingX" in cli("convert", path, status=2).stderr


@pytest.mark.parametrize(("text", "message"), [("{,}", "not valid JSON"), ('{"EndDate": "1/2/2024"}', "Write it as")])
def test_a_bad_tester_config_is_an_error(cli, tmp_path, text, message):
    (tmp_path / "config_tester.json").write_text(text)
    (tmp_path / "good.json").write_text(json.dumps(strategy()))
    assert message in cli("convert", tmp_path, status=2).stderr


def test_the_output_replaces_no_other_kind_of_file(cli, tmp_path):
    (path := tmp_path / "one.json").write_text(text := json.dumps(strategy()))
    assert "left alone" in cli("convert", path, "-o", path, status=2).stderr
    assert path.read_text() == text


@given(st.text(), st.text())
def test_no_text_escapes_its_comment(source, reason):
    assert tomllib.loads(Conversion({"name": "a"}, skipped={source: reason}).to_toml()) == {"name": "a"}


def test_the_converted_sweep_runs(cli, convert, db, tmp_path):
    mining = [{"name": "settings[*].mrs2.ma_long.multiplier", "values": ["0.99", "0.5"]}]
    own = strategy(symbol="XUSDT", exchange="Binance")
    (config := tmp_path / "run.toml").write_text(convert({"parameter_mining": mining}, own).to_toml())
    pd.DataFrame(walk(3000, 0)).to_csv(tmp_path / "candles.csv", index=False)
    cli("import", tmp_path / "candles.csv", "--exchange", "binance-um", "--symbol", "XUSDT")
    assert json.loads(cli("sweep", "--config", config, "--offline", "--workers", 1, "--json").stdout)["runs"] == 2


def test_the_real_sweep_keeps_all_its_runs(real_data):
    folder = real_data / "peers/hamster-bot"
    conversion = convert_files(folder / "config_tester_sweep.json", folder / "mrs2_long.json")
    assert math.prod(len(parse_values(*axis)) for axis in conversion.config["sweep"]["vary"].items()) == 65_664
    assert not conversion.remarks()


def test_the_real_strategy_file_trades_real_klines_at_its_levels(cli, db, real_data, tmp_path):
    folder, config = real_data / "peers/hamster-bot", tmp_path / "run.toml"
    archive = real_data / "binance/data/futures/um/monthly/klines/FILUSDT/1m/FILUSDT-1m-2024-11.zip"
    cli("import", archive, "--exchange", "binance-um")
    cli("convert", folder / "config_tester.json", folder / "mrs2_long.json", "-o", config)
    overrides = [
        "--symbol",
        "FILUSDT",
        "--exchange",
        "binance-um",
        "--from",
        "2024-11-05",
        "--to",
        "2024-11-11",
        "--offline",
    ]
    cli("backtest", "--config", config, *overrides)
    fills = Warehouse(db).query("SELECT * FROM fills WHERE is_maker ORDER BY timestamp_ms")

    with zipfile.ZipFile(archive) as zipped:
        raw = np.loadtxt(io.BytesIO(zipped.read(zipped.namelist()[0])), delimiter=",", skiprows=1, usecols=range(5))
    time_ms, open, high, low, close = (values.reshape(-1, 15) for values in raw.T)
    ohlc4 = (open[:, 0] + high.max(axis=1) + low.min(axis=1) + close[:, -1]) / 4
    assert len(fills) > 100
    for fill in fills.itertuples():
        bar, minute = divmod(int(fill.timestamp_ms - time_ms[0, 0]) // 60_000, 15)
        if fill.side == "buy":
            assert fill.price == pytest.approx(0.995 * ohlc4[bar - 5 : bar].mean())
            assert fill.price * fill.quantity == pytest.approx(100)
            assert low[bar, minute] <= fill.price
        else:
            assert fill.price == pytest.approx(1.003 * ohlc4[bar - 3 : bar].mean())
            assert high[bar, minute] >= fill.price


def test_the_output_cannot_replace_an_input(cli, tmp_path):
    (path := tmp_path / "tester.toml").write_text('{"InitialBalance": 500}', "utf-8")
    assert "is one of the inputs" in cli("convert", path, "-o", path, status=2).stderr
    assert path.read_text("utf-8") == '{"InitialBalance": 500}'
