"""`paper`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from tapehouse.backtest.options import config_from_options, run_options
from tapehouse.backtest.outputs import Outputs, output_options
from tapehouse.core.terminal import json_option, print_json
from tapehouse.live.commands import feed_options, stop_on_signal
from tapehouse.live.paper import trade_on_paper
from tapehouse.warehouse.warehouse import Warehouse


@click.command()
@run_options
@feed_options
@output_options
@json_option
@click.pass_obj
def paper(db: Path, /, as_json: bool, **options: Any) -> None:
    """Run STRATEGY on Binance's live stream against the simulated exchange, and store the run.

    It takes no keys and sends no orders. The stream is recorded, and a backtest of it gives the same trades.
    """
    feed = {name: options.pop(name) for name in ("seconds", "stream_url", "base_url")}
    outputs = Outputs(*map(options.pop, Outputs._fields))
    with stop_on_signal() as stop, redirect_stdout(sys.stderr):  # what a strategy prints is not the result
        result = trade_on_paper(Warehouse(db), config_from_options(**options), stop=stop, outputs=outputs, **feed)
    if as_json:
        print_json(result.to_json())
    else:
        result.print_summary()


paper.params = [option for option in paper.params if option.name not in ("start", "end")]
