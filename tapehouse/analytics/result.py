"""What a backtest returns."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from tapehouse import __version__
from tapehouse.analytics.metrics import Metrics, compute_metrics
from tapehouse.analytics.record import RunRecord
from tapehouse.analytics.tables import equity_columns, fill_columns, trade_columns
from tapehouse.core.market import Bars
from tapehouse.core.terminal import jsonable
from tapehouse.trading.orderflow_settings import BOOLEAN_FEATURES
from tapehouse.warehouse.run_types import Columns, Run, RunHeader, new_run_id

if TYPE_CHECKING:
    import pandas as pd

    from tapehouse.analytics.assessment import Assessment
    from tapehouse.warehouse.warehouse import Warehouse


class BacktestResult:
    """A run's metrics, trades, fills and equity. Each is worked out when it is first read."""

    def __init__(self, record: RunRecord) -> None:
        self.record = record
        self._created_at = datetime.now(UTC).replace(tzinfo=None)
        self.run_id = new_run_id(self._created_at)

    @cached_property
    def metrics(self) -> Metrics:
        return compute_metrics(self.record.ledger, [str(leg.instrument) for leg in self.record.legs])

    @cached_property
    def trades(self) -> pd.DataFrame:
        """The journal: the columns of `trade_snapshots`, and `time`, the entry's."""
        frame = _frame(self._trade_columns)
        return frame.astype({name: "boolean" for name in BOOLEAN_FEATURES if name in frame})

    @cached_property
    def fills(self) -> pd.DataFrame:
        return _frame(fill_columns(self.record.ledger.fills, self.record.legs))

    @cached_property
    def equity(self) -> pd.DataFrame:
        return _frame(equity_columns(self.record.ledger.equity))

    @cached_property
    def digest(self) -> str:
        """Of the trades, fills and equity. Field by field, as the padding between fields is not defined."""
        ledger, digest = self.record.ledger, hashlib.sha256()
        for records in (ledger.trades, ledger.fills, ledger.equity):
            for field in records.dtype.names or ():
                if field != "tag":  # only where the trade's own features are kept
                    digest.update(records[field].tobytes())
        return digest.hexdigest()

    def store(self, warehouse: Warehouse) -> None:
        """If another process holds the warehouse, the run is kept beside it and stored later."""
        from tapehouse.warehouse.runs import store_run

        with warehouse.lingering():
            store_run(warehouse, self._run)

    def to_json(self) -> dict[str, Any]:
        return cast("dict[str, Any]", jsonable(self._assessment.to_json()))

    def print_summary(self) -> None:
        from tapehouse.analytics.summary import print_summary

        print_summary(self._assessment)

    def report(self, path: str | Path = "report.html", *, without: Collection[str] = ()) -> Path:
        """Write the HTML report, leaving out the sections named in `without`."""
        from tapehouse.analytics.page import write_page

        return write_page(Path(path), self._page(without))

    def _repr_html_(self) -> str:
        from tapehouse.analytics.page import for_notebook

        return for_notebook(self._page(()))

    def __repr__(self) -> str:
        trades, pnl = self.metrics["total_trades"], self.metrics["net_pnl"]
        return f"<BacktestResult {self.run_id}: {trades} trades, net PnL {pnl:.8g} {self.record.currency}>"

    def _page(self, without: Collection[str]) -> str:
        from tapehouse.analytics.report.build import render_report

        instruments = {(leg.instrument.exchange, leg.instrument.symbol): leg.instrument for leg in self.record.legs}

        def minutes(exchange: str, symbol: str) -> Bars:
            return self.record.minutes(instruments[exchange, symbol])

        return render_report(self._assessment, minutes, without=without)

    @cached_property
    def _trade_columns(self) -> Columns:
        return trade_columns(self.record.ledger.trades, self.record.legs, self.record.features())

    @cached_property
    def _assessment(self) -> Assessment:
        from tapehouse.analytics.assessment import assess

        return assess(self._run)

    @cached_property
    def _run(self) -> Run:
        ledger, legs = self.record.ledger, self.record.legs
        return Run(self._header(), self._trade_columns, fill_columns(ledger.fills, legs), equity_columns(ledger.equity))

    def _header(self) -> RunHeader:
        record, time_ms = self.record, self.record.ledger.equity["time_ms"]
        legs = [
            {
                "strategy": strategy,
                "exchange": instrument.exchange,
                "symbol": instrument.symbol,
                "market": instrument.market,
                "timeframe": timeframe,
            }
            for strategy, instrument, timeframe in record.legs
        ]

        def listed(field: str) -> str:
            return ", ".join(dict.fromkeys(leg[field] for leg in legs))

        notes = {**vars(record.notes), "gaps": [gap._asdict() for gap in record.notes.gaps]}
        return RunHeader(
            run_id=self.run_id,
            created_at=self._created_at.isoformat(),
            name=record.config.get("name") or "",
            comment=record.config.get("comment") or "",
            strategy=listed("strategy"),
            symbol=listed("symbol"),
            timeframe=listed("timeframe"),
            start_ms=int(time_ms[0]),
            end_ms=int(time_ms[-1]),
            currency=record.currency or "quote currency",
            version=__version__,
            digest=self.digest,
            metrics=self.metrics,
            config=cast("dict[str, Any]", jsonable(record.config)),
            sources=dict(record.sources),
            fingerprint=dict(record.fingerprint()),
            legs=legs,
            notes=cast("dict[str, Any]", jsonable(notes)),
        )


def _frame(columns: Columns) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({"time": columns["timestamp_ms"].astype("M8[ms]"), **columns})
