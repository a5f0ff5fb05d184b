"""The level-2 event: what importers and feeds make, the warehouse keeps, and a replay consumes."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from tapehouse.core.ledger import record_dtype

NS_PER_MS = 1_000_000

BID = 1
ASK = -1


class BookEventKind(IntEnum):
    """The warehouse stores these numbers."""

    LEVEL = 0  # `quantity` now rests at `price` on `side`; 0 deletes the level
    TRADE = 1  # `side` is the taker's: +1 bought from the asks, -1 sold to the bids. It changes no level
    SNAPSHOT = 2  # the book is emptied and known again; its levels follow in the same message
    BREAK = 3  # something was missed: the book is unknown, and levels mean nothing, until the next snapshot


# Events come in messages. A message is atomic: its events share `time_ns`, and the book may be looked at only
# after the one marked `is_last`. A message holds trades or changes to the book, never both.
BOOK_EVENT = record_dtype(
    time_ns=int,  # when it was received. This is the clock: it never steps back
    exchange_time_ns=int,  # the exchange's own stamp, or 0 where there is none
    price=float,
    quantity=float,  # base coin
    kind=np.int8,  # a BookEventKind
    side=np.int8,  # BID or ASK
    is_last=bool,
)
