"""Timers and message channels on simulated time."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from tapehouse.trading.events import Message
from tapehouse.trading.views import Clock


class Agenda:
    """Calls that are due at given times. Those of one time are made in the order in which they were added."""

    def __init__(self) -> None:
        self.due: list[tuple[int, int, Callable[[], None]]] = []
        self._turns = count()

    def add(self, time_ns: int, call: Callable[[], None]) -> None:
        heappush(self.due, (time_ns, next(self._turns), call))

    def call_first(self) -> None:
        _, _, call = heappop(self.due)
        call()


class Switchboard:
    """One strategy's."""

    def __init__(
        self,
        origin: str,
        clock: Clock,
        agenda: Agenda,
        on_timer: Callable[[str], None],
        on_message: Callable[[Message], None],
        post: Callable[[Message], None],
    ) -> None:
        self._origin, self._clock, self._agenda, self._on_timer, self._post = origin, clock, agenda, on_timer, post
        self.on_message, self.channels = on_message, set[str]()
        self._timers: dict[str, Callable[[], None]] = {}

    def set_timer(self, name: str, interval_ns: int, repeats: bool) -> None:
        def ring() -> None:
            if self._timers.get(name) is ring:  # else it was cancelled, or set again
                if repeats:
                    self._agenda.add(self._clock.now_ns + interval_ns, ring)
                self._on_timer(name)

        self._timers[name] = ring
        self._agenda.add(self._clock.now_ns + interval_ns, ring)

    def cancel_timer(self, name: str) -> None:
        self._timers.pop(name, None)

    def open_channel(self, channel: str) -> None:
        self.channels.add(channel)

    def publish(self, channel: str, body: str) -> None:
        self._post(Message(self._clock.now_ns, self._origin, channel, body))
