import csv
import json
from dataclasses import dataclass

import numpy as np
import pytest
from pydantic import BaseModel

from tapehouse import BacktestEngine, Signals, Strategy
from tapehouse.core.errors import InputError, LookAheadError, StrategyError
from tapehouse.research import store
from tapehouse.research.api import sweep
from tapehouse.research.experiment import load_sweep
from tapehouse.trading.indicators import crossings, sma


class Cross(Strategy):
    fast: int = 10
    slow: int = 60

    @property
    def warmup_bars(self):
        return self.slow

    def signals(self, bars):
        up, down = crossings(sma(bars.close, self.fast), sma(bars.close, self.slow))
        return Signals.where(long=up, short=down)


def all_metrics(result):
    return [(trial.params, trial.metrics) for trial in result]


@pytest.mark.parametrize("strategy", ["sma_cross", "sma_cross.sql", Cross, Cross(fast=3)])
def test_every_row_equals_a_plain_backtest(warehouse, strategy):
    vary = {"slow": "90:30:60", "timeframe": "1m,5m", "taker_fee": [0, "0.001"]}
    result = sweep(BacktestEngine(warehouse), strategy, "AAAUSDT", "2024-01-02", "2024-01-03", vary=vary)
    assert len(result) == 8
    for trial in result:
        engine, params = BacktestEngine(warehouse, taker_fee=trial.params["taker_fee"]), {"slow": trial.params["slow"]}
        dates = "2024-01-02", "2024-01-03"
        plain = engine.run(strategy, "AAAUSDT", *dates, timeframe=trial.params["timeframe"], params=params, store=False)
        assert trial.metrics == plain.metrics
        assert plain.metrics["tape_fills"] > 0
    assert result.best.metrics["net_pnl"] == result.runs["net_pnl"].max()


def test_the_command_stores_exports_and_reruns_rows(cli, warehouse, tmp_path):
    strategy = tmp_path / "=mine.sql"
    strategy.write_text("-- param n = 5\nSELECT time, if(minute(time) < $n, 'long', 'flat') AS side FROM bars", "utf-8")
    options = "--vary", "n=10:30:10", "--vary", "symbol=*USDT", "--to", "2024-01-01", "--csv", tmp_path / "out/runs.csv"
    swept = json.loads(cli("sweep", strategy, *options, "--json").stdout)
    assert (swept["runs"], swept["overfitted"], swept["deflated_sharpe"]) == (6, True, None)
    stored = warehouse.query(
        "SELECT params->>'symbol' AS symbol, metrics['net_pnl'] AS pnl FROM sweep_runs ORDER BY number"
    )
    assert stored["symbol"].tolist() == ["AAAUSDT", "BBBUSDT"] * 3
    assert stored["pnl"].max() == swept["best"]["metrics"]["net_pnl"]
    rows = list(csv.DictReader((tmp_path / "out/runs.csv").read_text("utf-8").splitlines()))
    assert [(row["n"], float(row["net_pnl"])) for row in rows] == list(
        zip(["10", "10", "20", "20", "30", "30"], stored["pnl"], strict=True)
    )

    strategy.unlink()
    again = cli("sweep", "--stored", "last", "--backtest", "3", "--json")
    assert json.loads(again.stdout)["metrics"]["net_pnl"] == stored["pnl"][3]
    assert "differ" not in again.stderr
    assert swept["verdict"]["headline"] in cli("sweep", "--stored", swept["sweep_id"]).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"fsat": [1]}}, "no parameter or setting 'fsat'. Did you mean 'fast'"),
        ({"vary": {"takerfee": [1]}}, "Did you mean 'taker_fee'"),
        ({"vary": {"risk.risk_pc": [1]}}, "Did you mean 'risk_pct'"),
        ({"vary": {"strategies[1].fast": [1]}}, r"no strategy '1'. Choose from: \*, 0 or Cross"),
        ({"vary": {"fast": "1,x"}}, "fast cannot be 'x'"),
        ({"vary": {"timeframe": "1m,1x"}}, "not a timeframe"),
        ({"vary": {"slippage": "0,-1"}}, "slippage cannot be '-1'"),
        ({"vary": {"fast": [1], "strategies[0].fast": [2]}}, "vary the same setting"),
        ({"vary": {"fast": [1]}, "metric": "sharp"}, "Did you mean 'sharpe'"),
        ({"vary": {"fast": [1]}, "sample": 1}, "Did you mean 'samples'"),
        ({"vary": {"fast": "1:9999:1", "slow": "1:9999:1"}}, "Take a sample"),
        ({"vary": {"fast": [1]}, "unique_symbols": True}, "needs several strategies"),
        ({}, "Say what to vary"),
    ],
)
def test_a_mistake_is_an_error_before_anything_runs(make_bars, monkeypatch, options, message):
    monkeypatch.setattr(Cross, "signals", lambda *_: pytest.fail("it ran"))
    with pytest.raises(InputError, match=message):
        sweep(BacktestEngine(bars=make_bars(1)), Cross, **options)


