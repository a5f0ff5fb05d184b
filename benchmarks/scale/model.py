"""What a model adds to a stored one-year backtest, and how long training takes, as whole processes."""

import tempfile
from pathlib import Path

import pandas as pd
from features import MINUTES_A_YEAR, random_walk
from figures import best_seconds, report, run_tapehouse

from tapehouse import Warehouse

COLUMNS = ("open", "high", "low", "close", "volume", "buy_volume", "sell_volume")
MODELS = {"stored forest": "forest", "rolling": "rolling"}
STRATEGIES = {
    "flow_momentum": ("flow_momentum",),
    "a trade every 10 minutes": ("liquidation_squeeze", "--param", "drop_missing=true"),
}


def measure(folder: Path) -> None:
    bars, db = random_walk(MINUTES_A_YEAR + 90 * 1440), folder / "bench.duckdb"
    frame = pd.DataFrame({"timestamp": bars.time_ms} | {name: getattr(bars, name) for name in COLUMNS})
    frame.to_parquet(folder / "bars.parquet")
    Warehouse(db).import_files(folder / "bars.parquet", symbol="COIN")

    def backtest(*arguments: str) -> None:
        # Small stakes and no daily limit, so that every variant makes the same trades all year.
        stakes = ("--set", "size_pct=1", "--set", "risk.risk_pct=0.01", "--set", "risk.daily_loss_pct=100")
        run_tapehouse("--db", db, "backtest", *arguments, "--symbol", "COIN", *stakes)

    backtest("flow_momentum", "--to", "2024-03-30", "--set", "overlap=true")
    trades = len(Warehouse(db).query("SELECT trade_id FROM trade_snapshots"))
    train = ("--db", db, "train", "-o", folder / "model.html")
    report(f"train, {trades} trades", run_tapehouse(*train).seconds, "s")
    run_tapehouse(*train, "--kind", "forest", "--name", "forest")

    def seconds(*arguments: str) -> float:
        return best_seconds(lambda: backtest(*arguments, "--from", "2024-03-31"), repeats=1)

    for title, strategy in STRATEGIES.items():
        plain = seconds(*strategy)
        report(f"{title}, 1 year", plain, "s")
        for kind, name in MODELS.items():
            report(
                f"{title}, {kind} model", seconds(*strategy, "--set", f"model={name}") / plain, "times as long", "<= 2"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(Path(temporary))
