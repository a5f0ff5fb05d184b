"""numba's `njit`, set to compile a kernel and its subroutines as one program.

numba alone would optimise and assemble each subroutine again for every caller above it. That takes two thirds as long
again, and gives slower code.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from tapehouse.core.kernel_cache import KernelCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls. It releases the GIL, and is compiled once for each version of its code."""
    dispatcher = numba.jit(**_OPTIONS, nogil=True, pipeline_class=_KernelCompiler)(function)
    dispatcher._cache = KernelCache(function)
    return cast(_Function, dispatcher)


def is_compiled(function: Callable[..., Any]) -> bool:
    """Whether a kernel is in memory, or in the cache."""
    dispatcher = cast(CPUDispatcher, function)
    return bool(dispatcher.overloads) or Path(dispatcher._cache.cache_path).is_dir()


def subroutine(function: _Function) -> _Function:
    """Compile a function that only kernels call, and that allocates nothing. It is cached as part of them."""
    options = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
    return cast(_Function, _Subroutine(function, targetoptions=options, pipeline_class=_SubroutineCompiler))


def inlined(function: _Function) -> _Function:
    """A subroutine that is always copied into its caller, for a large one that an innermost loop calls."""
    compiled = subroutine(function)
    cast(_Subroutine, compiled).targetoptions["forceinline"] = True
    return compiled


class _Subroutine(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile it again for each constant or enum that it is called with."""
        plain = (kind.dtype if isinstance(kind, numba.types.IntEnumMember) else kind for kind in args)
        return super().get_call_template(tuple(map(numba.types.unliteral, plain)), kws)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal  # which frees LLVM to inline it, and to change how it is called
        super()._optimize_final_module()


class _SubroutineLibrary(JITCodeLibrary):  # type: ignore[misc]
    """It is only ever linked into a kernel, so it needs no machine code of its own."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(Compiler):  # type: ignore[misc]
    library_class: Any = _KernelLibrary

    def __init__(self, typing_context: Any, target_context: Any, no_library: None, *rest: Any) -> None:
        library = self.library_class(target_context.codegen(), "tapehouse")
        library.enable_object_caching()
        super().__init__(typing_context, target_context, library, *rest)


class _SubroutineCompiler(_KernelCompiler):
    library_class = _SubroutineLibrary
