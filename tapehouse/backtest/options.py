"""The command-line options that describe a run. Every command that runs strategies takes them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from tapehouse.backtest.config import RunConfig, nested, read_config_table, validated
from tapehouse.backtest.programs import load_program
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.core.options import stacked
from tapehouse.core.terminal import parse_assignments

# The keyword arguments of `config_from_options`.
run_options = stacked(
    click.argument("strategy", required=False),
    click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A TOML file."),
    click.option("--symbol", "symbols", multiple=True, help="A symbol, a list A,B or a pattern such as '*USDT'."),
    click.option("--exchange", help="Needed where several hold the symbol, or none does yet."),
    click.option("--from", "start", metavar="DATE", help="UTC. Default: the first bar held."),
    click.option("--to", "end", metavar="DATE", help="A bare date includes its day. Default: the last bar held."),
    click.option("--timeframe", help="Such as 15s, 5m, 4h or 1d. Default: 1m."),
    click.option("--sides", type=click.Choice(["both", "long", "short"]), help="The sides that may be opened."),
    click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="A parameter of the strategy."),
    click.option("--set", "settings", multiple=True, metavar="SETTING=VALUE", help="Such as taker_fee=0.0004."),
    click.option("--name", help="A name to find the run by."),
    click.option("--comment"),
)
offline_option = click.option("--offline", is_flag=True, help="Never download what is missing.")
base_url_option = click.option("--base-url", metavar="URL", help="A mirror to download from.")


def config_from_options(
    *,
    strategy: str | None,
    config: Path | None,
    params: tuple[str, ...],
    settings: tuple[str, ...],
    symbols: tuple[str, ...],
    exchange: str | None,
    timeframe: str | None,
    sides: str | None,
    **of_the_run: str | None,
) -> RunConfig:
    """An option overrides the config file, in each of its strategies."""
    if (strategy is None) == (config is None):
        raise InputError("Give a STRATEGY (a built-in's name, a .sql file or file.py[:Class]) or --config, not both.")
    table: dict[str, Any] = read_config_table(config) if config else {"strategies": [{"strategy": strategy}]}
    table |= {name: value for name, value in of_the_run.items() if value is not None}
    if settings:
        own = table.get("settings")
        table["settings"] = nested(parse_assignments(settings, "--set"), own if isinstance(own, dict) else None)
    entries = [entry.model_dump(exclude_none=True) for entry in validated(RunConfig, table).strategies]
    overrides = {"symbols": symbols, "exchange": exchange, "timeframe": timeframe, "sides": sides}
    for entry in entries:
        entry |= {name: value for name, value in overrides.items() if value}
    for name, value in parse_assignments(params, "--param").items():
        known = [load_program(entry["strategy"]).parameters for entry in entries]
        if not any(name in parameters for parameters in known):
            names = {name for parameters in known for name in parameters}
            raise InputError(f"The strategy has no parameter {name!r}. {did_you_mean(name, sorted(names))}")
        for entry, parameters in zip(entries, known, strict=True):
            if name in parameters:
                entry["params"][name] = value
    return validated(RunConfig, table | {"strategies": entries})
