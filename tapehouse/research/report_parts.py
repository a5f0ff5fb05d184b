"""The settings, as the HTML reports of sweeps, walk-forwards and stress tests show them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tapehouse.analytics.page import Figure, Section, facts, listing
from tapehouse.backtest.settings import Settings
from tapehouse.warehouse.run_types import flatten


def settings_section(config: Mapping[str, Any], sources: Mapping[str, str]) -> Section:
    defaults = flatten({"settings": Settings().model_dump(mode="json")})
    every = flatten(config)
    own = [Figure(path.removeprefix("settings."), text) for path, text in every.items() if defaults.get(path) != text]
    folded = {"All settings": "\n".join(f"{path} = {text}" for path, text in every.items()), **sources}
    parts = [facts(own), *(listing(title, text) for title, text in folded.items())]
    return Section("Settings", parts, "Those that differ from the defaults, before any is varied.")
