import numpy as np
import pytest

from tapehouse.warehouse.synthetic import write_archives
from tapehouse.warehouse.warehouse import Warehouse

START_MS = 1_704_067_200_000  # 2024-01-01


@pytest.fixture(scope="session")
def make_bars():
    """Synthetic 1m bars. `edge` is the size of a drift whose sign holds for six hours, against noise of 1."""

    def make(days, seed=0, edge=0.0):
        random, count = np.random.default_rng(seed), days * 1440
        drift = np.repeat(random.choice([-edge, edge], count // 360), 360)
        close = 100 * np.exp(np.cumsum(0.0005 * (random.normal(size=count) + drift)))
        opening = np.r_[100, close[:-1]]
        prices = {
            "open": opening,
            "high": np.maximum(opening, close),
            "low": np.minimum(opening, close),
            "close": close,
        }
        return {"timestamp": START_MS + 60_000 * np.arange(count), **prices, "volume": np.full(count, 1e6)}

    return make


@pytest.fixture(scope="session")
def taped_file(tmp_path_factory):
    """Synthetic trades: four days of AAAUSDT and BBBUSDT."""
    folder = tmp_path_factory.mktemp("taped")
    warehouse = Warehouse(folder / "taped.duckdb")
    for seed, symbol in enumerate(["AAAUSDT", "BBBUSDT"]):
        archives = write_archives(folder, symbol, "2024-01-01", 4, seed, trades_a_day=5000)
        warehouse.import_files(archives, exchange="synthetic")
    return warehouse.path


@pytest.fixture
def warehouse(taped_file, db):
    db.write_bytes(taped_file.read_bytes())
    return Warehouse(db)


@pytest.fixture
def book_warehouse(db, tmp_path):
    """Synthetic: each second the whole book of COIN moves 1 up or down, through any quote that is nearer than that."""
    lines = ["exchange,symbol,timestamp,local_timestamp,is_snapshot,side,price,amount"]
    for second in range(130):
        at, mid, before = 1000 * START_MS + 1_000_000 * second, 100 + second % 2, 101 - second % 2
        sizes = [(before, 0), (mid, 50)] if second else [(mid, 50)]
        lines += [
            f"own,COIN,{at},{at},{str(not second).lower()},{side},{price + gap},{size}"
            for price, size in sizes
            for side, gap in (("bid", -0.01), ("ask", 0.01))
        ]
    (tmp_path / "book.csv").write_text("\n".join(lines), "utf-8")
    warehouse = Warehouse(db)
    warehouse.import_files([tmp_path / "book.csv"], market="linear")
    return warehouse
