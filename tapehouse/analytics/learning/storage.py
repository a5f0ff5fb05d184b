"""The `models` table."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tapehouse.analytics.learning.model import Model
from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.trading.orderflow_settings import OrderflowSettings
from tapehouse.warehouse.access import quote
from tapehouse.warehouse.warehouse import Warehouse


@dataclass(frozen=True)
class StoredModel:
    """`start_ms` and `end_ms` are its training window: from the first decision to the last exit."""

    name: str
    kind: str
    strategies: Sequence[str]
    run_ids: Sequence[str]
    trades: int
    start_ms: int
    end_ms: int
    auc: float | None
    better_than_chance: bool
    orderflow: OrderflowSettings
    model: Model

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model.to_json().encode()).hexdigest()


def store_model(warehouse: Warehouse, stored: StoredModel) -> None:
    """As the next version of its name."""
    values = vars(stored) | {"features": stored.model.features, "parameters": stored.model.to_json()}
    values["orderflow"] = stored.orderflow.model_dump_json()
    del values["model"]
    with warehouse.connect(write=True) as connection:
        connection.execute(
            f"""
            INSERT INTO models (version, created_at, {", ".join(values)})
            SELECT coalesce(max(version), 0) + 1, now()::TIMESTAMP, {", ".join(f"${name}" for name in values)}
            FROM models
            WHERE name = $name
            """,
            values,
        )


def load_model(warehouse: Warehouse, name: str) -> StoredModel:
    """The latest version."""
    with warehouse.connect() as connection:
        row = connection.execute(
            f"""
            SELECT struct_pack(name, kind, strategies, run_ids, trades, start_ms, end_ms, auc, better_than_chance),
                orderflow, parameters
            FROM models
            WHERE name = {quote(name)}
            ORDER BY version DESC
            """
        ).fetchone()
        if row is None:
            names = [
                held for (held,) in connection.execute("SELECT DISTINCT name FROM models ORDER BY name").fetchall()
            ]
            raise InputError(
                f"{warehouse.path} holds no model named {name!r}. {did_you_mean(name, names)}\n"
                f"Make one with: tapehouse train --name {name}"
            )
    facts, orderflow, parameters = row
    try:
        return StoredModel(
            **facts, orderflow=OrderflowSettings.model_validate_json(orderflow), model=Model.from_json(parameters)
        )
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"The stored model {name!r} is damaged: {error}. Train it again.") from None
