"""Seeded synthetic trades, written as Binance's USD-M aggTrades archives."""

from __future__ import annotations

import hashlib
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.random import Generator

from tapehouse.core.market import Floats
from tapehouse.core.times import DAY_MS, MINUTE_MS, Moment, format_day, parse_moment

_MINUTES_A_DAY = DAY_MS // MINUTE_MS
_VOLATILITY = 0.0007  # of a minute's return
_SPELL_MINUTES = (240, 1440)
_BURSTS_A_DAY = 14
_BURST_MINUTES = (3, 12)


def write_archives(
    folder: Path,
    symbol: str,
    first_day: Moment,
    days: int,
    seed: int,
    *,
    trades_a_day: int = 20_000,
    first_price: float = 100.0,
) -> list[Path]:
    """Write one zip a day, with its checksum, laid out so that `folder` can be served as a mirror.

    The market alternates between trends and ranges, with bursts of one-sided flow that move the price.
    Prices have five significant digits at `first_price`. The same arguments give the same bytes.
    """
    random = np.random.default_rng(seed)
    pressure = _pressure(random, days * _MINUTES_A_DAY)
    log_price = np.log(first_price) + _walk(random, pressure)
    decimals = max(0, 4 - int(np.floor(np.log10(first_price))))
    home = Path(folder) / "data" / "futures" / "um" / "daily" / "aggTrades" / symbol
    home.mkdir(parents=True, exist_ok=True)
    paths, next_id, next_raw_id = [], 1, 1
    for day in range(days):
        day_ms = parse_moment(first_day) + day * DAY_MS
        first = day * _MINUTES_A_DAY
        minutes = slice(first, first + _MINUTES_A_DAY)
        trades = _trades(random, pressure[minutes], log_price[first : minutes.stop + 1], trades_a_day)
        fills = random.geometric(0.5, len(trades["price"]))
        last_raw_id = next_raw_id - 1 + np.cumsum(fills)
        table = pa.table(
            {
                "agg_trade_id": next_id + np.arange(len(fills)),
                "price": np.round(trades["price"], decimals),
                "quantity": np.ceil(trades["notional"] / first_price * 1000) / 1000,
                "first_trade_id": last_raw_id - fills + 1,
                "last_trade_id": last_raw_id,
                "transact_time": day_ms + (trades["minute"] * MINUTE_MS).astype(np.int64),
                "is_buyer_maker": trades["is_sell"],
            }
        )
        next_id, next_raw_id = next_id + len(fills), next_raw_id + int(fills.sum())
        paths.append(write_archive(home / f"{symbol}-aggTrades-{format_day(day_ms)}.zip", table))
    return paths


def write_archive(path: Path, table: pa.Table) -> Path:
    """A zip of one CSV with a header, and its checksum file, as Binance publishes them."""
    member = zipfile.ZipInfo(f"{path.stem}.csv")
    member.compress_type = zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(path, "w") as archive, archive.open(member, "w", force_zip64=True) as sink:
        sink.write(",".join(table.column_names).encode() + b"\n")
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none"))
    with path.open("rb") as file:
        checksum = f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n"
    path.with_name(f"{path.name}.CHECKSUM").write_text(checksum, encoding="utf-8")
    return path


def _pressure(random: Generator, minutes: int) -> Floats:
    """For each minute, from -1 (takers only sell) to 1."""
    pressure = np.zeros(minutes)
    for start in random.integers(0, minutes, _BURSTS_A_DAY * minutes // _MINUTES_A_DAY):
        pressure[start : start + random.integers(*_BURST_MINUTES)] = random.choice([-1, 1]) * random.uniform(0.5, 0.9)
    return pressure


def _walk(random: Generator, pressure: Floats) -> Floats:
    """The log return since the start, at each minute's edge."""
    shocks = _VOLATILITY * (0.8 * random.standard_t(5, len(pressure)) + 1.2 * pressure)
    levels, is_trend = [0.0], bool(random.integers(2))
    while len(levels) <= len(pressure):
        anchor, done = levels[-1], len(levels) - 1
        drift = random.choice([-1, 1]) * random.uniform(0.03, 0.09) * _VOLATILITY if is_trend else 0.0
        pull, scale = (0.0, random.uniform(0.8, 1.4)) if is_trend else (0.02, random.uniform(0.5, 1.1))
        for shock in (shocks[done : done + random.integers(*_SPELL_MINUTES)] * scale).tolist():
            levels.append(levels[-1] + drift + shock + pull * (anchor - levels[-1]))
        is_trend = not is_trend
    return np.array(levels)


def _trades(random: Generator, pressure: Floats, log_price: Floats, count: int) -> dict[str, Floats]:
    """A day's trades, which wander between the prices at each minute's edges. `minute` has a fraction."""
    returns = np.diff(log_price)
    activity = (1 + 4 * np.abs(pressure) + np.abs(returns) / _VOLATILITY) * random.lognormal(0, 0.3, len(pressure))
    whole = np.repeat(np.arange(len(pressure)), random.multinomial(count, activity / activity.sum()))
    minute = np.sort(whole + random.random(count))
    wander = np.cumsum(random.normal(0, _VOLATILITY * np.sqrt(np.diff(minute, prepend=0)) * 0.7))
    edges = np.arange(len(log_price))
    bridge = wander - np.interp(minute, edges, np.interp(edges, minute, wander))
    buy_share = np.clip(0.5 + 0.4 * pressure + 0.06 * returns / _VOLATILITY, 0.03, 0.97)
    return {
        "minute": minute,
        "price": np.exp(np.interp(minute, edges, log_price) + bridge),
        "notional": random.lognormal(8, 1.3, count),
        "is_sell": random.random(count) > buy_share[whole],
    }
