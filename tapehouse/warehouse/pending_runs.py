"""Finished runs that wait in a folder beside a locked warehouse, one JSON file each."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from tapehouse.core.errors import DataError
from tapehouse.warehouse.run_types import Run, RunHeader

_TABLES = ("trades", "fills", "equity")


def keep(folder: Path, run: Run) -> Path:
    path = folder / f"{run.header.run_id}.json"
    tables = {table: {name: values.tolist() for name, values in getattr(run, table).items()} for table in _TABLES}
    folder.mkdir(exist_ok=True)
    # Renamed when it is whole, so that a kill never leaves half a run.
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"header": vars(run.header), **tables}), encoding="utf-8")
    return draft.replace(path)


def waiting(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.json"))


def read(path: Path) -> Run:
    try:
        kept = json.loads(path.read_text(encoding="utf-8"))
        tables = ({name: np.array(values) for name, values in kept[table].items()} for table in _TABLES)
        return Run(RunHeader(**kept["header"]), *tables)
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{path} should hold a run that waits to be stored, but is damaged. Move it away.") from error
