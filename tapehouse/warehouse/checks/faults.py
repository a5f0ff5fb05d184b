"""What a check finds."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from tapehouse.warehouse.spans import Span

Kind: TypeAlias = Literal[
    "missing_days",
    "unpublished_days",
    "partial_day",
    "trade_id_gap",
    "duplicates",
    "outage",
    "price_spike",
    "kline_mismatch",
    "book_break",
]


class Fault(NamedTuple):
    kind: Kind
    span: Span
    detail: str


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
