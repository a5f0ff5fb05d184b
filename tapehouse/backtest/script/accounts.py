"""From a script's accounts, which have a wallet for each underlying, to the one wallet and the positions of a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tapehouse.backtest.script.grammar import Script
from tapehouse.core.book import ASK, BID
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument

_AMPLE_WALLET = 1e9


class Traded(NamedTuple):
    """An instrument that strategies trade."""

    instrument: Instrument
    described: Mapping[str, Any]
    account_ids: list[object]
    """Of each of them in turn, and None for one that names no account."""

    def is_on(self, account: Mapping[str, Any]) -> bool:
        return any(_may_be_same(account_id, account.get("accountId")) for account_id in self.account_ids)

    @property
    def settlement_id(self) -> object:
        side = "base" if self.instrument.market == "inverse" else "counter"
        return self.described.get(f"{side}_underlying_id")


def opening_wallet(script: Script, traded: Mapping[str, Traded]) -> float:
    """That of the underlying in which the run settles, as no fill changes another. On spot it includes the coins."""
    wallets = [
        wallet
        for account in script.masterdata.get("accounts", [])
        if any(one.is_on(account) for one in traded.values())
        for wallet in account.get("wallet", [])
    ]
    if not wallets:
        return _AMPLE_WALLET
    settlement_id = next(iter(traded.values())).settlement_id
    if settlement_id is None and len(wallets) > 1:
        raise InputError("give the instrument its underlyings' ids, to say which of the wallets it settles in.")
    balances = [float(one["marginBalance"]) for one in wallets if _may_be_same(one.get("underlyingId"), settlement_id)]
    if len(balances) != 1:
        raise InputError(
            f"a run needs one wallet of the underlying {settlement_id}, in which it settles, and the strategies' "
            f"accounts have {len(balances)}."
        )
    spot = {one.instrument.symbol for one in traded.values() if one.instrument.market == "spot"}
    coins = {symbol: quantity for symbol, quantity in opening_positions(script, traded).items() if symbol in spot}
    return balances[0] + sum(quantity * _first_mid(script, symbol) for symbol, quantity in coins.items())


def opening_positions(script: Script, traded: Mapping[str, Traded]) -> dict[str, float]:
    """By symbol. `traded` is by id."""
    positions: dict[str, float] = {}
    for account in script.masterdata.get("accounts", []):
        for one, quantity in _holdings(account, traded):
            if _may_be_same(one.account_ids[0], account.get("accountId")):
                positions[one.instrument.symbol] = quantity
            elif one.is_on(account):
                raise InputError(f"only the first strategy on {one.instrument.symbol} can start with a position in it.")
    return positions


def _holdings(account: Mapping[str, Any], traded: Mapping[str, Traded]) -> Iterator[tuple[Traded, float]]:
    """On spot, a wallet of the base coin is a position."""
    for one in traded.values():
        base_id = one.described.get("base_underlying_id") if one.instrument.market == "spot" else None
        for wallet in account.get("wallet", []):
            if base_id is not None and str(wallet.get("underlyingId")) == str(base_id):
                yield one, float(wallet["marginBalance"])
    for held in account.get("positions", []):
        if (instrument_id := str(held["instrumentId"])) in traded:
            yield traded[instrument_id], float(held["position"])


def _may_be_same(first_id: object, second_id: object) -> bool:
    return first_id is None or second_id is None or str(first_id) == str(second_id)


def _first_mid(script: Script, symbol: str) -> float:
    """The price at which the run takes on a starting position, or 0 if it never does."""
    levels: dict[int, dict[float, float]] = {BID: {}, ASK: {}}
    for step in script.statements:
        if step.verb == "update" and step.symbol.upper() == symbol.upper() and step.price:
            levels[step.side][step.price] = step.quantity
            bids, asks = ([price for price, quantity in levels[side].items() if quantity] for side in (BID, ASK))
            if bids and asks:
                return (max(bids) + min(asks)) / 2
    return 0.0
