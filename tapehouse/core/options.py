"""Parts of command-line options that several commands use."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from tapehouse.core.errors import InputError
from tapehouse.core.outputs import check_output

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


class OutputFile(click.Path):
    """A file to write, with the endings that its kind has. It is checked before the work, so that none is lost."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(dir_okay=False, readable=False, path_type=Path)
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(value).expanduser()
        if ctx and ctx.obj and _is_part_of(path.resolve(), Path(ctx.obj).expanduser().resolve()):
            raise InputError(f"{path} is the warehouse, and was left alone. A result cannot take the place of it.")
        check_output(path, *self._suffixes)
        return path


def _is_part_of(path: Path, warehouse: Path) -> bool:
    """The file itself under any name, or the log that DuckDB would replay into it."""
    is_same_file = path.exists() and warehouse.exists() and path.samefile(warehouse)
    return is_same_file or path in (warehouse, warehouse.with_name(f"{warehouse.name}.wal"))


def stacked(*options: Decorator) -> Decorator:
    """One decorator that stands for these, written above a command in this order."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
