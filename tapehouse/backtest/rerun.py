"""Repeats a stored run from its own settings and strategy source, and says what has changed since."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tapehouse import __version__
from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.programs import Program, load_program
from tapehouse.core.errors import InputError
from tapehouse.warehouse.run_types import RunHeader
from tapehouse.warehouse.runs import load_run
from tapehouse.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class Rerun:
    original: RunHeader
    result: BacktestResult
    changes: list[str]
    """Whole sentences."""

    @property
    def is_identical(self) -> bool:
        return self.result.digest == self.original.digest


def rerun(warehouse: Warehouse, run: str) -> Rerun:
    """It downloads nothing, and stores the new result as a run of its own."""
    original = load_run(warehouse, run)
    entries: list[dict[str, Any]] = original.config.get("strategies", [])
    if not entries or any(entry["strategy"].startswith("<") for entry in entries):
        raise InputError(
            f"Run {original.run_id} was not made from a strategy file, so only its own script can repeat it."
        )
    programs = [load_program(entry["strategy"], original.sources) for entry in entries]
    loaded = [entry | {"strategy": program} for entry, program in zip(entries, programs, strict=True)]
    engine = BacktestEngine(warehouse)
    config = engine.complete({**original.config, "strategies": loaded})
    result = engine.run_on(config, MarketData(warehouse, allows_missing_days=True))

    now, then = result.record.fingerprint(), original.fingerprint
    changes = [f"The data has changed: {name}." for name in {**then, **now} if now.get(name) != then.get(name)]
    changes += dict.fromkeys(_code_changes(original, programs))
    if result.digest != original.digest and not changes:
        changes.append(
            "The data and the strategy's own source are the same. Look for a change in a module that it imports, "
            "or for unseeded random numbers."
        )
    return Rerun(original, result, changes)


def _code_changes(original: RunHeader, programs: list[Program]) -> Iterator[str]:
    if original.version != __version__:
        yield f"The code of tapehouse has changed, from version {original.version} to {__version__}."
    for program in programs:
        if program.text not in original.sources.values():
            yield f"The code of the built-in strategy {program.name} has changed."
        elif program.path and _text_of(program.path) != program.text:
            yield f"The strategy's code in {program.path} has changed or gone. The stored source was run."


def _text_of(path: Path) -> str | None:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None
