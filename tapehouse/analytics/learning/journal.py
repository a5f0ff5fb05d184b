"""The trade journal: the trades of stored runs, each counted once, with every column's role."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from tapehouse.analytics.csv_columns import write_table_csv
from tapehouse.core.arguments import as_list
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.outputs import prepare_output
from tapehouse.core.times import Moment, format_time, parse_range
from tapehouse.trading.orderflow_settings import FEATURE_NAMES
from tapehouse.trading.signals import FEATURE_PREFIX
from tapehouse.warehouse.access import Connection, quote
from tapehouse.warehouse.runs import find_run, store_pending
from tapehouse.warehouse.warehouse import Warehouse

Role: TypeAlias = Literal["identity", "feature", "outcome"]

ROLES: dict[Role, str] = {
    "identity": "Says which trade it was. Do not train on it.",
    "feature": "Known at the decision. Safe to train on.",
    "outcome": "Known only after the decision. Never train on it, except as the label.",
}
UNFINISHED_REASONS = ("end_of_data", "end_of_window")

_SIGNAL = ["strategy", "exchange", "symbol", "direction", "decision_ms"]
_IDENTITY = {*_SIGNAL, "run_id", "trade_id", "timestamp_ms", "entry_price", "sl_price", "tp_price", "quantity"}
_SAME_RETURN = 1e-8


@dataclass(frozen=True)
class JournalFilter:
    """Empty means all. The dates are of the decision."""

    runs: Sequence[str] = ()
    strategies: Sequence[str] = ()
    symbols: Sequence[str] = ()
    start: Moment | None = None
    end: Moment | None = None


@dataclass(frozen=True)
class Journal:
    """`trades` is in order of decision. `repeats` counts those left out because another run had them too."""

    trades: pd.DataFrame
    repeats: int

    @property
    def roles(self) -> dict[str, Role]:
        return {name: role_of(name) for name in self.trades.columns}

    def _repr_html_(self) -> str:
        return self.trades.to_html(max_rows=20, show_dimensions=True, index=False)


def role_of(name: str) -> Role:
    if name in (*FEATURE_NAMES, "regime") or name.startswith(FEATURE_PREFIX):
        return "feature"
    return "identity" if name in _IDENTITY else "outcome"


def net_returns(trades: pd.DataFrame) -> pd.Series[float]:
    """After costs, as a share of the entry's notional, so that size does not count."""
    return trades["pnl_usd"] / (trades["quantity"] * trades["entry_price"])


def read_journal(warehouse: Warehouse, selection: JournalFilter | None = None) -> Journal:
    selection = selection or JournalFilter()
    store_pending(warehouse)
    run_ids = [find_run(warehouse, run) for run in as_list(selection.runs)]
    start_ms, end_ms = parse_range(selection.start, selection.end)
    with warehouse.connect() as connection:
        conditions = [
            _one_of("run_id", run_ids),
            _one_of("strategy", _held(connection, "strategy", as_list(selection.strategies))),
            _one_of("symbol", _held(connection, "symbol", as_list(selection.symbols))),
            "true" if start_ms is None else f"decision_ms >= {start_ms}",
            "true" if end_ms is None else f"decision_ms < {end_ms}",
        ]
        trades = connection.execute(
            f"""
            SELECT trade_snapshots.* FROM trade_snapshots JOIN runs USING (run_id)
            WHERE {" AND ".join(conditions)}
            ORDER BY runs.created_at, runs.rowid, trade_id
            """
        ).df()
    distinct = _without_repeats(trades).sort_values(["decision_ms", *_SIGNAL[:-1], "trade_id"], ignore_index=True)
    # The table has a column for each feature that any run has ever brought.
    foreign = [name for name in distinct.columns if name.startswith(FEATURE_PREFIX) and distinct[name].isna().all()]
    return Journal(distinct.drop(columns=foreign), len(trades) - len(distinct))


def export_journal(warehouse: Warehouse, path: Path | str, selection: JournalFilter | None = None) -> Journal:
    """Parquet holds the roles as pandas' `attrs["roles"]`. Beside a CSV file they go in NAME.roles.json."""
    path = Path(path)
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"{path} does not end in .parquet or .csv, the two formats of a journal.")
    journal = read_journal(warehouse, selection)
    trades = journal.trades
    if trades.empty and not len(warehouse.query("SELECT 1 FROM runs LIMIT 1")):
        raise InputError(f"{warehouse.path} holds no runs. Make one with: tapehouse backtest STRATEGY --symbol SYMBOL")
    path = prepare_output(path, path.suffix.lower())
    if path.suffix.lower() == ".parquet":
        trades.attrs["roles"] = journal.roles
        trades.to_parquet(path, index=False)
    else:
        roles = prepare_output(path.with_suffix(".roles.json"), ".json")
        with path.open("wb") as file:
            write_table_csv(file, pa.Table.from_pandas(trades, preserve_index=False))
        roles.write_text(json.dumps(journal.roles, indent=2), encoding="utf-8")
    return journal


def _one_of(name: str, values: Sequence[str]) -> str:
    return f"trade_snapshots.{name} IN ({', '.join(map(quote, values))})" if values else "true"


def _held(connection: Connection, name: str, wanted: Sequence[str]) -> list[str]:
    """The journal's own spellings of `wanted`."""
    if not wanted:
        return []
    held = [
        value for (value,) in connection.execute(f"SELECT DISTINCT {name} FROM trade_snapshots ORDER BY 1").fetchall()
    ]
    for value in wanted:
        if value.lower() not in map(str.lower, held):
            raise InputError(f"The journal has no trade of {name} {value!r}. {did_you_mean(value, held)}")
    return [value for value in held if value.lower() in map(str.lower, wanted)]


def _without_repeats(trades: pd.DataFrame) -> pd.DataFrame:
    """Of each signal, the latest run's trade, and a finished one rather than one that the run's end cut short."""
    if trades["run_id"].nunique() < 2:
        return trades
    keys = trades[["run_id", *_SIGNAL]].assign(
        # One run may open several trades on one decision.
        nth=trades.groupby(["run_id", *_SIGNAL], sort=False).cumcount(),
        is_finished=~trades["exit_reason"].isin(UNFINISHED_REASONS),
        net_return=net_returns(trades),
    )
    signal = [*_SIGNAL, "nth"]
    finished = keys[keys["is_finished"]]
    first = finished.groupby(signal, sort=False)[["run_id", "net_return"]].transform("first")
    if len(conflicts := np.flatnonzero((finished["net_return"] - first["net_return"]).abs() > _SAME_RETURN)):
        later, earlier = finished.iloc[conflicts[0]], first.iloc[conflicts[0]]
        raise InputError(
            f"Runs {earlier['run_id']} and {later['run_id']} have conflicting outcomes for the same signal: "
            f"{later['strategy']} {later['direction']} {later['symbol']} at {format_time(later['decision_ms'])} "
            f"returned {earlier['net_return']:.4%} in one and {later['net_return']:.4%} in the other "
            f"({len(conflicts):,} such in all). Their parameters, costs or fills differ.\n"
            f"Choose the runs to use, such as: --run {later['run_id']}"
        )
    return trades.loc[keys.sort_values("is_finished", kind="stable").drop_duplicates(signal, keep="last").index]
