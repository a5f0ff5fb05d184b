"""The workbench's application: its pages behind its guard."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles

from tapehouse.core.errors import TapehouseError
from tapehouse.web.guard import Guard
from tapehouse.web.pages import data, jobs, results, run, sql, strategies, sweeps
from tapehouse.web.workbench import Workbench


def create_app(folder: Path, db: Path, token: str, port: int) -> FastAPI:
    workbench = Workbench(folder, db)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        workbench.queries.close()
        workbench.jobs.close()

    def explain(request: Request, error: Exception) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            return workbench.page("error.html", 400, message=str(error))
        # A form that is still being filled in has not failed.
        return JSONResponse({"error": str(error)}, 200 if getattr(request.state, "is_preview", False) else 400)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.state.workbench = workbench
    app.middleware("http")(Guard(token, port))
    for expected in (TapehouseError, OSError):
        app.add_exception_handler(expected, explain)
    for page in (data, sql, strategies, run, jobs, results, sweeps):
        app.include_router(page.router)
    packages = [("tapehouse.web", "static"), ("tapehouse.analytics", "assets"), ("plotly", "package_data")]
    app.mount("/static", StaticFiles(packages=list(packages)))
    return app
