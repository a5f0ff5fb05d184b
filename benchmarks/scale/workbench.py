"""How long the workbench takes to answer over loopback: with 10,000 runs stored, and on a year of bars and ten."""

import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from multiprocessing import get_context
from pathlib import Path

import httpx
from figures import best_seconds, report, run_tapehouse
from markets import Market, markets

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


def measure(db: Path, case: str, pages: dict[str, str], queries: dict[str, str], target: str | None = None) -> None:
    def visit(server: subprocess.Popen) -> None:
        origin, _, token = server.stdout.readline().decode().strip().partition("/?token=")
        with httpx.Client(base_url=origin, headers={"Authorization": f"token {token}"}, timeout=60) as client:
            requests = {name: client.build_request("GET", path) for name, path in pages.items()}
            for name, sql in queries.items():
                requests[name] = client.build_request("POST", "/sql/query", data={"sql": sql, "query_id": "timed"})
            for name, request in requests.items():
                seconds = best_seconds(lambda request=request: client.send(request).raise_for_status())
                report(f"{name} ({case})", 1000 * seconds, "ms", target)

    report(f"the server ({case})", run_tapehouse("--db", db, "serve", "--port", 0, until=visit).peak_mib, "MiB")


def with_many_runs(folder: Path) -> None:
    # Elsewhere, as a process starts with its parent's peak memory.
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        run_id = process.submit(fill, folder).result()
    pages = {name: f"/{name}" for name in ("data", "sql", "strategies", "run", "jobs", "results")} | {
        "instrument": f"/data/instrument?exchange=synthetic&symbol={SYMBOL}",
        "results, sorted and filtered": "/results?sort=sharpe&where=total_trades>5&search=sma&offset=5000",
        "a result": f"/results/{run_id}",
        "its report": f"/results/{run_id}/report",
    }
    measure(folder / "tapehouse.duckdb", f"{RUNS:,} runs", pages, {}, "under 200")


def with_many_bars(market: Market) -> None:
    run_tapehouse("--db", market.db, "backtest", "sma_cross.sql", "--symbol", "*", "--set", "size_pct=5")
    pages = {
        "data": "/data",
        "instrument": f"/data/instrument?exchange=custom&symbol={market.symbols[0]}",
        "a report": "/results/last/report",
    }
    measure(market.db, market.name, pages, {"all 1m bars": "FROM ohlcv_1m", "hourly bars": "FROM ohlcv('1h')"})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for market in markets(Path(scratch), ["usual", "ten"]):
            with_many_bars(market)
        with_many_runs(Path(scratch))
