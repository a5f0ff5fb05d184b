"""What a run may write besides its result. None of it changes the result, so none of it is a setting."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from tapehouse.backtest.event_log import EventLog
from tapehouse.trading.events import STRATEGY_LOGGER

if TYPE_CHECKING:
    from tapehouse.backtest.simulation import Simulation

_Command = TypeVar("_Command", bound=Callable[..., Any])


class Outputs(NamedTuple):
    event_log: str | Path | None = None
    message_directory: str | Path | None = None

    @contextmanager
    def written_from(self, simulation: Simulation) -> Iterator[None]:
        """They are written for a run that fails too, which is when they are most wanted."""
        with ExitStack() as stack:
            if self.event_log:
                file = stack.enter_context(Path(self.event_log).open("w", encoding="utf-8"))
                simulation.event_log = EventLog(simulation)
                stack.callback(simulation.event_log.write, file)
            if self.message_directory:
                from tapehouse.backtest.book.channels import Outbox

                simulation.outbox = Outbox(Path(self.message_directory))
                stack.callback(simulation.outbox.close)
            yield


def _set_log_level(ctx: click.Context, option: click.Parameter, level: str) -> None:
    logging.getLogger(STRATEGY_LOGGER).setLevel(level.upper())


_OPTIONS = (
    click.option(
        "--event-log",
        type=click.Path(dir_okay=False, path_type=Path),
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


def output_options(command: _Command) -> _Command:
    """Adds the fields of Outputs as keyword arguments."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
