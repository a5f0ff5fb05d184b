"""What the HTML reports of sweeps, walk-forwards and stress tests share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tapehouse.analytics.glossary import METRICS, format_metric
from tapehouse.analytics.page import Cell, Figure, Section, facts, listing, tone_of
from tapehouse.analytics.verdict import Tone
from tapehouse.backtest.settings import Settings
from tapehouse.warehouse.run_types import flatten

_SIGNED = ("net_pnl", "total_return_pct")


def metric_heading(name: str) -> Cell:
    return Cell(METRICS[name].label, tip=METRICS[name].definition)


def metric_cell(name: str, metrics: Mapping[str, float | None]) -> Cell:
    return Cell(format_metric(name, metrics), metrics[name], _tone(name, metrics))


def metric_figure(name: str, metrics: Mapping[str, float | None]) -> Figure:
    return Figure(METRICS[name].label, format_metric(name, metrics), METRICS[name].definition, _tone(name, metrics))


def settings_section(config: Mapping[str, Any], sources: Mapping[str, str]) -> Section:
    defaults = flatten({"settings": Settings().model_dump(mode="json")})
    every = flatten(config)
    own = [Figure(path.removeprefix("settings."), text) for path, text in every.items() if defaults.get(path) != text]
    folded = {"All settings": "\n".join(f"{path} = {text}" for path, text in every.items()), **sources}
    parts = [facts(own), *(listing(title, text) for title, text in folded.items())]
    return Section("Settings", parts, "Those that differ from the defaults, before any is varied.")


def _tone(name: str, metrics: Mapping[str, float | None]) -> Tone:
    return tone_of(metrics[name]) if name in _SIGNED else "plain"
