import pytest

from tapehouse import Warehouse
from tests.warehouse.servers import binance_mirror, server

__all__ = ["binance_mirror", "server"]


@pytest.fixture
def warehouse(db):
    return Warehouse(db)
