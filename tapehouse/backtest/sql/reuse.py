"""Lets the runs of a sweep share a query's indicators: its window functions over `bars` in order of time."""

from __future__ import annotations

import copy
import json
from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import duckdb
import numpy as np

from tapehouse.backtest.sql.sandbox import Sandbox
from tapehouse.backtest.sql.sources import BAR_COLUMNS
from tapehouse.core.market import Floats
from tapehouse.trading.reuse import ArrayCache

Node: TypeAlias = dict[str, Any]

BARS_WITH_WINDOWS = "tapehouse_bars"
_PLAIN_EXPRESSIONS = {"CONSTANT", "PARAMETER", "COLUMN_REF", "FUNCTION", "OPERATOR", "CAST", "CASE", "COMPARISON"}


class Statement(NamedTuple):
    sql: str
    parameters: tuple[str, ...]

    def arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in params.items() if name.lower() in self.parameters}


class SharedWindows:
    """`query` reads each of `windows` as a column of BARS_WITH_WINDOWS, in place of computing it."""

    def __init__(self, query: Statement, windows: Mapping[str, Statement]) -> None:
        self.query, self._windows = query, windows
        self._kept = ArrayCache()

    def columns(self, sandbox: Sandbox, params: Mapping[str, Any], data: Hashable) -> dict[str, Floats] | None:
        """`data` identifies the bars. None where an array of floats cannot stand for some window's values."""
        columns = {}
        for name, window in self._windows.items():
            arguments = window.arguments(params)
            values = self._kept.get((data, name, repr(arguments)), partial(_compute, sandbox, window.sql, arguments))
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


def share_windows(connection: duckdb.DuckDBPyConnection, query: str) -> SharedWindows | None:
    """None where the query has no window to share."""

    def parse(sql: str) -> Node:
        return dict(json.loads(connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0]))

    def statement(tree: Node) -> Statement:
        [(sql,)] = connection.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
        return Statement(sql, tuple(node["identifier"].lower() for node in _nodes(tree, "PARAMETER")))

    def expressions(tree: Node) -> list[Node]:
        return list(tree["statements"][0]["node"]["select_list"])

    tree, windows = parse(query), dict[str, Statement]()
    wider_bars = parse(f"FROM {BARS_WITH_WINDOWS}")["statements"][0]["node"]["from_table"]
    for select in [node for node in _nodes(tree) if _is_plain_select(node)]:
        found = list(_nodes([select["select_list"], select["qualify"]], "WINDOW"))
        if not found or not all(_runs_in_time_order(window) for window in found):
            continue
        for window in filter(_reads_only_bars, found):
            name = f"tapehouse_window_{len(windows)}"
            alone = parse("SELECT 0 AS value, bucket_ts FROM bars")
            expressions(alone)[0].clear()
            expressions(alone)[0].update(copy.deepcopy(window), alias="value")
            windows[name], alias = statement(alone), window["alias"]
            window.clear()
            window.update(expressions(parse(f"SELECT {name}"))[0], alias=alias)
        if not any(_nodes(found, "WINDOW")):  # QUALIFY needs one
            select["where_clause"], select["qualify"] = select["qualify"], None
        select["from_table"] = {**wider_bars, "alias": select["from_table"]["alias"] or "bars"}
    return SharedWindows(statement(tree), windows) if windows else None


def _nodes(tree: object, kind: str | None = None) -> Iterator[Node]:
    if isinstance(tree, dict) and kind in (None, tree.get("class")):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child, kind)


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
        and not any(any(_nodes(own, kind)) for kind in ("STAR", "SUBQUERY", "POSITIONAL_REFERENCE"))
    )


def _runs_in_time_order(window: Node) -> bool:
    """As the bars themselves do, so that rows reach the next step in the same order without the window."""
    orders = [(_column(order["expression"]), order["type"] == "DESCENDING") for order in window["orders"]]
    partitions = set(map(_column, window["partitions"]))
    return orders in ([("time", False)], [("bucket_ts", False)]) and partitions <= {"symbol", "exchange"}


def _reads_only_bars(window: Node) -> bool:
    inner = [node for node in _nodes(list(window.values())) if "class" in node]
    return all(node["class"] in _PLAIN_EXPRESSIONS and _column(node) in (None, *BAR_COLUMNS) for node in inner)


def _column(node: Node) -> str | None:
    return ".".join(node["column_names"]).lower() if node["class"] == "COLUMN_REF" else None
