"""The Python API of sweeps, walk-forwards and stress tests."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tapehouse.backtest.config import RunConfig, StrategyConfig, validated
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.programs import Source
from tapehouse.backtest.sweep_settings import SweepSettings, WalkForwardSettings
from tapehouse.core.errors import InputError
from tapehouse.core.terminal import Progress, no_progress
from tapehouse.core.times import Moment
from tapehouse.research.experiment import Experiment

if TYPE_CHECKING:
    from tapehouse.research.result import SweepResult
    from tapehouse.research.stress import StressResult
    from tapehouse.research.walk_forward import WalkForwardResult

Subject: TypeAlias = "Source | RunConfig | Mapping[str, Any] | os.PathLike[str]"
Symbols: TypeAlias = str | Sequence[str]

_FRAMES = ("bars", "trades", "funding")
_OF_THE_STRATEGY = ("exchange", "timeframe", "params", "sides")


def sweep(engine: BacktestEngine, strategy: Subject, *run: Any, **options: Any) -> SweepResult:
    """Run each combination of `vary={PATH: values}`, and judge the best.

    `strategy` and `run` (symbol, start, end) are as for `BacktestEngine.run`, or `strategy` is a whole config.
    `options` are the keywords of `BacktestEngine.run`, those of `[sweep]`, `scheduler` and `progress`.
    """
    return _experiment(engine, strategy, *run, **options).sweep()


def walk_forward(engine: BacktestEngine, strategy: Subject, *run: Any, **options: Any) -> WalkForwardResult:
    """Sweep each window, and try its best on the days after. It also takes the options of `[sweep.walk_forward]`."""
    return _experiment(engine, strategy, *run, **options).walk_forward()


def stress(engine: BacktestEngine, strategy: Subject, *run: Any, **options: Any) -> StressResult:
    """Rerun under worse costs and fills. With `vary`, it is the sweep's winner that is rerun."""
    return _experiment(engine, strategy, *run, **options).stress()


def with_sweep_options(config: RunConfig, options: Mapping[str, Any]) -> RunConfig:
    """`options` in place of the config's own `[sweep]` values. The paths of `vary` join those that it has."""
    table = config.sweep.model_dump(exclude_unset=True) if config.sweep else {}
    for name, value in options.items():
        if name == "vary":
            table[name] = table.get(name, {}) | {path: _without_arrays(values) for path, values in value.items()}
        elif name in WalkForwardSettings.model_fields:
            table.setdefault("walk_forward", {})[name] = value
        else:
            table[name] = value
    return config.model_copy(update={"sweep": validated(SweepSettings, table)})


def _without_arrays(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _experiment(
    engine: BacktestEngine,
    strategy: Subject,
    symbol: Symbols = (),
    start: Moment | None = None,
    end: Moment | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress = no_progress,
    **options: Any,
) -> Experiment:
    if not isinstance(engine, BacktestEngine):
        raise InputError(f"Give an engine first, such as BacktestEngine(warehouse), not a {type(engine).__name__}.")
    frames = {kind: options.pop(kind, None) for kind in _FRAMES}
    entry = {name: options.pop(name) for name in _OF_THE_STRATEGY if name in options}
    if symbol:
        entry["symbols"] = symbol
    given = {"start": start, "end": end, "name": options.pop("name", None)}
    of_the_run = {name: value for name, value in given.items() if value}
    table: Any = strategy
    if isinstance(strategy, RunConfig | Mapping) or str(strategy).lower().endswith(".toml"):
        if entry or of_the_run:
            raise InputError(f"With a config, {', '.join(entry | of_the_run)} must be set in the config itself.")
    else:
        table = {**of_the_run, "strategies": [validated(StrategyConfig, {"strategy": strategy, **entry})]}
    config = with_sweep_options(engine.complete(table), options)
    return Experiment(config, engine.market_data(config, **frames), scheduler, progress)
