"""The frame and the parts of every HTML report: one file that opens offline.

Each part returns `Markup`. A plain string given to any of them, charts included, is shown as text.
"""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tapehouse import __version__
from tapehouse.analytics.verdict import Tone, Verdict
from tapehouse.core.outputs import HTML, prepare_output
from tapehouse.core.terminal import jsonable

INK, MUTED, ACCENT, GOOD, BAD, WARN = "#1b2430", "#8792a2", "#2b5fd9", "#14866d", "#cf3f45", "#b9770e"
DIVERGING = [[0, "#e58487"], [0.5, "#f7f8fa"], [1, "#5cb8a3"]]
"""A plotly colour scale from loss to gain, light enough to write on."""


class Figure(NamedTuple):
    """A labelled value. `tip` is its definition."""

    label: str
    value: str
    tip: str = ""
    tone: Tone = "plain"


class Cell(NamedTuple):
    """A table cell or heading that needs more than its text. A column sorts by `number` where it has one."""

    text: str
    number: float | None = None
    tone: Tone = "plain"
    tip: str = ""


class Section(NamedTuple):
    title: str
    parts: Sequence[Markup]
    lead: str = ""
    """A sentence under the title."""


def render_page(
    title: str,
    sections: Sequence[Section],
    *,
    subtitle: str = "",
    verdict: Verdict | None = None,
    headline: Sequence[Figure] = (),
) -> str:
    return (
        templates()
        .get_template("page.html")
        .render(
            title=title,
            subtitle=subtitle,
            verdict=verdict,
            headline=headline,
            sections=sections,
            version=__version__,
            style=Markup(asset("page.css")),
            scripts=[Markup(script) for script in (plotly_script(), asset("page.js"), asset("candles.js"))],
        )
    )


def write_page(path: Path, page: str) -> Path:
    path = prepare_output(path, *HTML)
    path.write_text(page, encoding="utf-8")
    return path


def for_notebook(page: str) -> str:
    """In a frame of its own, so that the page's styles and scripts leave the notebook alone."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe srcdoc="{html.escape(page)}" sandbox="allow-scripts" style="{style}"></iframe>'


def chart(traces: Sequence[Mapping[str, Any]], layout: Mapping[str, Any] | None = None, height: int = 340) -> Markup:
    """From plotly's traces and layout as plain dictionaries, which may hold arrays. Times are epoch milliseconds.

    Only a `hovertemplate` or `texttemplate` may hold plotly's markup.
    """
    return widget("chart", _as_chart_text(jsonable({"data": traces, "layout": layout or {}})), height)


def table(header: Sequence[str | Cell], rows: Iterable[Sequence[object]], *, is_sortable: bool = True) -> Markup:
    """Numbers align right, and None shows as n/a."""
    body = [[_as_cell(value) for value in row] for row in rows]
    is_numeric = [any(row[column].number is not None for row in body) for column in range(len(header))]
    return _part("table", [_as_cell(name) for name in header], body, is_numeric, is_sortable)


def tiles(figures: Sequence[Figure]) -> Markup:
    """A row of large figures."""
    return _part("tiles", figures)


def facts(figures: Sequence[Figure], *, in_columns: bool = False) -> Markup:
    """A list of small figures."""
    return _part("facts", figures, in_columns)


def paragraph(text: str) -> Markup:
    return Markup("<p>{}</p>").format(text)


def bullets(items: Iterable[str]) -> Markup:
    return Markup("<ul>{}</ul>").format(Markup().join(Markup("<li>{}</li>").format(item) for item in items))


def listing(title: str, text: str) -> Markup:
    """Source text, folded away."""
    return folded(title, Markup("<pre>{}</pre>").format(text))


def folded(title: str, part: Markup) -> Markup:
    return Markup("<details><summary>{}</summary>{}</details>").format(title, part)


def panels(titled_parts: Mapping[str, Markup]) -> Markup:
    """Parts side by side where there is room, each under its title."""
    return _part("panels", titled_parts)


def widget(kind: str, data: object, height: int | None = None) -> Markup:
    """An element that the page's script of that kind fills from `data`, which is in strict JSON's types."""
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return _part("widget", kind, Markup(text), height)


def tone_of(value: float | None) -> Tone:
    return "plain" if not value else "good" if value > 0 else "bad"


def asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


@cache
def plotly_script() -> str:
    return (resources.files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


@cache
def templates() -> Environment:
    loader = PackageLoader("tapehouse.analytics", "assets")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def _part(macro: str, *arguments: object) -> Markup:
    return Markup(getattr(templates().get_template("parts.html").module, macro)(*arguments))


def _as_cell(value: object) -> Cell:
    if isinstance(value, Cell):
        return value
    plain = jsonable(value)
    if isinstance(plain, bool) or not isinstance(plain, int | float):
        return Cell("n/a" if plain is None else str(plain))
    return Cell(f"{plain:,}" if isinstance(plain, int) else f"{plain:,.6g}", plain)


def _as_chart_text(value: object) -> object:
    """plotly reads tags in names and labels, links among them."""
    if isinstance(value, dict):
        return {key: item if key.endswith("template") else _as_chart_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_chart_text(item) for item in value]
    return html.escape(value, quote=False) if isinstance(value, str) else value
