import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import pytest

from tapehouse.backtest.sql.strategy import SqlStrategy
from tapehouse.core.errors import InputError
from tapehouse.core.instrument import Instrument
from tapehouse.core.market import Bars
from tapehouse.trading.history import History
from tapehouse.warehouse import access, gate, schema
from tests.warehouse.rows import rows

HOLDER = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture
def notes(warehouse):
    with warehouse.connect(write=True) as connection:
        connection.execute("CREATE TABLE notes AS SELECT 0 AS n")
    return warehouse


@contextmanager
def held_elsewhere(path):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        yield holder


def is_locked(warehouse):
    command = [sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", warehouse.path]
    return "lock" in subprocess.run(command, capture_output=True, text=True).stderr


def run_strategy_on_notes(warehouse, *symbols):
    query = "-- table notes timeless\nSELECT time, 'long' AS side, n + 1 AS quantity FROM bars, notes"
    histories = [History(Instrument("custom", symbol), Bars([0], *[[1.0]] * 5)) for symbol in symbols]
    tables = SqlStrategy(query, "notes.sql", warehouse.path.parent).signals({}, histories, 60_000, warehouse)
    return [table.columns["quantity"].tolist() for table in tables]


def test_a_locked_file_is_waited_for_and_its_holder_named(notes, monkeypatch, caplog):
    monkeypatch.setattr(access, "_QUIET_WAIT_SECONDS", 0)
    with held_elsewhere(notes.path) as holder:
        with pytest.raises(access.WarehouseBusyError, match=f"process {holder.pid} .*import duckdb"):
            notes.connect(wait_seconds=0).__enter__()
        # The holder lets go once it has been named.
        monkeypatch.setattr(access.log, "filters", [lambda _: holder.stdin.close() or True])
        assert rows(notes, "FROM notes") == [(0,)]
    assert f"is held by process {holder.pid}" in caplog.text


def test_threads_take_turns(notes):
    def count_up(_):
        with notes.connect(write=True) as connection:
            [(number,)] = rows(notes, "FROM notes")
            connection.execute(f"UPDATE notes SET n = {number + 1}")
        with notes.sandbox() as sandbox:
            return sandbox.execute("FROM notes").fetchall()[0][0] > number

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(count_up, range(6)))
    assert rows(notes, "FROM notes") == [(6,)]


def test_a_newer_file_is_refused_untouched(notes, cli):
    with duckdb.connect(notes.path) as connection:
        connection.execute("INSERT INTO schema_history VALUES ('999_future', '')")
    before = notes.path.read_bytes()
    for query in ("FROM notes", "DROP TABLE notes"):
        assert "newer version of tapehouse" in cli("sql", query, status=2).stderr
    assert notes.path.read_bytes() == before


def test_an_older_file_gets_new_migrations_and_views_and_keeps_its_rows(notes, monkeypatch):
    *migrations, views = schema._steps()
    later = schema.Step("900_more", "a", "ALTER TABLE notes ADD COLUMN m INTEGER DEFAULT 5")
    new_views = views._replace(digest="b", text="CREATE OR REPLACE VIEW total AS SELECT n + m FROM notes")
    monkeypatch.setattr(schema, "_steps", lambda: [*migrations, later, new_views])
    assert rows(notes, "FROM total") == rows(notes, "FROM total") == [(5,)]


def test_other_files_are_left_alone(warehouse):
    warehouse.path.write_text("my thesis", encoding="utf-8")
    with pytest.raises(InputError, match="cannot be opened as a warehouse"):
        warehouse.query("CREATE TABLE t (n INTEGER)")
    assert warehouse.path.read_text(encoding="utf-8") == "my thesis"
    warehouse.path.unlink()
    with duckdb.connect(warehouse.path) as connection:
        connection.execute("CREATE TABLE theirs (n INTEGER)")
    with pytest.raises(InputError, match="not a warehouse"):
        warehouse.query("SELECT 1")


def test_the_sandbox_reads_the_warehouse_and_nothing_else(notes, tmp_path):
    (tmp_path / "other.csv").write_text("a\n1\n", encoding="utf-8")
    refused = [
        "DELETE FROM notes",
        f"FROM '{tmp_path / 'other.csv'}'",
        f"COPY notes TO '{tmp_path / 'copy.csv'}'",
        f"COPY notes TO '{notes.path}' (FORMAT csv, USE_TMP_FILE false)",
        f"COPY notes TO '{notes.path}.wal'",
        f"FROM read_blob('{notes.path}')",
        f"ATTACH '{tmp_path / 'other.duckdb'}'",
        "SET enable_external_access = true",
    ]
    with notes.sandbox() as sandbox:
        assert sandbox.execute("FROM notes").fetchall() == [(0,)]
        for statement in refused:
            with pytest.raises(duckdb.Error):
                sandbox.execute(statement).fetchall()
    assert rows(notes, "FROM notes") == [(0,)]


def test_a_lingering_file_is_opened_once_for_many_reads_and_sees_a_write(notes, monkeypatch):
    monkeypatch.setattr(gate, "_LINGER_SECONDS", 600)
    openings = []
    monkeypatch.setattr(gate, "open_to_read", lambda *given: openings.append(given) or access.open_to_read(*given))
    with notes.lingering():
        before = [rows(notes, "FROM notes") for _ in range(3)]
        with notes.connect(write=True) as connection:
            connection.execute("UPDATE notes SET n = 1")
        after = [rows(notes, "FROM notes") for _ in range(3)]
    assert (before, after, len(openings)) == ([[(0,)]] * 3, [[(1,)]] * 3, 2)
    duckdb.connect(notes.path).close()


@pytest.mark.parametrize("keeps_reading", [False, True])
def test_another_process_can_write_while_this_one_lingers(notes, keeps_reading):
    write = "import sys, tapehouse\nwith tapehouse.Warehouse(sys.argv[1]).connect(True) as it: it.execute(sys.argv[2])"
    with notes.lingering():
        assert rows(notes, "FROM notes") == [(0,)]
        environment = os.environ | {"TAPEHOUSE_LOCK_WAIT": "60"}
        with subprocess.Popen(
            [sys.executable, "-c", write, notes.path, "UPDATE notes SET n = 1"], env=environment
        ) as it:
            while keeps_reading and it.poll() is None:
                rows(notes, "FROM notes")
        assert rows(notes, "FROM notes") == [(1,)]


def test_the_file_is_locked_again_after_a_query_has_attached_it(notes, monkeypatch):
    monkeypatch.setattr(gate, "_LINGER_SECONDS", 600)
    with notes.lingering():
        rows(notes, "FROM notes")
        run_strategy_on_notes(notes, "A")
        with notes.connect():
            assert is_locked(notes)


def test_a_strategy_runs_in_threads_inside_a_connection_which_keeps_its_lock(notes):
    with ThreadPoolExecutor(1) as pool, notes.connect():
        assert pool.submit(run_strategy_on_notes, notes, "A", "B").result(timeout=60) == [[1], [1]]
        assert run_strategy_on_notes(notes, "A") == [[1]]
        assert is_locked(notes)
    notes.query("UPDATE notes SET n = 5")
    assert run_strategy_on_notes(notes, "A") == [[6]]
    assert not is_locked(notes)


def test_a_strategy_cannot_end_the_lock_of_a_write(notes):
    with notes.connect(write=True):
        with pytest.raises(InputError, match=r"inside `connect\(write=True\)`"):
            run_strategy_on_notes(notes, "A")
        assert is_locked(notes)
