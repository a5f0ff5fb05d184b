"""What every page works with."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import Annotated, TypeAlias

from fastapi import Depends, Request
from fastapi.responses import FileResponse, HTMLResponse
from jinja2 import ChoiceLoader, PackageLoader
from starlette.background import BackgroundTask
from starlette.datastructures import FormData

from tapehouse.analytics.page import templates as report_templates
from tapehouse.core.errors import InputError
from tapehouse.core.times import format_day
from tapehouse.warehouse.run_types import as_text
from tapehouse.warehouse.warehouse import Warehouse
from tapehouse.web.jobs import Command, Jobs
from tapehouse.web.library import Library
from tapehouse.web.project import Project
from tapehouse.web.queries import Queries

Reply: TypeAlias = dict[str, object]
"""To a form: `location` to go to, or a `command` and `remark` to show."""


class Workbench:
    def __init__(self, folder: Path, db: Path) -> None:
        self.project = Project(folder)
        self.warehouse = Warehouse(db)
        self.jobs = Jobs(self.project)
        is_default = self.warehouse.path == Warehouse().path
        self._db_option = [] if is_default else ["--db", self.project.name_of(self.warehouse.path)]
        self.library = Library(self.project)
        self.queries = Queries(self.warehouse)
        loaders = [PackageLoader("tapehouse.web"), PackageLoader("tapehouse.analytics", "assets")]
        self._templates = report_templates().overlay(loader=ChoiceLoader(loaders))
        self._templates.filters = {**self._templates.filters, "as_text": as_text, "day": format_day}

    def page(self, template: str, status: int = 200, **values: object) -> HTMLResponse:
        active_jobs = sum(job.is_active for job in self.jobs.newest_first())
        frame = {"warehouse_name": self.warehouse.path.name, "active_jobs": active_jobs}
        return HTMLResponse(self._templates.get_template(template).render(**frame, **values), status)

    def command_line(self, *arguments: str) -> str:
        """As it would be typed in the project folder."""
        words = ["tapehouse", *self._db_option, *arguments]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

    def run_or_preview(self, command: Command, form: Fields, remark: str = "") -> Reply:
        text = self.command_line(*command.arguments)
        if form.is_preview:
            return {"command": text, "remark": remark}
        job = self.jobs.submit(command._replace(arguments=[*self._db_option, *command.arguments]), text)
        return {"location": "/jobs", "job_id": job.job_id}


class Fields:
    """A posted form. With `preview` set, it asks only what it would do."""

    def __init__(self, posted: FormData) -> None:
        self.posted = posted
        self.is_preview = "preview" in posted

    def __getitem__(self, name: str) -> str:
        return next(iter(self.all(name)), "")

    def all(self, name: str) -> list[str]:
        return [value.strip() for value in self.posted.getlist(name) if isinstance(value, str) and value.strip()]

    def required(self, name: str, missing: str) -> str:
        if not self[name]:
            raise InputError(missing)
        return self[name]

    def words(self, name: str) -> list[str]:
        """Split at commas and spaces. None may pass for an option of a command."""
        words = " ".join(self.all(name)).replace(",", " ").split()
        if options := [word for word in words if word.startswith("-")]:
            raise InputError(f"{options[0]!r} cannot be a name: it begins with a dash.")
        return list(dict.fromkeys(words))

    def options(self, *names: str) -> list[str]:
        """`--name value` for each value that is filled in."""
        return [word for name in names for value in self.all(name) for word in (f"--{name}", value)]

    def under(self, prefix: str) -> dict[str, str]:
        """The filled-in fields named `prefix.NAME`, by NAME."""
        names = (name for name in self.posted if name.startswith(f"{prefix}.") and self[name])
        return {name.removeprefix(f"{prefix}."): self[name] for name in names}


def attachment(name: str, write: Callable[[Path], object]) -> FileResponse:
    """Through a temporary file, so that a slow download neither fills the memory nor keeps the warehouse locked."""
    path = Path(mkdtemp()) / name
    try:
        write(path)
    except BaseException:
        shutil.rmtree(path.parent)
        raise
    return FileResponse(path, filename=name, background=BackgroundTask(shutil.rmtree, path.parent))


async def _workbench(request: Request) -> Workbench:
    workbench: Workbench = request.app.state.workbench
    return workbench


async def _fields(request: Request) -> Fields:
    fields = Fields(await request.form(max_fields=20_000))
    request.state.is_preview = fields.is_preview
    return fields


Bench: TypeAlias = Annotated[Workbench, Depends(_workbench)]
Posted: TypeAlias = Annotated[Fields, Depends(_fields)]
