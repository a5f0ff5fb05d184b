"""From a script's [masterdata] and [strategies] to instruments and a run's config."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tapehouse.backtest.config import RunConfig, validated
from tapehouse.backtest.programs import Program, load_program
from tapehouse.backtest.script.accounts import Traded, opening_positions, opening_wallet
from tapehouse.backtest.script.grammar import Script
from tapehouse.core.errors import InputError, TapehouseError, did_you_mean
from tapehouse.core.instrument import Instrument
from tapehouse.warehouse.formats.cryptostruct import read_instrument

_LATENCY_US = 10_000
_STRATEGY_KEYS = ("strategyName", "strategyFile", "instanceName", "parameters", "settings")
_LIMITS = {"maxOrderCount": "max_order_count", "maxPosition": "max_position"}


class Setup:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._settings: dict[str, Any] = {}
        self._own_settings: dict[str, dict[str, Any]] = {}
        self.instruments: dict[str, Instrument] = {}
        """By id."""
        self._described: dict[str, dict[str, Any]] = {}
        self._traded: dict[str, Traded] = {}
        try:
            self._read_instruments(script.masterdata)
            strategies = [self._strategy(described) for described in script.strategies]
            self._read_accounts()
        except TapehouseError as error:
            raise InputError(f"{script.path}: {error}") from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{script.path}: [masterdata] or [strategies] cannot be read: {cause}.") from None
        settings = self._settings | {"book": True, "latency_us": _LATENCY_US}
        self.config = validated(RunConfig, {"settings": settings, "strategies": strategies})

    def config_for(self, symbols: set[str]) -> RunConfig:
        """With the settings of the instruments that the strategies turn out to use."""
        own = {symbol: settings for symbol, settings in self._own_settings.items() if symbol in symbols}
        settings = self.config.settings.model_dump(exclude_unset=True) | {"instruments": own}
        return validated(RunConfig, {"settings": settings, "strategies": self.config.strategies})

    def _read_instruments(self, masterdata: dict[str, Any]) -> None:
        for described in masterdata["instruments"]:
            instrument = read_instrument(described, masterdata.get("underlyings", [])).instrument
            self.instruments[str(described["id"])] = replace(instrument, exchange="script")
            self._described[str(described["id"])] = described
            self._own_settings[instrument.symbol] = {"queue_model": described.get("timePrioHeuristic")}
        if not self.instruments:
            raise InputError("[masterdata] lists no instruments.")

    def _read_accounts(self) -> None:
        for account in self._script.masterdata.get("accounts", []):
            for held in account.get("positions", []):
                self._symbol(held["instrumentId"])
        self._settings.setdefault("wallet", opening_wallet(self._script, self._traded))
        for symbol, position in opening_positions(self._script, self._traded).items():
            self._own_settings[symbol]["position"] = position

    def _note_traded(self, market: dict[str, Any]) -> None:
        key = str(market["id"])
        traded = self._traded.setdefault(key, Traded(self.instruments[key], self._described[key], []))
        traded.account_ids.append(market.get("accountId"))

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
        traded = [market for market in markets.values() if "accountId" in market]
        traded = traded or list(markets.values())[:1] or [{"id": next(iter(self.instruments))}]
        for market in traded:
            self._note_traded(market)
        symbol = self._symbol(traded[0]["id"])
        params = {name: value for name, value in params.items() if name in program.parameters or name not in markets}
        return {"strategy": program, "name": described.get("instanceName"), "symbols": [symbol], "params": params}

    def _program(self, described: dict[str, Any]) -> Program:
        name = described["strategyName"]
        if file := described.get("strategyFile"):
            return load_program(f"{self._script.path.parent / file}:{name}")
        return load_program(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
