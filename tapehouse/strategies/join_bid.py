"""Needs a recorded order book, or a script."""

import math

from tapehouse import Book, Strategy


class JoinBid(Strategy):
    """Keep one order at the best bid."""

    quantity: float = 2.0

    def on_book(self, book: Book) -> None:
        resting, price = self.orders.open_orders, book.best_bid
        if math.isnan(price):
            self.orders.cancel_all()
        elif not resting:
            self.buy(self.quantity, limit_price=price)
        elif resting[0].limit_price != price:
            self.orders.modify(resting[0], limit_price=price)
