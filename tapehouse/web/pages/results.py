"""The Results pages: the stored runs, and what can be done with them."""

from __future__ import annotations

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, Response

from tapehouse.analytics.assessment import assess
from tapehouse.analytics.bundle import PARTS, Packing, write_bundle
from tapehouse.analytics.compare import compare_runs, render_comparison
from tapehouse.analytics.glossary import METRICS
from tapehouse.analytics.learning.journal import JournalFilter, export_journal
from tapehouse.analytics.metric_parts import metric_cell
from tapehouse.analytics.report.build import render_report, stored_minutes
from tapehouse.analytics.run_list import list_runs
from tapehouse.core.errors import InputError
from tapehouse.core.notifications import channels
from tapehouse.core.spreadsheet import write_csv
from tapehouse.warehouse.runs import comment_run, delete_runs, load_run, load_whole_run
from tapehouse.web.jobs import Command
from tapehouse.web.tape_chart import tape_around
from tapehouse.web.workbench import Bench, Fields, Posted, Reply, attachment

router = APIRouter(prefix="/results")

_RUNS_A_PAGE = 25

Runs = Annotated[list[str], Query(alias="run", default_factory=list)]
Parts = Annotated[list[str], Query(alias="part", default_factory=list)]


@router.get("")
def page(
    bench: Bench, search: str = "", where: str = "", sort: str = "created_at", ascending: bool = False, offset: int = 0
) -> HTMLResponse:
    conditions = _conditions(where)
    view = {"search": search, "where": where, "sort": sort, "ascending": ascending}
    try:
        listed = list_runs(
            bench.warehouse,
            where=conditions,
            search=search,
            sort=sort,
            ascending=ascending,
            limit=_RUNS_A_PAGE,
            offset=offset,
        )
    except InputError as error:
        return bench.page("results.html", 400, view=view, error=str(error), rows=[])
    metrics = {name: METRICS[name] for name in listed.shown_metrics}
    arguments = ["--sort", sort, *(["--ascending"] if ascending else [])]
    arguments += [word for text in conditions for word in ("--where", text)]
    arguments += ["--search", search] if search else []
    return bench.page(
        "results.html",
        view=view,
        error="",
        metrics=metrics,
        rows=[(run, [metric_cell(name, run["metrics"]) for name in metrics]) for run in listed.runs],
        matching=listed.matching,
        offset=offset,
        page_rows=_RUNS_A_PAGE,
        command=bench.command_line("runs", *arguments),
    )


@router.get("/runs.csv")
def runs_csv(
    bench: Bench, search: str = "", where: str = "", sort: str = "created_at", ascending: bool = False
) -> Response:
    listed = list_runs(bench.warehouse, where=_conditions(where), search=search, sort=sort, ascending=ascending)
    return attachment("runs.csv", lambda path: write_csv(path, *listed.as_table()))


@router.get("/compare")
def compare(bench: Bench, runs: Runs) -> HTMLResponse:
    source = f"/results/compare/report?{urlencode({'run': runs}, doseq=True)}"
    command = bench.command_line("compare", *runs)
    return bench.page("framed.html", tab="Results", title="Comparison", source=source, command=command)


@router.get("/compare/report")
def comparison(bench: Bench, runs: Runs) -> HTMLResponse:
    return HTMLResponse(render_comparison(compare_runs(bench.warehouse, runs)))


@router.get("/journal.{suffix}")
def journal(bench: Bench, suffix: Literal["csv", "parquet"], runs: Runs) -> Response:
    selection = JournalFilter(runs=runs)
    return attachment(f"journal.{suffix}", lambda path: export_journal(bench.warehouse, path, selection))


@router.post("/train")
def train(bench: Bench, form: Posted) -> Reply:
    title = f"Train on {len(_chosen(form))} run(s)"
    return bench.run_or_preview(Command(title, ["train", *form.options("run")], has_report=True), form)


@router.post("/delete")
def delete(bench: Bench, form: Posted) -> Reply:
    bench.jobs.require_idle()
    return {"location": "/results", "deleted": delete_runs(bench.warehouse, _chosen(form))}


@router.get("/{run_id}")
def run_page(bench: Bench, run_id: str) -> HTMLResponse:
    return bench.page("result.html", run=load_run(bench.warehouse, run_id), channels=channels(), parts=PARTS)


@router.get("/{run_id}/report")
def report(bench: Bench, run_id: str) -> HTMLResponse:
    run = load_whole_run(bench.warehouse, run_id)
    return HTMLResponse(render_report(assess(run), stored_minutes(bench.warehouse, run.header)))


@router.get("/{run_id}/bundle")
def bundle(bench: Bench, run_id: str, parts: Parts, description: str = "", contact: str = "") -> Response:
    run, packing = load_whole_run(bench.warehouse, run_id), Packing(_left_out(parts), description, contact)
    minutes = stored_minutes(bench.warehouse, run.header)
    return attachment(f"run-{run.header.run_id}.zip", lambda path: write_bundle(path, assess(run), minutes, packing))


@router.get("/{run_id}/tape/{trade_id}")
def tape(bench: Bench, run_id: str, trade_id: int) -> dict[str, object]:
    return tape_around(bench.warehouse, run_id, trade_id)


@router.post("/{run_id}/comment")
def comment(bench: Bench, run_id: str, form: Posted) -> Reply:
    comment_run(bench.warehouse, run_id, form["comment"])
    return {"location": f"/results/{run_id}"}


@router.post("/{run_id}/send")
def send(bench: Bench, run_id: str, form: Posted) -> Reply:
    run_id = load_run(bench.warehouse, run_id).run_id
    target = bench.project.name_of(bench.project.state / "sent" / f"run-{run_id}.zip")
    arguments = ["bundle", run_id, "--send", "-o", target, *form.options("description", "contact")]
    arguments += [word for part in _left_out(form.all("part")) for word in ("--without", part)]
    return bench.run_or_preview(Command(f"Send run {run_id}", arguments, is_data=True), form)


def _left_out(ticked: list[str]) -> list[str]:
    return [part for part in PARTS if part not in ticked]


def _conditions(where: str) -> list[str]:
    return [text.strip() for text in where.split(",") if text.strip()]


def _chosen(form: Fields) -> list[str]:
    form.required("run", "Tick at least one run.")
    return form.all("run")
