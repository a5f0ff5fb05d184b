"""The commonest kind of query, a chain: steps that each read the one before, from `bars` on, in order of time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tapehouse.backtest.sql.tree import Node, column_name, nodes, runs_in_time_order

_KEYS = ("time", "bucket_ts", "symbol", "exchange")
_BOUND_BY_THEIR_FRAME = ("WINDOW_AGGREGATE", "WINDOW_FIRST_VALUE", "WINDOW_LAST_VALUE", "WINDOW_NTH_VALUE")
_SLIDING_FRAMES = [("EXPR_PRECEDING_ROWS", end) for end in ("CURRENT_ROW_ROWS", "EXPR_PRECEDING_ROWS")]
_STAR_CHANGES = ("replace_list", "rename_list", "columns", "expr")


def is_chain(query: Node) -> bool:
    """For a query that names no table but `bars`, and no macro of the warehouse."""
    steps = [node for node in nodes(query) if str(node.get("type")).endswith("_NODE")]
    return (
        all(_is_row_by_row(step, is_last=step is query) for step in steps)
        and not any(nodes(query, "SUBQUERY"))
        and all(map(runs_in_time_order, nodes(query, "WINDOW")))
    )


def looks_only_back(chain: Node, params: Mapping[str, Any]) -> bool:
    """Whether no row of it can depend on a later bar."""
    return all(_looks_back(window, params) for window in nodes(chain, "WINDOW"))


def keeps_symbols_apart(chain: Node) -> bool:
    return all("symbol" in map(column_name, window["partitions"]) for window in nodes(chain, "WINDOW"))


def drop_sorting(query: Node) -> None:
    """For rows that come in order of time already. DuckDB would spend most of a `lag` on sorting them."""
    for window in nodes(query, "WINDOW"):
        if _needs_no_sort(window):
            window["orders"], window["partitions"] = [], []


def _needs_no_sort(window: Node) -> bool:
    """Unsorted, all rows tie, which ranks and EXCLUDE would see, and a running sum differs in its last bits."""
    if window["type"] == "WINDOW_LAG":
        return not window["arg_orders"]
    is_sliding = (window["start"], window["end"]) in _SLIDING_FRAMES
    return is_sliding and window["type"] in _BOUND_BY_THEIR_FRAME and window["exclude_clause"] == "NO_OTHER"


def _is_row_by_row(step: Node, *, is_last: bool) -> bool:
    if step["type"] != "SELECT_NODE" or step["from_table"]["type"] not in ("BASE_TABLE", "SUBQUERY"):
        return False
    table = step["from_table"]
    regroupings = [step["group_expressions"], step["having"], step["sample"], table["sample"]]
    renamings = [table["column_name_alias"], *(named["value"]["aliases"] for named in step["cte_map"]["map"])]
    return (
        step["aggregate_handling"] == "STANDARD_HANDLING"
        and not any(regroupings + renamings)
        and all(is_last and modifier["type"] == "ORDER_MODIFIER" for modifier in step["modifiers"])
        and all(map(_keeps_the_keys, step["select_list"]))
    )


def _keeps_the_keys(selected: Node) -> bool:
    if selected["class"] == "STAR":
        return not any(selected[change] for change in _STAR_CHANGES)
    return selected["alias"].lower() not in _KEYS or selected["alias"].lower() == column_name(selected)


def _looks_back(window: Node, params: Mapping[str, Any]) -> bool:
    if window["type"] == "WINDOW_LAG":
        if window["arg_orders"] or any(argument["name"] for argument in window["arguments"]):
            return False
        return all(_is_count(offset["expression"], params) for offset in window["arguments"][1:2])
    # DuckDB refuses a negative number of PRECEDING rows.
    ends_by_now = window["end"].startswith(("CURRENT_ROW", "EXPR_PRECEDING"))
    return ends_by_now and window["type"] in (*_BOUND_BY_THEIR_FRAME, "WINDOW_ROW_NUMBER")


def _is_count(expression: Node, params: Mapping[str, Any]) -> bool:
    """Whether it is plainly a whole number, 0 or more."""
    if expression["class"] == "PARAMETER":
        return str(params.get(expression["identifier"])).isdecimal()
    return str(expression.get("literal", {}).get("text")).isdecimal()
