"""The Python API of a backtest."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.config import RunConfig, load_config, nested, validated
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.outcome import record_of
from tapehouse.backtest.outputs import Outputs
from tapehouse.backtest.plan import make_plan
from tapehouse.backtest.programs import Source
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.simulation import new_simulation
from tapehouse.core.errors import InputError
from tapehouse.core.times import Moment

if TYPE_CHECKING:
    from tapehouse.warehouse.warehouse import Warehouse


class BacktestEngine:
    """Runs strategies on a warehouse, or on `bars`, `trades` and `funding` given as data frames, here or to `run`.

    A run on a warehouse first downloads the days that it lacks, unless `offline`, and is stored there.
    """

    def __init__(
        self,
        warehouse: Warehouse | str | os.PathLike[str] | None = None,
        *,
        bars: Any = None,
        trades: Any = None,
        funding: Any = None,
        offline: bool = False,
        base_url: str | None = None,
        event_log: str | Path | None = None,
        message_directory: str | Path | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(warehouse, str | os.PathLike):
            from tapehouse.warehouse.warehouse import Warehouse

            warehouse = Warehouse(warehouse)
        self.warehouse = warehouse
        self.settings = validated(Settings, nested(settings))
        self._frames = {"bars": bars, "trades": trades, "funding": funding}
        self._offline, self._base_url = offline, base_url
        self._outputs = Outputs(event_log, message_directory)

    def run(
        self,
        strategy: Source,
        symbol: str | Sequence[str] = (),
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        exchange: str | None = None,
        timeframe: str = "1m",
        params: Mapping[str, Any] | None = None,
        sides: str = "both",
        name: str | None = None,
        bars: Any = None,
        trades: Any = None,
        funding: Any = None,
        store: bool = True,
    ) -> BacktestResult:
        """`strategy` is a built-in's name, a file, SQL text, or a Strategy class or instance.

        `symbol` may be a list or a pattern. Times are UTC, and a bare `end` date includes its day.
        """
        if hasattr(symbol, "columns"):
            raise InputError("The second argument is the symbol. Give a frame as bars= or trades=.")
        entry: dict[str, Any] = {
            "strategy": strategy,
            "symbols": () if symbol is None else symbol,
            "exchange": exchange,
        }
        entry |= {"timeframe": timeframe, "params": params or {}, "sides": sides}
        table = {"start": start, "end": end, "name": name, "settings": self.settings, "strategies": [entry]}
        config = validated(RunConfig, table)
        return self.run_on(config, self.market_data(config, bars=bars, trades=trades, funding=funding), store)

    def run_config(
        self, config: RunConfig | Mapping[str, Any] | str | os.PathLike[str], *, store: bool = True
    ) -> BacktestResult:
        """Run many strategies on one wallet, from a TOML file or a dict of its shape."""
        config = self.complete(config)
        return self.run_on(config, self.market_data(config), store)

    def complete(self, config: RunConfig | Mapping[str, Any] | str | os.PathLike[str]) -> RunConfig:
        """The config, with the settings that this engine was given in place of its own."""
        if not isinstance(config, RunConfig):
            config = validated(RunConfig, config) if isinstance(config, Mapping) else load_config(os.fspath(config))
        if not self.settings.model_fields_set:
            return config
        settings = config.settings.model_dump(exclude_unset=True) | self.settings.model_dump(exclude_unset=True)
        return config.model_copy(update={"settings": validated(Settings, settings)})

    def market_data(self, config: RunConfig, **frames: Any) -> MarketData:
        given = self._frames | {kind: frame for kind, frame in frames.items() if frame is not None}
        if given["bars"] is None and given["trades"] is None:
            if given["funding"] is not None:
                raise InputError("funding= goes with bars= or trades=. For a warehouse, import the rates into it.")
            return MarketData(self.warehouse, offline=self._offline, base_url=self._base_url)
        first = config.strategies[0]
        data = MarketData.from_frames(**given, symbols=first.symbols, exchange=first.exchange)
        data.warehouse = self.warehouse
        return data

    def run_on(self, config: RunConfig, data: MarketData, store: bool = True) -> BacktestResult:
        simulation = new_simulation(make_plan(config, data))
        with self._outputs.written_from(simulation):
            simulation.run()
        result = BacktestResult(record_of(simulation))
        if store and self.warehouse is not None:
            result.store(self.warehouse)
        return result
