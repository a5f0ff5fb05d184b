import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from tapehouse.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

REFERENCE = Path(os.environ.get("TAPEHOUSE_REFERENCE") or Path(__file__).parents[2] / "shared")


@pytest.fixture(scope="session", autouse=True)
def plain_environment():
    """A developer's own warehouse, notifications and proxy must not reach the tests, or the processes they start."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("TAPEHOUSE_") or name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real exchange files, which are not ours to ship."""
    if not (REFERENCE / "data").is_dir():
        pytest.skip("real exchange files are absent; set TAPEHOUSE_REFERENCE to the folder that holds data/")
    return REFERENCE / "data"


@pytest.fixture
def db(tmp_path):
    return tmp_path / "test.duckdb"


@pytest.fixture
def cli(db):
    """Runs `tapehouse --db DB …` in this process, and checks its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, ["--db", str(db), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def demo_folder(tmp_path_factory):
    """What `tapehouse demo` leaves behind, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    result = CliRunner().invoke(main, ["demo", "--folder", str(folder)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    (folder / "output.txt").write_text(result.stdout, encoding="utf-8")
    return folder


@pytest.fixture
def demo_db(demo_folder, db):
    """The test's warehouse, as a copy of the demo's."""
    shutil.copy(demo_folder / "demo.duckdb", db)
    return db


def pytest_make_parametrize_id(val, argname):
    """A file's content makes an unreadable id, and a compressed one differs between workers."""
    return argname if isinstance(val, bytes) or (isinstance(val, str) and "\n" in val) else None
