"""Where a command writes its result."""

from __future__ import annotations

from pathlib import Path

from tapehouse.core.errors import InputError


def prepare_output(path: Path, *suffixes: str) -> Path:
    """Make its folder. It may replace a file of its own kind only: `-o` typed for `--db` must not cost a warehouse."""
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in suffixes:
        raise InputError(f"{path} is another kind of file, and was left alone. Name one that ends in {suffixes[0]}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
