"""Lands many parcels on few connections, and lets other processes in between."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from tapehouse.core.errors import TapehouseError
from tapehouse.warehouse.access import LOCK_POLL_SECONDS, WarehouseBusyError, WarehouseWriteError
from tapehouse.warehouse.datasets import Landed, Parcel, Refused
from tapehouse.warehouse.landing import Loaded, land, land_together, load
from tapehouse.warehouse.warehouse import Warehouse

_TURN_SECONDS = 2.0
_GROUP_ROWS = 250_000
_GROUP_PARCELS = 200


def land_each(warehouse: Warehouse, parcels: Iterable[Parcel]) -> list[Landed | Refused]:
    """One result a parcel, in order. A bad parcel does not stop the others; a warehouse that cannot be written does."""
    results: list[Landed | Refused] = []
    steps, has_had_a_turn = _steps(parcels), False
    for first in steps:
        # On its own, the first parcel is read while the file is being made.
        if isinstance(first, Refused) or (isinstance(first, Parcel) and not warehouse.path.exists()):
            results += _take(warehouse, first)
            continue
        if has_had_a_turn:
            time.sleep(3 * LOCK_POLL_SECONDS)
        has_had_a_turn = True
        with warehouse.connect(write=True):
            turn_ends = time.monotonic() + _TURN_SECONDS
            for step in chain([first], steps):
                results += _take(warehouse, step)
                if time.monotonic() > turn_ends:
                    break
    return results


def _take(warehouse: Warehouse, step: Parcel | list[Loaded] | Refused) -> Iterable[Landed | Refused]:
    if isinstance(step, Refused):
        return [step]
    if isinstance(step, list):
        return land_together(warehouse, step)
    try:
        return [land(warehouse, step)]
    except (WarehouseBusyError, WarehouseWriteError):
        raise
    except (TapehouseError, OSError) as error:
        return [Refused(step.source, str(error))]


def _steps(parcels: Iterable[Parcel]) -> Iterator[Parcel | list[Loaded] | Refused]:
    """Trades as they are, to be streamed; the small parcels of other datasets in groups."""
    group: list[Loaded] = []
    for parcel in parcels:
        step: Parcel | Loaded | Refused
        try:
            step = parcel if parcel.dataset == "trades" else load(parcel)
        except (TapehouseError, OSError) as error:
            step = Refused(parcel.source, str(error))
        if group and not (isinstance(step, Loaded) and _has_room(group, parcel)):
            yield group
            group = []
        if isinstance(step, Loaded):
            group.append(step)
        else:
            yield step
    if group:
        yield group


def _has_room(group: list[Loaded], parcel: Parcel) -> bool:
    first = group[0].extent.parcel
    return (
        (first.instrument, first.dataset) == (parcel.instrument, parcel.dataset)
        and len(group) < _GROUP_PARCELS
        and sum(each.extent.rows_by_day.total() for each in group) < _GROUP_ROWS
    )
