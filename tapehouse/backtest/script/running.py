"""Plays a script's steps to its strategies, and has its expectations judged."""

from __future__ import annotations

import os
from collections import deque
from pathlib import Path

import numpy as np

from tapehouse.backtest.book.data import BookData
from tapehouse.backtest.book.simulation import BookSimulation
from tapehouse.backtest.event_log import EventLog
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.script.grammar import Script, Statement, read_script
from tapehouse.backtest.script.judging import Judge
from tapehouse.backtest.script.setting_up import Setup
from tapehouse.core.book import BOOK_EVENT, NS_PER_MS, BookEventKind
from tapehouse.core.errors import did_you_mean
from tapehouse.core.ledger import Records
from tapehouse.core.times import MINUTE_MS, SECOND_MS, parse_moment
from tapehouse.trading.events import Message
from tapehouse.warehouse.spans import Span

_START_MS = parse_moment("2024-01-01")
_START_NS = _START_MS * NS_PER_MS
_LAST_WAIT_NS = SECOND_MS * NS_PER_MS


class ScriptFailure(AssertionError):
    """An expectation was not met."""

    def __init__(self, path: Path, statement: Statement, happened: list[str]) -> None:
        self.line, self.expected, self.happened = statement.line, statement.text.split(maxsplit=1)[1], happened
        actual = "\n            ".join(happened)
        super().__init__(f"{path}, line {self.line}:\n  expected: {self.expected}\n  happened: {actual}")


def run_script(path: str | os.PathLike[str]) -> int:
    """Returns how many expectations were met. Raises ScriptFailure, an AssertionError, at the first that is not."""
    script = read_script(Path(path))
    setup, steps = Setup(script), _timed_steps(script)
    symbols = {instrument.symbol.upper(): instrument.symbol for instrument in setup.instruments.values()}
    for statement in script.statements:
        if statement.symbol and statement.symbol.upper() not in symbols:
            hint = did_you_mean(statement.symbol, symbols.values())
            raise script.error(statement.line, f"[masterdata] has no instrument {statement.symbol!r}. {hint}")
        statement.symbol = symbols.get(statement.symbol.upper(), "")

    times_ns = [time_ns for time_ns, _ in steps]
    deadlines_ns = deque([*times_ns, max(times_ns, default=_START_NS) + _LAST_WAIT_NS])
    judge = _play(setup, steps, deadlines_ns[-1])
    judge.advance(deadlines_ns.popleft())
    for statement in script.statements:
        if statement.advance_ms is not None:
            judge.advance(deadlines_ns.popleft())
        elif not judge.is_met(statement):
            raise ScriptFailure(script.path, statement, judge.what_happened(statement))
    return len(script.statements) - len(steps)


def _timed_steps(script: Script) -> list[tuple[int, Statement]]:
    """A step of +0 comes a nanosecond after the one before, and so keeps its order."""
    steps, nominal_ns, time_ns = [], _START_NS, _START_NS - 1
    for statement in script.statements:
        if statement.advance_ms is not None:
            nominal_ns += round(statement.advance_ms * NS_PER_MS)
            time_ns = max(nominal_ns, time_ns + 1)
            steps.append((time_ns, statement))
    return steps


def _book_events(steps: list[tuple[int, Statement]], symbol: str) -> Records:
    rows: list[tuple[object, ...]] = []
    is_known = False
    for time_ns, step in steps:
        if step.symbol == symbol and step.verb == "trade":
            rows.append((time_ns, 0, step.price, step.quantity, BookEventKind.TRADE, -step.side, True))
        elif step.symbol == symbol:
            if not is_known:
                rows.append((time_ns, 0, 0, 0, BookEventKind.SNAPSHOT, 0, False))
            rows.append((time_ns, 0, step.price, step.quantity, BookEventKind.LEVEL, step.side, True))
            is_known = True
    return np.array(rows, BOOK_EVENT)


def _play(setup: Setup, steps: list[tuple[int, Statement]], end_ns: int) -> Judge:
    events = {instrument: _book_events(steps, instrument.symbol) for instrument in setup.instruments.values()}
    data = BookData.from_events(events, Span(_START_MS, end_ns // NS_PER_MS + SECOND_MS).widened(MINUTE_MS))
    config = setup.config_for({instrument.symbol for instrument in make_plan(setup.config, data).feeds})
    simulation = BookSimulation(make_plan(config, data))
    simulation.event_log = log = EventLog(simulation)
    for time_ns, step in steps:
        if step.verb == "message":
            simulation.deliver(Message(time_ns, "script", step.name, step.body))
    simulation.start()
    simulation.play(_START_MS, end_ns // NS_PER_MS + 1)
    positions = {symbol: own.position for symbol, own in config.settings.instruments.items()}
    return Judge(log.events, positions, _START_NS)
