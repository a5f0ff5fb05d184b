import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.*")), ids=lambda path: path.name)
def test_an_example_trades_with_the_command_that_it_gives(example, cli, demo_db, monkeypatch):
    monkeypatch.chdir(ROOT)
    [command] = re.findall(r'tapehouse (backtest [^"\n]+)', example.read_text("utf-8"))
    assert example.name in command
    assert json.loads(cli(*command.split(), "--json").stdout)["metrics"]["total_trades"] > 10
