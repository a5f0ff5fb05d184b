"""The Strategies pages: saved settings, in folders."""

from __future__ import annotations

import tomllib
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import HTMLResponse

from tapehouse.backtest.config import RunConfig, StrategyConfig, validated
from tapehouse.core.errors import InputError, did_you_mean
from tapehouse.warehouse.exchanges.registry import EXCHANGE_NAMES
from tapehouse.warehouse.status import select_instruments
from tapehouse.web.inputs import parameter_inputs, strategy_entry
from tapehouse.web.workbench import Bench, Fields, Posted, Reply, Workbench

router = APIRouter(prefix="/strategies")


@router.get("")
def page(bench: Bench, folder: str = "") -> HTMLResponse:
    library = bench.library
    return bench.page(
        "strategies.html",
        folder=folder,
        folders=library.folders(),
        saved=library.saved_in(folder),
        strategies=library.strategies(),
    )


@router.get("/new")
def new_page(bench: Bench, strategy: str, folder: str = "") -> HTMLResponse:
    # Reading a Python strategy's parameters runs its file, so only a listed one is opened.
    if strategy not in (listed := bench.library.strategies()):
        raise InputError(f"The project has no strategy {strategy!r}. {did_you_mean(strategy, listed)}")
    return _form(bench, StrategyConfig(strategy=strategy), folder, name="")


@router.get("/edit")
def edit_page(bench: Bench, name: str) -> HTMLResponse:
    entry, *others = validated(RunConfig, bench.library.read(name)).strategies
    return text_page(bench, name) if others else _form(bench, entry, _folder_of(name), name)


@router.get("/text")
def text_page(bench: Bench, name: str) -> HTMLResponse:
    path = bench.library.file(name)
    command = bench.command_line("backtest", "--config", bench.project.name_of(path))
    return bench.page("strategy_text.html", name=name, text=path.read_text("utf-8-sig", "replace"), command=command)


@router.post("/save")
def save(bench: Bench, form: Posted) -> Reply:
    library = bench.library
    located = library.locate(form["strategy"])
    entries = [strategy_entry(located, {**form.under("entry"), **pairs}) for pairs in _pairs(form)]
    if form.is_preview:
        return {"command": bench.command_line(*_backtest_arguments(library.shown(located), entries[0])), "remark": ""}
    if name := form["name"]:
        library.write(library.file(name), library.read(name) | {"strategies": entries})
        return _back_to(_folder_of(name))
    for entry in entries:
        library.add(form["folder"], {"strategies": [entry]})
    return _back_to(form["folder"])


@router.post("/text")
def save_text(bench: Bench, form: Posted) -> Reply:
    try:
        validated(RunConfig, tomllib.loads(form["text"]))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"That is not valid TOML: {error}") from None
    bench.project.write(bench.library.file(form["name"]), form["text"].replace("\r\n", "\n") + "\n")
    return _back_to(_folder_of(form["name"]))


@router.post("/copy")
def copy(bench: Bench, form: Posted) -> Reply:
    form.required("symbols", "Name at least one pair to copy to.")
    table = bench.library.read(form["name"])
    for symbol in form.words("symbols"):
        entries = [{name: value for name, value in entry.items() if name != "symbol"} for entry in table["strategies"]]
        bench.library.add(form["folder"], table | {"strategies": [entry | {"symbols": [symbol]} for entry in entries]})
    return _back_to(form["folder"])


@router.post("/delete")
def delete(bench: Bench, form: Posted) -> Reply:
    bench.library.file(form["name"]).unlink()
    return _back_to(_folder_of(form["name"]))


def _form(bench: Workbench, entry: StrategyConfig, folder: str, name: str) -> HTMLResponse:
    held = select_instruments(bench.warehouse, (), None).values()
    return bench.page(
        "strategy.html",
        name=name,
        entry=entry,
        strategy=bench.library.shown(entry.strategy),
        parameters=parameter_inputs(bench.library.parameters(entry.strategy)),
        folder=folder,
        folders=bench.library.folders(),
        exchanges=sorted({*EXCHANGE_NAMES, *(instrument.exchange for instrument in held)}),
        held_symbols=sorted({instrument.symbol for instrument in held}),
    )


def _pairs(form: Fields) -> list[dict[str, list[str]]]:
    """The symbols of each setting to save. Typed ones take the place of ticked ones."""
    if not (symbols := form.words("entry.symbols") or form.words("ticked")):
        raise InputError("Tick or type at least one pair.")
    if form["each"] and not form["name"]:
        return [{"symbols": [symbol]} for symbol in symbols]
    return [{"symbols": symbols}]


def _backtest_arguments(strategy: str, entry: dict[str, Any]) -> list[str]:
    options = [("--symbol", symbol) for symbol in entry["symbols"]]
    options += [(f"--{name}", entry[name]) for name in ("exchange", "timeframe") if name in entry]
    options += [("--param", f"{name}={value}") for name, value in entry["params"].items()]
    return ["backtest", strategy, *(word for option in options for word in option)]


def _folder_of(name: str) -> str:
    return "/".join(PurePosixPath(name).parent.parts)


def _back_to(folder: str) -> Reply:
    return {"location": f"/strategies?{urlencode({'folder': folder})}"}
