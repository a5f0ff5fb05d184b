"""Writes a table or a query's result as Parquet."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb

from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.warehouse.access import stopped_by_ctrl_c
from tapehouse.warehouse.overwriting import refuse_replacing_warehouse, sparing_inputs
from tapehouse.warehouse.warehouse import Warehouse, as_input_error

_USUAL_PARTITIONS = (("run_id",), ("exchange", "symbol"))
_PERIODS = {"year": "%Y", "month": "%Y-%m", "day": "%Y-%m-%d"}


class Exported(NamedTuple):
    path: Path
    rows: int
    files: int
    partition_by: list[str]


def export(
    warehouse: Warehouse,
    source: str,
    output: str | os.PathLike[str],
    partition_by: Sequence[str] | None = None,
    *,
    overwrite: bool = False,
) -> Exported:
    """`source` is a table, a view, a macro's call or a query. The output appears whole or not at all.

    `partition_by` names columns, or `year`, `month` or `day` of `time`. It defaults to run_id, or to exchange and
    symbol, where the rows have them. An `output` that ends in .parquet is one file, unless partitions are named.
    """
    output = Path(output).expanduser().absolute()
    _check_replaceable(output, overwrite)
    refuse_replacing_warehouse(output, warehouse)
    is_one_file = output.suffix.lower() == ".parquet" and not partition_by
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tapehouse-", dir=output.parent) as folder:
        draft = Path(folder) / "new"
        with (
            warehouse.connect() as connection,
            stopped_by_ctrl_c(connection),
            sparing_inputs(connection, output),
            as_input_error(),
        ):
            rows = connection.sql(_query(source))
            if partition_by is None:
                partition_by = () if is_one_file else _usual_partitions(rows)
            if is_one_file:
                rows.write_parquet(str(draft), compression="zstd")
            files = [draft] if is_one_file else _write_folder(rows, draft, partition_by)
            [(count,)] = connection.execute(
                "SELECT sum(num_rows) FROM parquet_file_metadata(?)", [[glob.escape(str(file)) for file in files]]
            ).fetchall()
        if output.exists():
            output.rename(Path(folder) / "old")
        draft.rename(output)
    return Exported(output, count, len(files), list(partition_by))


def _query(source: str) -> str:
    query = f"FROM {source}" if re.fullmatch(r"(?s)\s*[\w.\"]+(\(.*\))?\s*", source) else source
    if [statement.type for statement in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        raise InputError(f"{source!r} is not a table or one query that gives rows.")
    return query


def _usual_partitions(rows: duckdb.DuckDBPyRelation) -> Sequence[str]:
    return next((names for names in _USUAL_PARTITIONS if set(names) <= set(rows.columns)), ())


def _write_folder(rows: duckdb.DuckDBPyRelation, folder: Path, partition_by: Sequence[str]) -> list[Path]:
    rows = _with_periods(rows, partition_by)
    folder.mkdir()
    if partition_by:
        rows.write_parquet(str(folder), compression="zstd", partition_by=list(partition_by))
    if not any(folder.iterdir()):  # also where there are no rows, so that the columns are there
        rows.write_parquet(str(folder / "data.parquet"), compression="zstd")
    return [file for file in folder.rglob("*.parquet") if file.is_file()]


def _check_replaceable(output: Path, overwrite: bool) -> None:
    files = [path for path in output.rglob("*") if not path.is_dir()] if output.is_dir() else [output] * output.exists()
    if other := next((file for file in files if file.suffix.lower() != ".parquet"), None):
        raise InputError(f"{other} is no Parquet file, and an export would replace it. Name a new folder with -o.")
    if Path.cwd().is_relative_to(output.resolve()):
        raise InputError(f"{output} holds the working folder, and an export would replace it. Name a new one with -o.")
    if files and not overwrite:
        raise InputError(f"{output} is there already. Replace it with --overwrite, or name another with -o.")


def _with_periods(rows: duckdb.DuckDBPyRelation, partition_by: Sequence[str]) -> duckdb.DuckDBPyRelation:
    time = "time" if "time" in rows.columns else "epoch_ms(timestamp_ms)" if "timestamp_ms" in rows.columns else None
    for name in partition_by:
        if name in rows.columns:
            continue
        if not time or name not in _PERIODS:
            choices = [*rows.columns, *(_PERIODS if time else ())]
            raise InputError(f"There is no column {name!r} to partition by. {did_you_mean(name, choices)}")
        rows = rows.project(f"*, strftime({time}, '{_PERIODS[name]}') AS {name}")
    return rows
