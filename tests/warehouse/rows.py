"""Small archives and queries that the warehouse's tests share."""

from datetime import UTC, datetime

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
JAN_1 = 1_704_067_200_000  # 2024, a Monday

AGG_HEADER = "agg_trade_id,price,quantity,first_trade_id,last_trade_id,transact_time,is_buyer_maker\n"


def day_name(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, UTC).date().isoformat()


def agg_trades(day_ms, count=24, price=100):
    """Evenly spread over the day, each of quantity 2 and three raw trades; every other one is a sale."""
    first = (day_ms - JAN_1) // DAY * count + 10**6
    return "".join(
        f"{first + n},{price + n % 5},2,{3 * (first + n)},{3 * (first + n) + 2},{day_ms + n * DAY // count},"
        f"{'true' if n % 2 else 'false'}\n"
        for n in range(count)
    )


def klines(start_ms, minutes=1440, price=100):
    times = range(start_ms, start_ms + minutes * MINUTE, MINUTE)
    return "".join(f"{t},{price},{price + 2},{price - 1},{price + 1},5,{t + 59_999},500,7,3,300,0\n" for t in times)


def publish_trades(server, day_ms, symbol="BTCUSDT", text=None):
    path = f"data/futures/um/daily/aggTrades/{symbol}/{symbol}-aggTrades-{day_name(day_ms)}.zip"
    server.put(path, text or agg_trades(day_ms), checksum=True)
    return path


def publish_klines(server, date, text, symbol="BTCUSDT"):
    period = "daily" if len(date) == 10 else "monthly"
    path = f"data/futures/um/{period}/klines/{symbol}/1m/{symbol}-1m-{date}.zip"
    server.put(path, text, checksum=True)
    return path


def rows(warehouse, sql):
    with warehouse.connect() as connection:
        return connection.execute(sql).fetchall()


def days_held(warehouse, dataset="trades"):
    query = f"SELECT day::VARCHAR FROM coverage WHERE dataset = '{dataset}' AND is_whole_day ORDER BY day"
    return [day for (day,) in rows(warehouse, query)]
