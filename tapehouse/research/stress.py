"""Reruns a backtest under worse costs and fills."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tapehouse.analytics.glossary import MONEY, format_metric, format_value
from tapehouse.analytics.summary import print_verdict
from tapehouse.analytics.verdict import Verdict
from tapehouse.core.ratios import ratio
from tapehouse.core.terminal import print_table
from tapehouse.core.times import HOUR_MS, MINUTE_MS, SECOND_MS
from tapehouse.research.reported import Reported
from tapehouse.research.trials import Trial, describe_params
from tapehouse.warehouse.run_types import period_of
from tapehouse.warehouse.spans import Span

ALL_TOGETHER = "All together"
_BASIS_POINTS = 10_000
_MAX_EXTRA_FEE = 0.05
_FEE_PRECISION = 1e-7


def scenarios(settings: Mapping[str, Any], *, has_trades: bool) -> dict[str, dict[str, Any]]:
    """The settings that each scenario changes. It has none where the run is as harsh already."""
    is_on_tape = has_trades and settings["intrabar"] == "tape"
    # A bar cannot show a delay of less than itself.
    latency = {"latency_ms": min(settings["latency_ms"] + (SECOND_MS if is_on_tape else MINUTE_MS), HOUR_MS)}
    # A rebate is halved, not doubled.
    fees = {name: settings[name] * (2 if settings[name] > 0 else 0.5) for name in ("taker_fee", "maker_fee")}
    wanted = {
        "Fees × 2": fees,
        "Slippage × 3": {"slippage": 3 * settings["slippage"]},
        "Funding × 3": {"funding_multiplier": 3 * settings["funding_multiplier"]},
        "Delayed market orders": {"market_fill": "next"} if settings["market_fill"] == "close" else latency,
        "Worst stop fills": {
            "stop_fill": "gap",
            "intrabar": "tape" if is_on_tape or settings["market_fill"] == "flow" else "worst",
        },
        "Strict limit fills": {"limit_fill": "through", "volume_cap": True},
    }
    wanted[ALL_TOGETHER] = {name: value for changes in wanted.values() for name, value in changes.items()}
    return {
        title: {name: value for name, value in changes.items() if value != settings[name]}
        for title, changes in wanted.items()
    }


class BreakEven(NamedTuple):
    """In basis points of each fill's notional."""

    present_cost_bps: float
    """Fees and slippage."""
    extra_cost_bps: float
    """What may be added before the profit is gone. Negative for a run that loses."""


def find_break_even(baseline: Trial, pnl_with_extra_fee: Callable[[float], float]) -> BreakEven | None:
    """None where no cost, from none at all up, turns the result from profit to loss."""
    pnl, fees, slippage, volume = (baseline.metrics[name] or 0 for name in ("net_pnl", "fees", "slippage", "volume"))
    if not volume:
        return None
    present = (fees + slippage) / volume
    # Were sizes fixed, pnl / volume would be the answer. They follow equity, so it only says where to look.
    far = min(2 * pnl / volume, _MAX_EXTRA_FEE) if pnl > 0 else -present
    while pnl > 0 and far < _MAX_EXTRA_FEE and pnl_with_extra_fee(far) > 0:
        far = min(4 * far, _MAX_EXTRA_FEE)
    if pnl * pnl_with_extra_fee(far) > 0:
        return None
    from scipy.optimize import brentq

    extra = brentq(lambda fee: pnl_with_extra_fee(fee) if fee else pnl, 0, far, xtol=_FEE_PRECISION)
    return BreakEven(_BASIS_POINTS * present, _BASIS_POINTS * extra)