class Level(BaseModel):
    minute: int


@dataclass
class Exit:
    minute: int = 50


class Nested(Strategy):
    levels: tuple[Level, ...] = (Level(minute=1), Level(minute=2))
    out: Exit = Exit()

    def signals(self, bars):
        minute = bars.time_ms // 60_000 % 60
        return Signals.where(long=minute == sum(level.minute for level in self.levels), flat=minute == self.out.minute)


def test_paths_reach_into_lists_and_nested_parameters(make_bars):
    engine = BacktestEngine(bars=make_bars(1))
    result = sweep(engine, Nested, vary={"levels[*].minute": "5,10", "out.minute": np.array([30, 40])})
    assert result.runs["mean_holding_minutes"].tolist() == [20, 30, 10, 20]
    result = sweep(engine, Nested, vary={"strategies[Nested].params.levels[1].minute": [9]})
    assert result.runs["mean_holding_minutes"].tolist() == [40]


def test_a_portfolio_is_varied_by_index_or_name_alone_or_on_unique_symbols(make_bars):
    engine = BacktestEngine(bars={symbol: make_bars(1, seed) for seed, symbol in enumerate("ABCD")})

    def portfolio(first=("A", 5), second=("B", 20)):
        named = {"one": first, "two": second}.items()
        entries = [
            {"strategy": Cross, "name": name, "symbol": own[0], "params": {"fast": own[1]}}
            for name, own in named
            if own
        ]
        return {"strategies": entries}

    def check(expected, **options):
        found = [trial.metrics for trial in sweep(engine, portfolio(), **options)]
        assert found == [engine.run_config(config).metrics for config in expected]

    check(
        [portfolio(("A", 7), ("C", 9))],
        vary={"strategies[0].fast": [7], "strategies[two].fast": [9], "strategies[1].symbol": "C"},
    )
    check([portfolio(("A", 7), None), portfolio(None, ("B", 7))], vary={"fast": [7]}, each_strategy=True)
    pairs = ["BC", "BD", "CD"]
    check([portfolio((one, 5), (two, 20)) for one, two in pairs], vary={"symbol": "B,C,D"}, unique_symbols=True)


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_a_sample_of_a_vast_grid_is_seeded_whatever_the_workers(make_bars, search):
    engine, vary = BacktestEngine(bars=make_bars(1)), {"fast": "2:99:1", "slow": "100:600:1", "size_pct": "1:100:0.5"}
    first, same, other = (
        all_metrics(sweep(engine, Cross, vary=vary, search=search, samples=20, seed=seed, workers=workers))
        for seed, workers in [(1, 1), (1, 2), (2, 2)]
    )
    assert len(first) == 20
    assert first == same != other


def test_optuna_finds_a_peak_that_a_random_sample_misses(make_bars):
    class Peak(Strategy):
        x: int = 0
        y: int = 0

        def signals(self, bars):
            quantity = 1 / (1 + np.hypot(self.x - 300, self.y - 700))
            return Signals.where(long=bars.time_ms == bars.time_ms[0], quantity=quantity)

    engine, vary = BacktestEngine(bars=make_bars(1)), {"x": range(1000), "y": range(1000)}
    guided, blind = (
        sweep(engine, Peak, vary=vary, search=search, samples=80, metric="volume").runs["volume"].median()
        for search in ("optuna", "random")
    )
    assert guided > 1.5 * blind


def test_one_failing_run_is_recorded_but_all_failing_is_an_error(make_bars):
    engine = BacktestEngine(bars=make_bars(1))
    result = sweep(engine, Cross, vary={"fast": [5, 0, 10]})
    assert [trial.error is None for trial in result] == [True, False, True]
    assert "<td>Net PnL</td>" in result.best._repr_html_() and "1 or more" in result.row(1)._repr_html_()
    assert "1 run(s) failed. The first, fast=0" in result.judgement.verdict.reasons[-1]
    with pytest.raises(StrategyError, match=r"(?s)Every run failed.*1 or more, not -?[01]"):
        sweep(engine, Cross, vary={"fast": [0, -1]})


