"""A run in one zip file, fit to send to someone else."""

from __future__ import annotations

import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import tomli_w

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.privacy import public_header
from tapehouse.analytics.report.build import render_report
from tapehouse.analytics.report.subject import MinuteReader
from tapehouse.core.spreadsheet import write_csv
from tapehouse.core.terminal import jsonable
from tapehouse.warehouse.run_types import Columns


def write_bundle(target: Path, assessment: Assessment, read_minutes: MinuteReader) -> list[str]:
    """Gives the names of the files in the bundle."""
    run = assessment.run._replace(header=public_header(assessment.run.header))
    header = run.header
    results = replace(assessment, run=run).to_json() | {"version": header.version, "fingerprint": header.fingerprint}
    files = {
        # Either kind of separator ends a folder's name here, so no name can lead out of the bundle.
        **{PureWindowsPath(name).name: source for name, source in header.sources.items()},
        "config.toml": tomli_w.dumps(_without_unset(header.config)),
        "results.json": json.dumps(jsonable(results), indent=2),
        "trades.csv": _csv(run.trades),
        "fills.csv": _csv(run.fills),
        "equity.csv": _csv(run.equity),
        "report.html": render_report(assessment, read_minutes),
    }
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, text in files.items():
            bundle.writestr(name, text)
    return list(files)


def _without_unset(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {name: _without_unset(item) for name, item in value.items() if item is not None}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value


def _csv(columns: Columns) -> str:
    text = io.StringIO()
    write_csv(text, list(columns), zip(*(values.tolist() for values in columns.values()), strict=True))
    return text.getvalue()
