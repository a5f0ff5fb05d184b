"""Errors, grouped by what the caller should do next. A message gives the cause, then the way out."""

from __future__ import annotations

from collections.abc import Iterable
from importlib import import_module
from types import ModuleType


class TapehouseError(Exception):
    """Something that the user can put right. The CLI prints the message and exits 2."""


class InputError(TapehouseError, ValueError):
    """An argument, setting, query or file is wrong: correct it."""


class DataError(TapehouseError):
    """Market data is missing, damaged or out of reach: fetch or mend it."""


class StrategyError(TapehouseError):
    """A strategy failed or broke a rule: change its code."""


class LookAheadError(StrategyError):
    """A strategy used data from after its decision."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to follow "unknown X.": the nearest known name, or else all of them."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in known}
    if nearest := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}." if by_lower_case else "There are none."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the command that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise TapehouseError(
            f"{error.name} is not installed; it comes with the {extra!r} extra.\n"
            f"Install it from the tapehouse source folder with: pip install '.[{extra}]'"
        ) from error
