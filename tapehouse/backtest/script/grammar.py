"""Reads a script's text. It imports nothing heavy, so that `script --help` is quick."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tapehouse.core.errors import InputError, did_you_mean

MAX_SCRIPT_MS = 7 * 86_400_000

STATEMENTS = {
    "+MS update SYM SIDE QTY PRICE": "Advance MS milliseconds, then set the level's size. 0 deletes it.",
    "+MS trade SYM SIDE QTY PRICE": "Advance, then print a trade against that resting side.",
    "+MS message CHANNEL BODY": "Advance, then deliver the rest of the line.",
    "+MS wait": "Only advance.",
    "expect order-place SYM SIDE QTY PRICE [--name N]": "The order reaches the exchange. PRICE may be MARKET.",
    "expect order-cancel N": "A cancel of the order named N reaches it.",
    "expect order-modify N QTY PRICE": "A change to these terms reaches it.",
    "expect fill N QTY": "The order fills this much, in one piece or in all that are still unmatched.",
    "expect position SYM QTY": "The position at the exchange; negative when short.",
    "expect nothing": "Nothing has happened since the last step, but what was expected above.",
}
_USAGES = {usage.split()[1]: usage for usage in STATEMENTS}
_SECTIONS = ("masterdata", "strategies", "script")
_COMMENT = re.compile(r"(^|\s)#.*")
_SIDES = {"BID": 1, "ASK": -1}


@dataclass
class Statement:
    line: int
    text: str
    verb: str
    advance_ms: float | None = None
    """None for an expectation."""
    symbol: str = ""
    side: int = 0
    quantity: float = 0.0
    price: float | None = None
    name: str = ""
    """Of an order or a channel."""
    body: str = ""


@dataclass
class Script:
    path: Path
    masterdata: dict[str, Any] = field(default_factory=dict)
    strategies: list[Any] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    def error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}: {problem}")


def read_script(path: Path) -> Script:
    script = Script(path)
    try:
        sections = _sections(script, path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    script.masterdata = _json(script, sections["masterdata"])
    strategies = _json(script, sections["strategies"])
    script.strategies = strategies if isinstance(strategies, list) else [strategies]
    script.statements = list(_statements(script, sections["script"]))
    return script


def _sections(script: Script, text: str) -> dict[str, dict[int, str]]:
    """Each section's lines by number, without comments and blanks."""
    sections: dict[str, dict[int, str]] = {}
    lines = None
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if header := re.fullmatch(r"\[\s*(\w+)\s*\]", line):
            if (name := header[1].lower()) not in _SECTIONS:
                raise script.error(number, f"there is no section {name!r}. {did_you_mean(name, _SECTIONS)}")
            lines = sections.setdefault(name, {})
        elif line and not line.startswith(("#", "//")):
            if lines is None:
                raise script.error(number, "this comes before any section. Begin with [masterdata].")
            lines[number] = line
    for name in _SECTIONS:
        if not sections.get(name):
            raise InputError(f"{script.path} has no [{name}] section, or it is empty.")
    return sections


def _json(script: Script, lines: dict[int, str]) -> Any:
    try:
        return json.loads("\n".join(lines.values()))
    except json.JSONDecodeError as error:
        raise script.error(list(lines)[error.lineno - 1], f"this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise script.error(min(lines), "this JSON is nested too deeply.") from None


def _statements(script: Script, lines: dict[int, str]) -> Iterator[Statement]:
    names, elapsed_ms = set[str](), 0.0
    for number, text in lines.items():
        try:
            statement = _statement(number, text)
        except ValueError as error:
            raise script.error(number, str(error)) from None
        if statement.verb == "order-place":
            names.add(statement.name)
        elif statement.advance_ms is None and statement.name and statement.name not in names:
            raise script.error(number, f"no order above is named {statement.name!r}. Name one with --name.")
        if (elapsed_ms := elapsed_ms + (statement.advance_ms or 0)) > MAX_SCRIPT_MS:
            raise script.error(number, "a script covers at most 7 days.")
        yield statement


def _statement(number: int, text: str) -> Statement:
    opening, verb, rest = [*text.split(maxsplit=2), "", ""][:3]
    is_step, verb = opening.startswith("+"), verb.lower()
    if not is_step and opening.lower() != "expect":
        raise ValueError(f"a statement begins with +MS or expect, not {opening!r}.")
    verbs = [known for known, usage in _USAGES.items() if usage.startswith("+") == is_step]
    if verb not in verbs:
        raise ValueError(f"{verb!r} cannot follow {opening}. {did_you_mean(verb, verbs)}")
    statement = Statement(number, text, verb, _number("MS", opening) if is_step else None)

    slots = _USAGES[verb].removesuffix(" [--name N]").split()[2:]
    words = (
        rest.split(maxsplit=1) if verb == "message" else _COMMENT.sub("", rest).replace("--name=", "--name ").split()
    )
    if verb == "order-place" and words[-2:-1] == ["--name"]:
        statement.name, words = words[-1], words[:-2]
    if len(words) != len(slots):
        raise ValueError(f"write it as: {_USAGES[verb]}")
    for slot, word in zip(slots, words, strict=True):
        _fill_in(statement, slot, word)
    return statement


def _fill_in(statement: Statement, slot: str, word: str) -> None:
    if slot == "SYM":
        statement.symbol = word
    elif slot == "SIDE":
        if word.upper() not in _SIDES:
            raise ValueError(f"SIDE is BID or ASK, not {word!r}.")
        statement.side = _SIDES[word.upper()]
    elif slot == "QTY":
        statement.quantity = _number(slot, word, -math.inf if statement.verb == "position" else 0)
    elif slot == "PRICE":
        is_market = statement.verb == "order-place" and word.upper() == "MARKET"
        statement.price = None if is_market else _number(slot, word, 1e-30)
    elif slot == "BODY":
        statement.body = word
    else:
        statement.name = word


def _number(slot: str, word: str, least: float = 0) -> float:
    try:
        if least <= (number := float(word)) and math.isfinite(number):
            return number
    except ValueError:
        pass
    raise ValueError(f"{slot} cannot be {word!r}.")
