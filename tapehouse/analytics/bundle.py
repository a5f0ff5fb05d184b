"""A run in one zip file, fit to send to someone else."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import tomli_w

from tapehouse.analytics.assessment import Assessment
from tapehouse.analytics.csv_columns import write_table_csv
from tapehouse.analytics.privacy import public_header, scrub
from tapehouse.analytics.report.build import render_report
from tapehouse.analytics.report.subject import MinuteReader
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.terminal import jsonable
from tapehouse.warehouse.run_types import Columns, Run

PARTS = {
    "source": "The strategies' source",
    "settings": "Settings and parameters",
    "trades": "Trades and fills",
    "equity": "The equity table",
    "report": "The report",
}

# A part that is left out must not show in the report either.
_SECTIONS_OF = {"settings": ("settings",), "trades": ("trades", "fills", "candles", "position")}
# Columns of digits hardly shrink further at zlib's slower default.
_COMPRESSION_LEVEL = 2


@dataclass(frozen=True)
class Packing:
    """The PARTS to leave out, and what to tell whoever gets the bundle."""

    without: Collection[str] = ()
    description: str = ""
    contact: str = ""

    def __post_init__(self) -> None:
        for name in self.without:
            if name not in PARTS:
                raise InputError(f"A bundle has no part {name!r}. {did_you_mean(name, PARTS)}")

    @property
    def note(self) -> str:
        return scrub("\n".join(filter(None, (self.description, self.contact and f"Contact: {self.contact}"))))


def write_bundle(target: Path, assessment: Assessment, read_minutes: MinuteReader, packing: Packing) -> list[str]:
    """Gives the names of the files in the bundle."""
    texts, tables = _texts(assessment, read_minutes, packing), _tables(assessment.run, packing.without)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as bundle:
        for name, text in texts.items():
            bundle.writestr(name, text)
        for name, columns in tables.items():
            arrays = {heading: pa.array(values, from_pandas=True) for heading, values in columns.items()}
            with bundle.open(name, "w", force_zip64=True) as file:
                write_table_csv(file, pa.table(arrays))
        return bundle.namelist()


def _texts(assessment: Assessment, read_minutes: MinuteReader, packing: Packing) -> dict[str, str]:
    header, without = public_header(assessment.run.header), packing.without
    if "source" in without:
        header = replace(header, sources={})
    assessment = replace(assessment, run=assessment.run._replace(header=header))
    results = assessment.to_json() | {"version": header.version, "fingerprint": header.fingerprint}
    texts = {**header.sources, "results.json": json.dumps(jsonable(results), indent=2)}
    if packing.note:
        texts["about.txt"] = packing.note + "\n"
    if "settings" not in without:
        texts["config.toml"] = tomli_w.dumps(_without_unset(header.config))
    if "report" not in without:
        sections = [section for part in without for section in _SECTIONS_OF.get(part, ())]
        texts["report.html"] = render_report(assessment, read_minutes, without=sections)
    return texts


def _tables(run: Run, without: Collection[str]) -> dict[str, Columns]:
    tables = {} if "trades" in without else {"trades.csv": run.trades, "fills.csv": run.fills}
    return tables if "equity" in without else tables | {"equity.csv": run.equity}


def _without_unset(value: Any) -> Any:
    """TOML has no null."""
    if isinstance(value, dict):
        return {name: _without_unset(item) for name, item in value.items() if item is not None}
    return [_without_unset(item) for item in value] if isinstance(value, list) else value
