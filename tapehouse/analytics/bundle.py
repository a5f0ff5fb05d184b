"""A run in one zip file, fit to send to someone else."""

from __future__ import annotations

import json
import zipfile
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa
import tomli_w

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.csv_columns import write_table_csv
from tapehouse.analytics.privacy import public_header
from tapehouse.analytics.report.build import render_report
from tapehouse.analytics.report.subject import MinuteReader
from tapehouse.core.terminal import jsonable

# Columns of digits hardly shrink further at zlib's slower default.
_COMPRESSION_LEVEL = 2


def write_bundle(target: Path, assessment: Assessment, read_minutes: MinuteReader) -> list[str]:
    """Gives the names of the files in the bundle."""
    run = assessment.run._replace(header=public_header(assessment.run.header))
    header = run.header
    results = replace(assessment, run=run).to_json() | {"version": header.version, "fingerprint": header.fingerprint}
    texts = {
        # Either kind of separator ends a folder's name here, so no name can lead out of the bundle.
        **{PureWindowsPath(name).name: source for name, source in header.sources.items()},
        "config.toml": tomli_w.dumps(_without_unset(header.config)),
        "results.json": json.dumps(jsonable(results), indent=2),
        "report.html": render_report(assessment, read_minutes),
    }
    tables = {"trades.csv": run.trades, "fills.csv": run.fills, "equity.csv": run.equity}
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as bundle:
        for name, text in texts.items():
            bundle.writestr(name, text)
        for name, columns in tables.items():
            arrays = {heading: pa.array(values, from_pandas=True) for heading, values in columns.items()}
            with bundle.open(name, "w", force_zip64=True) as file:
                write_table_csv(file, pa.table(arrays))
        return bundle.namelist()


def _without_unset(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {name: _without_unset(item) for name, item in value.items() if item is not None}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value
