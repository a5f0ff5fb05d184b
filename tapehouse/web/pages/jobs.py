"""The Jobs page."""

from __future__ import annotations

import time
from datetime import timedelta

from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse

from tapehouse.core.errors import InputError
from tapehouse.core.times import SECOND_MS, format_time
from tapehouse.web.jobs import Job, Jobs
from tapehouse.web.workbench import Bench, Reply

router = APIRouter(prefix="/jobs")

_JOBS_A_PAGE = 20


@router.get("")
def page(bench: Bench, offset: int = 0) -> HTMLResponse:
    jobs = bench.jobs.newest_first()
    shown = [_describe(bench.jobs, job) for job in jobs[offset:][:_JOBS_A_PAGE]]
    return bench.page("jobs.html", jobs=shown, offset=offset, page_rows=_JOBS_A_PAGE, matching=len(jobs))


@router.post("/{job_id}/cancel")
def cancel(bench: Bench, job_id: str) -> Reply:
    bench.jobs.cancel(bench.jobs.find(job_id))
    return {"location": "/jobs"}


@router.get("/{job_id}")
def report_page(bench: Bench, job_id: str) -> HTMLResponse:
    job = bench.jobs.find(job_id)
    return bench.page("framed.html", tab="Jobs", title=job.title, source=f"/jobs/{job_id}/report", command=job.command)


@router.get("/{job_id}/report")
def report(bench: Bench, job_id: str) -> FileResponse:
    path = bench.jobs.report(bench.jobs.find(job_id))
    if not path.exists():
        raise InputError("This job has written no report.")
    return FileResponse(path)


def _describe(jobs: Jobs, job: Job) -> dict[str, object]:
    times = [format_time(int(moment) * SECOND_MS) for moment in (job.started_at, job.ended_at) if moment]
    took = timedelta(seconds=round((job.ended_at or time.time()) - job.started_at)) if job.started_at else None
    return {
        "job": job,
        "times": " to ".join(times),
        "took": took,
        "progress": jobs.progress(job),
        "output": jobs.output(job),
        "notices": jobs.notices(job),
        "run_id": jobs.stored_run(job),
        "has_report": jobs.report(job).exists(),
    }
