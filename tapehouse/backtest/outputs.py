"""What a run may write besides its result. None of it changes the result, so none of it is a setting."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from tapehouse.backtest.event_log import EventLog
from tapehouse.core.options import OutputFile, stacked
from tapehouse.core.outputs import prepare_output
from tapehouse.trading.events import STRATEGY_LOGGER

if TYPE_CHECKING:
    from tapehouse.backtest.simulation import Simulation

_LOG_SUFFIXES = (".jsonl", ".json", ".log")


class Outputs(NamedTuple):
    event_log: str | Path | None = None
    message_directory: str | Path | None = None

    @contextmanager
    def written_from(self, simulation: Simulation) -> Iterator[None]:
        """They are written for a run that fails too, which is when they are most wanted."""
        with ExitStack() as stack:
            if self.event_log:
                path = prepare_output(Path(self.event_log), *_LOG_SUFFIXES)
                file = stack.enter_context(path.open("w", encoding="utf-8"))
                simulation.event_log = EventLog(simulation)
                stack.callback(simulation.event_log.write, file)
            if self.message_directory:
                from tapehouse.backtest.book.channels import Outbox

                simulation.outbox = Outbox(Path(self.message_directory))
                stack.callback(simulation.outbox.close)
            yield


def _set_log_level(ctx: click.Context, option: click.Parameter, level: str) -> None:
    logging.getLogger(STRATEGY_LOGGER).setLevel(level.upper())


# The fields of Outputs, as keyword arguments.
output_options = stacked(
    click.option(
        "--event-log",
        type=OutputFile(*_LOG_SUFFIXES),
        help="Write every request and fill there, as JSON lines.",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        callback=_set_log_level,
        expose_value=False,
        help="Of the strategy's own log. Default: info.",
    ),
    click.option(
        "--message-channel-directory",
        "message_directory",
        type=click.Path(file_okay=False, path_type=Path),
        help="Write what the strategy publishes there, a file a channel.",
    ),
)
