import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tapehouse

CALLER = """
from tapehouse.callee import step
from tapehouse.core.jit import kernel

@kernel
def twice(value):
    return step(step(value))
"""
CALLEE = "from tapehouse.core.jit import subroutine\n\n@subroutine\ndef step(value):\n    return value + {}\n"


@pytest.fixture
def package(tmp_path):
    """A copy of `core`, with a kernel whose subroutine is in another file."""
    folder = tmp_path / "site" / "tapehouse"
    shutil.copytree(Path(tapehouse.__file__).with_name("core"), folder / "core")
    (folder / "__init__.py").touch()
    (folder / "caller.py").write_text(CALLER, encoding="utf-8")
    return folder


def start(package, step, cache):
    (package / "callee.py").write_text(CALLEE.format(step), encoding="utf-8")
    command = [sys.executable, "-B", "-c", "from tapehouse.caller import twice; print(twice(1))"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    ended = subprocess.run(command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True)
    return int(ended.stdout), ended.stderr


def test_a_kernel_is_compiled_once_for_each_version_of_its_subroutines_and_outside_the_install(package, tmp_path):
    starts = [start(package, step, tmp_path / "cache") for step in (10, 10, 20)]
    assert [(value, "Compiling" in said) for value, said in starts] == [(21, True), (21, False), (41, True)]
    assert not list(package.rglob("*.nb?"))


def test_a_cache_that_cannot_be_written_costs_only_a_warning(package, tmp_path):
    (tmp_path / "file").touch()
    value, said = start(package, 10, tmp_path / "file" / "cache")
    assert value == 21
    assert "Set NUMBA_CACHE_DIR" in said
