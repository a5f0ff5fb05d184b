import pandas as pd

from tapehouse.warehouse.synthetic import write_archives
from tests.warehouse.rows import days_held, rows


def test_a_seed_gives_the_same_bytes_and_they_land_as_a_mirror(tmp_path, server, warehouse):
    def write(folder, seed):
        return write_archives(folder, "DEMOUSDT", "2024-01-01", 2, seed, trades_a_day=3000)

    paths = write(server.folder, 1)
    assert paths[1].read_bytes() == write(tmp_path / "same", 1)[1].read_bytes()
    assert paths[1].read_bytes() != write(tmp_path / "other", 2)[1].read_bytes()
    warehouse.ingest("binance-um", "DEMOUSDT", "2024-01-01", "2024-01-02", base_url=server.url)
    assert days_held(warehouse) == ["2024-01-01", "2024-01-02"]
    raw = pd.concat(map(pd.read_csv, paths))
    assert rows(warehouse, "SELECT max(high), sum(trade_count) FROM ohlcv_1m") == [
        (raw["price"].max(), raw["last_trade_id"].max())
    ]
