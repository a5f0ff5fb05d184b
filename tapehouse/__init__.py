"""A DuckDB warehouse of crypto exchange archives, and a tape-exact backtester on top of it."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tapehouse.analytics.compare import compare_runs as compare_runs
    from tapehouse.analytics.learning.feature_table import store_features as store_features
    from tapehouse.analytics.learning.journal import JournalFilter as JournalFilter
    from tapehouse.analytics.learning.journal import export_journal as export_journal
    from tapehouse.analytics.learning.training import train as train
    from tapehouse.analytics.result import BacktestResult as BacktestResult
    from tapehouse.analytics.run_list import list_runs as list_runs
    from tapehouse.backtest.engine import BacktestEngine as BacktestEngine
    from tapehouse.backtest.script.running import run_script as run_script
    from tapehouse.core.errors import TapehouseError as TapehouseError
    from tapehouse.core.market import Bars as Bars
    from tapehouse.live.paper import trade_on_paper as trade_on_paper
    from tapehouse.research.api import stress as stress
    from tapehouse.research.api import sweep as sweep
    from tapehouse.research.api import walk_forward as walk_forward
    from tapehouse.research.experiment import load_sweep as load_sweep
    from tapehouse.research.signals.tester import SignalTester as SignalTester
    from tapehouse.research.study.study import run_study as run_study
    from tapehouse.trading import indicators as indicators
    from tapehouse.trading.book_view import Book as Book
    from tapehouse.trading.conformance import OrderManagerConformance as OrderManagerConformance
    from tapehouse.trading.events import Message as Message
    from tapehouse.trading.orderflow_engine import OrderflowEngine as OrderflowEngine
    from tapehouse.trading.orderflow_settings import Regime as Regime
    from tapehouse.trading.orders import Fill as Fill
    from tapehouse.trading.orders import Order as Order
    from tapehouse.trading.orders import OrderManager as OrderManager
    from tapehouse.trading.orders import Position as Position
    from tapehouse.trading.signals import Signals as Signals
    from tapehouse.trading.strategy import Strategy as Strategy
    from tapehouse.trading.views import Bar as Bar
    from tapehouse.trading.views import Trade as Trade
    from tapehouse.warehouse.warehouse import Warehouse as Warehouse

__version__ = "0.1.0"

# The public API. Each name is loaded on first use, so that `tapehouse --help` imports neither numba nor DuckDB.
_HOMES = {
    "BacktestEngine": "backtest.engine",
    "BacktestResult": "analytics.result",
    "Bar": "trading.views",
    "Bars": "core.market",
    "Book": "trading.book_view",
    "Fill": "trading.orders",
    "JournalFilter": "analytics.learning.journal",
    "Message": "trading.events",
    "Order": "trading.orders",
    "OrderManager": "trading.orders",
    "OrderManagerConformance": "trading.conformance",
    "OrderflowEngine": "trading.orderflow_engine",
    "Position": "trading.orders",
    "Regime": "trading.orderflow_settings",
    "SignalTester": "research.signals.tester",
    "Signals": "trading.signals",
    "Strategy": "trading.strategy",
    "TapehouseError": "core.errors",
    "Trade": "trading.views",
    "Warehouse": "warehouse.warehouse",
    "compare_runs": "analytics.compare",
    "export_journal": "analytics.learning.journal",
    "list_runs": "analytics.run_list",
    "load_sweep": "research.experiment",
    "run_script": "backtest.script.running",
    "run_study": "research.study.study",
    "store_features": "analytics.learning.feature_table",
    "stress": "research.api",
    "sweep": "research.api",
    "trade_on_paper": "live.paper",
    "train": "analytics.learning.training",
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
