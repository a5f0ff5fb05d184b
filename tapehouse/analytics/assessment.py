"""A run, with what is worked out from its tables afresh each time that it is shown."""

from __future__ import annotations

from dataclasses import dataclass

from tapehouse.analytics.glossary import typed
from tapehouse.analytics.metrics import period_closes, period_returns
from tapehouse.analytics.montecarlo import SEED, Bootstrap, monte_carlo
from tapehouse.analytics.privacy import scrub
from tapehouse.analytics.verdict import Verdict, caveats, judge
from tapehouse.core.times import DAY_MS
from tapehouse.warehouse.run_types import Run


@dataclass(frozen=True)
class Assessment:
    run: Run
    bootstraps: dict[str, Bootstrap]
    verdict: Verdict

    @property
    def caption(self) -> str:
        """The run in a few sentences, for a message."""
        header, verdict = self.run.header, self.verdict
        sentences = [f"{header.title}, {header.period}.", verdict.headline, *verdict.reasons[:1], header.comment]
        return scrub(" ".join(sentences).strip())

    def to_json(self) -> dict[str, object]:
        header = self.run.header
        identity = ("run_id", "name", "strategy", "symbol", "timeframe", "start_ms", "end_ms", "currency")
        return {
            **{field: getattr(header, field) for field in identity},
            "metrics": typed(header.metrics),
            "verdict": self.verdict._asdict(),
            "monte_carlo": {unit: bootstrap.to_json() for unit, bootstrap in self.bootstraps.items()},
            **header.notes,
            "caveats": caveats(header),
        }


def assess(run: Run, *, paths: int | None = None, seed: int = SEED) -> Assessment:
    closes = period_closes(run.equity["timestamp_ms"], run.equity["equity"], DAY_MS)
    bootstraps = monte_carlo(
        run.trades["pnl"],
        run.trades["r_net"],
        period_returns(closes),
        closes[0],
        is_portfolio=len(run.header.legs) > 1,
        paths=paths,
        seed=seed,
    )
    return Assessment(run, bootstraps, judge(run.header, bootstraps))