class Shifted(Strategy):
    shift: int = 0

    def signals(self, bars):
        close = np.r_[bars.close[1:], np.nan] if self.shift == 3 else bars.close
        return Signals.where(long=close > bars.close * 1.0005, flat=close < bars.close)


@pytest.mark.parametrize("shifts", ["0:3:1", "0:6:1"])
def test_look_ahead_is_refused_at_the_end_of_a_range_or_in_the_winner(warehouse, shifts):
    with pytest.raises(LookAheadError, match="It ran with shift=3"):
        sweep(BacktestEngine(warehouse), Shifted, "AAAUSDT", end="2024-01-01", vary={"shift": shifts})
    assert warehouse.query("FROM sweep_runs").empty


def test_indicators_are_reused_unless_the_strategy_writes_into_them(make_bars):
    seen, frame = [], make_bars(1)

    class Watching(Cross):
        def signals(self, bars):
            if np.array_equal(bars.close, frame["close"]):  # not the other histories of the look-ahead check
                seen.append(sma(bars.close, 60))
            return super().signals(bars)

    class Writing(Cross):
        def signals(self, bars):
            fast = sma(bars.close, 10)
            fast *= 1 + self.fast / 1e5
            return Signals.where(long=fast > bars.close, short=fast < bars.close)

    engine = BacktestEngine(bars=frame)
    sweep(engine, Watching, vary={"fast": range(2, 12)}, workers=1)
    assert len(seen) >= 10 and len(set(map(id, seen))) == 1
    for trial in sweep(engine, Writing, vary={"fast": range(2, 7)}):
        assert trial.metrics == engine.run(Writing, params=trial.params).metrics


@pytest.mark.parametrize("search", [{}, {"search": "optuna", "samples": 12}])
def test_a_stopped_sweep_resumes(warehouse, monkeypatch, search):
    def run(engine, **options):
        return sweep(
            engine, Cross, "AAAUSDT", end="2024-01-01", vary={"fast": "2:41:1"}, workers=1, **search, **options
        )

    def stop(done, total, remark):
        assert "best so far: Net PnL" in remark
        if done == 9:
            assert len(warehouse.query("FROM sweep_runs")) == 9
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "_SAVE_EVERY_SECONDS", 0)
        run(BacktestEngine(warehouse), progress=stop)
    assert len(load_sweep(warehouse)) == 9

    added, add = [], store.WarehouseStore.add
    monkeypatch.setattr(store.WarehouseStore, "add", lambda self, trial: added.append(trial) or add(self, trial))
    resumed = all_metrics(run(BacktestEngine(warehouse)))
    assert len(added) == len(resumed) - 9
    assert resumed == all_metrics(run(BacktestEngine(warehouse)))
    assert len(warehouse.query("FROM sweep_runs")) == len(resumed) == search.get("samples", 40)


def test_stored_runs_are_not_resumed_once_something_unseen_has_changed(warehouse):
    outside = {"slow": 60}

    class Borrowing(Cross):
        def signals(self, bars):
            self.slow = outside["slow"]
            return super().signals(bars)

    def stop(done, *_):
        if done == 2:
            raise KeyboardInterrupt

    engine, options = BacktestEngine(warehouse), {"symbol": "AAAUSDT", "end": "2024-01-01"}
    with pytest.raises(KeyboardInterrupt):
        sweep(engine, Borrowing, vary={"fast": "2:5:1"}, progress=stop, **options)
    outside["slow"] = 30
    for trial in sweep(engine, Borrowing, vary={"fast": "2:5:1"}, **options):
        assert trial.metrics == engine.run(Borrowing, params=trial.params, **options).metrics


def test_every_stored_trial_on_overlapping_data_is_counted_once(warehouse):
    engine = BacktestEngine(warehouse)

    def trials(fast, symbol="AAAUSDT", start="2024-01-01", end="2024-01-02", strategy="sma_cross"):
        return sweep(engine, strategy, symbol, start, end, vary={"fast": fast}).judgement.trials

    assert trials("5:20:5") == 4
    assert trials("5:10:5", symbol="BBBUSDT") == 2
    assert trials("5:10:5", start="2024-01-03", end="2024-01-04") == 2
    assert trials("5:10:5", strategy=Cross) == 2
    engine.run("sma_cross", "AAAUSDT", "2024-01-02", "2024-01-02")
    assert trials("20:30:5") == 4 + 2 + 1


