"""One archive of 30 M trades, imported as a whole process. Argument: rows."""

import sys
import tempfile
from pathlib import Path

from archives import write_archive
from figures import report, run_tapehouse


def main(rows: int = 30_000_000) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_tapehouse("--db", folder / "warm.duckdb", "import", write_archive(folder, "binance-um", 1000))
        usage = run_tapehouse("--db", folder / "w.duckdb", "import", write_archive(folder, "binance-um", rows))
        report(f"import {rows:,} trades", usage.seconds, "s")
        report(f"import {rows:,} trades, memory", usage.peak_mib, "MiB", "under 1536")
        report(f"{rows:,} trades on disk", (folder / "w.duckdb").stat().st_size / rows, "bytes a trade", "at most 9")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
