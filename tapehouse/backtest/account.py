"""The account that a run trades: each instrument's terms under the settings, its funding, and the wallet."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tapehouse.backtest.data import Feed
from tapehouse.backtest.settings import DEFAULT_FUNDING_RATE, DEFAULT_LEVERAGE, DEFAULT_MAINTENANCE_RATE, Settings
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import QUANTO, Instrument, MarginTier
from tapehouse.core.market import Readings
from tapehouse.core.times import HOUR_MS, MINUTE_MS, bucket_start
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES
from tapehouse.warehouse.spans import Span, subtract


@dataclass(frozen=True)
class Terms:
    """One instrument as it is traded in a run."""

    feed: Feed
    instrument: Instrument
    funding: Readings
    has_flat_funding: bool


def terms_of(feed: Feed, settings: Settings, span: Span) -> Terms:
    listed = instrument = feed.instrument
    market = settings.market or listed.market
    if listed.settlement == QUANTO and not settings.market:
        raise InputError(
            f"{listed} is a quanto contract, whose PnL also moves with bitcoin, and that is not simulated. "
            "To trade its prices as a linear contract, set market=linear."
        )
    if (market == "inverse") != (listed.market == "inverse") or listed.settlement == QUANTO:
        # Its lots and its wallet are in the other kind of unit.
        instrument = replace(listed, settlement="", lot_size=0, min_quantity=0, contract_size=1, margin_tiers=())
    tiers = tuple(sorted(settings.margin_tiers.get(listed.symbol, ())))
    if not tiers and settings.maintenance_margin_rate is not None:
        tiers = (MarginTier(0, settings.maintenance_margin_rate),)
    tiers = tiers or instrument.margin_tiers or (MarginTier(0, DEFAULT_MAINTENANCE_RATE),)
    rules = {name: getattr(settings, name) for name in ("tick_size", "lot_size", "min_notional", "contract_size")}
    instrument = replace(
        instrument,
        market=market,
        is_perpetual=market != "spot" and (listed.is_perpetual or listed.market == "spot"),
        margin_tiers=(MarginTier(0, 0),) if market == "spot" else tiers,
        **{name: value for name, value in rules.items() if value is not None},
    )
    return Terms(feed, instrument, *_funding(feed, instrument, settings, span))


def _funding(feed: Feed, instrument: Instrument, settings: Settings, span: Span) -> tuple[Readings, bool]:
    """The recorded settlements, and flat ones wherever none are recorded."""
    time_ms, rates, flat_spans = [np.empty(0, np.int64)], [np.empty(0)], []
    may_be_funded = instrument.is_perpetual or (
        instrument.market != "spot" and instrument.exchange not in EXCHANGE_NAMES
    )
    if may_be_funded and settings.funding_rate is not None:
        flat_spans = [span]
    elif may_be_funded:
        if feed.funding is not None:
            # A record may be stamped a few milliseconds after the settlement.
            time_ms.append(bucket_start(feed.funding.time_ms, MINUTE_MS))
            rates.append(feed.funding.value)
        flat_spans = subtract(span, feed.funding_spans) if instrument.is_perpetual else []

    flat_rate = settings.funding_rate
    if flat_rate is None:
        flat_rate = DEFAULT_FUNDING_RATE * settings.funding_interval_hours / 8
    interval_ms, has_flat = settings.funding_interval_hours * HOUR_MS, False
    for flat in flat_spans if flat_rate else ():
        flat_ms = np.arange(-(-flat.start_ms // interval_ms) * interval_ms, flat.end_ms, interval_ms)
        flat_ms = flat_ms[~np.isin(flat_ms, np.concatenate(time_ms))]
        time_ms.append(flat_ms)
        rates.append(np.full(len(flat_ms), flat_rate))
        has_flat |= len(flat_ms) > 0
    all_ms = np.concatenate(time_ms)
    order = np.argsort(all_ms, kind="stable")
    order = order[slice(*all_ms[order].searchsorted(span))]
    return Readings(all_ms[order], np.concatenate(rates)[order] * settings.funding_multiplier), has_flat


def wallet_currency(instruments: Iterable[Instrument]) -> str:
    """Empty where it is the quote currency and has no known name."""
    holders: dict[str, Instrument] = {}
    for instrument in instruments:
        unknown = f"the coin of {instrument.symbol}" if instrument.market == "inverse" else ""
        holders.setdefault(instrument.settlement or unknown, instrument)
    if len(holders) > 1 and "" in holders and all(one.market != "inverse" for one in holders.values()):
        del holders[""]
    if len(holders) > 1:
        wallets = " and ".join(f"{one} settles in {name or 'quote currency'}" for name, one in holders.items())
        raise InputError(f"A run has one wallet, but {wallets}. Run each currency on its own.")
    return next(iter(holders))


def leverage_of(instruments: Sequence[Instrument], settings: Settings) -> float:
    spot = next((instrument for instrument in instruments if instrument.market == "spot"), None)
    leverage = settings.leverage or (1.0 if spot else DEFAULT_LEVERAGE)
    if spot and leverage > 1:
        raise InputError(f"{spot} is spot, which cannot borrow. Leave leverage at 1, or set market=linear.")
    if settings.size_pct > 100 * leverage:
        raise InputError(f"size_pct {settings.size_pct:g} is more than a leverage of {leverage:g} allows.")
    return leverage
