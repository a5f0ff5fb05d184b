"""What a run leaves behind, as record arrays. Money is in the wallet's currency, and NaN means "none"."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any
"""One row of a record array. Kernels read its fields as attributes, which NumPy's types cannot express."""


def record_dtype(**fields: Any) -> np.dtype[Any]:
    """A record type from `name=int`, `name=float`, `name=bool`, another record type, or `(type, length)`."""
    return np.dtype(list(fields.items()), align=True)


class ExitReason(IntEnum):
    """Why a position was reduced. The journal holds the name in lower case."""

    SIGNAL = 0
    SL = 1
    TP = 2
    TRAILING_STOP = 3
    TIME = 4
    MANUAL = 5
    END_OF_DATA = 6
    END_OF_WINDOW = 7
    DELISTED = 8
    LIQUIDATION = 9
    TARGET_DRAWDOWN = 10
    CLOSE_BY_MARGIN = 11
    TRAILING_TAKE = 12
    PEAK_STALENESS = 13
    LIFE_CAP = 14
    BANKRUPT = 15


class PriceSource(IntEnum):
    """What decided a fill's price."""

    BAR = 0
    TAPE = 1
    BOOK = 2


# One row a trade, from flat to flat, in the order of exit. A leg is one strategy on one instrument.
TRADE = record_dtype(
    leg=int,
    side=int,  # +1 long, -1 short
    tag=int,  # the entry's row in the run's own features, or 0
    decision_ms=int,
    entry_ms=int,
    exit_ms=int,
    exit_reason=int,
    quantity=float,  # base coin, all entries together
    entry_price=float,  # the average
    exit_price=float,
    sl_price=float,  # as first set
    tp_price=float,
    best_price=float,  # while it was open
    worst_price=float,
    pnl=float,  # after fees and funding
    fees=float,
    funding=float,  # received less paid
    slippage=float,  # already in the prices
    risk=float,  # the loss, before costs, of the whole quantity at sl_price; net R is pnl / risk
)

FILL = record_dtype(
    leg=int,
    order_id=int,
    time_ms=int,
    side=int,  # +1 buy, -1 sell
    source=int,  # a PriceSource
    reason=int,  # an ExitReason, or -1 where the fill reduces nothing
    is_maker=bool,
    price=float,
    quantity=float,  # base coin
    notional=float,
    fee=float,
    slippage=float,
    realised_pnl=float,  # before costs
    position=float,  # signed base coin, afterwards
    wallet=float,  # afterwards
)

# The account at `time_ms`. The first row is the start; each later one closes an interval that divides the UTC
# hour, so every hour's and day's close is a row. Equity is valued at every minute's close, and the
# extremes below are those of all the minutes in the interval.
EQUITY = record_dtype(
    time_ms=int,
    equity=float,  # wallet plus unrealised PnL
    wallet=float,
    equity_low=float,
    equity_high=float,
    drawdown_pct=float,  # the deepest
    long_notional=float,
    short_notional=float,
    maintenance_margin=float,  # the equity at which the account is liquidated
)

# Figures over every minute of the run, whatever the interval of the equity rows.
TOTALS = record_dtype(
    minutes=int,
    exposed_minutes=int,
    min_equity=float,
    max_equity=float,
    max_drawdown=float,
    max_drawdown_pct=float,
    longest_drawdown_ms=int,
    max_open_drawdown_pct=float,  # unrealised loss, as a share of the wallet
    max_open_drawdown_ms=int,
    position_pct_sum=float,  # open notional as a share of equity, summed over the exposed minutes
    max_position_pct=float,
    funding_paid=float,
    funding_received=float,
    max_volume_share=float,  # the largest share of a minute's volume that one order took
)


@dataclass(frozen=True)
class Ledger:
    balance: float
    trades: Records
    fills: Records
    equity: Records
    totals: np.void
    buy_and_hold_return: float
    """The mean over the run's instruments of last close / first open − 1."""
