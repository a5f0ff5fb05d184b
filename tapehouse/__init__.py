"""A DuckDB warehouse of crypto exchange archives, and a tape-exact backtester on top of it."""

from importlib import import_module

__version__ = "0.1.0"

# Loaded on first use, so that `tapehouse --help` imports neither numba nor DuckDB.
_HOMES = {
    "Warehouse": "tapehouse.warehouse.warehouse",
    "TapehouseError": "tapehouse.core.errors",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tapehouse' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
