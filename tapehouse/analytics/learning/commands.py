"""`tapehouse features`, `journal` and `train`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from tapehouse.core.options import OutputFile
from tapehouse.core.outputs import HTML
from tapehouse.core.terminal import json_option, print_json, print_table, progress_bar
from tapehouse.trading.gate_settings import ModelKind
from tapehouse.warehouse.warehouse import Warehouse

if TYPE_CHECKING:
    from tapehouse.analytics.learning.journal import JournalFilter
    from tapehouse.analytics.learning.training import Training

_SHOWN_FEATURES = 5


def _journal_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that choose trades, and hands them over as `selection`."""

    @click.option("--run", "runs", multiple=True, metavar="RUN", help="A run's id, or `last`. Default: every run.")
    @click.option("--strategy", "strategies", multiple=True, metavar="NAME", help="Only this strategy's trades.")
    @click.option("--symbol", "symbols", multiple=True, metavar="SYMBOL", help="Only this symbol's trades.")
    @click.option("--from", "start", metavar="DATE", help="Only trades decided from this time on.")
    @click.option("--to", "end", metavar="DATE", help="Only trades decided up to this time; a bare date is included.")
    @functools.wraps(command)
    def with_selection(*arguments: object, **options: Any) -> None:
        from tapehouse.analytics.learning.journal import JournalFilter

        chosen = {name: options.pop(name) for name in JournalFilter.__dataclass_fields__}
        command(*arguments, selection=JournalFilter(**chosen), **options)

    return with_selection


@click.command()
@click.option("--symbol", "symbols", multiple=True, metavar="SYMBOL", help="A symbol or pattern. Default: all held.")
@click.option("--exchange", help="Needed where several exchanges hold the symbol.")
@click.option("--from", "start", metavar="DATE", help="Default: the first minute held.")
@click.option("--to", "end", metavar="DATE", help="A bare date is included. Default: the last minute held.")
@json_option
@click.pass_obj
def features(
    db: Path, symbols: tuple[str, ...], exchange: str | None, start: str | None, end: str | None, as_json: bool
) -> None:
    """Store each minute's order-flow features and regime in the table `features`, for your own SQL."""
    from tapehouse.analytics.learning.feature_table import store_features

    with progress_bar("Features") as progress:
        stored = store_features(Warehouse(db), symbols, start, end, exchange=exchange, progress=progress)
    if as_json:
        print_json({"table": "features", "instruments": stored.to_dict("records")})
        return
    rows = [(*facts, ", ".join(null_features) or "none") for *facts, null_features in stored.itertuples(index=False)]
    print_table(["Exchange", "Symbol", "Minutes", "NULL for lack of data"], rows, "Stored in the table `features`")


@click.group()
def journal() -> None:
    """Work with the trade journal."""


@journal.command()
@click.option("-o", "--output", type=OutputFile(".parquet", ".csv"), required=True, help="FILE.parquet or FILE.csv.")
@_journal_filter
@json_option
@click.pass_obj
def export(db: Path, output: Path, selection: JournalFilter, as_json: bool) -> None:
    """Write the trades of stored runs, each once, and say which columns are features, outcomes or identity."""
    from tapehouse.analytics.learning.journal import ROLES, export_journal

    exported = export_journal(Warehouse(db), output, selection)
    if as_json:
        print_json(
            {"file": output, "trades": len(exported.trades), "repeats": exported.repeats, "roles": exported.roles}
        )
        return
    repeats = f" {exported.repeats:,} repeats from other runs were left out." if exported.repeats else ""
    click.echo(f"Wrote {len(exported.trades):,} trades to {output}.{repeats}")
    for role, meaning in ROLES.items():
        names = ", ".join(name for name, its_role in exported.roles.items() if its_role == role)
        click.echo(f"\n{role}: {meaning}\n{click.wrap_text(names, 110, '  ', '  ')}")


@click.command()
@_journal_filter
@click.option("--name", help="The name to store the model under. Default: the strategy's.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(get_args(ModelKind)), help="Default: all three.")
@click.option("--embargo-minutes", type=float, help="The gap between training and test trades. Default: 60.")
@click.option("-o", "--output", type=OutputFile(*HTML), help="The HTML report. Default: model-NAME.html.")
@json_option
@click.pass_obj
def train(
    db: Path,
    selection: JournalFilter,
    name: str | None,
    kinds: tuple[ModelKind, ...],
    embargo_minutes: float | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """Fit win/loss classifiers to the journal, test them forward in time, and store the best."""
    from tapehouse.analytics.learning import training
    from tapehouse.analytics.learning.report import default_path, training_page
    from tapehouse.analytics.learning.validation import EMBARGO_MINUTES
    from tapehouse.analytics.page import write_page

    embargo = EMBARGO_MINUTES if embargo_minutes is None else embargo_minutes
    with progress_bar("Training") as progress:
        result = training.train(
            Warehouse(db), selection, name, kinds=kinds or training.KINDS, embargo_minutes=embargo, progress=progress
        )
    report = write_page(output or default_path(result), training_page(result))
    if as_json:
        print_json(result.to_json() | {"report": report})
    else:
        _print_training(result, report)


def _print_training(training: Training, report: Path) -> None:
    stored, verdict = training.stored, training.verdict
    click.echo("\n".join([verdict.headline, *verdict.reasons, *training.omissions, ""]))
    rows = [
        (f"{one.threshold:.2f}", one.trades, round(100 * one.win_rate, 1), round(one.pnl_usd))
        for one in training.thresholds
    ]
    print_table(["Threshold", "Trades", "Win rate %", "Net PnL"], rows, "Out of sample")
    if training.skill.better_than_chance:
        click.echo(f"\nMost important: {', '.join(list(training.importance)[:_SHOWN_FEATURES])}.")
    click.echo(f"\nStored as {stored.name}: {stored.kind}, on {stored.trades:,} trades. Report: {report}")
    click.echo(f"Use it on later days with: tapehouse backtest … --set model={stored.name}")
