import pytest

from tapehouse.warehouse.warehouse import Warehouse


@pytest.fixture
def select(db):
    def run(query):
        with Warehouse(db).connect() as connection:
            return connection.execute(query).fetchall()

    return run


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes under a folder of files to import."""

    def write(name, content):
        path = tmp_path / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
