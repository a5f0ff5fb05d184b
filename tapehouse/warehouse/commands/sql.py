"""`tapehouse sql`."""

from __future__ import annotations

import json
import logging
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from tapehouse.core.errors import InputError
from tapehouse.core.options import OutputFile
from tapehouse.core.spreadsheet import FORMULA, NUMBER
from tapehouse.core.terminal import json_option, jsonable, print_table
from tapehouse.warehouse.results import convert_columns, plain_rows

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

_TABLE_ROWS = 1000

log = logging.getLogger(__name__)


@click.command()
@click.argument("query", required=False)
@click.option("-f", "--file", type=click.File(encoding="utf-8-sig"), help="Read the query from a file, or - for stdin.")
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), help="Default: table, or as -o ends.")
@click.option(
    "-o", "--output", type=OutputFile(".csv", ".json", ".parquet", ".txt"), help="Write the result to a file."
)
@json_option
@click.pass_obj
def sql(db: Path, query: str | None, file: TextIO | None, form: str | None, output: Path | None, as_json: bool) -> None:
    """Run a query, such as "FROM ohlcv('4h') ORDER BY time". SHOW TABLES lists what there is to ask."""
    from tapehouse.warehouse.overwriting import refuse_replacing, refuse_replacing_warehouse, sparing_inputs
    from tapehouse.warehouse.warehouse import Warehouse, is_writing

    if (query is None) == (file is None):
        raise InputError("Give one query, either in quotes or with -f FILE.")
    if query and query.lower().endswith(".sql") and len(query.split()) == 1:
        raise InputError(f"To run a file, write: tapehouse sql -f {query}")
    warehouse = Warehouse(db)
    text = _read(file) if file else query or ""
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    form = "json" if as_json else form or (suffix if suffix in _WRITERS else "table")
    if warehouse.pending_folder.exists():
        from tapehouse.warehouse.runs import store_pending  # which loads NumPy

        store_pending(warehouse)
    if output:
        refuse_replacing_warehouse(output, warehouse)
        refuse_replacing(output, [file.name] if file else [], "the query")
        output.parent.mkdir(parents=True, exist_ok=True)
    # Through a file, so that a slow pipe does not hold the warehouse and a failed query leaves no half result.
    with tempfile.TemporaryDirectory(prefix=".tapehouse-", dir=output and output.parent) as folder:
        draft = Path(folder) / "result"
        with (
            warehouse.connect(is_writing(text)) as connection,
            sparing_inputs(connection, output),
            warehouse.execute(text) as result,
        ):
            _WRITERS[form](result, draft)
        if output:
            draft.replace(output)
        else:
            with draft.open(encoding="utf-8") as written:
                shutil.copyfileobj(written, sys.stdout)
    if not warehouse.path.exists():
        log.info(f"{db} does not exist yet, so its tables are empty.")


def _read(file: TextIO) -> str:
    try:
        return file.read()
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None


def _write_table(result: DuckDBPyRelation, path: Path) -> None:
    rows = list(plain_rows(result.limit(_TABLE_ROWS + 1)))
    with path.open("w", encoding="utf-8") as file, redirect_stdout(file):
        print_table(result.columns, rows[:_TABLE_ROWS])
    if len(rows) > _TABLE_ROWS:
        log.info(f"Only the first {_TABLE_ROWS:,} rows are shown. Get them all with --format csv.")


def _write_csv(result: DuckDBPyRelation, path: Path) -> None:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    is_formula = f"regexp_matches({{0}}, '^(?:{FORMULA.pattern})') AND NOT regexp_full_match({{0}}, '{NUMBER.pattern}')"
    convert_columns(result, {"varchar": f"if({is_formula}, chr(39) || {{0}}, {{0}})"}).write_csv(str(path), header=True)


def _write_json(result: DuckDBPyRelation, path: Path) -> None:
    names = result.columns
    if len(set(names)) < len(names):
        raise InputError("Two columns of the result have one name, which JSON cannot hold. Rename one with AS.")
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, row in enumerate(plain_rows(result)):
            file.write(f"{',' * bool(number)}\n{json.dumps(jsonable(dict(zip(names, row, strict=True))))}")
        file.write("\n]\n")


_WRITERS: dict[str, Callable[[DuckDBPyRelation, Path], None]] = {
    "table": _write_table,
    "csv": _write_csv,
    "json": _write_json,
    "parquet": lambda result, path: result.write_parquet(str(path)),
}
