"""`backtest`."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, redirect_stdout
from pathlib import Path
from typing import Any

import click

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
