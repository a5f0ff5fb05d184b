"""`convert`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from tapehouse.backtest.hamster.conversion import convert_files
from tapehouse.core.options import OutputFile
from tapehouse.core.outputs import prepare_output, spare_inputs
from tapehouse.core.terminal import json_option, print_json


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=OutputFile(".toml"), help="Default: print the config.")
@json_option
def convert(paths: tuple[Path, ...], output: Path | None, as_json: bool) -> None:
    """Turn hamster-bot's config_tester.json and strategy files, or a folder of them, into one TOML config."""
    spare_inputs(output, paths)
    conversion = convert_files(*paths)
    for remark in conversion.remarks():
        click.echo(remark, err=True)
    if output:
        prepare_output(output, ".toml").write_text(conversion.to_toml(), encoding="utf-8")
        command = "sweep" if "vary" in conversion.config.get("sweep", ()) else "backtest"
        click.echo(f"Wrote {output}. Run it with: tapehouse {command} --config {output}", err=True)
    if as_json:
        print_json(asdict(conversion))
    elif not output:
        click.echo(conversion.to_toml(), nl=False)
