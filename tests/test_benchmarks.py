"""The benchmark's jobs give the peers' answers. Nothing here is timed."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from tests.conftest import REFERENCE

HARNESS = REFERENCE / "peers"


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    if not HARNESS.is_dir():
        pytest.skip("the peers' harness is absent; set TAPEHOUSE_REFERENCE to the folder that holds peers/")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        patch.syspath_prepend(HARNESS)
        patch.syspath_prepend(Path(__file__).parent.parent / "benchmarks")
        workloads = import_module("workloads")
        patch.setattr(workloads, "BARS_FILE", tmp_path_factory.mktemp("peers") / "bars.parquet")
        pyarrow.parquet.write_table(workloads.make_bars(), workloads.BARS_FILE)
        patch.setattr(workloads, "load_trades", lambda count: workloads.make_trades())
        yield import_module("jobs")


@pytest.mark.parametrize("workload", ["signals", "callback"])
def test_the_cross_makes_the_peers_trades(jobs, workload):
    expected = np.loadtxt(HARNESS / "expected_signals_trades.csv", delimiter=",", skiprows=1)
    result = getattr(jobs, workload)(525_600)()
    np.testing.assert_allclose(sorted(result.rows), expected, rtol=0, atol=1e-6)
    assert round(result.final_pnl, 2) == -23_621.00


@pytest.mark.parametrize(
    ("workload", "count", "fills", "pnl"), [("requote", 20_000, 635, 14_246.33), ("ticks", 3_000_000, 1187, -4309.69)]
)
def test_quoting_makes_the_peers_fills(jobs, workload, count, fills, pnl):
    result = getattr(jobs, workload)(count)()
    assert (result.trades, round(result.final_pnl, 2)) == (fills, pnl)
