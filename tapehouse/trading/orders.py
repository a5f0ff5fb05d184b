"""Orders, fills and positions, and the OrderManager through which a strategy trades, live or simulated."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypedDict, Unpack

from tapehouse.core.errors import InputError, did_you_mean

Status: TypeAlias = Literal["open", "filled", "cancelled", "rejected"]


class ExitOptions(TypedDict, total=False):
    """How the trade is to end. Percents count from the fill."""

    stop_loss: float | None
    take_profit: float | None
    stop_pct: float | None
    target_pct: float | None
    trailing_pct: float | None
    max_minutes: float | None
    hard_stop_pct: float | None
    trailing_take_pct: float | None
    stale_profit_pct: float | None
    stale_minutes: float | None
    life_minutes: float | None


class EntryOptions(ExitOptions, total=False):
    contracts: float | None
    limit_price: float | None
    post_only: bool
    zone_low: float | None
    zone_high: float | None
    expire_minutes: float | None
    features: Mapping[str, object] | None


class OrderOptions(EntryOptions, total=False):
    stop_price: float | None
    trail_pct: float | None
    trail_distance: float | None
    reduce_only: bool


EXIT_NAMES = tuple(ExitOptions.__annotations__)
_FLAGS = frozenset({"post_only", "reduce_only", "features"})
_AMOUNTS = frozenset({"quantity", *OrderOptions.__annotations__} - _FLAGS)
_ALTERNATIVES = (
    ("quantity", "contracts"),
    ("stop_loss", "stop_pct"),
    ("take_profit", "target_pct"),
    ("trail_pct", "trail_distance"),
    ("stop_price", "trail_pct"),
    ("stop_price", "trail_distance"),
    ("limit_price", "zone_low"),
)
_COMPANIONS = (("zone_low", "zone_high"), ("zone_high", "zone_low"), ("post_only", "limit_price"))
# A market maker sends the same few kinds of order millions of times, so each set of names is checked once.
_SOUND_NAMES: set[tuple[str, ...]] = set()
_INFINITY = math.inf


def checked_terms(quantity: float | None, options: Any) -> dict[str, Any]:
    """The options that are set, once they are known to make sense together. It may keep and change `options`."""
    if quantity is not None:
        options["quantity"] = quantity
    try:
        for value in options.values():
            if not 0.0 < value < _INFINITY:
                break
        else:
            if tuple(options) in _SOUND_NAMES:
                return options  # type: ignore[no-any-return]
    except TypeError:
        pass  # a None or a dict of features, which the full check deals with
    return _check_in_full(options)


def _check_in_full(options: Mapping[str, Any]) -> dict[str, Any]:
    terms = {}
    for name, value in options.items():
        if name not in _AMOUNTS and name not in _FLAGS:
            raise InputError(f"An order has no option {name!r}. {did_you_mean(name, sorted(_AMOUNTS | _FLAGS))}")
        if value is None or (name in _FLAGS and not value):
            continue
        if name in _AMOUNTS and not 0 < value < math.inf and not (name == "stale_profit_pct" and value == 0):
            raise InputError(f"An order's {name} must be a number above 0, not {value}.")
        terms[name] = value
    for name, other in _ALTERNATIVES:
        if name in terms and other in terms:
            raise InputError(f"An order takes {name} or {other}, not both.")
    for name, other in _COMPANIONS:
        if name in terms and other not in terms:
            raise InputError(f"An order with {name} needs {other} too.")
    _SOUND_NAMES.add(tuple(terms))
    return terms


class Order(ABC):
    """An order that was placed. Each OrderManager has a subclass that knows what has come of it."""

    __slots__ = ("id", "is_signal", "side", "terms")

    def __init__(self, id: int, side: int, terms: dict[str, Any], is_signal: bool) -> None:
        self.id, self.side, self.terms, self.is_signal = id, side, terms, is_signal

    @property
    @abstractmethod
    def status(self) -> Status: ...

    @property
    @abstractmethod
    def reason(self) -> str | None:
        """Why it was rejected or cancelled."""

    @property
    @abstractmethod
    def filled_quantity(self) -> float: ...

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def quantity(self) -> float | None:
        return self.terms.get("quantity")

    @property
    def limit_price(self) -> float | None:
        return self.terms.get("limit_price")

    @property
    def stop_price(self) -> float | None:
        return self.terms.get("stop_price")

    def __repr__(self) -> str:
        outcome = f"{self.status}: {self.reason}" if self.reason else self.status
        return f"<Order {self.id} side={self.side:+} {self.terms} {outcome}>"


class Fill(NamedTuple):
    symbol: str
    order_id: int
    time_ms: int
    side: int
    price: float
    quantity: float
    fee: float
    is_maker: bool
    exit_reason: str | None
    """Where it reduced the position: `signal`, `sl`, `tp` and so on."""


class Position(NamedTuple):
    quantity: float = 0.0
    """Base coin; negative when short."""
    entry_price: float = math.nan
    entry_ms: int = 0
    contracts: float = 0.0

    def __bool__(self) -> bool:
        """A tuple is always true, so `if not self.position` would silently never enter."""
        return not self.is_flat

    @property
    def is_flat(self) -> bool:
        return self.quantity == 0

    @property
    def is_long(self) -> bool:
        return self.quantity > 0

    @property
    def is_short(self) -> bool:
        return self.quantity < 0


class OrderManager(Protocol):
    """One strategy's trading in one instrument."""

    @property
    def position(self) -> Position: ...

    @property
    def open_orders(self) -> Sequence[Order]:
        """Those that were placed and have not ended, oldest first. The exits that they armed are not among them."""

    @property
    def wallet(self) -> float:
        """The account's balance, without unrealised PnL."""

    @property
    def equity(self) -> float: ...

    def place(self, side: int, terms: dict[str, Any], is_signal: bool = False) -> Order:
        """`side` is +1 to buy and -1 to sell, and `terms` holds `quantity` and the OrderOptions that are set.

        A signal names the position to hold: it closes the opposite one first, is ignored where its side is held,
        cancels an unfilled entry, and with side 0 only closes.
        An order that breaks a rule ends as rejected, and raises nothing.
        """

    def modify(
        self,
        order: Order,
        *,
        quantity: float | None = None,
        limit_price: float | None = None,
        stop_price: float | None = None,
    ) -> None:
        """`quantity` includes what has filled. An order that has ended is left as it is."""

    def cancel(self, order: Order) -> None: ...

    def cancel_all(self) -> None:
        """Cancel `open_orders`. The exits that protect the position stay."""

    def set_exits(self, **exits: Unpack[ExitOptions]) -> None:
        """Replace all the exits of the open position. Percents count from its average entry."""
