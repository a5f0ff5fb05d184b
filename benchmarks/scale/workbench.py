"""How long the workbench's pages take to answer over loopback, with 10,000 runs of synthetic data stored."""

import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
from figures import best_seconds, report

from tapehouse import BacktestEngine, Warehouse
from tapehouse.warehouse.synthetic import write_archives

RUNS = 10_000
SYMBOL = "SYNTHUSDT"


def fill(folder: Path) -> str:
    """Stores one run, and copies it with other ids and metrics. Gives its id."""
    warehouse = Warehouse(folder / "tapehouse.duckdb")
    write_archives(folder / "archives", SYMBOL, "2024-01-01", 7, seed=1)
    warehouse.import_files(folder / "archives", exchange="synthetic")
    run_id = BacktestEngine(warehouse, equity_interval="1h").run("sma_cross", SYMBOL).run_id
    varied = """,
        created_at - to_minutes(copy) AS created_at,
        map_from_entries([(entry.key, entry.value * (hash(copy) % 997) / 500) FOR entry IN map_entries(metrics)])
            AS metrics
    """
    with warehouse.connect(write=True) as connection:
        for table in ("runs", "trade_snapshots", "fills", "equity"):
            connection.execute(
                f"""
                INSERT INTO {table}
                SELECT original.* REPLACE (run_id || '-' || copy AS run_id {varied if table == "runs" else ""})
                FROM {table} AS original, range(1, {RUNS}) AS copies (copy)
                ORDER BY copy
                """
            )
    (folder / "settings").mkdir()
    for fast in range(10, 30):
        config = f'[[strategies]]\nstrategy = "sma_cross"\nsymbol = "{SYMBOL}"\nparams = {{ fast = {fast} }}\n'
        (folder / "settings" / f"fast_{fast}.toml").write_text(config, encoding="utf-8")
    return run_id


def measure(folder: Path, run_id: str) -> None:
    pages = {
        "data": "/data",
        "instrument": f"/data/instrument?exchange=synthetic&symbol={SYMBOL}",
        "sql": "/sql",
        "strategies": "/strategies",
        "run": "/run",
        "jobs": "/jobs",
        "results": "/results",
        "results_sorted_and_filtered": "/results?sort=sharpe&where=total_trades>5&search=sma&offset=5000",
        "result": f"/results/{run_id}",
        "result_report": f"/results/{run_id}/report",
    }
    command = [sys.executable, "-m", "tapehouse", "--db", "tapehouse.duckdb", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            origin, _, token = server.stdout.readline().strip().partition("/?token=")
            with httpx.Client(base_url=origin, headers={"Authorization": f"token {token}"}, timeout=60) as client:
                for name, path in pages.items():
                    seconds = best_seconds(lambda path=path: client.get(path).raise_for_status())
                    report(f"workbench_{name}", 1000 * seconds, "ms", "< 200")
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), fill(Path(scratch)))
