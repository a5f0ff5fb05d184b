"""What the name and folder of a user's file say of it."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

_TIMEFRAME = r"\d{1,3}(?:[smhdw]|min)"
_PAIR = re.compile(
    r"(?<![a-z0-9])([a-z0-9]*[a-z][a-z0-9]*?)[-_]?(FDUSD|USDT|USDC|BUSD|USD|EUR|BTC|ETH)(_PERP)?(?![a-z0-9])",
    re.IGNORECASE,
)
_FREQTRADE = re.compile(
    rf"(?P<base>[A-Z0-9]+)_(?P<quote>[A-Z0-9]+)(?P<settlement>_[A-Z0-9]+)?-(?P<kind>trades|{_TIMEFRAME}|1Mo)"
    r"(?:-(?P<price>futures|mark|index|premiumIndex|funding_rate))?\.(?:json|feather|parquet)"
)
_FREQTRADE_EXCHANGES = {"binance": ("binance-spot", "binance-um"), "bybit": ("bybit-spot", "bybit-linear")}
_HAMSTER_DAY = re.compile(r"\d{4}-?\d\d-?\d\d_1m\.", re.IGNORECASE)


class Named(NamedTuple):
    exchange: str | None = None
    symbol: str | None = None
    timeframe: str | None = None
    price: str | None = None
    """freqtrade's word for candles that are not of traded prices, such as `mark` or `funding_rate`."""


def base_coin(symbol: str) -> str:
    return pair[1] if (pair := _PAIR.fullmatch(symbol.replace("/", ""))) else symbol


def read_name(path: Path, *, trust_folder: bool) -> Named:
    """With `trust_folder`, any folder of files named as hamster-bot's days is a symbol, whatever it is called."""
    folder = path.absolute().parent
    if match := _FREQTRADE.match(path.name):
        is_futures = bool(match["settlement"])
        exchanges = _FREQTRADE_EXCHANGES.get((folder.parent if folder.name == "futures" else folder).name)
        exchange = exchanges[is_futures] if exchanges and match["quote"] != "USD" else None
        # freqtrade keeps a pair's spot and futures files side by side, and they must not replace each other.
        symbol = match["base"] + match["quote"] + ("_PERP" if is_futures and not exchange else "")
        timeframe = None if match["kind"] == "trades" else match["kind"]
        return Named(exchange, symbol, timeframe, None if match["price"] == "futures" else match["price"])
    timeframe_match = re.search(rf"(?<![a-z0-9]){_TIMEFRAME}(?![a-z0-9])", path.name, re.IGNORECASE)
    pair = _PAIR.search(path.name) or _PAIR.fullmatch(folder.name)
    is_in_own_folder = trust_folder and _HAMSTER_DAY.match(path.name)
    symbol = "".join(pair.groups("")).upper() if pair else normalize("NFC", folder.name) if is_in_own_folder else None
    return Named(None, symbol, timeframe_match[0] if timeframe_match else None)
