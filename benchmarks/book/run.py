"""The same quoting strategy on the same synthetic book events, in tapehouse and in hftbacktest.

Usage: python benchmarks/book/run.py [EVENTS]
hftbacktest's environment is `venvs/hftbacktest` in $TAPEHOUSE_PEERS, where `benchmarks/run ticks` installs it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from market import batches

from tapehouse.core.book import BOOK_EVENT

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("TAPEHOUSE_PEERS") or "~/.cache/tapehouse-peers").expanduser()
PYTHONS = {"hftbacktest": PEERS / "venvs" / "hftbacktest" / "bin" / "python", "tapehouse": Path(sys.executable)}
INTERVALS_MS = (1000, 100)


def main(count):
    if not PYTHONS["hftbacktest"].exists():
        raise SystemExit(f"{PYTHONS['hftbacktest']} does not exist. Run `benchmarks/run ticks` first.")
    with tempfile.TemporaryDirectory() as name:
        folder, events = Path(name), np.concatenate(list(batches(count)), dtype=BOOK_EVENT)
        np.save(folder / "events.npy", events)
        # hftbacktest stops at the last event, and so never hears of the last fills.
        heard_until_ms = events["time_ns"][-1] // 1_000_000 - 2 * max(INTERVALS_MS)
        for interval_ms in INTERVALS_MS:
            speeds, fills = {}, {}
            for peer, python in PYTHONS.items():
                arguments = HERE / f"with_{peer}.py", folder / "events.npy", str(interval_ms), folder / "fills.npy"
                line = subprocess.check_output([python, "-B", *arguments], text=True).splitlines()[-1]
                print(line, flush=True)
                speeds[peer] = json.loads(line)["items_per_second"]
                fills[peer] = {tuple(row) for row in np.load(folder / "fills.npy").tolist() if row[0] < heard_until_ms}
            ours, theirs = fills["tapehouse"], fills["hftbacktest"]
            comparison = {
                "workload": f"book_{interval_ms}ms",
                "ratio": round(speeds["tapehouse"] / speeds["hftbacktest"], 2),
                "same_fills": len(ours & theirs),
                "only_tapehouse": len(ours - theirs),
                "only_hftbacktest": len(theirs - ours),
            }
            print(json.dumps(comparison), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)
