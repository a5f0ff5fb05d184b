"""From hamster-bot's files to one config."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import tomli_w

from tapehouse.backtest.config import StrategyConfig, Window, validated
from tapehouse.backtest.hamster import names
from tapehouse.backtest.hamster.files import Document, read_files
from tapehouse.backtest.hamster.names import Target
from tapehouse.backtest.programs import load_program
from tapehouse.backtest.settings import Settings
from tapehouse.backtest.sweep_settings import SweepSettings
from tapehouse.core.errors import InputError
from tapehouse.core.market import Bars
from tapehouse.strategies.mrs2 import PLAIN_LEVEL
from tapehouse.trading.indicators import moving_average

_Entries: TypeAlias = list[dict[str, Any] | None]
"""One for each strategy file, which `settings[N]` counts by. None where it was skipped."""

_SIDES = ("long", "short")
_MINED_PATH = re.compile(r"(?P<root>settings|accounts?)\[(?P<which>[^\]]+)\]\.(?P<rest>.+)")


@dataclass
class Conversion:
    config: dict[str, Any] = field(default_factory=dict)
    not_carried: dict[str, list[str]] = field(default_factory=dict)
    """By file, the settings that are switched on and that the config lacks."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each file's reason."""
    notes: list[str] = field(default_factory=list)

    def remarks(self) -> list[str]:
        """One line each."""
        remarks = [f"Skipped {source}. {reason}" for source, reason in self.skipped.items()]
        remarks += [
            f"Not carried over from {source}: {', '.join(paths)}." for source, paths in self.not_carried.items()
        ]
        return [re.sub(r"[\x00-\x1f\x7f]+", " ", remark) for remark in remarks + self.notes]

    def to_toml(self) -> str:
        return "".join(f"# {remark}\n" for remark in self.remarks()) + tomli_w.dumps(self.config)

    def leave_out(self, source: str, paths: Iterable[str]) -> None:
        for path in paths:
            self.not_carried.setdefault(source, []).append(path)


def convert_files(*paths: str | os.PathLike[str]) -> Conversion:
    """`paths` are a tester config, strategy files, a run's snapshot, or folders of them."""
    files = read_files(map(Path, paths))
    conversion = Conversion(skipped=files.skipped)
    entries: _Entries = []
    for document in files.strategies:
        try:
            entries.append(_strategy(document))
            conversion.leave_out(document.source, _switched_on(document))
        except InputError as error:
            entries.append(None)
            conversion.skipped[document.source] = str(error)
    strategies = [entry for entry in entries if entry]
    if not strategies and (conversion.skipped or not files.tester):
        raise InputError("\n".join(["No strategy could be converted.", *conversion.remarks()]))

    tester = files.tester or Document("settings_program", {})
    tester.values = files.program | tester.values
    try:
        conversion.config = _run(tester, entries, conversion)
    except InputError as error:
        raise InputError(f"{tester.source}: {error}") from None
    if strategies:
        conversion.config["strategies"] = strategies
    else:
        conversion.notes.append("No strategy file was given, so the config needs [[strategies]] before it can run.")
    return conversion


def _take(document: Document, path: str, convert: Callable[[Any], Any], default: Any = None) -> Any:
    """What is never taken is later named as not carried over."""
    return _converted(path, document.values.pop(path), convert) if path in document.values else default


def _converted(path: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(value)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} cannot be {value!r}.") from None


def _carry(document: Document, target_of: Callable[[str], Target | None]) -> dict[str, Any]:
    """The nested table of all the settings that have a target. An item of a list is under its `name[index]`."""
    table: dict[str, Any] = {}
    for path in list(document.values):
        if (target := target_of(path)) and (value := _take(document, path, target.convert)) not in (None, ""):
            *parents, name = target.path.split(".")
            inner = table
            for parent in parents:
                inner = inner.setdefault(parent, {})
            inner[name] = value
    return table


def _switched_on(document: Document) -> list[str]:
    return [path for path, value in document.values.items() if names.is_switched_on(path, value)]


def _strategy(document: Document) -> dict[str, Any]:
    kind = _take(document, "basic.strategy", str, "").lower()
    if kind not in ("mrs2", "mrs3"):
        raise InputError(f"Its strategy is {kind!r}, and only mrs2 and mrs3 are built in.")
    sides = [side for side in _SIDES if _take(document, f"basic.use_{side}", names.as_flag, True)]
    if not sides:
        raise InputError("use_long and use_short are both off.")
    # A file keeps the settings of strategies that it does not run.
    in_use = ("basic", "exchange", "options", "filter", "tester", kind)
    values = document.values.items()
    document.values = {path: value for path, value in values if "." not in path or path.split(".")[0] in in_use}

    entry: dict[str, Any] = {"strategy": "mrs2"} | _carry(document, names.strategy_target)
    params = entry.pop("params", {})
    if not entry.get("symbol"):
        raise InputError("It has no basic.symbol.")
    exchange = _take(document, "exchange.name", str, "")
    entry["exchange"] = names.exchange_of(exchange, entry["symbol"])
    if entry["exchange"] is None:
        raise InputError(f"Its exchange is {exchange!r}, which is none of Bybit, Binance, MEXC and BitMEX.")
    entry["sides"] = sides[0] if len(sides) == 1 else "both"

    uses_equity = _take(document, "exchange.use_upnl", names.as_flag)
    is_fixed = _take(document, "basic.use_fix", names.as_flag)
    params["size_from"] = "fixed" if is_fixed else "equity" if uses_equity else "wallet"
    _gather_levels(params, sides, kind)
    entry["params"] = params
    _check_strategy(entry)
    return entry


