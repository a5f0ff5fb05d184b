"""Timers and message channels on simulated time."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappush
from itertools import count

from tapehouse.backtest.exchange.state import NEVER
from tapehouse.trading.events import Message
from tapehouse.trading.strategy import Strategy
from tapehouse.trading.views import Clock


class Agenda:
    """Calls that are due at given times. Those of one time are made in the order in which they were added."""

    def __init__(self) -> None:
        self.due: list[tuple[int, int, Callable[[], None]]] = []
        """A heap of time, turn and call. It is never empty, which spares the replay's loop a test."""
        self._turns = count()
        self.add(NEVER, lambda: None)

    def add(self, time_ns: int, call: Callable[[], None]) -> None:
        heappush(self.due, (time_ns, next(self._turns), call))


class Switchboard:
    """One strategy's Services."""

    def __init__(
        self, strategy: Strategy, name: str, clock: Clock, agenda: Agenda, post: Callable[[Message], None]
    ) -> None:
        self.strategy, self._name, self._clock, self._agenda, self._post = strategy, name, clock, agenda, post
        self.channels: set[str] = set()
        self._timers: dict[str, Callable[[], None]] = {}

    def set_timer(self, name: str, interval_ns: int, repeats: bool) -> None:
        timers, clock, add, on_timer = self._timers, self._clock, self._agenda.add, self.strategy.on_timer

        def ring() -> None:
            if timers.get(name) is ring:  # else it was cancelled, or set again
                if repeats:
                    add(clock.now_ns + interval_ns, ring)
                on_timer(name)

        timers[name] = ring
        add(clock.now_ns + interval_ns, ring)

    def cancel_timer(self, name: str) -> None:
        self._timers.pop(name, None)

    def open_channel(self, channel: str) -> None:
        self.channels.add(channel)

    def publish(self, channel: str, body: str) -> None:
        self._post(Message(self._clock.now_ns, self._name, channel, body))
