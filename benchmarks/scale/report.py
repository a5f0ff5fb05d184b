"""Metrics, Monte Carlo, and the report of two years of synthetic 1m bars with over 20,000 trades."""

import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from figures import best_seconds, report, run_tapehouse

from tapehouse import BacktestEngine, Warehouse
from tapehouse.analytics.metrics import compute_metrics
from tapehouse.analytics.montecarlo import bootstrap_trades

MINUTES = 730 * 1440
EVERY_50_MINUTES = """
SELECT time, if(epoch(time)::BIGINT // 3000 % 2 = 0, 'long', 'short') AS side, 1.0 AS stop_pct, 2.0 AS target_pct
FROM bars WHERE epoch(time)::BIGINT % 3000 = 0
"""


def write_bars(path: Path, minutes: int) -> None:
    generator = np.random.default_rng(11)
    prices = (60_000 * np.exp(generator.normal(0, 0.0005, minutes + 1).cumsum())).round(1)
    open_, close, volume = prices[:-1], prices[1:], generator.gamma(2, 20, minutes).round(3)
    bought = (volume * generator.beta(5, 5, minutes)).round(3)
    bars = {
        "timestamp": pd.date_range("2022-01-01", periods=minutes, freq="min"),
        "open": open_,
        "high": np.maximum(open_, close) + 5,
        "low": np.minimum(open_, close) - 5,
        "close": close,
        "volume": volume,
        "buy_volume": bought,
    }
    pd.DataFrame(bars).to_parquet(path)


def measure_monte_carlo() -> None:
    pnl = np.random.default_rng(12).normal(1, 40, 5000)

    def simulate() -> None:
        bootstrap_trades(pnl, pnl / 40, 100_000, paths=10_000)

    report("monte_carlo_10000_paths_5000_trades", best_seconds(simulate), "s", "< 1")
    tracemalloc.start()
    simulate()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    report("monte_carlo_allocated", peak_bytes / 2**20, "MiB", "< 200")


def measure_report(folder: Path) -> None:
    warehouse, page = Warehouse(folder / "scale.duckdb"), folder / "report.html"
    write_bars(folder / "bars.parquet", MINUTES)
    warehouse.import_files(folder / "bars.parquet", symbol="SYNTHUSDT")
    result = BacktestEngine(warehouse, size_pct=2).run(EVERY_50_MINUTES, "SYNTHUSDT")
    report("report_trades", result.metrics["total_trades"], "trades", ">= 20000")
    report("metrics_of_that_run", 1000 * best_seconds(lambda: compute_metrics(result.record.ledger)), "ms")
    usage = min(run_tapehouse("--db", warehouse.path, "report", "last", "-o", page) for _ in range(3))
    report("report_whole_process", usage.seconds, "s", "< 3")
    report("report_size", page.stat().st_size / 1e6, "MB", "< 10")


if __name__ == "__main__":
    measure_monte_carlo()
    with tempfile.TemporaryDirectory() as scratch:
        measure_report(Path(scratch))
