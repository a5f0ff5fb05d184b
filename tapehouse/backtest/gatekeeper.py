"""Puts each entry before the run's EntryGate, and shows the gate the account."""

from __future__ import annotations

from collections import Counter
from typing import Any

from tapehouse.backtest.order_manager import Link, MockOrderManager
from tapehouse.backtest.own_features import prefixed
from tapehouse.core.ledger import Records
from tapehouse.trading.entry_gate import Entry, EntryGate
from tapehouse.trading.orders import Order


class _RefusedOrder(Order):
    """It never reached the exchange, so it has no id."""

    __slots__ = ("_reason",)
    status = "rejected"
    filled_quantity = 0.0

    def __init__(self, side: int, terms: dict[str, Any], is_signal: bool, reason: str) -> None:
        super().__init__(0, side, terms, is_signal)
        self._reason = reason

    @property
    def reason(self) -> str:
        return self._reason


class Gatekeeper:
    """It is the gate's Account too: as it will stand once the entries already accepted have filled."""

    def __init__(self, gate: EntryGate, link: Link) -> None:
        self._gate, self._link = gate, link
        self.refusals: Counter[str] = Counter()
        self.equity, self.open_notional, self.open_trades = 0.0, 0.0, 0

    @property
    def closed_trades(self) -> Records:
        return self._link.exchange.trades

    def review(self, manager: MockOrderManager, side: int, terms: dict[str, Any], is_signal: bool) -> Order | None:
        """Resize an entry in `terms`, or give the refused order that stands in its place."""
        link = self._link
        link.sync()
        leg, overlaps = link.state.legs[manager.leg], link.state.rules.overlaps
        held = 0.0 if overlaps else side * manager.position.quantity
        price = terms.get("limit_price") or terms.get("stop_price") or manager.market.price
        quantity = terms.get("quantity")
        if contracts := terms.get("contracts"):
            quantity = contracts * manager.instrument.contract_size / (price if manager.market.is_inverse else 1)
        only_reduces = "reduce_only" in terms or not (leg.may_buy if side > 0 else leg.may_sell)
        if not side or only_reduces or (held > 0 if is_signal else (quantity or float("inf")) <= -held):
            return None

        self._count_exposure(manager, side, is_signal)
        stop_pct = terms.get("stop_pct") or terms.get("hard_stop_pct") or terms.get("trailing_pct")
        stop_price = terms.get("stop_loss") or _level(price, -side, stop_pct)
        target_price = terms.get("take_profit") or _level(price, side, terms.get("target_pct"))
        features = {prefixed(name): value for name, value in terms.get("features", {}).items()}
        entry = Entry(manager.leg, link.clock.now_ms, side, price, quantity, stop_price, target_price, features)
        verdict = self._gate.review(entry, self)
        if verdict.refusal:
            self.refusals[verdict.refusal] += 1
            order = _RefusedOrder(side, terms, is_signal, verdict.refusal)
            if manager.on_order:
                link.news.append((manager.on_order, order))
            if held < 0:
                manager.place(0, {}, is_signal=True)
            return order
        if verdict.quantity is not None:
            terms.pop("contracts", None)
            terms["quantity"] = verdict.quantity + (0.0 if is_signal else max(-held, 0.0))
        return None

    def _count_exposure(self, asking: MockOrderManager, side: int, is_signal: bool) -> None:
        """Leaves out what this order would close or replace, and the trade that it would add to."""
        x = self._link.state
        self.equity, self.open_notional, self.open_trades = x.equity, x.open_notional, x.position_pool.open
        if not x.rules.overlaps:
            for position in asking.held_positions():
                self.open_trades -= 1
                if position.side != side:
                    self.open_notional -= position.size * _unit_notional(asking)
        opening = set()
        for waiting, manager in ((order, one) for one in self._link.managers for order in one.open_orders):
            is_replaced = manager is asking and is_signal and not x.rules.overlaps
            if is_replaced or not waiting.side or "reduce_only" in waiting.terms:
                continue
            coin_notional = 1.0 if manager.market.is_inverse else manager.market.price
            unsized = x.equity * x.legs[manager.leg].share
            self.open_notional += (
                (waiting.quantity - waiting.filled_quantity) * coin_notional if waiting.quantity else unsized
            )
            if x.rules.overlaps or (manager.position.is_flat and manager.owner != asking.owner):
                opening.add(waiting.id if x.rules.overlaps else manager.owner)
        self.open_trades += len(opening)


def _level(price: float, direction: int, pct: float | None) -> float | None:
    return price * (1 + direction * pct / 100) if pct else None


def _unit_notional(manager: MockOrderManager) -> float:
    return 1 / manager.market.price if manager.market.is_inverse else manager.market.price
