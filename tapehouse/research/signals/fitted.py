"""A fitted plan, and the `signal_plans` table that keeps it."""

from __future__ import annotations

import html
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tapehouse.core.errors import DataError, InputError, did_you_mean
from tapehouse.research.signals.settings import Policy, Rules
from tapehouse.research.signals.tables import groups_table, statistics_table
from tapehouse.warehouse.warehouse import Warehouse

RELIABLE_TRADES = 40
VolumeRegime: TypeAlias = Literal["calm", "anomalous"]


class Distribution(BaseModel):
    n: int
    mean: float | None = None
    median: float | None = None
    p5: float | None = None
    p95: float | None = None
    p99: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> Distribution:
        if not values:
            return cls(n=0)
        median, p5, p95, p99 = np.percentile(values, [50, 5, 95, 99]).tolist()
        return cls(n=len(values), mean=float(np.mean(values)), median=median, p5=p5, p95=p95, p99=p99)


class Figures(BaseModel):
    """Of net returns. Risk-reward is the return over the hard stop."""

    pnl: Distribution
    risk_reward: Distribution


class Statistics(BaseModel):
    overall: Figures
    by_symbol: dict[str, Figures]

    def _repr_html_(self) -> str:
        return statistics_table(self).to_html()


class GroupKey(NamedTuple):
    """Without a regime it stands for all the channels and regimes of its symbol and direction."""

    symbol: str
    direction: str
    channel: str | None = None
    vol_regime: VolumeRegime | None = None


class Group(BaseModel):
    symbol: str
    direction: str
    channel: str | None
    vol_regime: VolumeRegime | None
    signals: int
    rules: Rules


class WalkForward(BaseModel):
    """The trades of each block of time, under the plan that was chosen on the blocks before it."""

    score: float
    trades: int
    mean: float | None
    low: float | None
    high: float | None
    """The ends of the mean's 95% interval."""


class FittedPlan(BaseModel):
    name: str
    verdict: str
    has_edge: bool
    reliable: bool
    start_ms: int
    end_ms: int
    """The training period: from the first signal to the last candle that any could read."""
    sets_tried: int
    score: float
    """In-sample."""
    walk_forward: WalkForward
    rules: Rules
    groups: list[Group]
    policy: Policy
    statistics: Statistics
    settings: dict[str, Any]
    """The costs and fill settings that it was fitted under."""
    history: list[dict[str, Any]] = Field(repr=False)
    """Each training signal, with its ids and its result."""

    @cached_property
    def rules_by_group(self) -> dict[GroupKey, Rules]:
        return {GroupKey(one.symbol, one.direction, one.channel, one.vol_regime): one.rules for one in self.groups}

    def _repr_html_(self) -> str:
        tables = groups_table(self), statistics_table(self.statistics, is_in_sample=True)
        return f"<p>{html.escape(self.verdict)}</p>" + "".join(table.to_html() for table in tables)


def store_plan(warehouse: Warehouse, plan: FittedPlan) -> None:
    """As the next version of its name."""
    with warehouse.connect(write=True) as connection:
        connection.execute(
            """
            INSERT INTO signal_plans (name, version, created_at, start_ms, end_ms, trades, has_edge, reliable, plan)
            SELECT $name, coalesce(max(version), 0) + 1, now()::TIMESTAMP, $start_ms, $end_ms, $trades, $has_edge,
                $reliable, $plan
            FROM signal_plans
            WHERE name = $name
            """,
            plan.model_dump(include={"name", "start_ms", "end_ms", "has_edge", "reliable"})
            | {"trades": plan.statistics.overall.pnl.n, "plan": plan.model_dump_json()},
        )


def load_plan(warehouse: Warehouse, name: str) -> FittedPlan:
    """The latest version of a name, or with `last` the latest of all."""
    with warehouse.connect() as connection:
        row = connection.execute(
            "SELECT plan FROM signal_plans WHERE $name IN (name, 'last') ORDER BY created_at DESC, version DESC",
            {"name": name},
        ).fetchone()
        if row is None:
            names = [held for (held,) in connection.execute("SELECT DISTINCT name FROM signal_plans").fetchall()]
            raise InputError(
                f"{warehouse.path} holds no plan named {name!r}. {did_you_mean(name, sorted(names))}\n"
                "Make one with: tapehouse signals fit FILE --name NAME"
            )
    try:
        return FittedPlan.model_validate_json(*row)
    except ValidationError as error:
        raise DataError(f"The stored plan {name!r} is damaged: {error.errors()[0]['msg']}. Fit it again.") from None
