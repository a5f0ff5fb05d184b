"""A DuckDB warehouse of crypto exchange archives, and a tape-exact backtester on top of it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapehouse.backtest.engine import BacktestEngine as BacktestEngine
    from tapehouse.core.errors import TapehouseError as TapehouseError
    from tapehouse.core.market import Bars as Bars
    from tapehouse.research.api import stress as stress
    from tapehouse.research.api import sweep as sweep
    from tapehouse.research.api import walk_forward as walk_forward
    from tapehouse.research.experiment import load_sweep as load_sweep
    from tapehouse.research.signals.tester import SignalTester as SignalTester
    from tapehouse.trading import indicators as indicators
    from tapehouse.trading.orderflow_settings import Regime as Regime
    from tapehouse.trading.orders import OrderManager as OrderManager
    from tapehouse.trading.signals import Signals as Signals
    from tapehouse.trading.strategy import Strategy as Strategy
    from tapehouse.trading.views import Bar as Bar
    from tapehouse.warehouse.warehouse import Warehouse as Warehouse

__version__ = "0.1.0"

# Loaded on first use, so that `tapehouse --help` imports neither numba nor DuckDB.
_HOMES = {
    "BacktestEngine": "backtest.engine",
    "Bar": "trading.views",
    "Bars": "core.market",
    "OrderManager": "trading.orders",
    "Regime": "trading.orderflow_settings",
    "SignalTester": "research.signals.tester",
    "Signals": "trading.signals",
    "Strategy": "trading.strategy",
    "TapehouseError": "core.errors",
    "Warehouse": "warehouse.warehouse",
    "load_sweep": "research.experiment",
    "stress": "research.api",
    "sweep": "research.api",
    "walk_forward": "research.api",
}
__all__ = [*_HOMES, "indicators"]


def __getattr__(name: str) -> object:
    if name == "indicators":
        return import_module("tapehouse.trading.indicators")
    if name not in _HOMES:
        raise AttributeError(f"module 'tapehouse' has no attribute {name!r}")
    return getattr(import_module(f"tapehouse.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
