"""A disk cache of compiled kernels that is safe across files, and works from a read-only install."""

from __future__ import annotations

import hashlib
import logging
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
from numba.core import caching
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

_PACKAGE = Path(__file__).parent.parent
_OWN_IMPORT = re.compile(rb"^from tapehouse\.([\w.]+) import", re.MULTILINE)


@cache
def _source(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


@cache
def _digest(path: Path) -> str:
    """Of a module and all of the package that it imports: numba's own stamp misses a callee in another file."""
    seen, pending = set(), [path]
    while pending:
        if (module := pending.pop()) not in seen:
            seen.add(module)
            imported = (name.decode().split(".") for name in _OWN_IMPORT.findall(_source(module)))
            pending += (_PACKAGE.joinpath(*parts).with_suffix(".py") for parts in imported)
    return hashlib.sha256(b"".join(map(_source, sorted(seen))) + numba.__version__.encode()).hexdigest()[:20]


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    def get_cache_path(self) -> str:
        root = Path(numba.config.CACHE_DIR or user_cache_path("tapehouse") / "kernels")
        return str(root / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return _digest(Path(self._py_file))

    def ensure_cache_path(self) -> None:
        """numba probes the folder for each function at import. Here it is made when there is something to save."""


class _CacheImpl(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImpl

    def load_overload(self, signature: object, target_context: object) -> object:
        # numba's own method first imports all that it can compile, SciPy included, which cached code does not need.
        rtsys.initialize(target_context)
        with suppress(OSError):  # saving will say what is wrong with the folder
            if compiled := self._load_overload(signature, target_context):
                return compiled
        _announce_compiling()
        return None

    def save_overload(self, signature: object, compiled: object) -> None:
        try:
            Path(self.cache_path).mkdir(parents=True, exist_ok=True)
            super().save_overload(signature, compiled)
        except OSError as error:
            logging.getLogger(__name__).warning(f"Compiled code was not kept: {error}. Set NUMBA_CACHE_DIR.")


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).warning("Compiling for this machine. Later runs reuse the result.")
