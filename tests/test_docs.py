"""Runs the examples of each page, in order, in a folder whose warehouse holds the demo."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest
from click.testing import CliRunner

import tapehouse
from tapehouse import Warehouse
from tapehouse.backtest.settings import Settings
from tapehouse.cli import COMMANDS, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```", re.MULTILINE | re.DOTALL
)
RUNNABLE = [
    page for page in PAGES if re.search(r"(?<!-->\n)^```(sh|python|sql)$", page.read_text("utf-8"), re.MULTILINE)
]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, demo_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TAPEHOUSE_DB", raising=False)
    demo_db.rename("tapehouse.duckdb")
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in BLOCK.finditer(page.read_text("utf-8")):
        code, language = block["code"], block["language"]
        if saved := re.match(r"(?:#|--) file: (\S+)\n", code):
            Path(saved[1]).write_text(code[saved.end() :], encoding="utf-8")
        elif block["skip"]:
            continue
        elif language == "python":
            exec(compile(code, page.name, "exec", dont_inherit=True), vars(module))
        elif language == "sql":
            assert Warehouse().arrow(code).num_columns
        elif language == "sh":
            for line in filter(str.strip, re.split(r"\n(?=tapehouse |#)", code.replace("\\\n", " "))):
                if words := shlex.split(line, comments=True):
                    result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
                    assert (words[0], result.exit_code) == ("tapehouse", 0), f"{line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    targets = [target for target in re.findall(r"\]\(([^)#]+)[^)]*\)", text) if "://" not in target]
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_page_command_and_setting_is_mentioned():
    readme, manual = PAGES[0].read_text("utf-8"), "".join(page.read_text("utf-8") for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for section in COMMANDS.values() for name in section if f"tapehouse {name}" not in manual] == []
    assert [name for name in Settings.model_fields if not re.search(rf"`{name}\b", manual)] == []


def test_the_manual_uses_the_public_api_alone_and_lists_all_of_it():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    listing = next(page for page in PAGES if page.name == "python-api.md").read_text("utf-8")
    assert re.findall(r"(?:from|import) tapehouse\.\w+", manual) == []
    assert [name for name in tapehouse.__all__ if f"`{name}`" not in listing or not getattr(tapehouse, name)] == []
