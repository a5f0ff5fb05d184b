"""Where a result may be written."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tapehouse.core.errors import InputError

HTML = (".html", ".htm")


def check_output(path: Path, *suffixes: str) -> None:
    """It may replace a file of its own kind only: `-o` typed for `--db` or `-f` must not cost the user that file."""
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    is_same_kind = path.resolve().suffix.lower() in suffixes
    if nearest == path and not (path.is_file() and (is_same_kind or not path.stat().st_size)):
        raise InputError(f"{path} is another kind of file, and was left alone. Name one that ends in {suffixes[0]}.")
    if nearest != path and not nearest.is_dir():
        raise InputError(f"{path} cannot be written, as {nearest} is not a folder. Name another place.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{path} cannot be written, as {nearest} is read-only. Name another place.")


def prepare_output(path: Path, *suffixes: str) -> Path:
    """Check it, make its folder, and give it back with `~` spelt out."""
    path = path.expanduser()
    check_output(path, *suffixes)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def spare_inputs(output: Path | None, inputs: Iterable[Path]) -> None:
    """Refuse an output that is, under any of its names, a file that the work reads."""
    if output is None or not (output := output.expanduser()).exists():
        return
    if any(path.exists() and path.samefile(output) for path in inputs):
        raise InputError(f"{output} is one of the inputs, and was left alone. Name another file.")
