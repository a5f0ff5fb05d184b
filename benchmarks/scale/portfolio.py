"""Time and memory of a portfolio on 1m bars, as the number of instruments and of days each double."""

import tempfile
from pathlib import Path

from figures import report, run_tapehouse
from markets import land_minutes

INSTRUMENTS, DAYS = 50, 730


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder) / "portfolio.duckdb"
        symbols = land_minutes(db, INSTRUMENTS, DAYS)
        run_tapehouse("--db", db, "backtest", "sma_cross", "--symbol", symbols[0], "--to", "2022-01-05")
        cases = [
            ("sma_cross.sql", "1m", INSTRUMENTS // 2, "2022-12-31"),
            ("sma_cross.sql", "1m", INSTRUMENTS, "2022-12-31"),
            ("sma_cross.sql", "1m", INSTRUMENTS, "2023-12-31"),
            ("sma_cross", "15m", INSTRUMENTS, "2023-12-31"),
            ("momentum", "1h", INSTRUMENTS, "2023-12-31"),
        ]
        for strategy, timeframe, count, end in cases:
            options = ("--symbol", ",".join(symbols[:count]), "--to", end, "--timeframe", timeframe)
            usage = run_tapehouse("--db", db, "backtest", strategy, *options, "--set", "size_pct=10")
            name = f"{strategy} on {timeframe}, {count} instruments to {end}"
            report(name, usage.seconds, "s")
            report(name, usage.peak_mib, "MiB", "under 4096")


if __name__ == "__main__":
    main()