def test_runs_on_partly_taped_data_all_use_bars(warehouse, make_bars, tmp_path):
    import pandas as pd

    pd.DataFrame(make_bars(1)).to_csv(tmp_path / "own.csv", index=False)
    warehouse.import_files([tmp_path / "own.csv"], symbol="OWN")
    result = sweep(BacktestEngine(warehouse), "sma_cross", end="2024-01-01", vary={"symbol": "AAAUSDT,OWN"})
    assert result.runs["tape_fills"].tolist() == [0, 0]
    assert load_sweep(warehouse).backtest(0).metrics == result.row(0).metrics


def test_a_book_replay_is_swept(book_warehouse):
    engine = BacktestEngine(book_warehouse)
    near, far = sweep(engine, "market_maker", "COIN", vary={"half_spread_bps": [20, 500]})
    assert near.metrics == engine.run("market_maker", "COIN", params=near.params).metrics
    assert near.metrics["book_fills"] > far.metrics["book_fills"]


def test_outputs_spare_other_files_and_a_strategys_prints_stay_out_of_json(cli, warehouse, tmp_path):
    file = tmp_path / "loud.py"
    text = "from tapehouse import Strategy\nclass Loud(Strategy):\n    n = 1\n    def on_start(self): print('hello')\n"
    file.write_text(text, "utf-8")
    command = "sweep", file, "--symbol", "AAAUSDT", "--to", "2024-01-01", "--vary", "n=1,2", "--json"
    for output in ("--csv", warehouse.path), ("--csv", file), ("-o", file):
        assert "was left alone" in cli(*command, *output, status=2).stderr
    assert file.read_text("utf-8") == text
    swept = cli(*command)
    assert (json.loads(swept.stdout)["runs"], swept.stderr.count("hello")) == (2, 2)
    assert "There is no winner" in load_sweep(warehouse)._repr_html_()


def test_no_output_replaces_a_file_that_the_sweep_reads(cli, warehouse, tmp_path):
    scores, text = tmp_path / "scores.csv", "time,score\n2024-01-01 01:00,2\n"
    scores.write_text(text, "utf-8")
    (tmp_path / "link.csv").hardlink_to(scores)
    query = "SELECT time, 'long' AS side FROM scores WHERE score > $n"
    (tmp_path / "scored.sql").write_text(f"-- param n = 1\n-- table scores = scores.csv by time\n{query}", "utf-8")
    config = tmp_path / "config.html"
    config.write_text('[[strategies]]\nstrategy = "scored.sql"\nsymbol = "AAAUSDT"\n', "utf-8")
    options = "--config", config, "--to", "2024-01-01", "--vary", "n=0,1"
    for command, *output in (
        ("sweep", "--csv", scores),
        ("sweep", "--csv", tmp_path / "link.csv"),
        ("stress", "-o", config),
    ):
        assert "is one of the inputs" in cli(command, *options, *output, status=2).stderr
    assert warehouse.query("FROM sweeps").empty
    cli("sweep", *options)
    assert "is one of the inputs" in cli("sweep", "--stored", "last", "--csv", scores, status=2).stderr
    assert scores.read_text("utf-8") == text and "[[strategies]]" in config.read_text("utf-8")


def test_a_sql_portfolio_is_swept_as_it_is_backtested(make_bars):
    engine = BacktestEngine(bars={symbol: make_bars(1, seed) for seed, symbol in enumerate("ABCD")})
    for trial in sweep(engine, "sma_cross.sql", vary={"fast": "10,20", "slow": "40,80"}):
        assert trial.metrics == engine.run("sma_cross.sql", params=trial.params).metrics


def test_what_an_option_sets_is_no_longer_varied_by_the_config(cli, warehouse, tmp_path):
    (config := tmp_path / "run.toml").write_text(
        """
        strategies = [{strategy = "sma_cross", symbol = "GONE"}]
        [sweep.vary]
        "strategies[*].symbol" = ["GONE", "LOST"]
        "settings.taker_fee" = [0.01, 0.02]
        fast = [5, 6]
        slow = [40, 50, 60]
        """,
        "utf-8",
    )
    options = "--symbol", "AAAUSDT", "--param", "fast=7", "--set", "taker_fee=0", "--to", "2024-01-01"
    cli("sweep", "--config", config, *options)
    assert [trial.params for trial in load_sweep(warehouse)] == [{"slow": 40}, {"slow": 50}, {"slow": 60}]
    best = json.loads(cli("sweep", "--stored", "last", "--backtest", "best", "--offline", "--json").stdout)
    assert best["metrics"] == load_sweep(warehouse).row(None).metrics