class Case(NamedTuple):
    title: str
    changes: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    loss: float
    """The baseline's net PnL less this one's."""
    loss_pct: float | None
    """Of the baseline's profit, if it made one."""
    changes_nothing: bool

    @classmethod
    def against(cls, baseline: Trial, title: str, changes: Mapping[str, Any], trial: Trial) -> Case:
        pnl = baseline.metrics["net_pnl"] or 0
        loss = pnl - (trial.metrics["net_pnl"] or 0)
        return cls(
            title, changes, trial.metrics, loss, ratio(loss, max(pnl, 0), 100), trial.metrics == baseline.metrics
        )

    @property
    def remark(self) -> str:
        if self.changes_nothing:
            return "changes nothing" + (" for this run" if self.changes else ": the settings leave nothing to worsen")
        return "" if self.title == ALL_TOGETHER else describe_params(self.changes)


@dataclass(frozen=True)
class StressResult(Reported):
    name: str
    period: Span
    config: Mapping[str, Any]
    sources: Mapping[str, str]
    baseline: Trial
    cases: Sequence[Case]
    break_even: BreakEven | None
    is_overfitted: bool
    """Whether the baseline is the winner of a sweep that was judged so."""

    def __repr__(self) -> str:
        return f"<StressResult: {self.verdict.headline}>"

    def money(self, amount: float | None) -> str:
        return format_value(amount, MONEY, self.baseline.metrics["initial_equity"] or 1)

    @property
    def verdict(self) -> Verdict:
        if not self.baseline.metrics["total_trades"]:
            return Verdict("plain", "No trades, so there is nothing to stress.")
        pnl = self.baseline.metrics["net_pnl"] or 0
        *single, together = self.cases
        reasons = [f"Net PnL is {self.money(pnl)}, and {self.money(pnl - together.loss)} with all scenarios together."]
        if self.baseline.params:
            reasons.insert(0, f"These runs are of the sweep's winner: {describe_params(self.baseline.params)}.")
        if (worst := max(single, key=lambda case: case.loss)).loss > 0:
            reasons.append(f"The costliest alone is {worst.title.lower()}, which takes {self.money(worst.loss)}.")
        if self.break_even:
            present, extra = self.break_even
            reasons.append(
                f"The edge is gone at a cost of {present + extra:.2f} basis points a fill. "
                f"Fees and slippage are {present:.2f} now."
            )
        elif pnl > 0:
            reasons.append(f"It still makes money with {_MAX_EXTRA_FEE:.0%} more in fees on every fill.")
        else:
            reasons.append("It loses even without fees and slippage.")
        if pnl <= 0:
            return Verdict("bad", "No edge: it loses money before any stress.", reasons)
        if worst.loss >= pnl:
            return Verdict("bad", "Fragile: one scenario alone takes all of its profit.", reasons)
        if together.loss >= pnl:
            return Verdict("warn", "It survives each scenario, but not all of them together.", reasons)
        if self.is_overfitted:
            return Verdict("warn", "It survives all scenarios, but the sweep that chose it is overfitted.", reasons)
        return Verdict("good", "Robust: it makes money under all scenarios together.", reasons)

    def to_json(self) -> dict[str, Any]:
        return {
            "params": self.baseline.params,
            "baseline": self.baseline.metrics,
            "scenarios": [case._asdict() for case in self.cases],
            "break_even": self.break_even and self.break_even._asdict(),
            "verdict": self.verdict._asdict(),
        }

    def print_summary(self) -> None:
        def figures(metrics: Mapping[str, float | None]) -> list[str]:
            return [format_metric(name, metrics) for name in ("net_pnl", "max_drawdown_pct")]

        rows = [["Baseline", *figures(self.baseline.metrics), "", ""]]
        rows += [[case.title, *figures(case.metrics), self.money(case.loss), case.remark] for case in self.cases]
        title = f"Stress: {self.name}, {period_of(*self.period)}"
        print_table(["Scenario", "Net PnL", "Max drawdown", "Loss", ""], rows, title)
        print_verdict(self.verdict)

    def _page(self) -> str:
        from tapehouse.research.robustness_reports import render_stress

        return render_stress(self)
