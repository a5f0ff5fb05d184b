"""The stored sweeps, wherever they were started."""

from __future__ import annotations

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from tapehouse.research.experiment import load_sweep
from tapehouse.research.store import delete_sweep, list_sweeps, load_header
from tapehouse.research.sweep_report import render_sweep
from tapehouse.web.jobs import Command
from tapehouse.web.workbench import Bench, Posted, Reply, attachment

router = APIRouter(prefix="/sweeps")

_SWEEPS_A_PAGE = 25


@router.get("")
def page(bench: Bench, offset: int = 0) -> HTMLResponse:
    sweeps = list_sweeps(bench.warehouse)
    shown = sweeps[offset:][:_SWEEPS_A_PAGE]
    return bench.page("sweeps.html", sweeps=shown, offset=offset, page_rows=_SWEEPS_A_PAGE, matching=len(sweeps))


@router.get("/{sweep_id}")
def report_page(bench: Bench, sweep_id: str) -> HTMLResponse:
    header = load_header(bench.warehouse, sweep_id)
    command = bench.command_line("sweep", "--stored", header.sweep_id, "-o", "sweep.html")
    source = f"/sweeps/{header.sweep_id}/report"
    return bench.page("framed.html", tab="Results", title=header.name, source=source, command=command)


@router.get("/{sweep_id}/report")
def report(bench: Bench, sweep_id: str) -> HTMLResponse:
    return HTMLResponse(render_sweep(load_sweep(bench.warehouse, sweep_id)))


@router.get("/{sweep_id}/sweep.csv")
def rows(bench: Bench, sweep_id: str) -> Response:
    return attachment("sweep.csv", load_sweep(bench.warehouse, sweep_id).to_csv)


@router.post("/{sweep_id}/best")
def backtest_best(bench: Bench, sweep_id: str, form: Posted) -> Reply:
    header = load_header(bench.warehouse, sweep_id)
    arguments = ["sweep", "--stored", header.sweep_id, "--backtest", "best"]
    return bench.run_or_preview(Command(f"Backtest the best of {header.name}", arguments), form)


@router.post("/{sweep_id}/delete")
def delete(bench: Bench, sweep_id: str) -> Reply:
    bench.jobs.require_idle()
    delete_sweep(bench.warehouse, sweep_id)
    return {"location": "/sweeps"}
