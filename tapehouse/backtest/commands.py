"""`backtest` and `rerun`."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from tapehouse.backtest import rerun as rerunning
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.options import base_url_option, config_from_options, offline_option, run_options
from tapehouse.backtest.outputs import Outputs, output_options
from tapehouse.backtest.programs import built_in_names
from tapehouse.backtest.settings import Settings
from tapehouse.core.notifications import notifying
from tapehouse.core.terminal import json_option, print_json
from tapehouse.warehouse.warehouse import Warehouse


class _ListingSettings(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Built-in strategies"):
            formatter.write_text(", ".join(built_in_names()))
        with formatter.section("Settings"):
            formatter.write_dl(
                [
                    (name if field.default is None else f"{name}={field.default}", field.description)
                    for name, field in Settings.model_fields.items()
                    if field.description and not field.default_factory
                ]
            )


def _printing_aside(as_json: bool) -> AbstractContextManager[object]:
    """What a strategy prints must not land in the JSON."""
    return redirect_stdout(sys.stderr if as_json else sys.stdout)


@click.command(cls=_ListingSettings)
@run_options
@offline_option
@base_url_option
@output_options
@json_option
@click.pass_obj
def backtest(db: Path, /, offline: bool, base_url: str | None, as_json: bool, **options: Any) -> None:
    """Run STRATEGY and store the result. It is a built-in's name, a .sql file or file.py[:Class]."""
    outputs = {name: options.pop(name) for name in Outputs._fields}
    with _printing_aside(as_json):
        config = config_from_options(**options)
    with notifying("backtest") as outcome, _printing_aside(as_json):
        result = BacktestEngine(Warehouse(db), offline=offline, base_url=base_url, **outputs).run_config(config)
        outcome.best = f"Run {result.run_id}: net PnL {result.metrics['net_pnl']:.8g}."
    if as_json:
        print_json(result.to_json())
    else:
        result.print_summary()


@click.command()
@click.argument("run")
@json_option
@click.pass_context
def rerun(ctx: click.Context, run: str, as_json: bool) -> None:
    """Repeat RUN, an id or `last`, from its stored settings and source. Exits 1 if the result is not the same."""
    with _printing_aside(as_json):
        repeated = rerunning.rerun(Warehouse(ctx.obj), run)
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
