"""A grid of limit orders, each with its own take-profit."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from tapehouse import Bar, Fill, Order, Strategy


@dataclass
class Rung:
    price: float
    target: float
    quantity: float
    order: Order | None = None
    closed_quantity: float = 0.0

    @property
    def is_free(self) -> bool:
        order = self.order
        return order is None or (not order.is_open and self.closed_quantity >= order.filled_quantity * (1 - 1e-9))


class Grid(Strategy):
    """Buy at each of `levels` steps under the price, sell each lot at its own target, and buy it again.

    While flat, the grid follows a price that has risen a step. `stop_pct` counts from the last level, and 0 is no stop.
    """

    direction: Literal["long", "short"] = "long"
    levels: Annotated[int, Field(ge=1, le=500)] = 5
    step_pct: Annotated[float, Field(gt=0, lt=100)] = 0.5
    target_pct: Annotated[float, Field(gt=0, lt=100)] = 0.5
    stop_pct: NonNegativeFloat = 0.0
    equity_pct: PositiveFloat = 50.0
    """For all the levels together."""

    def on_start(self) -> None:
        self.side = 1 if self.direction == "long" else -1
        self.centre: float | None = None
        self.rungs: list[Rung] = []

    def on_bar(self, bar: Bar) -> None:
        if self.position.is_flat and (
            self.centre is None or 100 * self.side * (bar.close / self.centre - 1) >= self.step_pct
        ):
            self.lay_out(bar.close)
        stop = self.rungs[-1].price * (1 - self.side * self.stop_pct / 100) if self.rungs and self.stop_pct else None
        enter = self.buy if self.side > 0 else self.sell
        for rung in self.rungs:
            if rung.is_free and self.side * (bar.close - rung.price) > 0:
                rung.closed_quantity = 0.0
                rung.order = enter(rung.quantity, limit_price=rung.price, take_profit=rung.target, stop_loss=stop)

    def lay_out(self, centre: float) -> None:
        self.orders.cancel_all()
        equity = self.equity * (centre if self.instrument.market == "inverse" else 1)
        notional = equity * self.equity_pct / 100 / self.levels
        prices = [centre * (1 - self.side * self.step_pct / 100) ** step for step in range(1, self.levels + 1)]
        self.rungs = [
            Rung(price, price * (1 + self.side * self.target_pct / 100), notional / price) for price in prices
        ]
        self.centre = centre

    def on_fill(self, fill: Fill) -> None:
        if fill.exit_reason == "tp":
            min(self.rungs, key=lambda rung: abs(rung.target - fill.price)).closed_quantity += fill.quantity
        elif fill.exit_reason and self.position.is_flat:
            self.centre = None
