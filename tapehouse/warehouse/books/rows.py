"""`BOOK_EVENT` records to and from the rows of `stored_book_events`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tapehouse.core.book import BOOK_EVENT, BookEventKind
from tapehouse.core.ledger import Records
from tapehouse.core.market import Ints
from tapehouse.warehouse.access import Connection
from tapehouse.warehouse.books.layout import START_POSITION, in_nanoseconds
from tapehouse.warehouse.columns import Columns
from tapehouse.warehouse.spans import Span

BATCH_EVENTS = 2_000_000
"""A batch is whole minutes: about this many events, and more only by what one minute holds."""

_CACHED_ROWS = 16_384  # records that stay in the processor's cache while their fields are filled in one by one


def batch_spans(span: Span, minutes_ms: Ints, events: Ints) -> list[Span]:
    """`span`, cut at minutes into batches."""
    batch_numbers = (np.cumsum(events) - events) // BATCH_EVENTS
    cuts = minutes_ms[1:][np.diff(batch_numbers) > 0].tolist()
    edges = [span.start_ms, *(cut for cut in cuts if span.start_ms < cut < span.end_ms), span.end_ms]
    return list(map(Span, edges, edges[1:]))


def snapshot_before(connection: Connection, instrument_id: int, time_ns: int) -> Records:
    """The book as it stood just before `time_ns`, as one message at that time. Empty where it is unknown."""
    levels: dict[str, Any] = connection.execute(
        f"FROM stored_book_before({instrument_id}, {time_ns}, {START_POSITION}) ORDER BY abs(side), side, price * side"
    ).fetchnumpy()
    return snapshot_message(time_ns, levels)


def snapshot_message(time_ns: int, levels: Columns) -> Records:
    """From `side`, `price` and `quantity`, whose first row is a blank for the SNAPSHOT itself."""
    events = np.zeros(len(levels["side"]), BOOK_EVENT)
    for name, values in levels.items():
        events[name] = values
    events["time_ns"] = time_ns
    events["kind"][:1] = BookEventKind.SNAPSHOT
    events["is_last"][-1:] = True
    return events


def fetch_events(connection: Connection, instrument_id: int, span: Span) -> Records:
    rows = connection.sql(
        f"""
        SELECT
            time_ns, position, exchange_time_ns, price, kind, side, is_last,
            base_quantity(size, contract_size, is_inverse, price) AS quantity
        FROM stored_book_events
        WHERE instrument_id = {instrument_id} AND {in_nanoseconds(span)} AND kind <= {BookEventKind.BREAK}
        """
    ).to_arrow_table()
    events, first = np.empty(len(rows), BOOK_EVENT), 0
    for part in rows.to_batches(_CACHED_ROWS):
        for name in BOOK_EVENT.names or ():
            events[name][first : first + len(part)] = part[name].to_numpy(zero_copy_only=False)
        first += len(part)
    # Rows are mostly stored in order, and to check that costs far less than ORDER BY.
    time_ns, position = rows["time_ns"].to_numpy(), rows["position"].to_numpy()
    is_in_order = (time_ns[1:] > time_ns[:-1]) | ((time_ns[1:] == time_ns[:-1]) & (position[1:] > position[:-1]))
    return events if is_in_order.all() else events[np.lexsort((position, time_ns))]


def insert_events(
    connection: Connection, instrument_id: int, batches: Iterable[Records], position: int, constants: dict[str, str]
) -> None:
    """Positions count up from `position`. `constants` is SQL for the columns that an event lacks."""
    from tapehouse.warehouse.inserting import insert_batches  # pyarrow, which readers do without

    def rows(position: int) -> Iterator[Columns]:
        for events in batches:
            fields = {
                name: events[name] for name in ("time_ns", "exchange_time_ns", "kind", "side", "price", "is_last")
            }
            yield fields | {"size": events["quantity"], "position": np.arange(position, position + len(events))}
            position += len(events)

    defaults = {"instrument_id": str(instrument_id), "is_inverse": "false"}
    insert_batches(connection, "stored_book_events", rows(position), defaults | constants)
