"""What the warehouse holds, in the shapes that the pages show."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import groupby
from typing import NamedTuple

from tapehouse.warehouse.warehouse import Warehouse


class Stretch(NamedTuple):
    """Days in a row that have bars."""

    first: date
    last: date

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1


class Holding(NamedTuple):
    exchange: str
    symbol: str
    datasets: list[str]
    stretches: list[Stretch]

    @property
    def span(self) -> Stretch | None:
        return Stretch(self.stretches[0].first, self.stretches[-1].last) if self.stretches else None

    @property
    def missing_days(self) -> int:
        return self.span.days - sum(stretch.days for stretch in self.stretches) if self.span else 0


class Day(NamedTuple):
    day: date
    state: str
    """`whole`, `partial`, `missing`, or `outside` the dataset's first and last day."""
    rows: int


def instruments(warehouse: Warehouse) -> list[tuple[str, str]]:
    """The exchange and symbol of each that has any data."""
    with warehouse.connect() as connection:
        return connection.execute("SELECT DISTINCT exchange, symbol FROM coverage ORDER BY ALL").fetchall()


def holdings(warehouse: Warehouse) -> list[Holding]:
    with warehouse.connect() as connection:
        rows = connection.execute(
            """
            WITH days AS (
                SELECT DISTINCT exchange, symbol, day FROM coverage WHERE dataset IN ('trades', 'klines')
            ), numbered AS (
                -- Days in a row keep one distance from their rank.
                SELECT *, day - (row_number() OVER (PARTITION BY exchange, symbol ORDER BY day))::INT AS stretch
                FROM days
            ), stretches AS (
                SELECT exchange, symbol, [min(day), max(day)] AS ends FROM numbered GROUP BY exchange, symbol, stretch
            )
            SELECT exchange, symbol, datasets, coalesce(ends, [])
            FROM (SELECT exchange, symbol, list_sort(list(DISTINCT dataset)) AS datasets FROM coverage GROUP BY ALL)
            LEFT JOIN (SELECT exchange, symbol, list_sort(list(ends)) AS ends FROM stretches GROUP BY ALL)
                USING (exchange, symbol)
            ORDER BY exchange, symbol
            """
        ).fetchall()
    return [
        Holding(exchange, symbol, datasets, [Stretch(*each) for each in ends])
        for exchange, symbol, datasets, ends in rows
    ]


def calendars(warehouse: Warehouse, exchange: str, symbol: str) -> dict[str, list[Day]]:
    """By dataset, every day from the start of its first month to its last day."""
    with warehouse.connect() as connection:
        rows = connection.execute(
            """
            SELECT dataset, day, if(bool_or(is_whole_day), 'whole', 'partial'), sum(row_count)
            FROM coverage WHERE exchange = ? AND symbol = ?
            GROUP BY ALL ORDER BY ALL
            """,
            [exchange, symbol],
        ).fetchall()
    held = {
        dataset: {day: Day(day, state, count) for _, day, state, count in days}
        for dataset, days in groupby(rows, lambda row: row[0])
    }
    return {dataset: list(_every_day(days)) for dataset, days in held.items()}


def _every_day(held: dict[date, Day]) -> Iterator[Day]:
    first, last = min(held), max(held)
    day = first.replace(day=1)
    while day <= last:
        yield held.get(day) or Day(day, "missing" if day > first else "outside", 0)
        day += timedelta(days=1)
