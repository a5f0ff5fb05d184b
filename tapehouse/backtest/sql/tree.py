"""DuckDB's parse tree of a query: from text, and back to text."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import duckdb

Node: TypeAlias = dict[str, Any]


class Statement(NamedTuple):
    sql: str
    parameters: frozenset[str]
    """In lower case."""

    def arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in params.items() if name.lower() in self.parameters}


def parse(connection: duckdb.DuckDBPyConnection, query: str) -> Node:
    [(text,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    [statement] = json.loads(text)["statements"]
    return dict(statement["node"])


def to_statement(connection: duckdb.DuckDBPyConnection, query: Node) -> Statement:
    text = json.dumps({"error": False, "statements": [{"node": query}]})
    [(sql,)] = connection.execute("SELECT json_deserialize_sql(?)", [text]).fetchall()
    return Statement(sql, frozenset(node["identifier"].lower() for node in nodes(query, "PARAMETER")))


def nodes(tree: object, kind: str | None = None) -> Iterator[Node]:
    """All that are in `tree`, or the expressions of one class."""
    if isinstance(tree, dict) and kind in (None, tree.get("class")):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from nodes(child, kind)


def column_name(expression: Node) -> str | None:
    return ".".join(expression["column_names"]).lower() if expression["class"] == "COLUMN_REF" else None


def runs_in_time_order(window: Node) -> bool:
    """Whether a window walks through one instrument's rows as `bars` holds them."""
    orders = [(column_name(order["expression"]), order["type"] == "DESCENDING") for order in window["orders"]]
    partitions = set(map(column_name, window["partitions"]))
    return orders in ([("time", False)], [("bucket_ts", False)]) and partitions <= {"symbol", "exchange"}
