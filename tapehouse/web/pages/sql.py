"""The SQL page."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse

from tapehouse.core.spreadsheet import write_csv
from tapehouse.core.terminal import jsonable
from tapehouse.warehouse.access import quote
from tapehouse.warehouse.results import plain_rows
from tapehouse.warehouse.status import select_instruments
from tapehouse.warehouse.warehouse import Warehouse
from tapehouse.web.jobs import Command
from tapehouse.web.workbench import Bench, Posted, Reply, attachment

router = APIRouter(prefix="/sql")

_SHOWN_ROWS = 10_000
_LARGEST_EXACT_INTEGER = 2**53  # in JavaScript
_EXAMPLES = Path(__file__).parent.parent / "examples"


@router.get("")
def page(bench: Bench) -> HTMLResponse:
    with bench.warehouse.connect():
        held, schema = list(select_instruments(bench.warehouse, (), None).values()), _schema(bench.warehouse)
    first_symbol = held[0].symbol if held else "BTCUSDT"
    examples = [path.read_text(encoding="utf-8") for path in sorted(_EXAMPLES.glob("*.sql"))]
    return bench.page(
        "sql.html",
        schema=schema,
        examples={_title(sql): sql.replace("'BTCUSDT'", quote(first_symbol)) for sql in examples},
        instruments={json.dumps([each.exchange, each.symbol]): f"{each.symbol}, {each.exchange}" for each in held},
    )


@router.post("/query")
def query(bench: Bench, form: Posted) -> Reply:
    with bench.queries.run(form["sql"], form["query_id"]) as result:
        names, rows = result.columns, list(plain_rows(result.limit(_SHOWN_ROWS + 1)))
    remark = (
        f"{len(rows):,} row(s)" if len(rows) <= _SHOWN_ROWS else f"The first {_SHOWN_ROWS:,} rows. The CSV has all."
    )
    values = [[_for_browser(row[index]) for row in rows[:_SHOWN_ROWS]] for index in range(len(names))]
    return {
        "columns": [{"name": name, "values": own} for name, own in zip(names, values, strict=True)],
        "remark": remark,
    }


@router.post("/download")
def download(bench: Bench, form: Posted) -> FileResponse:
    def write(path: Path) -> None:
        with bench.queries.run(form["sql"], form["query_id"]) as result:
            write_csv(path, result.columns, plain_rows(result))

    return attachment("query.csv", write)


@router.post("/cancel")
async def cancel(bench: Bench, form: Posted) -> Reply:
    bench.queries.cancel(form["query_id"])
    return {}


@router.post("/backtest")
def backtest(bench: Bench, form: Posted) -> Reply:
    sql = form.required("sql", "The query is empty.").replace("\r\n", "\n") + "\n"
    exchange, symbol = json.loads(form.required("instrument", "Download or upload some data first."))
    # Named by its text, so that no earlier query is overwritten.
    path = bench.project.inside(f"strategies/query_{hashlib.sha256(sql.encode()).hexdigest()[:6]}.sql")
    bench.library.check_tables(path, sql)
    if not form.is_preview:
        bench.project.write(path, sql)
    arguments = ["backtest", bench.project.name_of(path), "--symbol", symbol, "--exchange", exchange]
    command = Command(f"Backtest {path.name} on {symbol}", [*arguments, *form.options("timeframe", "from", "to")])
    return bench.run_or_preview(command, form)


def _schema(warehouse: Warehouse) -> dict[str, dict[str, list[tuple[str, str]]]]:
    """The columns of each table and view, and the parameters of each macro."""
    with warehouse.connect() as connection:
        tables = connection.execute(
            """
            SELECT table_name, list((column_name, data_type) ORDER BY column_index) FROM duckdb_columns()
            WHERE NOT internal AND NOT starts_with(table_name, 'stored_') AND table_name <> 'schema_history'
            GROUP BY ALL ORDER BY ALL
            """
        ).fetchall()
        macros = connection.execute(
            """
            SELECT function_name, [(name, 'parameter') FOR name IN parameters] FROM duckdb_functions()
            WHERE NOT internal AND function_type = 'table_macro' ORDER BY ALL
            """
        ).fetchall()
    return {"Tables and views": dict(tables), "Macros": dict(macros)}


def _title(example: str) -> str:
    return example.partition("\n")[0].removeprefix("-- ").rstrip(".")


def _for_browser(cell: object) -> object:
    if isinstance(cell, int) and abs(cell) > _LARGEST_EXACT_INTEGER:
        return str(cell)
    return str(cell) if hasattr(cell, "isoformat") else jsonable(cell)
