"""Holds what a script's strategies did against its expectations, step by step."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from operator import attrgetter

from tapehouse.backtest.event_log import Event
from tapehouse.backtest.script.grammar import Statement
from tapehouse.core.book import NS_PER_MS

_EVENT_OF = {"order-place": "place", "order-cancel": "cancel", "order-modify": "modify", "fill": "fill"}
_SIDE_NAMES = {"buy": "BID", "sell": "ASK"}


class Judge:
    def __init__(self, events: Iterable[Event], positions: dict[str, float], start_ns: int) -> None:
        self._coming = deque(sorted(events, key=attrgetter("time_ns")))
        self._positions, self._start_ns = positions, start_ns
        self._of_this_step: list[Event] = []
        self._unmatched: list[Event] = []
        self._order_ids: dict[str, int | None] = {}

    def advance(self, deadline_ns: int) -> None:
        self._of_this_step = []
        while self._coming and self._coming[0].time_ns < deadline_ns:
            event = self._coming.popleft()
            self._of_this_step.append(event)
            if event.event in _EVENT_OF.values():
                self._unmatched.append(event)
            if event.event == "fill":
                change = (event.quantity or 0) * (1 if event.side == "buy" else -1)
                self._positions[event.instrument] = self._positions.get(event.instrument, 0) + change

    def is_met(self, expected: Statement) -> bool:
        if expected.verb == "nothing":
            return not any(event in self._unmatched for event in self._of_this_step)
        if expected.verb == "position":
            return _is_same(self._positions.get(expected.symbol, 0), expected.quantity)
        related = [event for event in self._unmatched if self._is_about(event, expected)]
        matches = [event for event in related if _has_terms(event, expected)][:1]
        if not matches and expected.verb == "fill":
            matches = related if _is_same(sum(event.quantity or 0 for event in related), expected.quantity) else []
        for event in matches:
            self._unmatched.remove(event)
            self._order_ids[expected.name] = event.order
        return bool(matches)

    def _is_about(self, event: Event, expected: Statement) -> bool:
        if expected.verb == "order-place":
            is_alike = event.instrument == expected.symbol and event.side == ("buy" if expected.side > 0 else "sell")
        else:
            is_alike = event.order == self._order_ids[expected.name]
        return is_alike and event.event == _EVENT_OF[expected.verb]

    def what_happened(self, expected: Statement) -> list[str]:
        if expected.verb == "position":
            return [f"position {expected.symbol} {self._positions.get(expected.symbol, 0):.12g}"]
        if happened := [self._describe(event) for event in self._of_this_step]:
            return happened
        return ["nothing in time", *(f"later, {self._describe(event)}" for event in list(self._coming)[:1])]

    def _describe(self, event: Event) -> str:
        verb = next((verb for verb, name in _EVENT_OF.items() if name == event.event), event.event)
        name = next((name for name, order in self._order_ids.items() if name and order == event.order), "")
        numbers = (f"{number:.12g}" if number else "MARKET" for number in (event.quantity, event.price))
        words = verb, name, event.instrument, _SIDE_NAMES.get(event.side or ""), *numbers, event.reason
        return f"{' '.join(filter(None, words))} at {(event.time_ns - self._start_ns) / NS_PER_MS:g} ms"


def _has_terms(event: Event, expected: Statement) -> bool:
    if expected.verb == "order-cancel":
        return True
    has_price = expected.verb == "fill" or _is_same(event.price or 0, expected.price or 0)
    return has_price and _is_same(event.quantity or 0, expected.quantity)


def _is_same(actual: float, expected: float) -> bool:
    return math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