def _gather_levels(params: dict[str, Any], sides: list[str], kind: str) -> None:
    """Into one list for each side, which is empty where the side is off."""
    for side in _SIDES:
        levels = [params.pop(name) for name in list(params) if name.startswith(f"{side}_entries")]
        params[f"{side}_entries"] = levels if side in sides else []
        params.setdefault(f"{side}_size_pct", 100.0)
        if params[f"{side}_entries"] and f"{side}_close" not in params:
            raise InputError(f"It has no {kind}.ma_close_{side}.")
    if not params["long_entries"] + params["short_entries"]:
        raise InputError(f"It has no entry level under {kind}.")


def _check_strategy(entry: dict[str, Any]) -> None:
    validated(StrategyConfig, entry)
    params = load_program("mrs2").typed_params(entry["params"])
    one_bar = Bars([0], [1], [1], [1], [1], [1])
    for given in (*params["long_entries"], *params["short_entries"], params["long_close"], params["short_close"]):
        level = PLAIN_LEVEL | given
        moving_average(one_bar, level["average"], level["length"], level["source"])


def _run(tester: Document, entries: _Entries, conversion: Conversion) -> dict[str, Any]:
    if flattering := [name for name in names.FLATTERING if tester.values.get(name) is False]:
        conversion.notes.append(f"These are off, which flatters results, and they stay off: {', '.join(flattering)}.")
    if tester.values.get("UpdateData") is False:
        conversion.notes.append("UpdateData is off: run with --offline.")
    if tester.values.get("FundingIntervalHours") == 0:
        del tester.values["FundingIntervalHours"]
        tester.values["FundingRate"] = 0
    config = _carry(tester, names.RUN.get)
    config["settings"] = {"netting": "account"} | config.get("settings", {})
    validated(Window, {name: config.get(name) for name in Window.model_fields})
    validated(Settings, config["settings"])
    if sweep := _sweep(tester, entries, conversion):
        config["sweep"] = sweep
    conversion.leave_out(tester.source, _switched_on(tester))
    return config


def _sweep(tester: Document, entries: _Entries, conversion: Conversion) -> dict[str, Any] | None:
    """None where the optimizer has nothing to do."""
    for path in sorted(tester.values.keys() & {"report_optimizer.z_parameters", "walk_forward.metric"}):
        try:
            _converted(path, tester.values[path], names.SWEEP[path].convert)
        except InputError:  # a metric that we lack is no reason to refuse the file
            conversion.leave_out(tester.source, [f"{path} {tester.values.pop(path)}"])
    sweep = _carry(tester, names.SWEEP.get)
    if vary := dict(_mined(tester, entries, conversion)):
        sweep["vary"] = vary
    if not (vary or sweep.get("each_strategy") or "held_out_pct" in sweep.get("walk_forward", ())):
        return None
    validated(SweepSettings, sweep)
    if sweep.get("each_strategy") and sum(map(bool, entries)) > 1:
        conversion.notes.append(
            "single_mode is on: `sweep` runs each strategy alone, and `backtest` all on one wallet."
        )
    return sweep


def _mined(tester: Document, entries: _Entries, conversion: Conversion) -> Iterator[tuple[str, Any]]:
    """The `[sweep.vary]` table."""
    for axis in _take(tester, "parameter_mining", lambda axes: list(map(dict, axes)), []):
        name = str(axis.get("name")).strip()
        label = f"parameter_mining {name}"
        if (target := _mined_target(name, entries)) is None:
            conversion.leave_out(tester.source, [label])
        elif axis.get("values"):
            values = _converted(label, axis["values"], list)
            yield target.path, [_converted(label, value, target.convert) for value in values]
        else:
            bounds = (
                _converted(f"{label} {part}", axis.get(part), names.as_number) for part in ("start", "end", "step")
            )
            yield target.path, ":".join(f"{bound:.15g}" for bound in bounds)


def _mined_target(name: str, entries: _Entries) -> Target | None:
    match = _MINED_PATH.fullmatch(name)
    if not match or match["root"] != "settings":
        target = names.RUN.get(f"accounts[0].{match['rest']}" if match else name.removeprefix("config_tester."))
        if target is None or not target.path.startswith("settings."):
            return None
        return target._replace(path=target.path.removeprefix("settings."))

    which, target = match["which"], names.strategy_target(match["rest"])
    chosen = [entry for at, entry in enumerate(entries) if entry and which in ("*", str(at), entry.get("name"))]
    if target is None or (not chosen and (entries or which != "*")):
        return None
    path = target.path.removeprefix("params.")
    if "_entries" in path and chosen and not any(entry["params"][path.partition("[")[0]] for entry in chosen):
        return None
    if which.isdigit():
        # A skipped file has no place in the config.
        which = str(next(at for at, entry in enumerate(filter(None, entries)) if entry is chosen[0]))
    return target._replace(path=f"strategies[{which}].{path}")
