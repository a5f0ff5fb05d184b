"""`script`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from tapehouse.backtest.script.grammar import STATEMENTS
from tapehouse.core.terminal import json_option, print_json

_SECTIONS = {
    "[masterdata]": "JSON with instruments (id, code, ticksize, …), underlyings and accounts.",
    "[strategies]": "JSON with strategyName, parameters and, for your own code, strategyFile; or a list of such.",
    "[script]": "A statement a line. SIDE is BID or ASK, and QTY is base coin. # begins a comment.",
}


class _ListingGrammar(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in (("Sections", _SECTIONS), ("Statements", STATEMENTS)):
            with formatter.section(title):
                formatter.write_dl(list(rows.items()), col_max=32)


@click.command(cls=_ListingGrammar)
@click.argument("files", metavar="FILE…", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@json_option
@click.pass_context
def script(ctx: click.Context, files: tuple[Path, ...], as_json: bool) -> None:
    """Run script tests against the order-book simulator, at 10 ms latency each way. Exits 1 if one fails.

    An expectation has to be met before the next +MS step, or within a second of the last.
    """
    from tapehouse.backtest.script.running import ScriptFailure, run_script

    results: list[dict[str, Any]] = []
    for path in files:
        try:
            with redirect_stdout(sys.stderr):
                met = run_script(path)
            result, text = {"passed": True, "expectations": met}, f"{path}: passed, with {met} expectations met."
        except ScriptFailure as failure:
            result, text = {"passed": False, **vars(failure)}, f"Failed: {failure}"
        results.append({"file": str(path), **result})
        if not as_json:
            click.echo(text)
    has_passed = all(result["passed"] for result in results)
    if as_json:
        print_json({"passed": has_passed, "scripts": results})
    ctx.exit(0 if has_passed else 1)
