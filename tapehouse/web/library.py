"""The project's strategies, and its saved settings: config files under `settings/`, which the CLI runs as they are."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from tapehouse.backtest.config import RunConfig, StrategyConfig, read_config_table, validated
from tapehouse.backtest.programs import built_in_names, load_program
from tapehouse.backtest.sql.header import parse_header
from tapehouse.core.errors import InputError, TapehouseError, did_you_mean
from tapehouse.web.project import Project

_SETTINGS = "settings"
_STRATEGY_CLASS = re.compile(r"^class ([A-Za-z]\w*)\(.*Strategy.*\):", re.MULTILINE)
_REFERENCE = re.compile(r"(.+?)(:\w+)?", re.DOTALL)


class Saved(NamedTuple):
    """`name` is its path within `settings/`. One that cannot be read has a `problem`, and no entries."""

    name: str
    entries: Sequence[StrategyConfig]
    problem: str = ""


class Library:
    def __init__(self, project: Project) -> None:
        self._project = project

    def strategies(self) -> list[str]:
        """The project's own, in its folder or under `strategies/`, and then the built-in ones."""
        folder = self._project.folder
        files = sorted([*folder.glob("*"), *folder.glob("strategies/**/*")])
        own = [
            reference for path in files if path.resolve().is_relative_to(folder) for reference in self._in_file(path)
        ]
        return list(dict.fromkeys([*own, *built_in_names()]))

    def locate(self, reference: str) -> str:
        """A built-in's name, or else the strategy by its absolute path, which is inside the project."""
        file, class_name = _split(reference)
        path = self._project.inside(file)
        if not path.is_file():
            if reference in built_in_names():
                return reference
            raise InputError(f"The project has no strategy {reference!r}. {did_you_mean(reference, self.strategies())}")
        if path.suffix.lower() == ".sql":
            self.check_tables(path, path.read_text(encoding="utf-8-sig", errors="replace"))
        return f"{path}{class_name}"

    def shown(self, located: str) -> str:
        """A located strategy, as a command run in the project folder would name it."""
        return _relative(located, self._project.folder)

    def check_tables(self, path: Path, sql: str) -> None:
        """The files that a SQL strategy declares must be inside the project too."""
        for table in parse_header(sql.removeprefix("\ufeff"), path.name).tables.values():
            self._project.inside(path.parent / (table.file or ""))

    def parameters(self, reference: str) -> Mapping[str, Any]:
        return load_program(self.locate(reference)).parameters

    def folders(self) -> dict[str, int]:
        """How many saved settings each holds, not counting its subfolders'. The top one is ""."""
        root = self.path("")
        folders = [root, *sorted(path for path in root.rglob("*") if path.is_dir())]
        return {"/".join(path.relative_to(root).parts): len(list(path.glob("*.toml"))) for path in folders}

    def saved_in(self, folder: str) -> list[Saved]:
        return [
            self._saved(path.relative_to(self.path("")).as_posix()) for path in sorted(self.path(folder).glob("*.toml"))
        ]

    def path(self, name: str) -> Path:
        return self._project.inside(name, _SETTINGS)

    def file(self, name: str) -> Path:
        if (path := self.path(name)).suffix != ".toml" or not path.is_file():
            raise InputError(f"There are no saved settings {name!r}.")
        return path

    def read(self, name: str) -> dict[str, Any]:
        """The config as it is written, but with each strategy located."""
        table = read_config_table(self.file(name))
        for entry, checked in zip(table.get("strategies", ()), validated(RunConfig, table).strategies, strict=False):
            entry["strategy"] = self.locate(str(checked.strategy))
        return table

    def write(self, path: Path, table: Mapping[str, Any]) -> Path:
        """Strategies are named from the file's own folder, so that the project can be moved."""
        entries = [{**entry, "strategy": _relative(entry["strategy"], path.parent)} for entry in table["strategies"]]
        return self._project.write(path, tomli_w.dumps({**table, "strategies": entries}))

    def add(self, folder: str, table: Mapping[str, Any]) -> None:
        """Under a name that says what it is, and that no other file has."""
        entry = validated(RunConfig, table).strategies[0]
        words = (entry.name or Path(_split(entry.strategy)[0]).stem, *entry.symbols[:3], entry.timeframe)
        stem = re.sub(r"[^\w-]+", "_", "_".join(words))[:100]
        paths = (self.path(folder) / f"{stem}{f'_{number}' if number > 1 else ''}.toml" for number in count(1))
        self.write(next(path for path in paths if not path.exists()), table)

    def _saved(self, name: str) -> Saved:
        try:
            entries = validated(RunConfig, self.read(name)).strategies
        except TapehouseError as error:
            return Saved(name, (), str(error))
        return Saved(name, [entry.model_copy(update={"strategy": self.shown(entry.strategy)}) for entry in entries])

    def _in_file(self, path: Path) -> Iterator[str]:
        if path.suffix == ".sql":
            yield self._project.name_of(path)
        elif path.suffix == ".py" and path.is_file():
            classes = _STRATEGY_CLASS.findall(path.read_text(encoding="utf-8", errors="replace"))
            yield from (self._project.name_of(path) + (f":{name}" if len(classes) > 1 else "") for name in classes)


def _split(reference: str) -> tuple[str, str]:
    """Into the file, and `:Class` or nothing."""
    match = _REFERENCE.fullmatch(reference)
    return (match[1], match[2] or "") if match else ("", "")


def _relative(located: str, folder: Path) -> str:
    file, class_name = _split(located)
    return Path(os.path.relpath(file, folder)).as_posix() + class_name if Path(file).is_absolute() else located
