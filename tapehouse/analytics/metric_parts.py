"""A metric as a part of a page: a table's heading or cell, or a figure."""

from __future__ import annotations

from collections.abc import Mapping

from tapehouse.analytics.glossary import METRICS, format_metric
from tapehouse.analytics.page import Cell, Figure, tone_of

_SIGNED = {"net_pnl", "total_return_pct", "pnl_without_top5", "pnl_without_best_pair", "expectancy_r"}


def metric_heading(name: str) -> Cell:
    return Cell(METRICS[name].label, tip=METRICS[name].definition)


def metric_cell(name: str, metrics: Mapping[str, float | None]) -> Cell:
    value = metrics.get(name)
    return Cell(format_metric(name, metrics), value, tone_of(value) if name in _SIGNED else "plain")


def metric_figure(name: str, metrics: Mapping[str, float | None]) -> Figure:
    cell = metric_cell(name, metrics)
    return Figure(METRICS[name].label, cell.text, METRICS[name].definition, cell.tone)
