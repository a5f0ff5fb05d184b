"""Lands many parcels on few connections, and lets other processes in between."""

from __future__ import annotations

import time
from collections.abc import Iterable
from itertools import chain

from tapehouse.core.errors import TapehouseError
from tapehouse.warehouse.access import LOCK_POLL_SECONDS
from tapehouse.warehouse.datasets import Landed, Parcel, Refused
from tapehouse.warehouse.landing import land
from tapehouse.warehouse.warehouse import Warehouse

_TURN_SECONDS = 2.0


def land_each(warehouse: Warehouse, parcels: Iterable[Parcel]) -> list[Landed | Refused]:
    """One result a parcel, in order. A bad parcel does not stop the others; a warehouse that cannot be written does."""
    results: list[Landed | Refused] = []
    remaining = iter(parcels)
    for first in remaining:
        if results:
            time.sleep(3 * LOCK_POLL_SECONDS)
        with warehouse.connect(write=True):
            turn_ends = time.monotonic() + _TURN_SECONDS
            for parcel in chain([first], remaining):
                try:
                    results.append(land(warehouse, parcel))
                except (TapehouseError, OSError) as error:
                    results.append(Refused(parcel.source, str(error)))
                if time.monotonic() > turn_ends:
                    break
    return results
