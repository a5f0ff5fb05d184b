"""From a finished simulation to the record that is measured, stored and reported."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.analytics.record import Gap, Leg, RunNotes, RunRecord
from tapehouse.backtest.exchange.state import Outcome
from tapehouse.backtest.plan import Plan
from tapehouse.backtest.programs import sources_of
from tapehouse.backtest.settings import DEFAULT_FUNDING_RATE
from tapehouse.backtest.simulation import Simulation
from tapehouse.core.instrument import Instrument
from tapehouse.core.ledger import ExitReason, Ledger, PriceSource
from tapehouse.core.market import Bars
from tapehouse.core.terminal import jsonable
from tapehouse.core.times import MINUTE_MS, format_day, format_time
from tapehouse.trading.orderflow_settings import FEATURE_NAMES
from tapehouse.warehouse.spans import Span

_OPTIMISTIC = {
    ("limit_fill", "touch"): "A touch fills a limit order, as if it were first in the queue.",
    ("market_fill", "close"): "Market orders fill at the close that prompted them.",
    ("stop_fill", "trigger"): "A stop fills at its trigger even where the price jumps past it.",
    ("zone_entry", "candle"): "Zone entries are priced from the finished candle, which no order could get.",
    ("volume_cap", False): "Limit orders fill in full, however little traded.",
    ("liquidation", False): "Liquidation is off.",
    ("overlap", True): "Each signal is its own trade, sized from the starting balance, with no margin limit or "
    "liquidation: read the trades, not the equity.",
}


def ledger_of(simulation: Simulation) -> Ledger:
    exchange, start_ms = simulation.exchange, simulation.plan.span.start_ms
    minutes = [terms.feed.minutes.between(start_ms, exchange.state.minute_ms) for terms in simulation.markets.values()]
    returns = [float(bars.close[-1] / bars.open[0] - 1) for bars in minutes if len(bars)]
    return exchange.ledger(sum(returns) / max(len(returns), 1))


def record_of(simulation: Simulation) -> RunRecord:
    plan, ledger = simulation.plan, ledger_of(simulation)
    feeds = {terms.instrument: terms.feed for terms in simulation.markets.values()}

    def minutes(instrument: Instrument) -> Bars:
        return feeds[instrument].minutes.between(*plan.span)

    return RunRecord(
        ledger,
        legs_of(simulation),
        simulation.currency,
        stored_config(plan),
        sources_of(entry.program for entry in plan.entries),
        _notes(simulation, ledger),
        lambda: _fingerprint(simulation),
        lambda: _journal_features(simulation, ledger),
        minutes,
    )


def legs_of(simulation: Simulation) -> list[Leg]:
    return [
        Leg(leg.entry.name, manager.instrument, leg.entry.config.timeframe)
        for leg, manager in zip(simulation.legs, simulation.link.managers, strict=True)
    ]


def stored_config(plan: Plan) -> dict[str, Any]:
    """With patterns, defaults and open dates resolved, so that it means the same when more data is held."""
    config, strategies = plan.config, []
    for entry in plan.entries:
        resolved = {
            "strategy": entry.program.reference or f"<{entry.program.name}>",
            "name": entry.name,
            "symbols": [instrument.symbol for instrument in entry.instruments],
            "params": {name: value for name, value in entry.params.items() if value is not None},
        }
        if len(exchanges := {instrument.exchange for instrument in entry.instruments}) == 1:
            resolved["exchange"] = exchanges.pop()
        strategies.append(entry.config.model_dump(exclude={"strategy"}, exclude_none=True) | resolved)
    stored = config.model_dump(exclude={"strategies", "sweep"}, exclude_none=True)
    stored.setdefault("start", format_time(plan.span.start_ms))
    stored.setdefault("end", format_time(plan.span.end_ms))
    return {name: jsonable(value) for name, value in (stored | {"strategies": strategies}).items()}


def _fingerprint(simulation: Simulation) -> dict[str, str]:
    plan, digests = simulation.plan, dict(simulation.gate.fingerprint if simulation.gate else {})
    for name in plan.settings.message_inputs:
        digests[f"the messages of {Path(name).name}"] = hashlib.sha256(Path(name).read_bytes()).hexdigest()
    for listed, feed in plan.feeds.items():
        from_ms = min(entry.histories[listed].from_ms for entry in plan.entries if listed in entry.histories)
        digests |= feed.fingerprint(Span(from_ms or plan.span.start_ms, plan.span.end_ms))
    for entry in plan.entries:
        if entry.program.sql:
            digests |= entry.program.sql.fingerprint(plan.span.end_ms, plan.data.warehouse)
    return digests


def _journal_features(simulation: Simulation, ledger: Ledger) -> Mapping[str, NDArray[Any]]:
    trades = ledger.trades
    features: dict[str, NDArray[Any]] = {name: np.full(len(trades), np.nan) for name in FEATURE_NAMES}
    features["regime"] = np.zeros(len(trades), np.int64)
    histories = {leg.history.instrument: leg.history for leg in simulation.legs}
    for listed, history in histories.items():
        legs = [index for index, leg in enumerate(simulation.legs) if leg.history.instrument == listed]
        if len(rows := np.flatnonzero(np.isin(trades["leg"], legs))):
            for name, values in history.features_at(trades["decision_ms"][rows]).items():
                features[name][rows] = values
    return features | simulation.link.own_features.columns(trades["tag"])


def _notes(simulation: Simulation, ledger: Ledger) -> RunNotes:
    x, plan, gate = simulation.exchange.state, simulation.plan, simulation.gate
    not_traded = Counter({one.name.lower(): x.outcomes[one] for one in Outcome if one > Outcome.POSITION_CLOSED})
    not_traded.update(simulation.gatekeeper.refusals if simulation.gatekeeper else {})
    first_day, last_day = format_day(plan.span.start_ms), plan.config.end or format_day(plan.span.end_ms - 1)
    first_day = plan.config.start or first_day
    unpublished = {
        str(listed): [day for day in feed.unpublished_days if first_day[: len(day)] <= day <= last_day]
        for listed, feed in plan.feeds.items()
    }
    return RunNotes(
        dict(+not_traded),
        None if x.end_reason == ExitReason.END_OF_DATA else ExitReason(x.end_reason).name.lower(),
        list(_gaps(simulation, ledger)),
        {name: days for name, days in unpublished.items() if days},
        list(
            dict.fromkeys(
                [
                    *plan.assumptions,
                    *_assumptions(simulation, ledger),
                    *simulation.notes,
                    *(gate.assumptions if gate else ()),
                ]
            )
        ),
    )


def _gaps(simulation: Simulation, ledger: Ledger) -> Iterator[Gap]:
    for listed, feed in simulation.plan.feeds.items():
        time_ms = feed.minutes.between(*simulation.plan.span).time_ms
        if not len(time_ms) or time_ms[-1] - time_ms[0] == (len(time_ms) - 1) * MINUTE_MS:
            continue
        legs = [index for index, leg in enumerate(simulation.legs) if leg.history.instrument == listed]
        owners = np.array([manager.owner for manager in simulation.link.managers])
        fills = ledger.fills[np.isin(ledger.fills["leg"], legs)]
        for before in np.flatnonzero(np.diff(time_ms) > feed.bar_ms):
            start_ms = int(time_ms[before]) + MINUTE_MS
            earlier = fills[fills["time_ms"] <= start_ms]
            held = dict(zip(owners[earlier["leg"]].tolist(), earlier["position"].tolist(), strict=True))
            yield Gap(listed.exchange, listed.symbol, start_ms, int(time_ms[before + 1]), sum(held.values()))


def _assumptions(simulation: Simulation, ledger: Ledger) -> Iterator[str]:
    settings, markets = simulation.plan.settings, simulation.markets.values()
    if unruled := [terms.instrument for terms in markets if not terms.instrument.has_rules]:
        yield f"The tick, lot and minimum size of {_listed(unruled)} are not known, so orders were not rounded."
    if flat := [terms.instrument for terms in markets if terms.has_flat_funding]:
        if settings.funding_rate is None:
            yield f"Where no funding of {_listed(flat)} is held, it is a flat {DEFAULT_FUNDING_RATE:.2%} every 8 hours."
        else:
            yield f"Funding is a flat {100 * settings.funding_rate:g}% every {settings.funding_interval_hours} hours."
    if coarse := [terms.instrument for terms in markets if terms.feed.bar_ms > MINUTE_MS]:
        yield f"The candles of {_listed(coarse)} are longer than a minute: all that fills in one is dated at its open."
    for (name, value), sentence in _OPTIMISTIC.items():
        if getattr(settings, name) == value:
            yield sentence
    if (settings.latency_ms or settings.market_fill == "flow") and (ledger.fills["source"] == PriceSource.BAR).any():
        yield "Where no trades are held, latency counts only in whole minutes and market orders pay flat slippage."
    for entry in simulation.plan.entries:
        if (python := entry.program.python) and not entry.program.is_called and not python.overrides("signals"):
            yield f"{entry.name} has no method that a run calls, such as on_bar(self, bar), scan or signals."
    for leg in simulation.legs:
        if leg.is_own and not leg.rows and len(leg.bars) <= leg.entry.warmup_bars:
            yield f"{leg.entry.name} never traded {leg.history.instrument}: its warm-up needs more bars than are held."
        elif leg.is_own and leg.rows.start and leg.rows and leg.bars.time_ms[leg.rows.start - 1] >= leg.window.start_ms:
            first = format_time(leg.bars.time_ms[leg.rows.start])
            yield f"{leg.entry.name} on {leg.history.instrument} starts at {first}: the bars before were its warm-up."


def _listed(instruments: list[Instrument], most: int = 3) -> str:
    rest = f" and {len(instruments) - most} more" if len(instruments) > most else ""
    return ", ".join(map(str, instruments[:most])) + rest
