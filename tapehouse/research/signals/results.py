"""From decisions to what each would have paid, and to a run that can be stored."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.account import terms_of, wallet_currency
from tapehouse.backtest.exchange.state import Outcome
from tapehouse.backtest.outcome import record_of
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import ExitReason
from tapehouse.core.times import MINUTE_MS
from tapehouse.research.signals.candles import Candles
from tapehouse.research.signals.decisions import Decision, rows_by
from tapehouse.research.signals.fitted import Distribution, Figures, Statistics
from tapehouse.research.signals.pressure import pressure_after
from tapehouse.research.signals.replay import Course, Orders, replay
from tapehouse.research.signals.tables import results_table
from tapehouse.warehouse.spans import Span

_REASONS = {
    ExitReason.SL: "hard_stop",
    ExitReason.END_OF_DATA: "life_cap",
    ExitReason.END_OF_WINDOW: "life_cap",
    ExitReason.DELISTED: "life_cap",
}
_PRICE_DIGITS = 14
_NO_SHORTS = "A spot market cannot be sold short. Add --set market=linear."


@dataclass(frozen=True)
class Result:
    """Returns are fractions. `pnl` and the prices are before costs, and `net_pnl` is after all of them."""

    decision: Decision
    reason: str
    cause: str | None = None
    """Why it could not be traded, in a sentence."""
    entered: bool = False
    pnl: float = 0.0
    net_pnl: float = 0.0
    peak: float = 0.0
    held_minutes: int = 0
    entry_price: float = 0.0
    exit_price: float = 0.0
    entry_ms: int | None = None
    exit_ms: int | None = None
    truncated: bool = False
    forward_pressure: float | None = None

    def to_json(self) -> dict[str, Any]:
        return self.decision.to_json() | {name: value for name, value in vars(self).items() if name != "decision"}

    def _repr_html_(self) -> str:
        return results_table([self.to_json()]).to_html()


def statistics_of(results: Sequence[Result]) -> Statistics:
    """Truncated trades count: to leave out a coin that was delisted would hide its loss."""
    trades = [result for result in results if result.entered]

    def figures(some: list[Result]) -> Figures:
        risk_rewards = [100 * one.net_pnl / stop for one in some if (stop := one.decision.rules.hard_stop)]
        return Figures(pnl=Distribution.of([one.net_pnl for one in some]), risk_reward=Distribution.of(risk_rewards))

    by_symbol = rows_by(result.decision.call.symbol for result in trades)
    return Statistics(
        overall=figures(trades),
        by_symbol={symbol: figures([trades[row] for row in rows]) for symbol, rows in sorted(by_symbol.items())},
    )


def trade(
    decisions: Sequence[Decision], candles: Mapping[str, Candles], settings: Settings
) -> tuple[list[Result], list[Simulation]]:
    """A result for each decision, and a simulation for each settlement currency."""
    results: dict[int, Result] = {}
    rows_of: dict[Orders, list[int]] = {}
    for symbol, rows in rows_by(decision.call.symbol for decision in decisions).items():
        if feed := candles[symbol].feed:
            some = [decisions[row] for row in rows]
            rows_of[_orders(Course(feed, [decision.call for decision in some]), some)] = rows
        else:
            results |= {
                row: Result(decisions[row], "no_data", candles[symbol].cause(decisions[row].call)) for row in rows
            }
    simulations = []
    for wallet in _by_wallet(list(rows_of), settings):
        simulation = replay(wallet, settings)
        simulations += [simulation] if simulation else []
        counts = simulation.exchange.state.outcomes if simulation else [0] * len(Outcome)
        rejections = [one.name.lower() for one in Outcome if one > Outcome.UNFILLED_AT_END and counts[one]]
        for orders in wallet:
            some = [decisions[row] for row in rows_of[orders]]
            own = _results(orders, some, candles[some[0].call.symbol], settings, rejections)
            results.update(zip(rows_of[orders], own, strict=True))
    return [results[row] for row in range(len(decisions))], simulations


def _orders(course: Course, decisions: list[Decision]) -> Orders:
    terms = [decision.rules.exit_terms() for decision in decisions]
    names = dict.fromkeys(name for own in terms for name in own)
    columns = {name: np.array([own.get(name) for own in terms], float) for name in names}
    orders = Orders(course, np.array([decision.side for decision in decisions]), columns)
    orders.features["feature_pressure"] = np.array([decision.pressure for decision in decisions], float)
    orders.features["feature_channel"] = np.array([decision.call.channel or None for decision in decisions], object)
    orders.features["feature_action"] = np.array([decision.action for decision in decisions], object)
    return orders


def _by_wallet(all_orders: list[Orders], settings: Settings) -> list[list[Orders]]:
    """The busiest first."""
    wallets: list[dict[Orders, Instrument]] = []
    for orders in sorted(all_orders, key=lambda orders: -len(orders.side)):
        instrument = terms_of(orders.course.feed, settings, Span(0, 0)).instrument
        for wallet in wallets:
            with suppress(InputError):
                wallet_currency([*wallet.values(), instrument])
                wallet[orders] = instrument
                break
        else:
            wallets.append({orders: instrument})
    return [list(wallet) for wallet in wallets]


def _results(
    orders: Orders, decisions: list[Decision], candles: Candles, settings: Settings, rejections: list[str]
) -> Iterator[Result]:
    course, outcomes, was_sent = orders.course, orders.outcomes, orders.course.can_trade(orders.side, settings)
    forward = np.full(len(decisions), np.nan)
    for window, rows in rows_by(decision.rules.cascade_window_minutes for decision in decisions).items():
        entered = np.array(rows)[outcomes["entered"][rows]]
        forward[entered] = pressure_after(
            course.feed.minutes, outcomes["entry_ms"][entered], course.side[entered], window
        )
    for row, (decision, values) in enumerate(zip(decisions, outcomes.tolist(), strict=True)):
        outcome = dict(zip(outcomes.dtype.names or (), values, strict=True))
        if not course.has_data[row]:
            yield Result(decision, "no_data", candles.cause(decision.call))
        elif not was_sent[row]:
            yield Result(decision, "rejected", _NO_SHORTS)
        elif outcome["entered"]:
            reason = ExitReason(outcome.pop("exit_reason"))
            for name in ("entry_price", "exit_price"):  # taking slippage out leaves noise in the last digits
                outcome[name] = float(f"{outcome[name]:.{_PRICE_DIGITS}g}")
            yield Result(
                decision,
                _REASONS.get(reason, reason.name.lower()),
                held_minutes=outcome["exit_ms"] // MINUTE_MS - outcome["entry_ms"] // MINUTE_MS,
                forward_pressure=None if math.isnan(forward[row]) else float(forward[row]),
                **outcome,
            )
        elif rejections and _was_reached(orders, row):
            yield Result(decision, "rejected", f"The exchange refused the entry: {' or '.join(rejections)}.")
        else:
            yield Result(decision, "no_entry", truncated=outcome["truncated"])


def _was_reached(orders: Orders, row: int) -> bool:
    course = orders.course
    window = course.feed.minutes.between(course.start_ms[row], orders.expiry_ms[row])
    return not ((window.high < course.zone_low[row]) | (window.low > course.zone_high[row])).all()


def run_of(
    simulation: Simulation,
    results: Sequence[Result],
    dropped: Sequence[Decision],
    name: str,
    notes: Sequence[str],
    sources: Mapping[str, str],
) -> BacktestResult:
    """It counts the signals that never reached the exchange."""
    record = record_of(simulation)
    not_traded = dict(record.notes.not_traded)
    causes = [decision.dropped for decision in dropped] + [one.reason for one in results if one.reason == "no_data"]
    causes += ["side_not_allowed" for one in results if one.cause == _NO_SHORTS]
    not_traded |= {str(cause): len(rows) for cause, rows in rows_by(causes).items()}
    # No trade is held across a gap, and the days between signals are not holes in the data.
    run_notes = replace(record.notes, not_traded=not_traded, gaps=(), assumptions=[*notes, *record.notes.assumptions])
    config = {**record.config, "name": name}
    return BacktestResult(replace(record, config=config, sources=sources, notes=run_notes))
