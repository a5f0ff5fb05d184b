"""A plain replay of every trade for one linear instrument and whole sizes. It shares no code with the exchange."""

from dataclasses import dataclass, field


@dataclass(eq=False)
class Order:
    side: int
    size: int
    arrives_ms: int
    limit_price: float = 0
    stop_price: float = 0
    trail_distance: float = 0
    reduce_only: bool = False
    stop_loss: float = 0
    take_profit: float = 0
    cancels_ms: float = float("inf")
    parent: "Order | None" = None
    exits: dict = field(default_factory=dict)
    has_arrived: bool = False
    is_taking: bool = False


class Replay:
    def __init__(self, latency_ms):
        self.latency_ms, self.orders, self.position, self.price, self.fills = latency_ms, [], 0, 0, []

    def place(self, now_ms, side, size, **terms):
        order = Order(side, size, now_ms + self.latency_ms, **terms)
        price = order.limit_price or order.stop_price or self.price
        wrong_stop = order.stop_loss and side * (price - order.stop_loss) <= 0
        wrong_target = order.take_profit and side * (order.take_profit - price) <= 0
        if not (wrong_stop or wrong_target):
            self.orders.append(order)

    def cancel_all(self, now_ms):
        for order in self.orders:
            if order.parent is None:
                order.cancels_ms = min(order.cancels_ms, now_ms + self.latency_ms)

    def arrive(self, order):
        order.has_arrived = True
        if order.trail_distance:
            order.stop_price = self.price + order.side * order.trail_distance
        elif order.limit_price and not order.stop_price:
            order.is_taking = order.side * (order.limit_price - self.price) > 0

    def trade(self, time_ms, price, quantity):
        for order in self.orders:
            if not order.has_arrived and order.arrives_ms <= time_ms:
                self.arrive(order)
        self.orders = [order for order in self.orders if order.cancels_ms > time_ms]
        self.price, left = price, {1: quantity, -1: quantity}
        while order := self.next_to_fill(left):
            is_maker = bool(order.limit_price) and not order.is_taking
            size = min(order.size, left[order.side]) if order.limit_price else order.size
            if order.reduce_only:
                size = min(size, max(-order.side * self.position, 0))
            if order.limit_price:
                left[order.side] -= size
            self.fill(time_ms, order, size, order.limit_price if is_maker else price)

    def next_to_fill(self, left):
        taker, best, best_margin = None, None, -1
        for order in [order for order in self.orders if order.has_arrived]:
            if order.trail_distance:
                nearest = min if order.side > 0 else max
                order.stop_price = nearest(order.stop_price, self.price + order.side * order.trail_distance)
            if order.stop_price and order.side * (self.price - order.stop_price) >= 0:
                order.stop_price = order.trail_distance = 0
                self.arrive(order)
            if order.stop_price:
                continue
            if not order.limit_price:
                taker = taker or order
                continue
            margin = order.side * (order.limit_price - self.price)
            order.is_taking = order.is_taking and margin >= 0
            if (margin > 0 or order.is_taking) and margin > best_margin and left[order.side]:
                best, best_margin = order, margin
        if taker and best and best.side == taker.side and not best.is_taking:
            return best
        return taker or best

    def fill(self, time_ms, order, size, price):
        closed = min(size, max(-order.side * self.position, 0))
        went_flat = closed > 0 and closed == abs(self.position)
        self.position += order.side * size
        order.size -= size
        if size:
            self.fills.append((time_ms, order.side, size, price))
        ended = [order] if order.size == 0 or (order.reduce_only and order.side * self.position >= 0) else []
        if order.parent and closed:
            for sibling in order.parent.exits.values():
                sibling.size -= closed if sibling is not order else 0
                ended += [sibling] if sibling.size <= 0 else []
            ended.append(order.parent)
        if went_flat:
            ended += [other for other in self.orders if other.reduce_only and other.side == order.side]
        self.orders = [other for other in self.orders if other not in ended]
        for name, price in (("stop_price", order.stop_loss), ("limit_price", order.take_profit)):
            if price and size > closed:
                if order.exits.get(name) not in self.orders:
                    order.exits[name] = Order(-order.side, 0, time_ms, reduce_only=True, parent=order, **{name: price})
                    self.orders.append(order.exits[name])
                order.exits[name].size += size - closed
                self.arrive(order.exits[name])
