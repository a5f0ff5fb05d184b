"""`sweep`, `walk-forward` and `stress`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click

from tapehouse.backtest.config import RunConfig
from tapehouse.backtest.engine import BacktestEngine
from tapehouse.backtest.options import base_url_option, config_from_options, offline_option, run_options
from tapehouse.backtest.sweep_settings import SweepSettings, WalkForwardSettings
from tapehouse.core.errors import InputError
from tapehouse.core.notifications import Outcome, notifying
from tapehouse.core.options import OutputFile, stacked
from tapehouse.core.outputs import HTML, spare_inputs
from tapehouse.core.terminal import json_option, parse_assignments, print_json, progress_bar
from tapehouse.research.api import with_sweep_options
from tapehouse.research.experiment import Experiment, load_sweep
from tapehouse.research.result import SweepResult
from tapehouse.research.stress import StressResult
from tapehouse.research.walk_forward import WalkForwardResult
from tapehouse.warehouse.warehouse import Warehouse

_research_options = stacked(
    run_options,
    click.option("--vary", multiple=True, metavar="PATH=VALUES", help="START:END:STEP or A,B,C. Repeat for a grid."),
    click.option("--metric", help="What the best run is chosen by. Default: net_pnl."),
    click.option("--search", type=click.Choice(["grid", "random", "optuna"]), help="Default: grid."),
    click.option("--samples", type=int, help="Run only this many combinations."),
    click.option("--seed", type=int, help="Of a random or Optuna search. Default: 42."),
    click.option("--each-strategy", is_flag=True, default=None, help="Sweep each strategy of the config alone."),
    click.option("--unique-symbols", is_flag=True, default=None, help="Give each strategy another varied symbol."),
    click.option("--workers", type=int, help="Default: every core."),
    click.option("--max-memory-pct", type=float, help="Hold runs back from this use of memory. Default: 97."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    click.option("-o", "--report", type=OutputFile(*HTML), help="Write the HTML report here."),
    offline_option,
    base_url_option,
    json_option,
    click.pass_obj,
)


@click.command()
@_research_options
@click.option("--chart", "charts", multiple=True, metavar="METRIC", help="A metric to draw in the report.")
@click.option("--csv", type=OutputFile(".csv"), help="Write one row a run here.")
@click.option("--stored", metavar="SWEEP", help="Show a stored sweep, an id or `last`, in place of running one.")
@click.option("--backtest", "row", metavar="RUN", help="Rerun a run, its number or `best`, as a full, stored backtest.")
def sweep(
    db: Path,
    /,
    report: Path | None,
    csv: Path | None,
    stored: str | None,
    row: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run STRATEGY with each combination of --vary, and say whether the best is overfitted.

    The same command resumes a sweep that was stopped.
    """
    if row is not None and row != "best" and not row.isdecimal():
        raise InputError(f"--backtest takes a run's number or `best`, not {row!r}.")
    if csv and report and csv.resolve() == report.resolve():
        raise InputError(f"--csv and --report both name {csv}. Give each a file of its own.")
    if stored:
        view = {name: options.pop(name) for name in ("metric", "charts")}
        if any(value for name, value in options.items() if name != "offline"):
            raise InputError("--stored runs nothing. It takes only --metric, --chart, --backtest and the outputs.")
        result = load_sweep(Warehouse(db), stored, **{name: value for name, value in view.items() if value})
    else:
        with _running("sweep", db, options, report, csv) as (experiment, outcome):
            result = experiment.sweep()
            outcome.best = " ".join([result.judgement.verdict.headline, *result.judgement.verdict.reasons[:1]])
    if csv:
        result.to_csv(csv)
    if row is not None:
        _show_backtest(result, None if row == "best" else int(row), report, as_json)
        return
    _show(result, report, as_json)
    if not as_json and not report:
        click.echo(f"Charts: tapehouse sweep --stored {result.sweep_id} -o sweep.html")


@click.command()
@_research_options
@click.option("--held-out-pct", type=float, help="The share of each window that is held out. Default: 30.")
@click.option("--windows", type=int, help="How many windows roll through the period. Default: 1.")
@click.option("--anchored", is_flag=True, default=None, help="Start every window at the period's start.")
@click.option("--top", type=int, help="How many of each window's best are rerun. Default: 5.")
def walk_forward(db: Path, /, report: Path | None, as_json: bool, **options: Any) -> None:
    """Sweep STRATEGY on the early part of each window, and try the best on the rest."""
    with _running("walk-forward", db, options, report) as (experiment, outcome):
        result = experiment.walk_forward()
        outcome.runs, outcome.best = outcome.runs * len(result.windows), result.verdict.headline
    _show(result, report, as_json)


@click.command()
@_research_options
def stress(db: Path, /, report: Path | None, as_json: bool, **options: Any) -> None:
    """Rerun STRATEGY under worse costs and fills. With --vary, it is the sweep's winner that is rerun."""
    with _running("stress", db, options, report) as (experiment, outcome):
        result = experiment.stress()
        outcome.runs, outcome.best = outcome.runs + len(result.cases), result.verdict.headline
    _show(result, report, as_json)


@contextmanager
def _running(
    job: str, db: Path, options: dict[str, Any], *outputs: Path | None
) -> Iterator[tuple[Experiment, Outcome]]:
    engine = BacktestEngine(Warehouse(db), offline=options.pop("offline"), base_url=options.pop("base_url"))
    scheduler, varied = options.pop("scheduler"), options.pop("vary")
    vary = parse_assignments(varied, "--vary")
    if len(vary) < len(varied):
        raise InputError("--vary names one path twice. Give all of its values in one list.")
    names = [name for name in (*SweepSettings.model_fields, *WalkForwardSettings.model_fields) if name in options]
    given = {name: value for name in names if (value := options.pop(name)) not in (None, ())}
    with redirect_stdout(sys.stderr), notifying(job) as outcome, progress_bar(job.capitalize()) as progress:
        config = with_sweep_options(
            _without_overridden_axes(config_from_options(**options), options), given | {"vary": vary}
        )
        experiment = Experiment(config, engine.market_data(config), scheduler, progress)
        for output in outputs:
            spare_inputs(output, filter(None, [options["config"], *experiment.inputs]))
        outcome.runs = experiment.planned_runs
        yield experiment, outcome


def _without_overridden_axes(config: RunConfig, options: dict[str, Any]) -> RunConfig:
    """What an option sets is no longer varied by the config, whose values would silently take its place."""
    if config.sweep is None:
        return config
    names = [name for name in ("exchange", "timeframe", "sides") if options[name]]
    names += ["symbol", "symbols"] if options["symbols"] else []
    names += [*parse_assignments(options["params"], "--param"), *parse_assignments(options["settings"], "--set")]
    overridden = [rf"(settings\.|strategies\[[^]]+]\.)?(params\.)?{re.escape(name)}([.\[].*)?" for name in names]
    vary = {
        path: values
        for path, values in config.sweep.vary.items()
        if not any(re.fullmatch(pattern, path) for pattern in overridden)
    }
    return config.model_copy(update={"sweep": config.sweep.model_copy(update={"vary": vary})})


def _show(result: SweepResult | WalkForwardResult | StressResult, report: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json() | {"report": report and result.report(report)})
        return
    result.print_summary()
    if report:
        click.echo(f"Report: {result.report(report)}")


def _show_backtest(result: SweepResult, number: int | None, report: Path | None, as_json: bool) -> None:
    if report:
        result.report(report)
    with redirect_stdout(sys.stderr):
        backtest = result.backtest(number)
    if as_json:
        print_json(backtest.to_json())
    else:
        backtest.print_summary()
