"""Needs a recorded order book."""

from tapehouse import Book, Order, Strategy


class MarketMaker(Strategy):
    """Quote both sides of the mid, and lean the quotes against the inventory."""

    quote_notional: float = 500.0
    half_spread_bps: float = 4.0
    skew_bps: float = 1.0
    """For each quote's worth of inventory."""
    max_inventory_quotes: float = 5.0
    requote_bps: float = 1.0
    """A quote keeps its place in the queue until it is this far from where it should be."""

    def on_start(self) -> None:
        self.book_updates = "prices"
        self.quotes: dict[int, Order] = {}

    def on_book(self, book: Book) -> None:
        if not book.spread > 0:
            self.orders.cancel_all()
            return
        mid = book.mid
        inventory = self.position.quantity * mid / self.quote_notional
        fair = mid * (1 - inventory * self.skew_bps / 1e4)
        half_spread = mid * self.half_spread_bps / 1e4
        self.quote(1, min(fair - half_spread, book.best_bid), inventory)
        self.quote(-1, max(fair + half_spread, book.best_ask), inventory)

    def quote(self, side: int, price: float, inventory: float) -> None:
        order = self.quotes.get(side)
        if order and order.is_open:
            if abs(order.terms["limit_price"] / price - 1) > self.requote_bps / 1e4:
                self.orders.modify(order, limit_price=price)
        elif side * inventory + 1 <= self.max_inventory_quotes:
            send = self.buy if side > 0 else self.sell
            self.quotes[side] = send(self.quote_notional / price, limit_price=price, post_only=True)
