"""The Run page: backtest, sweep, walk forward or stress."""

from __future__ import annotations

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from tapehouse.analytics.glossary import METRICS
from tapehouse.backtest.config import RunConfig, StrategyConfig, nested, validated
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.settings import Settings
from tapehouse.core.errors import InputError
from tapehouse.research.api import with_sweep_options
from tapehouse.research.experiment import Experiment
from tapehouse.warehouse.run_types import RunHeader
from tapehouse.warehouse.runs import load_run
from tapehouse.web.inputs import changed_settings, parameter_inputs, setting_inputs, strategy_entry, variable_paths
from tapehouse.web.jobs import Command
from tapehouse.web.workbench import Bench, Fields, Posted, Reply, Workbench

router = APIRouter(prefix="/run")

_DEFAULTS_FILE = "workbench.toml"
_SEARCH_OPTIONS = ("vary", "metric", "samples")
# Each kind of job, with the options that only it takes.
_OPTIONS_OF = {
    "backtest": (),
    "sweep": _SEARCH_OPTIONS,
    "walk-forward": (*_SEARCH_OPTIONS, "windows", "held-out-pct"),
    "stress": (),
}


@router.get("")
def page(
    bench: Bench, ticked: Annotated[list[str], Query(alias="saved", default_factory=list)], from_run: str = ""
) -> HTMLResponse:
    run = load_run(bench.warehouse, from_run) if from_run else None
    config = run.config if run else _defaults(bench)
    saved = {} if run else {folder: bench.library.saved_in(folder) for folder in bench.library.folders()}
    entries = [validated(StrategyConfig, entry) for entry in config.get("strategies", ())]
    return bench.page(
        "run.html",
        run=run,
        entries=[(entry, parameter_inputs(entry.params)) for entry in entries],
        saved={folder: listed for folder, listed in saved.items() if listed},
        ticked=ticked,
        config=config,
        groups=setting_inputs(),
        values=changed_settings(config.get("settings", {})),
        metrics={name: metric.label for name, metric in METRICS.items() if metric.better},
    )


@router.post("")
def start(bench: Bench, form: Posted) -> Reply:
    if (mode := form["mode"]) not in _OPTIONS_OF:
        raise InputError(f"Choose one of: {', '.join(_OPTIONS_OF)}.")
    table = _ticked_config(bench, form)
    config = _adjusted(table, form)
    remark = _combinations(bench, config, form) if "vary" in _OPTIONS_OF[mode] else ""
    if form["remember"] and not form.is_preview:
        own = validated(Settings, nested(form.under("set"))).model_dump(mode="json", exclude_unset=True)
        bench.project.write(Path(_DEFAULTS_FILE), tomli_w.dumps({**_dates(form), "settings": own}))
    arguments = [
        *(mode, "--config", bench.project.name_of(_config_file(bench, form, table))),
        *form.options("from", "to", "name", "comment", *_OPTIONS_OF[mode]),
        *(word for path, value in form.under("set").items() for word in ("--set", f"{path}={value}")),
        *(["--offline"] if form["offline"] else []),
    ]
    command = Command(f"{mode.capitalize()} {_subject(config)}", arguments, has_report=mode != "backtest")
    return bench.run_or_preview(command, form, remark)


@router.post("/paths")
def paths(bench: Bench, form: Posted) -> Reply:
    """What can be varied, with its present value."""
    return {"paths": variable_paths(_adjusted(_ticked_config(bench, form), form))}


def _defaults(bench: Workbench) -> dict[str, Any]:
    path = bench.project.inside(_DEFAULTS_FILE)
    try:
        return tomllib.loads(path.read_text("utf-8-sig", "replace")) if path.exists() else {}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{_DEFAULTS_FILE} is not valid TOML: {error}. Mend or delete it.") from None


def _ticked_config(bench: Workbench, form: Fields) -> dict[str, Any]:
    """The strategies of the ticked files or of the run being repeated, and whatever else those files say."""
    if form["from_run"]:
        run = load_run(bench.warehouse, form["from_run"])
        located = (_locate_stored(bench, run, entry) for entry in run.config.get("strategies", ()))
        return {"strategies": [strategy_entry(each, form.under(f"entry{index}")) for index, each in enumerate(located)]}
    form.required("saved", "Tick at least one strategy.")
    merged: dict[str, Any] = {"strategies": []}
    for name in form.all("saved"):
        table = bench.library.read(name)
        merged["strategies"] += table.pop("strategies")
        for key, value in table.items():
            if merged.setdefault(key, value) != value:
                raise InputError(f"{name} and another ticked file disagree on {key}, and one run can have only one.")
    return merged


def _locate_stored(bench: Workbench, run: RunHeader, entry: dict[str, Any]) -> str:
    """The strategy as it is now, or as the run stored it where it is not in the project."""
    reference = entry["strategy"]
    try:
        return bench.library.locate(reference)
    except (InputError, OSError):
        names = [name for name in run.sources if name in reference or Path(name).stem == entry.get("name")]
        if not names or not run.sources[names[0]]:
            raise InputError(f"Run {run.run_id} did not store the source of {entry.get('name')}.") from None
    path = bench.project.inside(Path(names[0]).name, f".tapehouse/sources/{run.run_id}")
    bench.project.write(path, run.sources[names[0]])
    return bench.library.locate(f"{path}{reference.partition(names[0])[2]}")


def _adjusted(table: dict[str, Any], form: Fields) -> RunConfig:
    return validated(RunConfig, {**table, **_dates(form), "settings": nested(form.under("set"), table.get("settings"))})


def _config_file(bench: Workbench, form: Fields, table: dict[str, Any]) -> Path:
    """Written for a preview too, so that the command shown can be pasted."""
    if len(form.all("saved")) == 1:
        return bench.library.file(form["saved"])
    digest = hashlib.sha256(json.dumps(table, default=str).encode()).hexdigest()
    return bench.library.write(bench.project.state / "configs" / f"{digest[:8]}.toml", table)


def _combinations(bench: Workbench, config: RunConfig, form: Fields) -> str:
    """Checks each path and value, as the command will."""
    vary = {path.strip(): values for path, _, values in (text.partition("=") for text in form.all("vary"))}
    config = with_sweep_options(config, {"vary": vary, **({"samples": form["samples"]} if form["samples"] else {})})
    if not (config.sweep and config.sweep.vary):
        raise InputError("Add at least one setting to vary.")
    data = BacktestEngine(bench.warehouse, offline=True).market_data(config)
    return f"{Experiment(config, data).planned_runs:,} combinations"


def _dates(form: Fields) -> dict[str, str]:
    return {name: form[field] for name, field in (("start", "from"), ("end", "to")) if form[field]}


def _subject(config: RunConfig) -> str:
    first, *others = config.strategies
    name = first.name or Path(first.strategy).stem
    return f"{len(config.strategies)} strategies" if others else f"{name} on {', '.join(first.symbols)}"
