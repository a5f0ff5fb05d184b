"""The exchanges by name. Each module is imported only when it is needed."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from tapehouse.core.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from tapehouse.warehouse.exchanges.base import Exchange

# Name -> module. A module lists its exchanges in `EXCHANGES`.
_MODULES = {
    "binance-spot": "binance",
    "binance-um": "binance",
    "binance-cm": "binance",
    "bybit-linear": "bybit",
    "bybit-inverse": "bybit",
    "bybit-spot": "bybit",
    "bitmex": "bitmex",
    "mexc-spot": "mexc",
    "mexc-futures": "mexc",
    "okx": "okx",
    "deribit": "deribit",
}
EXCHANGE_NAMES = tuple(_MODULES)


def load_exchange(name: str) -> Exchange:
    if name not in _MODULES:
        raise InputError(f"Unknown exchange {name!r}. {did_you_mean(name, EXCHANGE_NAMES)}")
    exchanges: list[Exchange] = import_module(f"{__package__}.{_MODULES[name]}").EXCHANGES
    return next(exchange for exchange in exchanges if exchange.name == name)


def is_pattern(symbol: str) -> bool:
    return any(character in symbol for character in "*?[")
