"""From a script's [masterdata] and [strategies] to instruments and a run's config."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tapehouse.backtest.config import RunConfig, validated
from tapehouse.backtest.programs import Program, load_program
from tapehouse.backtest.script.grammar import Script
from tapehouse.core.errors import InputError, TapehouseError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.formats.cryptostruct import read_instrument

LATENCY_US = 10_000
_AMPLE_WALLET = 1e9
_STRATEGY_KEYS = ("strategyName", "strategyFile", "instanceName", "parameters", "settings")
_LIMITS = {"maxOrderCount": "max_order_count", "maxPosition": "max_position"}


class Setup:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._settings: dict[str, Any] = {"wallet": _AMPLE_WALLET}
        self._own_settings: dict[str, dict[str, Any]] = {}
        self.instruments: dict[str, Instrument] = {}
        """By id."""
        try:
            self._read_masterdata(script.masterdata)
            strategies = [self._strategy(described) for described in script.strategies]
        except TapehouseError as error:
            raise InputError(f"{script.path}: {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError, StopIteration) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{script.path}: [masterdata] or [strategies] cannot be read: {cause}.") from None
        settings = self._settings | {"book": True, "latency_us": LATENCY_US}
        self.config = validated(RunConfig, {"settings": settings, "strategies": strategies})

    def config_for(self, symbols: set[str]) -> RunConfig:
        """With the settings of the instruments that the strategies turn out to use."""
        own = {symbol: settings for symbol, settings in self._own_settings.items() if symbol in symbols}
        settings = self.config.settings.model_dump(exclude_unset=True) | {"instruments": own}
        return validated(RunConfig, {"settings": settings, "strategies": self.config.strategies})

    def _read_masterdata(self, masterdata: dict[str, Any]) -> None:
        for described in masterdata["instruments"]:
            instrument = read_instrument(described, masterdata.get("underlyings", [])).instrument
            self.instruments[str(described["id"])] = replace(instrument, exchange="script")
            self._own_settings[instrument.symbol] = {"queue_model": described.get("timePrioHeuristic")}
        if not self.instruments:
            raise InputError("[masterdata] lists no instruments.")
        accounts = masterdata.get("accounts", [])
        balances = [wallet["marginBalance"] for account in accounts for wallet in account.get("wallet", [])]
        if len(balances) > 1:
            raise InputError(f"a run has one wallet, and the accounts have {len(balances)}.")
        self._settings["wallet"] = next(iter(balances), _AMPLE_WALLET)
        for held in (position for account in accounts for position in account.get("positions", [])):
            self._own_settings[self._symbol(held["instrumentId"])]["position"] = held["position"]

    def _symbol(self, instrument_id: object) -> str:
        if str(instrument_id) not in self.instruments:
            raise InputError(f"[masterdata] has no instrument with the id {instrument_id}.")
        return self.instruments[str(instrument_id)].symbol

    def _strategy(self, described: dict[str, Any]) -> dict[str, Any]:
        """Its own symbol is its first instrument parameter with an account. One that it declares gets the symbol."""
        described = {**described.pop("strategyConfig", {}), **described}
        for key in described.keys() - _STRATEGY_KEYS:
            raise InputError(f"a strategy has no {key!r}. {did_you_mean(key, _STRATEGY_KEYS)}")
        self._settings |= described.get("settings", {})
        program, params = self._program(described), dict(described.get("parameters", {}))
        markets = {name: value for name, value in params.items() if isinstance(value, dict) and "id" in value}
        for name, market in markets.items():
            params[name] = self._symbol(market["id"])
            self._own_settings[params[name]] |= {ours: market[key] for key, ours in _LIMITS.items() if key in market}
        own = min(markets, key=lambda name: "accountId" not in markets[name], default="")
        symbol = params[own] if markets else next(iter(self.instruments.values())).symbol
        params = {name: value for name, value in params.items() if name in program.parameters or name not in markets}
        return {"strategy": program, "name": described.get("instanceName"), "symbols": [symbol], "params": params}

    def _program(self, described: dict[str, Any]) -> Program:
        name = described["strategyName"]
        if file := described.get("strategyFile"):
            return load_program(f"{self._script.path.parent / file}:{name}")
        return load_program(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
