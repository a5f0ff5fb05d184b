"""The plain answer: did it make money, and was it luck?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from tapehouse.analytics.glossary import format_metric
from tapehouse.core.times import format_time

if TYPE_CHECKING:
    from tapehouse.analytics.montecarlo import Bootstrap
    from tapehouse.warehouse.run_types import RunHeader

Tone: TypeAlias = Literal["good", "warn", "bad", "plain"]

_NOISE_TRADES, _THIN_TRADES = 30, 100
_FEWEST_DAYS = 30
_CONFIDENCE = 0.95
_LARGE_VOLUME_SHARE_PCT = 25
_SHARPE_GRADES = ((2, "excellent"), (1, "good"), (0.5, "acceptable"))
_LISTED = 5


class Verdict(NamedTuple):
    tone: Tone
    headline: str
    reasons: Sequence[str] = ()


def judge(run: RunHeader, bootstraps: Mapping[str, Bootstrap]) -> Verdict:
    if not run.metrics["total_trades"]:
        causes = _not_traded(run) or ["The strategy gave no signal, or no order of its was filled."]
        return Verdict("plain", "No trades, so there is nothing to judge.", causes)
    reasons = [*_result(run), *_sample(run), *_luck(run, bootstraps), *_weaknesses(run)]
    return Verdict(*_conclusion(run, bootstraps), reasons)


def caveats(run: RunHeader) -> list[str]:
    """What the run assumed, skipped or lacked."""
    gaps = [
        f"{gap['exchange']} {gap['symbol']} has no data from {format_time(gap['start_ms'])} to "
        f"{format_time(gap['end_ms'])}" + (f", with {gap['position']:g} held across it." if gap["position"] else ".")
        for gap in sorted(run.notes["gaps"], key=lambda gap: not gap["position"])
    ]
    if len(gaps) > _LISTED:
        gaps[_LISTED:] = [f"The data has {len(gaps) - _LISTED:,} more gaps; the run's notes list them all."]
    unpublished = [
        f"The exchange has not published {len(days):,} day(s) of {instrument}: {', '.join(days[:_LISTED])}"
        + (" and more." if len(days) > _LISTED else ".")
        for instrument, days in run.notes["unpublished_days"].items()
        if days
    ]
    not_traded = _not_traded(run) if run.metrics["total_trades"] else []
    return [*not_traded, *gaps, *unpublished, *run.notes["assumptions"]]


def _conclusion(run: RunHeader, bootstraps: Mapping[str, Bootstrap]) -> tuple[Tone, str]:
    figure = _figures(run)
    if run.notes["ended_by"] == "liquidation":
        return "bad", f"The account was liquidated on {format_time(run.end_ms)}."
    if run.notes["ended_by"]:
        return "bad", f"The run reached its drawdown limit, and stopped on {format_time(run.end_ms)}."
    if figure["net_pnl"] <= 0:
        return "bad", "It lost money." if figure["net_pnl"] else "It made nothing."
    if figure["total_trades"] < _NOISE_TRADES:
        return "warn", "It made money, but on too few trades to tell skill from luck."
    if figure["days"] < _FEWEST_DAYS:
        return "warn", "It made money, but over too short a period to tell skill from luck."
    chances = [figure["probabilistic_sharpe"], *(each.probability_of_profit for each in bootstraps.values())]
    if min(chances) < _CONFIDENCE:
        return "warn", "It made money, but luck could explain that."
    if figure["pnl_without_top5"] <= 0:
        return "warn", "It made money, but all of it came from five trades."
    return "good", "It made money, and luck is an unlikely explanation, unless this is the best of many tries."


def _result(run: RunHeader) -> Iterator[str]:
    text = _texts(run)
    yield (
        f"Net PnL was {text['net_pnl']} {run.currency} ({text['total_return_pct']}) over {text['days']}, "
        f"with a max drawdown of {text['max_drawdown_pct']}. Buy and hold returned {text['buy_and_hold_pct']}."
    )


def _sample(run: RunHeader) -> Iterator[str]:
    trades, needed = (int(run.metrics[name] or 0) for name in ("total_trades", "trades_needed"))
    if trades < _NOISE_TRADES:
        enough = f"about {needed:,} to know the mean R within ± 0.25" if needed > _NOISE_TRADES else "at least 30"
        yield f"With {trades} {'trade' if trades == 1 else 'trades'} the figures are noise. It would take {enough}."
    elif trades < _THIN_TRADES:
        yield f"With {trades} trades the sample is thin."


def _luck(run: RunHeader, bootstraps: Mapping[str, Bootstrap]) -> Iterator[str]:
    text, sharpe = _texts(run), run.metrics["sharpe"]
    if _figures(run)["total_trades"] < _NOISE_TRADES:
        return
    if sharpe is not None and _figures(run)["days"] >= _FEWEST_DAYS:
        grade = next((grade for least, grade in _SHARPE_GRADES if sharpe >= least), "weak")
        yield (
            f"The Sharpe ratio is {text['sharpe']} ({grade}), with a chance of {text['probabilistic_sharpe']} "
            "that its true value is above 0."
        )
    for unit, lead in list(bootstraps.items())[:1]:
        yield (
            f"Of {lead.paths:,} histories redrawn from its {unit}, {lead.probability_of_profit:.1%} end in profit "
            f"and {lead.probability_of_ruin:.1%} lose half the account on the way."
        )


def _weaknesses(run: RunHeader) -> Iterator[str]:
    figure, text = _figures(run), _texts(run)
    costs = figure["fees"] + figure["slippage"] - figure["funding_net"]
    if figure["net_pnl"] <= 0 < figure["net_pnl"] + costs:
        yield "Before fees, slippage and funding it was in profit: costs took the edge."
    if figure["net_pnl"] > 0 > figure["pnl_without_top5"]:
        yield f"Without its five best trades, PnL is {text['pnl_without_top5']} {run.currency}."
    if figure["net_pnl"] > 0 > figure["pnl_without_best_pair"]:
        yield f"Without its best pair, PnL is {text['pnl_without_best_pair']} {run.currency}."
    if figure["max_volume_share_pct"] > _LARGE_VOLUME_SHARE_PCT:
        yield f"One order took {text['max_volume_share_pct']} of its minute's volume, and would have moved the price."
    if held_across := sum(bool(gap["position"]) for gap in run.notes["gaps"]):
        yield f"A position was held across {held_across:,} gap(s) in the data, where no stop could fill."


def _not_traded(run: RunHeader) -> list[str]:
    counts = [f"{cause.replace('_', ' ')} ({count:,})" for cause, count in run.notes["not_traded"].items() if count]
    return [f"Signals and orders that did not trade: {', '.join(counts)}."] if counts else []


def _figures(run: RunHeader) -> dict[str, float]:
    """An undefined figure is no evidence either way, so here it counts as 0."""
    return {name: value or 0 for name, value in run.metrics.items()}


def _texts(run: RunHeader) -> dict[str, str]:
    return {name: format_metric(name, run.metrics) for name in run.metrics}
