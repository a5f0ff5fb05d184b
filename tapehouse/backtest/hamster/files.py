"""Finds hamster-bot's files, and tells them apart by what they hold."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tapehouse.backtest.hamster.names import RUN, SWEEP
from tapehouse.core.errors import InputError

MAX_FILE_BYTES = 50_000_000
_TESTER_FILE = "config_tester.json"
_STRATEGY_FOLDER = "settings_strategy"
_WHOLE_LISTS = ("parameter_mining", "report_optimizer.z_parameters")


@dataclass
class Document:
    """One tester config or strategy. `values` holds each setting by its path."""

    source: str
    values: dict[str, Any]


@dataclass
class Files:
    tester: Document | None = None
    strategies: list[Document] = field(default_factory=list)
    program: dict[str, Any] = field(default_factory=dict)
    """The settings of a `settings_program` file."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each file's reason."""


def read_files(paths: Iterable[Path]) -> Files:
    files = Files()
    for path in sorted(dict.fromkeys(_json_files(paths)), key=lambda path: path.name != _TESTER_FILE):
        try:
            _add(files, str(path), _load(path))
        except (InputError, OSError) as error:
            if path.name == _TESTER_FILE:  # without it, the run would have other dates and costs
                raise InputError(f"{path} cannot be used. {error}") from None
            files.skipped[str(path)] = str(error)
    return files


def _json_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Other subfolders are separate sets of strategies, as they are to hamster-bot."""
    for path in paths:
        if path.is_dir():
            for folder in (path, path / _STRATEGY_FOLDER):
                yield from sorted(file for file in folder.glob("*") if file.suffix.lower() == ".json")
        else:
            yield path


def _load(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"It is past the limit of {MAX_FILE_BYTES // 10**6} MB.")
    try:
        content = json.loads(path.read_bytes())
        if isinstance(content, dict):
            _flatten(content)  # too deep a nesting is to fail here
            return content
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not valid JSON: {error}.") from None
    raise InputError("It holds no JSON object.")


def _add(files: Files, source: str, content: dict[str, Any]) -> None:
    if "basic" in content:
        files.strategies.append(Document(source, _flatten(content)))
        return
    strategies = []
    if isinstance(content.get("settings"), list) and isinstance(content.get("tester_config"), dict):  # a run's snapshot
        strategies = content.pop("settings")
        content = content.pop("tester_config") | content
    values = _flatten(content)
    if "risk_multiplier" in values and not strategies:
        files.program = _flatten(content, "settings_program")
    elif not values.keys() & (RUN.keys() | SWEEP.keys() | {"parameter_mining"}) and not strategies:
        raise InputError("It is neither a tester config nor a strategy.")
    elif files.tester:
        raise InputError(f"A run has one tester config, and {files.tester.source} was taken.")
    else:
        files.tester = Document(source, values)
        files.strategies += [Document(f"{source} settings[{at}]", _flatten(one)) for at, one in enumerate(strategies)]


def _flatten(content: Any, path: str = "") -> dict[str, Any]:
    if isinstance(content, dict):
        children = [(f"{path}.{name}".removeprefix("."), value) for name, value in content.items()]
    elif isinstance(content, list) and path not in _WHOLE_LISTS:
        children = [(f"{path}[{index}]", value) for index, value in enumerate(content)]
    else:
        return {} if content is None else {path: content}
    return {leaf: value for child, inner in children for leaf, value in _flatten(inner, child).items()}
