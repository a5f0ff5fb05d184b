"""What a query names, read from DuckDB's own parse tree, and the refusal of what a strategy may not do."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import duckdb

from tapehouse.core.errors import StrategyError

MAX_QUERY_CHARACTERS = 1_000_000
# Every other table function can reach a file, the catalog, or a table by a computed name.
HARMLESS_TABLE_FUNCTIONS = frozenset({"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"})
_READING_NODES = frozenset({"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"})
_ONE_QUERY = "A SQL strategy is one SELECT query, and cannot write."


@dataclass
class Mentions:
    """Names in lower case."""

    tables: set[str] = field(default_factory=set)
    """Those that are not the query's own WITH steps."""
    table_functions: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    subqueries: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)
    words: set[str] = field(default_factory=set)
    """Every name and text literal: any of them may pick a column."""
    picks_columns_by_pattern: bool = False


def single_query(text: str, strategy: str) -> str:
    """The text of the one query in `text`, fit to stand inside brackets, with its line numbers kept."""
    if len(text) > MAX_QUERY_CHARACTERS:
        raise StrategyError(f"{strategy} is over {MAX_QUERY_CHARACTERS:,} characters. Put data in a file.")
    encoded = text.encode()
    starts = [start for start, kind in duckdb.tokenize(text) if kind != duckdb.token_type.comment]
    end = len(encoded)
    while starts and encoded.startswith(b";", starts[-1]):
        end = starts.pop()
    return encoded[:end].decode() + "\n"


def read_mentions(connection: duckdb.DuckDBPyConnection, query: str, subject: str) -> Mentions:
    statements = connection.extract_statements(query)
    if len(statements) != 1:
        hint = " A PIVOT must list its values with IN." if "pivot" in query.lower() else ""
        raise StrategyError(f"{subject} holds {len(statements)} statements. {_ONE_QUERY}{hint}")
    [(tree,)] = connection.execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    mentions = Mentions()
    try:
        parsed = json.loads(tree, object_hook=lambda node: _note(node, mentions, subject))
        mentions.tables = _outside_tables(parsed)
    except RecursionError:
        raise StrategyError(f"{subject} is nested too deeply. Split it into WITH steps.") from None
    if parsed["error"]:
        raise StrategyError(f"{subject} is not a query. {_ONE_QUERY}")
    return mentions


def _outside_tables(node: object) -> set[str]:
    if isinstance(node, list):
        return set().union(*map(_outside_tables, node))
    if not isinstance(node, dict):
        return set()
    if node.get("type") == "BASE_TABLE":
        return {node["table_name"].lower()}
    tables = _outside_tables([child for key, child in node.items() if key != "cte_map"])
    for step in reversed(node.get("cte_map", {}).get("map", [])):
        tables = tables - {step["key"].lower()} | _outside_tables(step["value"])
    return tables - {node["cte_name"].lower()} if node.get("type") == "RECURSIVE_CTE_NODE" else tables


def _note(node: dict[str, Any], mentions: Mentions, subject: str) -> dict[str, Any]:
    for value in node.values():
        items = value if isinstance(value, list) else [value]
        mentions.words.update(item.lower() for item in items if isinstance(item, str))
    mentions.subqueries.update(entry["key"].lower() for entry in node.get("cte_map", {}).get("map", ()))
    match node.get("type"):
        case "BASE_TABLE":
            name = ".".join(node["qualified_name"]["path"])
            if set(name.lower().removeprefix("main.")) & set("./\\:"):
                raise StrategyError(
                    f"{subject} reads {name!r}. A strategy reads tables by their plain names, and no file but those "
                    "that it declares, like this: -- table scores = scores.parquet by time"
                )
        case "TABLE_FUNCTION":
            mentions.table_functions.add(node["function"].get("function_name", "").lower())
        case "FUNCTION" if node["function_name"].lower() == "stats":
            raise StrategyError(f"{subject} calls stats(), which is look-ahead: it describes later rows too.")
        case "FUNCTION":
            mentions.functions.add(node["function_name"].lower())
        case "VALUE_PARAMETER":
            mentions.parameters.add(node["identifier"].lower())
        case "COLUMN_REF":
            mentions.columns.add(node["column_names"][-1].lower())
        case "STAR":
            mentions.picks_columns_by_pattern |= node["columns"]
        case "SHOW_REF":
            raise StrategyError(f"{subject} uses SHOW, DESCRIBE or SUMMARIZE. {_ONE_QUERY}")
        case str(kind) if kind.endswith("_NODE") and kind not in _READING_NODES:
            raise StrategyError(f"{subject} tries to write. {_ONE_QUERY}")
    return node
