"""The `tapehouse` command. Each area's commands are imported only when one is run."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from tapehouse import __version__
from tapehouse.core.ctrl_c import NotedCtrlC
from tapehouse.core.errors import TapehouseError, did_you_mean

# Section -> command -> (module:attribute, summary).
COMMANDS = {
    "Start": {
        "demo": ("backtest.demo:demo", "Try everything on synthetic data, offline."),
        "init": ("backtest.starter:init", "Write a starter folder with a config and strategies."),
        "serve": ("web.commands:serve", "Open the workbench in a browser."),
    },
    "Data": {
        "ingest": ("warehouse.commands.ingest:ingest", "Download an exchange's archives."),
        "import": ("warehouse.commands.importing:import_files", "Land archives or your own files."),
        "sql": ("warehouse.commands.sql:sql", "Run a query."),
        "status": ("warehouse.commands.status:status", "Show what is held."),
        "check": ("warehouse.commands.check:check", "Find holes and faults in the data."),
        "export": ("warehouse.commands.upkeep:export", "Write a table or query as Parquet."),
        "delete": ("warehouse.commands.upkeep:delete", "Delete data or runs by name."),
        "compact": ("warehouse.commands.upkeep:compact", "Give unused space back to the disk."),
    },
    "Backtests": {
        "backtest": ("backtest.commands:backtest", "Run a strategy and store the result."),
        "rerun": ("research.rerun:rerun", "Repeat a stored run, or say what has changed."),
        "convert": ("backtest.hamster.commands:convert", "Turn hamster-bot's files into a config."),
        "runs": ("analytics.commands:runs", "List stored runs."),
        "report": ("analytics.commands:report", "Build a run's HTML report."),
        "compare": ("analytics.commands:compare", "Compare runs."),
        "bundle": ("analytics.commands:bundle", "Zip a run for sharing."),
    },
    "Research": {
        "sweep": ("research.commands:sweep", "Search parameters, and judge the winner."),
        "walk-forward": ("research.commands:walk_forward", "Test chosen parameters on later data."),
        "stress": ("research.commands:stress", "Rerun under worse costs and fills."),
        "signals": ("research.signals.commands:signals", "Replay outside calls and fit their exits."),
        "features": ("analytics.learning.commands:features", "Store order-flow features in a table."),
        "study": ("research.study.commands:study", "Measure forward returns by a feature's quantile."),
        "journal": ("analytics.learning.commands:journal", "Export the trade journal."),
        "train": ("analytics.learning.commands:train", "Fit a win/loss classifier to the journal."),
    },
    "Books and live data": {
        "script": ("backtest.script.commands:script", "Run a script test against the book simulator."),
        "record": ("live.commands:record", "Land Binance's live trades and depth."),
        "paper": ("live.paper_command:paper", "Trade a strategy on live data, without real orders."),
    },
}
_TARGETS = {name: target for section in COMMANDS.values() for name, (target, _) in section.items()}
_INTERRUPTED = 130


class _LazyGroup(click.Group):
    _is_the_process = False
    _ctrl_c = NotedCtrlC()

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _TARGETS:
            if ctx.resilient_parsing:  # a shell is completing it
                return None
            ctx.fail(f"There is no command {cmd_name!r}. {did_you_mean(cmd_name, _TARGETS)}")
        module, attribute = _TARGETS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"tapehouse.{module}"), attribute)
        if self._is_the_process:
            gc.freeze()
            gc.enable()
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if error.option_name == "--db":
                ctx.fail(f"--db goes before the command: tapehouse --db PATH {ctx.invoked_subcommand} …")
            raise
        except BrokenPipeError:
            raise  # click ends quietly when `| head` closes the pipe
        except (Exception, KeyboardInterrupt) as error:
            if self._ctrl_c.was_pressed or isinstance(error, KeyboardInterrupt):
                click.echo("Interrupted.", err=True)
                ctx.exit(_INTERRUPTED)
            if not isinstance(error, TapehouseError | OSError):
                raise
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """The command as a whole process."""
        # Modules never become garbage, yet looking through them, as they load and at exit, takes a fifth of a run.
        self._is_the_process = True
        gc.disable()
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._ctrl_c)
        try:
            return super().__call__(*arguments, **options)
        except SystemExit as ending:
            # The command has tidied up. Python would still wait for a thread in a stalled download or a long run.
            if ending.code == _INTERRUPTED and sum(not thread.daemon for thread in threading.enumerate()) > 1:
                sys.stdout.flush()
                os._exit(_INTERRUPTED)
            raise


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--db",
    type=click.Path(dir_okay=False, path_type=Path),
    default="tapehouse.duckdb",
    envvar="TAPEHOUSE_DB",
    help="The warehouse file. Default: $TAPEHOUSE_DB, or ./tapehouse.duckdb.",
)
@click.version_option(__version__)
@click.pass_context
def main(ctx: click.Context, db: Path) -> None:
    """A DuckDB warehouse of crypto exchange archives, and a backtester on top of it. Times are UTC."""
    ctx.obj = db
    notices = logging.getLogger("tapehouse")
    notices.handlers = [logging.StreamHandler(sys.stderr)]
    notices.setLevel(logging.INFO)
