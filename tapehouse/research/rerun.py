"""`rerun`: repeats a stored run from its own settings and strategy source, and says what has changed since."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import click

from tapehouse import __version__
from tapehouse.analytics.result import BacktestResult
from tapehouse.backtest.data import MarketData
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.programs import Program, load_program
from tapehouse.core.errors import InputError
from tapehouse.core.terminal import json_option, print_json
from tapehouse.research.signals import REPLAY_SOURCE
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


@click.command()
@click.argument("run")
@json_option
@click.pass_context
def rerun(ctx: click.Context, run: str, as_json: bool) -> None:
    """Repeat RUN, an id or `last`, from its stored settings and source. Exits 1 if the result is not the same."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        repeated = _repeat(Warehouse(ctx.obj), run)
    original, result = repeated.original, repeated.result
    if as_json:
        verdict = {"original_run_id": original.run_id, "identical": repeated.is_identical, "changes": repeated.changes}
        print_json(result.to_json() | verdict)
    elif repeated.is_identical:
        same = f"Run {result.run_id} is identical to {original.run_id}: the same trades, fills and equity, to the byte."
        click.echo("\n".join([same, *repeated.changes]))
    else:
        click.echo("\n".join([f"Run {result.run_id} differs from {original.run_id}.", *repeated.changes]))
        for name in ("total_trades", "net_pnl", "max_drawdown_pct"):
            click.echo(f"{name}: was {original.metrics[name]}, is {result.metrics[name]}")
    ctx.exit(0 if repeated.is_identical else 1)


def _repeat(warehouse: Warehouse, run: str) -> Rerun:
    """It downloads nothing, and stores the new result as a run of its own."""
    original = load_run(warehouse, run)
    if REPLAY_SOURCE in original.sources:
        from tapehouse.research.signals.tester import repeat_run

        programs, result = list[Program](), repeat_run(warehouse, original)
    else:
        programs = _programs_of(original)
        entries = [
            entry | {"strategy": own} for entry, own in zip(original.config["strategies"], programs, strict=True)
        ]
        engine = BacktestEngine(warehouse)
        config = engine.complete({**original.config, "strategies": entries})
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


def _programs_of(original: RunHeader) -> list[Program]:
    references = [entry["strategy"] for entry in original.config.get("strategies", [])]
    if not references or any(reference.startswith("<") for reference in references):
        raise InputError(
            f"Run {original.run_id} was not made from a strategy file, so only its own script can repeat it."
        )
    return [load_program(reference, original.sources) for reference in references]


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
