"""The commands that use live data."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import click

from tapehouse.core.options import stacked
from tapehouse.core.terminal import json_option, print_json, print_table
from tapehouse.core.times import SECOND_MS, parse_timeframe


def _seconds(context: click.Context, parameter: click.Parameter, duration: str | None) -> float | None:
    return None if duration is None else parse_timeframe(duration + "s" * duration.isdigit()) / SECOND_MS


feed_options = stacked(
    click.option(
        "--duration",
        "seconds",
        metavar="TIME",
        callback=_seconds,
        help="Stop after this long, such as 90s or 8h. Default: at Ctrl-C.",
    ),
    click.option("--stream-url", metavar="URL", help="A server to use in place of Binance's streams."),
    click.option("--base-url", metavar="URL", help="A server to use in place of Binance's REST API."),
)


@contextmanager
def stop_on_signal() -> Iterator[threading.Event]:
    """Set by Ctrl-C or a request to terminate, so that the command can end in good order. A second one ends it now."""
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def request_stop(*_: object) -> None:
        restore()
        # From a thread, as the code that was interrupted may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in before:
        signal.signal(number, request_stop)
    try:
        yield stop
    finally:
        restore()


@click.command()
@click.argument("exchange")
@click.argument("symbols", metavar="SYMBOL...", nargs=-1, required=True)
@feed_options
@json_option
@click.pass_obj
def record(db: Path, /, exchange: str, symbols: tuple[str, ...], as_json: bool, **feed: Any) -> None:
    """Land live trades and depth from binance-spot, binance-um or binance-cm.

    It connects again when the connection is lost, and marks the gap. The warehouse stays free for other commands.
    """
    from tapehouse.live import recorder
    from tapehouse.warehouse.warehouse import Warehouse

    with stop_on_signal() as stop:
        recorded = recorder.record(Warehouse(db), exchange, symbols, stop=stop, **feed)
    if as_json:
        print_json({"recorded": [asdict(each) for each in recorded]})
    else:
        print_table(["exchange", "symbol", "book events", "trades", "gaps"], map(astuple, recorded))
