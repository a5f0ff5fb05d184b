"""`init`: a folder to start from."""

from __future__ import annotations

from pathlib import Path

import click

from tapehouse.core.errors import InputError
from tapehouse.core.terminal import json_option, print_json

_TEMPLATES = Path(__file__).with_name("starter_files")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@json_option
def init(folder: Path, as_json: bool) -> None:
    """Write a config, a SQL strategy and a Python strategy into FOLDER. No file is overwritten."""
    files = {folder / template.name: template for template in sorted(_TEMPLATES.glob("*.*"))}
    if taken := [str(path) for path in files if path.exists()]:
        raise InputError(f"Nothing was written, as these exist: {', '.join(taken)}. Give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, template in files.items():
        path.write_bytes(template.read_bytes())
    if as_json:
        print_json({"files": list(files)})
        return
    click.echo("\n".join(f"Wrote {path}" for path in files))
    click.echo(
        f"Run both strategies, after a download of four weeks: tapehouse backtest --config {folder / 'config.toml'}"
    )
