import re
import subprocess
import sys
from pathlib import Path

import tapehouse

PACKAGE = Path(tapehouse.__file__).parent
LIST_UNCOMPILED = """
import sys
from pkgutil import resolve_name
from tapehouse.backtest.compiling import compile_kernels, use_small_kernels

compile_kernels()
use_small_kernels()
print([name for name in sys.argv[1:] if not resolve_name(name).signatures])
"""


def test_the_first_run_leaves_no_kernel_for_a_later_one_to_compile():
    kernels = [
        f"{'.'.join(path.relative_to(PACKAGE.parent).with_suffix('').parts)}:{name}"
        for path in PACKAGE.rglob("*.py")
        for name in re.findall(r"^@kernel\ndef (\w+)", path.read_text("utf-8"), re.MULTILINE)
    ]
    assert "tapehouse.backtest.exchange.loop:run" in kernels
    assert subprocess.check_output([sys.executable, "-c", LIST_UNCOMPILED, *kernels], text=True).strip() == "[]"
