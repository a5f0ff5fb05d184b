"""Brings a warehouse file up to this version: numbered migrations once, views whenever their text changes."""

from __future__ import annotations

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

import duckdb

from tapehouse.core.errors import InputError

_SQL = Path(__file__).parent.parent / "sql"
_VIEWS = "views"


class Step(NamedTuple):
    name: str
    digest: str
    text: str


def _step(name: str, *files: Path) -> Step:
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return Step(name, hashlib.sha256(text.encode()).hexdigest(), text)


@cache
def _steps() -> list[Step]:
    migrations = [_step(file.stem, file) for file in sorted((_SQL / "migrations").glob("*.sql"))]
    return [*migrations, _step(_VIEWS, *sorted((_SQL / _VIEWS).glob("*.sql")))]


def pending_steps(connection: duckdb.DuckDBPyConnection, path: Path) -> list[Step]:
    """What the file lacks. Refuses one that a newer version wrote, or that is some other database."""
    try:
        applied = dict(connection.execute("SELECT name, digest FROM schema_history").fetchall())
    except duckdb.CatalogException:
        if connection.execute("SHOW TABLES").fetchall():
            raise InputError(f"{path} is a DuckDB file, but not a warehouse. Name another file with --db.") from None
        applied = {}
    if unknown := sorted(applied.keys() - {step.name for step in _steps()}):
        raise InputError(
            f"{path} was written by a newer version of tapehouse (it has migration {unknown[-1]}), "
            "and was left untouched. Upgrade tapehouse to open it."
        )
    return [
        step
        for step in _steps()
        if step.name not in applied or (step.name == _VIEWS and applied[_VIEWS] != step.digest)
    ]


def migrate(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """Apply every pending step, in one transaction."""
    if not (steps := pending_steps(connection, path)):
        return
    history = ", ".join(f"('{step.name}', '{step.digest}')" for step in steps)
    connection.execute(
        f"""
        BEGIN;
        CREATE TABLE IF NOT EXISTS schema_history (name VARCHAR NOT NULL, digest VARCHAR NOT NULL);
        DELETE FROM schema_history WHERE name = '{_VIEWS}';
        INSERT INTO schema_history VALUES {history};
        """
    )
    for step in steps:
        connection.execute(step.text)
    connection.commit()
