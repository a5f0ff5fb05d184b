"""Mean reversion with resting limit orders."""

from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat, PositiveFloat, PositiveInt, with_config
from typing_extensions import TypedDict

from tapehouse import Bar, Fill, Order, Strategy, indicators
from tapehouse.trading.orders import ExitOptions
from tapehouse.trading.views import Indicator

LONG, SHORT = 1, -1


@with_config(ConfigDict(extra="forbid"))
class Level(TypedDict, total=False):
    """A moving average of the closed bars, times `multiplier`. An entry takes `lot` times its side's size."""

    average: str
    source: str
    length: PositiveInt
    multiplier: PositiveFloat
    lot: NonNegativeFloat
    post_only: bool


PLAIN_LEVEL = Level(average="SMA", source="ohlc4", length=5, multiplier=1.0, lot=1.0, post_only=False)


@dataclass
class Quote:
    """A level, and the order that follows it."""

    side: int
    level: Level
    prices: Indicator
    order: Order | None = None
    filled_ms: int | None = None


class Mrs2(Strategy):
    """Rest entries some way from a moving average, and close the whole position at another, even at a loss."""

    long_entries: tuple[Level, ...] = (Level(multiplier=0.995, post_only=True),)
    short_entries: tuple[Level, ...] = (Level(multiplier=1.005, post_only=True),)
    long_close: Level = Level(length=3)
    short_close: Level = Level(length=3)
    min_distance_pct: NonNegativeFloat = 0.3
    size_from: Literal["wallet", "equity", "fixed"] = "wallet"
    fixed_balance: NonNegativeFloat = 1000.0
    max_balance: NonNegativeFloat = 0.0
    long_size_pct: NonNegativeFloat = 50.0
    short_size_pct: NonNegativeFloat = 50.0
    long_risk: NonNegativeFloat = 1.0
    short_risk: NonNegativeFloat = 1.0
    long_target_pct: NonNegativeFloat = 0.0
    short_target_pct: NonNegativeFloat = 0.0
    long_stop_pct: NonNegativeFloat = 0.0
    short_stop_pct: NonNegativeFloat = 0.0

    @property
    def warmup_bars(self) -> int:
        levels = (*self.long_entries, *self.short_entries, self.long_close, self.short_close)
        return max((PLAIN_LEVEL | level)["length"] for level in levels) - 1

    def on_start(self) -> None:
        self.entries = [self.follow(LONG, level) for level in self.long_entries]
        if self.instrument.market != "spot":
            self.entries += [self.follow(SHORT, level) for level in self.short_entries]
        self.closes = {LONG: self.follow(SHORT, self.long_close), SHORT: self.follow(LONG, self.short_close)}
        self.exits = {
            LONG: ExitOptions(target_pct=self.long_target_pct or None, stop_pct=self.long_stop_pct or None),
            SHORT: ExitOptions(target_pct=self.short_target_pct or None, stop_pct=self.short_stop_pct or None),
        }

    def follow(self, side: int, given: Level) -> Quote:
        level = PLAIN_LEVEL | given
        average = level["average"], level["length"], level["source"]
        prices = self.indicator(lambda bars: level["multiplier"] * indicators.moving_average(bars, *average))
        return Quote(side, level, prices)

    @property
    def held_side(self) -> int:
        return self.position.is_long - self.position.is_short

    def on_bar(self, bar: Bar) -> None:
        self.requote()

    def on_fill(self, fill: Fill) -> None:
        for entry in self.entries:
            if entry.order and entry.order.id == fill.order_id:
                entry.filled_ms = fill.time_ms
        if fill.side == self.held_side and any(self.exits[fill.side].values()):
            self.orders.set_exits(**self.exits[fill.side])  # from the new average entry
        if fill.exit_reason in (None, "signal", "sl", "tp"):
            self.requote()

    def requote(self) -> None:
        held = self.held_side
        for entry in self.entries:
            self.quote_entry(entry, held)
        if held and (close := self.closes[held]).prices[-1] > 0:
            if close.order and close.order.is_open:
                self.orders.modify(close.order, limit_price=close.prices[-1])
            else:
                send = self.sell if held == LONG else self.buy
                close.order = send(limit_price=close.prices[-1], post_only=close.level["post_only"], reduce_only=True)

    def quote_entry(self, entry: Quote, held: int) -> None:
        """Each level fills once a trade."""
        order, price = entry.order, entry.prices[-1]
        distance_pct = 100 * abs(self.closes[entry.side].prices[-1] / price - 1)
        is_wanted = held != -entry.side and price > 0 and distance_pct >= self.min_distance_pct
        quantity = self.notional(entry) / price if is_wanted else 0
        is_of_old_trade = entry.filled_ms is not None and (
            held != entry.side or entry.filled_ms < self.position.entry_ms
        )
        if order and (is_of_old_trade or (order.is_open and quantity <= 0)):
            self.orders.cancel(order)
        if is_of_old_trade:
            order = entry.order = entry.filled_ms = None
        if quantity <= 0:
            return
        if order and order.is_open:
            self.orders.modify(order, limit_price=price, quantity=None if order.filled_quantity else quantity)
        elif not (order and order.filled_quantity):
            send = self.buy if entry.side == LONG else self.sell
            entry.order = send(
                quantity, limit_price=price, post_only=entry.level["post_only"], **self.exits[entry.side]
            )

    def notional(self, entry: Quote) -> float:
        balance = self.fixed_balance
        if self.size_from != "fixed":
            balance = self.equity if self.size_from == "equity" else self.orders.wallet
            balance *= self.bars[-1].close if self.instrument.market == "inverse" else 1
        if self.max_balance:
            balance = min(balance, self.max_balance)
        pct = self.long_size_pct * self.long_risk if entry.side == LONG else self.short_size_pct * self.short_risk
        return balance * pct / 100 * entry.level["lot"]
