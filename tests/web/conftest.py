import shutil
import time

import pytest
from fastapi.testclient import TestClient

from tapehouse import Warehouse
from tapehouse.warehouse.synthetic import write_archives
from tapehouse.web.app import create_app

TOKEN, PORT = "open-sesame", 8642


@pytest.fixture(scope="session")
def archives(tmp_path_factory):
    """Four synthetic days of one symbol, laid out as a mirror of Binance."""
    folder = tmp_path_factory.mktemp("archives")
    write_archives(folder, "DEMOUSDT", "2024-01-01", 4, seed=1, trades_a_day=6000)
    return folder


@pytest.fixture(scope="session")
def landed(archives, tmp_path_factory):
    path = tmp_path_factory.mktemp("landed") / "landed.duckdb"
    Warehouse(path).import_files(archives, exchange="synthetic")
    return path


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.delenv("TAPEHOUSE_DB", raising=False)
    return folder


@pytest.fixture
def db(project):
    return project / "tapehouse.duckdb"


@pytest.fixture
def warehouse(landed, db):
    shutil.copy(landed, db)
    return Warehouse(db)


class Client(TestClient):
    def send_form(self, path, status=200, **fields):
        response = self.post(path, data=fields)
        assert response.status_code == status, response.text
        return response.json()

    def refusal(self, path, **fields):
        return self.send_form(path, 400, **fields)["error"]

    def wait_for(self, reply, condition=lambda job: not job.is_active):
        job = self.app.state.workbench.jobs.find(reply["job_id"])
        deadline = time.monotonic() + 240
        while not condition(job):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return job


@pytest.fixture
def open_workbench(project, db):
    def open_it():
        app = create_app(project, db, TOKEN, PORT)
        return Client(app, f"http://127.0.0.1:{PORT}", headers={"Authorization": f"token {TOKEN}"})

    return open_it


@pytest.fixture
def web(open_workbench):
    with open_workbench() as client:
        yield client
