import os
from pathlib import Path

import pytest

from tapehouse.core.errors import InputError
from tapehouse.core.outputs import prepare_output

COMMANDS = [
    "runs -o",
    "report -o",
    "compare a b -o",
    "bundle -o",
    "journal export -o",
    "train -o",
    "study close --symbol A -o",
    "sweep sma_cross -o",
    "sweep sma_cross --csv",
    "walk-forward sma_cross -o",
    "stress sma_cross -o",
    "convert . -o",
    "sql SELECT -o",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_replaces_the_warehouse_or_a_strategy(cli, db, tmp_path, command):
    strategy = tmp_path / "mine.sql"
    strategy.write_text("SELECT 1")
    for target in (db, strategy):
        assert "left alone" in cli(*command.split(), target, status=2).stderr
    assert strategy.read_text() == "SELECT 1"
    assert not db.exists()


@pytest.mark.parametrize("command", COMMANDS)
def test_an_output_that_cannot_be_written_is_refused_before_the_work(cli, tmp_path, command):
    (tmp_path / "file").touch()
    assert "is not a folder" in cli(*command.split(), tmp_path / "file" / "deep" / "result", status=2).stderr


def test_no_link_leads_an_output_into_the_warehouse_and_none_poses_as_its_log(cli, db, tmp_path):
    db.write_text("data")
    (tmp_path / "soft.csv").symlink_to(db)
    (tmp_path / "hard.csv").hardlink_to(db)
    for target in (tmp_path / "soft.csv", tmp_path / "hard.csv", f"{db}.wal"):
        assert "left alone" in cli("runs", "-o", target, status=2).stderr
    with pytest.raises(InputError, match="left alone"):
        prepare_output(tmp_path / "soft.csv", ".csv")
    assert db.read_text() == "data"


def test_a_file_of_the_same_kind_may_be_replaced_and_folders_are_made(tmp_path):
    path = prepare_output(tmp_path / "a" / "b" / "RESULT.CSV", ".csv")
    path.write_text("old")
    assert prepare_output(path, ".csv") == path


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    assert prepare_output(Path("~/result.csv"), ".csv") == tmp_path / "result.csv"


def test_a_read_only_folder_is_named(tmp_path):
    folder = tmp_path / "locked"
    folder.mkdir(mode=0o500)
    if os.access(folder, os.W_OK):
        pytest.skip("this user may write anywhere")
    with pytest.raises(InputError, match="locked is read-only"):
        prepare_output(folder / "new" / "result.csv", ".csv")
