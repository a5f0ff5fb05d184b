"""What commands share: results on stdout, progress on stderr."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import click

Progress: TypeAlias = Callable[[int, int, str], None]
"""Told how many steps are done, how many there are, and a short remark."""

PROGRESS_FILE = "TAPEHOUSE_PROGRESS_FILE"
"""The variable by which the workbench has a job write its progress to a file."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def no_progress(done: int, total: int, remark: str) -> None:
    """The default for callers that show nothing."""


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    if path := os.environ.get(PROGRESS_FILE):
        yield _file_progress(Path(path), title)
        return
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(title, markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, remark: bar.update(task, completed=done, total=total, description=remark)


def _file_progress(path: Path, title: str) -> Progress:
    written_at = -math.inf

    def write(done: int, total: int, remark: str) -> None:
        nonlocal written_at
        if done == total or time.monotonic() - written_at > 0.2:
            written_at = time.monotonic()
            path.write_text(json.dumps({"title": title, "done": done, "total": total, "remark": remark}), "utf-8")

    return write


def jsonable(value: object) -> object:
    """`value` in strict JSON's types: NaN and infinity become null, and what JSON lacks becomes text."""
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def print_json(value: object) -> None:
    click.echo(json.dumps(jsonable(value), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Cells are shown as text, never as markup, and are never cut short. Numbers align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    rows = list(rows)
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_numeric = any(isinstance(row[index], int | float) for row in rows)
        table.add_column(name, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*("n/a" if cell is None else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)


def parse_assignments(assignments: Iterable[str], option: str) -> dict[str, str]:
    """The NAME=VALUE pairs of a repeatable option."""
    pairs = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise click.BadParameter(f"{assignment!r} is not NAME=VALUE.", param_hint=option)
        pairs[name.strip()] = value.strip()
    return pairs
