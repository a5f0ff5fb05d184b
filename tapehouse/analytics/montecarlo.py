"""Other histories that the same trades, or the same days, could have made."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tapehouse.core.errors import InputError
from tapehouse.core.jit import kernel
from tapehouse.core.ledger import Records, record_dtype
from tapehouse.core.market import Floats, Ints
from tapehouse.core.ratios import DAYS_A_YEAR

SEED = 42
PERCENTILES = (5, 25, 50, 75, 95)

_FEWEST_PATHS, _USUAL_PATHS, _MOST_PATHS = 100, 1000, 100_000
_USUAL_DRAWS = 50_000_000
_FEWEST_DAYS = 5
_RUIN = 0.5
_FAN_POINTS = 60
_DRAWS_A_BATCH = 1 << 18

# One trade or day. Equity becomes equity × growth + pnl, until it is 0.
# `score` enters the Sharpe ratio where `is_scored` is 1.
_STEP = record_dtype(growth=float, pnl=float, score=float, is_scored=float)
_PATH = record_dtype(lowest=float, drawdown=float, scored=float, score_sum=float, score_squares=float)


@dataclass(frozen=True)
class Bootstrap:
    """The dictionaries are by percentile. `fan` has a row for each of PERCENTILES, and a column for each of `steps`."""

    paths: int
    final_equity: dict[int, float]
    max_drawdown_pct: dict[int, float]
    probability_of_profit: float
    probability_of_ruin: float
    sharpe_mean: float | None
    sharpe_p5: float | None
    sharpe_p95: float | None
    steps: Ints
    fan: Floats

    def to_json(self) -> dict[str, object]:
        figures = {name: value for name, value in vars(self).items() if not isinstance(value, np.ndarray)}
        for name in ("final_equity", "max_drawdown_pct"):
            figures[name] = {f"p{percentile}": value for percentile, value in figures[name].items()}
        return figures


def monte_carlo(
    pnl: Floats,
    r_net: Floats,
    daily_returns: Floats,
    balance: float,
    *,
    is_portfolio: bool = False,
    paths: int | None = None,
    seed: int = SEED,
) -> dict[str, Bootstrap]:
    """The bootstraps that a run is long enough for, as `trades` and `days`. The one to believe comes first.

    Days lead for portfolios and for trades without stops, whose closed PnL hides the risk that they ran.
    """
    bootstraps = {}
    if len(pnl) > 1:
        bootstraps["trades"] = bootstrap_trades(pnl, r_net, balance, paths=paths, seed=seed)
    if len(pnl) and len(daily_returns) >= _FEWEST_DAYS:
        bootstraps["days"] = bootstrap_days(daily_returns, balance, paths=paths, seed=seed)
    days_lead = is_portfolio or np.isnan(r_net).any()
    return dict(reversed(bootstraps.items())) if days_lead else bootstraps


def bootstrap_trades(
    pnl: Floats,
    r_net: Floats,
    balance: float,
    *,
    n_trades: int | None = None,
    paths: int | None = None,
    seed: int = SEED,
) -> Bootstrap:
    """Draws whole trades with replacement, and adds up their PnL. The Sharpe ratio is per trade, on net R."""
    steps = np.ones(len(pnl), _STEP)
    steps["pnl"], steps["score"], steps["is_scored"] = pnl, np.nan_to_num(r_net), ~np.isnan(r_net)
    return _bootstrap(steps, n_trades or len(pnl), 1, balance, paths, seed, sharpe_scale=1.0)


def bootstrap_days(returns: Floats, balance: float, *, paths: int | None = None, seed: int = SEED) -> Bootstrap:
    """Draws runs of ∛N days, wrapping round at the end, and compounds them. The Sharpe ratio is annualised."""
    days = len(returns)
    steps = np.ones(days, _STEP)
    steps["growth"], steps["pnl"], steps["score"] = 1 + returns, 0, returns
    as_of_sample = math.sqrt((days - 1) / days)
    block = math.ceil(days ** (1 / 3))
    return _bootstrap(steps, days, block, balance, paths, seed, sharpe_scale=math.sqrt(DAYS_A_YEAR) * as_of_sample)


def _bootstrap(
    steps: Records, length: int, block: int, balance: float, paths: int | None, seed: int, *, sharpe_scale: float
) -> Bootstrap:
    if paths is None:
        # Time goes with paths × length, and the paths of a very long run differ little from each other.
        paths = min(max(_USUAL_DRAWS // length, _FEWEST_PATHS), _USUAL_PATHS)
    if not 1 <= paths <= _MOST_PATHS:
        raise InputError(f"A Monte Carlo simulation takes 1 to {_MOST_PATHS:,} paths, not {paths:,}.")
    checkpoints = np.linspace(0, length, min(length, _FAN_POINTS) + 1).round().astype(np.int64)
    equity, outcomes = np.empty((paths, len(checkpoints))), np.zeros(paths, _PATH)
    bits = np.random.PCG64(seed)
    words_a_path = math.ceil(length / block / 2)
    batch = max(1, _DRAWS_A_BATCH // words_a_path)
    for first in range(0, paths, batch):
        rows = slice(first, first + batch)
        draws = bits.random_raw((len(outcomes[rows]), words_a_path)).view(np.uint32)
        _walk(steps, draws, block, float(balance), checkpoints, equity[rows], outcomes[rows])

    final, sharpes = equity[:, -1], sharpe_scale * _sharpe_ratios(outcomes)
    low, high = np.percentile(sharpes, (5, 95)).tolist() if len(sharpes) else (None, None)
    return Bootstrap(
        paths=paths,
        final_equity=_by_percentile(final, PERCENTILES),
        max_drawdown_pct=_by_percentile(100 * outcomes["drawdown"], (50, 75, 95)),
        probability_of_profit=float(np.mean(final > balance)),
        probability_of_ruin=float(np.mean(outcomes["lowest"] < _RUIN * balance)),
        sharpe_mean=float(sharpes.mean()) if len(sharpes) else None,
        sharpe_p5=low,
        sharpe_p95=high,
        steps=checkpoints,
        fan=np.percentile(equity, PERCENTILES, axis=0),
    )


def _by_percentile(values: Floats, percentiles: tuple[int, ...]) -> dict[int, float]:
    return dict(zip(percentiles, np.percentile(values, percentiles).tolist(), strict=True))


def _sharpe_ratios(outcomes: Records) -> Floats:
    """Of the paths that have one. A variance from sums of squares is rounding noise below this share of them."""
    scored = outcomes[outcomes["scored"] > 1]
    mean, mean_square = scored["score_sum"] / scored["scored"], scored["score_squares"] / scored["scored"]
    variance = mean_square - mean**2
    varies = variance > 1e-10 * mean_square
    ratios: Floats = mean[varies] / np.sqrt(variance[varies])
    return ratios


@kernel
def _walk(
    steps: Records,
    draws: NDArray[Any],
    block: int,
    balance: float,
    checkpoints: Ints,
    equity_at: Floats,
    outcomes: Records,
) -> None:
    for path in range(len(outcomes)):
        equity = peak = lowest = balance
        worst_share = 1.0
        scored = score_sum = score_squares = 0.0
        taken = drawn = left_in_block = index = 0
        for checkpoint in range(len(checkpoints)):
            for _ in range(checkpoints[checkpoint] - taken):
                if left_in_block == 0:
                    # Scales 32 random bits to an index without a division.
                    index = int(np.int64(draws[path, drawn]) * len(steps)) >> 32
                    drawn, left_in_block = drawn + 1, block
                step = steps[index]
                index = index + 1 if index + 1 < len(steps) else 0
                left_in_block -= 1
                equity = max(equity * step.growth + step.pnl, 0.0) if equity > 0 else 0.0
                peak, lowest = max(peak, equity), min(lowest, equity)
                if equity < worst_share * peak:
                    worst_share = equity / peak
                scored += step.is_scored
                score_sum += step.score
                score_squares += step.score * step.score
            taken = checkpoints[checkpoint]
            equity_at[path, checkpoint] = equity
        outcome = outcomes[path]
        outcome.lowest, outcome.drawdown = lowest, 1 - worst_share
        outcome.scored, outcome.score_sum, outcome.score_squares = scored, score_sum, score_squares
