"""Lets the runs of a sweep share a query's indicators: its window functions over `bars` in order of time."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import duckdb
import numpy as np

from tapehouse.backtest.sql.chain import drop_sorting
from tapehouse.backtest.sql.sandbox import Sandbox
from tapehouse.backtest.sql.sources import BAR_COLUMNS
from tapehouse.backtest.sql.tree import Node, Statement, column_name, nodes, parse, runs_in_time_order, to_statement
from tapehouse.core.market import Floats
from tapehouse.trading.reuse import ArrayCache

BARS_WITH_WINDOWS = "tapehouse_bars"
_PLAIN_EXPRESSIONS = {"CONSTANT", "PARAMETER", "COLUMN_REF", "FUNCTION", "OPERATOR", "CAST", "CASE", "COMPARISON"}


def take_windows(connection: duckdb.DuckDBPyConnection, query: Node) -> dict[str, Statement]:
    """Change `query` to read each window that can be shared as a column of BARS_WITH_WINDOWS.

    Gives, by the column's name, a query that computes it.
    """
    windows: dict[str, Statement] = {}
    wider_bars = parse(connection, f"FROM {BARS_WITH_WINDOWS}")["from_table"]
    for select in [node for node in nodes(query) if _is_plain_select(node)]:
        found = list(nodes([select["select_list"], select["qualify"]], "WINDOW"))
        # Rows must reach the next step in the same order without the windows.
        if not found or not all(map(runs_in_time_order, found)):
            continue
        for window in filter(_reads_only_bars, found):
            name = f"tapehouse_window_{len(windows)}"
            alone = parse(connection, "SELECT bucket_ts FROM bars")
            alone["select_list"].append(copy.deepcopy(window) | {"alias": "value"})
            drop_sorting(alone)
            windows[name] = to_statement(connection, alone)
            [column] = parse(connection, f"SELECT {name}")["select_list"]
            column["alias"] = window["alias"]
            window.clear()
            window.update(column)
        if not any(nodes(found, "WINDOW")):  # QUALIFY needs one
            select["where_clause"], select["qualify"] = select["qualify"], None
        select["from_table"] = {**wider_bars, "alias": select["from_table"]["alias"] or "bars"}
    return windows


def window_columns(
    windows: Mapping[str, Statement], params: Mapping[str, Any], sandbox: Sandbox, cache: ArrayCache, bars: Hashable
) -> dict[str, Floats] | None:
    """`bars` identifies those of the sandbox. None where an array of floats cannot stand for some window's values."""
    columns = {}
    for name, window in windows.items():
        arguments = window.arguments(params)
        values = cache.get((bars, window.sql, repr(arguments)), partial(_compute, sandbox, window.sql, arguments))
        if values is None:
            return None
        columns[name] = values
    return columns


def _compute(sandbox: Sandbox, sql: str, arguments: Mapping[str, Any]) -> Floats | None:
    if dict(sandbox.column_types(sql, arguments))["value"] != "DOUBLE":
        return None
    select = f"SELECT coalesce(value, 'NaN') AS value, isnan(value) IS TRUE AS is_nan, bucket_ts FROM ({sql})"
    rows = sandbox.connection.execute(select, arguments).fetchnumpy()
    # In an array NaN stands for NULL, and a query can tell the two apart.
    return None if np.any(rows["is_nan"]) else np.asarray(rows["value"])[np.argsort(rows["bucket_ts"], stable=True)]


def _is_plain_select(node: Node) -> bool:
    """Whether its windows see every bar, and it would not notice more columns."""
    if node.get("type") != "SELECT_NODE" or node["from_table"].get("table_name", "").lower() != "bars":
        return False
    table, own = node["from_table"], [node["select_list"], node["qualify"], node["modifiers"]]
    narrowings = [node[clause] for clause in ("where_clause", "group_expressions", "having", "sample")]
    return (
        node["aggregate_handling"] == "STANDARD_HANDLING"
        and not any(item["alias"].lower() in BAR_COLUMNS for item in node["select_list"])
        and not any((*narrowings, table["sample"], table["column_name_alias"], table["schema_name"]))
        and not any(any(nodes(own, kind)) for kind in ("STAR", "SUBQUERY", "POSITIONAL_REFERENCE"))
    )


def _reads_only_bars(window: Node) -> bool:
    inner = [node for node in nodes(list(window.values())) if "class" in node]
    return all(node["class"] in _PLAIN_EXPRESSIONS and column_name(node) in (None, *BAR_COLUMNS) for node in inner)
