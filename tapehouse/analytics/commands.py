"""The commands on stored runs: runs, report, compare and bundle."""

from __future__ import annotations

import logging
import sys
from pathlib import Path

import click

from tapehouse.analytics.glossary import METRICS
from tapehouse.analytics.run_list import RunList, list_runs
from tapehouse.core.options import Decorator, OutputFile
from tapehouse.core.outputs import HTML, prepare_output
from tapehouse.core.spreadsheet import write_csv
from tapehouse.core.terminal import json_option, print_json, print_table
from tapehouse.warehouse.runs import load_whole_run
from tapehouse.warehouse.warehouse import Warehouse

_ROWS_ON_SCREEN = 50

log = logging.getLogger(__name__)


def _output_option(description: str, *suffixes: str) -> Decorator:
    return click.option("-o", "--output", type=OutputFile(*suffixes), help=description)


@click.command()
@click.option("--sort", default="created_at", metavar="NAME", help="A metric or field. Default: the newest first.")
@click.option("--ascending", is_flag=True, help="The lowest first.")
@click.option("--where", multiple=True, metavar="CONDITION", help="Such as 'sharpe > 1' or 'symbol ~ BTC'. Repeatable.")
@click.option("--search", default="", metavar="TEXT", help="In the id, name, comment, strategy or symbol.")
@click.option("--limit", type=click.IntRange(min=1), help=f"At most this many. Default: {_ROWS_ON_SCREEN} in a table.")
@click.option("--format", "form", type=click.Choice(["table", "csv"]), default="table", help="CSV holds every metric.")
@_output_option("Write CSV to this file.", ".csv")
@json_option
@click.pass_obj
def runs(
    db: Path,
    sort: str,
    ascending: bool,
    where: tuple[str, ...],
    search: str,
    limit: int | None,
    form: str,
    output: Path | None,
    as_json: bool,
) -> None:
    """List stored runs, sorted and filtered by any metric."""
    is_csv = form == "csv" or output is not None
    if not (is_csv or as_json):
        limit = limit or _ROWS_ON_SCREEN
    listed = list_runs(Warehouse(db), where=where, search=search, sort=sort, ascending=ascending, limit=limit)
    if output:
        write_csv(prepare_output(output, ".csv"), *listed.as_table())
    if as_json:
        print_json(listed.runs)
    elif output:
        click.echo(f"Wrote {len(listed.runs):,} runs to {output}")
    elif is_csv:
        write_csv(sys.stdout, *listed.as_table())
    else:
        _print_runs(listed)


@click.command()
@click.argument("run", default="last")
@_output_option("Default: report-RUN.html.", *HTML)
@click.option("--without", multiple=True, metavar="SECTION", help="Leave out a section, such as fills. Repeatable.")
@click.option("--paths", type=int, help="Of each Monte Carlo simulation. Default: 1000, or fewer past 50,000 trades.")
@click.option("--seed", type=click.IntRange(min=0), default=42, show_default=True, help="Of the simulations.")
@json_option
@click.pass_obj
def report(
    db: Path, run: str, output: Path | None, without: tuple[str, ...], paths: int | None, seed: int, as_json: bool
) -> None:
    """Build one HTML file, which opens offline, on the stored run RUN: an id, or `last`."""
    from tapehouse.analytics.assessment import assess
    from tapehouse.analytics.page import write_page
    from tapehouse.analytics.report.build import render_report, stored_minutes
    from tapehouse.analytics.summary import print_summary

    warehouse = Warehouse(db)
    assessment = assess(load_whole_run(warehouse, run), paths=paths, seed=seed)
    header = assessment.run.header
    page = render_report(assessment, stored_minutes(warehouse, header), without=_names(without))
    path = write_page(output or Path(f"report-{header.run_id}.html"), page)
    if as_json:
        print_json({"path": path, **assessment.to_json()})
    else:
        print_summary(assessment)
        click.echo(f"Wrote {path}")


@click.command()
@click.argument("run_names", metavar="RUN RUN…", nargs=-1, required=True)
@_output_option("The page with the curves and every metric. Default: compare-RUN.html, after the first run.", *HTML)
@json_option
@click.pass_obj
def compare(db: Path, run_names: tuple[str, ...], output: Path | None, as_json: bool) -> None:
    """Overlay runs, and show how their metrics and settings differ from the first's."""
    from tapehouse.analytics.compare import KEY_METRICS, compare_runs, render_comparison
    from tapehouse.analytics.page import write_page

    comparison = compare_runs(Warehouse(db), run_names)
    run_ids = [header.run_id for header in comparison.headers]
    path = write_page(output or Path(f"compare-{run_ids[0]}.html"), render_comparison(comparison))
    if as_json:
        print_json({"path": path, **comparison.to_json()})
        return
    rows = [
        ["Run", *(header.title for header in comparison.headers)],
        *([METRICS[name].label, *(cell.text for cell in comparison.cells(name))] for name in KEY_METRICS),
        *([setting, *values] for setting, values in comparison.settings().items()),
    ]
    print_table(["", *run_ids], rows)
    click.echo(f"\nIn brackets, the difference from the first run. A star marks the best.\nWrote {path}")


@click.command()
@click.argument("run", default="last")
@_output_option("Default: run-RUN.zip.", ".zip")
@click.option(
    "--without", multiple=True, metavar="PART", help="source, settings, trades, equity or report. Repeatable."
)
@click.option("--description", default="", metavar="TEXT", help="A few words for whoever gets it.")
@click.option("--contact", default="", metavar="TEXT", help="How they can reach you.")
@click.option("--send", is_flag=True, help="Also send it where notifications go.")
@json_option
@click.pass_obj
def bundle(
    db: Path,
    run: str,
    output: Path | None,
    without: tuple[str, ...],
    description: str,
    contact: str,
    send: bool,
    as_json: bool,
) -> None:
    """Zip the settings, strategy, results and report of RUN, without tokens or local paths."""
    from tapehouse.analytics.assessment import assess
    from tapehouse.analytics.bundle import Packing, write_bundle
    from tapehouse.analytics.report.build import stored_minutes
    from tapehouse.core.notifications import send_file

    warehouse, packing = Warehouse(db), Packing(_names(without), description, contact)
    assessment = assess(load_whole_run(warehouse, run))
    header = assessment.run.header
    path = prepare_output(output or Path(f"run-{header.run_id}.zip"), ".zip")
    files = write_bundle(path, assessment, stored_minutes(warehouse, header), packing)
    if send:
        send_file(path.name, path.read_bytes(), f"{assessment.caption}\n{packing.note}".strip())
    if as_json:
        print_json({"run_id": header.run_id, "path": path, "files": files})
    else:
        click.echo(f"{'Wrote and sent' if send else 'Wrote'} {path}: {', '.join(files)}")


def _print_runs(listed: RunList) -> None:
    if not listed.runs:
        click.echo("No stored run matches. Make one with: tapehouse backtest")
        return
    print_table(*listed.as_summary())
    if listed.matching > len(listed.runs):
        log.info(f"These are {len(listed.runs):,} of {listed.matching:,} runs. Raise --limit to see more.")


def _names(options: tuple[str, ...]) -> list[str]:
    """An option may be repeated, or list names with commas."""
    return [name.strip() for names in options for name in names.split(",")]
