"""Needs a recorded order book, or a script."""

from tapehouse.trading.book_view import Book
from tapehouse.trading.strategy import Strategy


class JoinBid(Strategy):
    """Keep one order at the best bid."""

    quantity: float = 2.0

    def on_book(self, book: Book) -> None:
        resting = self.orders.open_orders
        if not book.bids(1):
            self.orders.cancel_all()
        elif not resting:
            self.buy(self.quantity, limit_price=book.best_bid)
        elif resting[0].limit_price != book.best_bid:
            self.orders.modify(resting[0], limit_price=book.best_bid)
