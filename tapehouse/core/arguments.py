"""What the Python API's arguments share."""

from __future__ import annotations

from collections.abc import Iterable


def as_list(names: str | Iterable[str]) -> list[str]:
    """One name given bare is a list of one, and not of its letters."""
    return [names] if isinstance(names, str) else list(names)
