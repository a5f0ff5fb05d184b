"""Records declared as annotated classes, so that mypy, NumPy, kernels and Python all see the same named fields."""

from __future__ import annotations

import ctypes
import math
import mmap
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from tapehouse.core.ledger import record_dtype

_Struct = TypeVar("_Struct", bound="Struct")


class Struct:
    """Never instantiated. A field is an int, float, bool or Struct, or `Annotated[…, TYPE]` or `Annotated[…, TYPE, N]`.

    Memory starts as zeros, so 0 stands for "none" wherever it can.
    """


class Column(Struct):
    """An array that Python owns and must keep alive. Kernels reach it without the cost of passing it on each call."""

    address: int
    length: int


def _derive_dtype(kind: Any) -> np.dtype[Any]:
    if get_origin(kind) is Annotated:
        _, item, *length = get_args(kind)
        return np.dtype((dtype_of(item), tuple(length)))
    if isinstance(kind, type) and issubclass(kind, Struct):
        fields = get_type_hints(kind, include_extras=True)
        return record_dtype(**{name: dtype_of(field) for name, field in fields.items()})
    return cast(np.dtype[Any], np.dtype(kind))


dtype_of: Callable[[Any], np.dtype[Any]] = cache(_derive_dtype)


@cache
def _ctype_of(dtype: np.dtype[Any]) -> Any:
    """Unlike NumPy's own conversion, this leaves alignment to ctypes and so has no padding fields."""
    if dtype.subdtype:
        return _ctype_of(dtype.base) * math.prod(dtype.shape)
    if dtype.names:
        fields = [(name, _ctype_of(dtype[name])) for name in dtype.names]
        return type("Record", (ctypes.Structure,), {"_fields_": fields})
    return np.ctypeslib.as_ctypes_type(dtype)


def zeroed(kind: type[Struct], count: int = 1) -> NDArray[Any]:
    """Large records, mapped so that only the pages which are used take memory or time."""
    return np.frombuffer(mmap.mmap(-1, count * dtype_of(kind).itemsize, access=mmap.ACCESS_COPY), dtype_of(kind))


def view_rows(kind: type[_Struct], array: NDArray[Any]) -> Sequence[_Struct]:
    """Python's access to writable records: attributes, at a third of the cost of NumPy's fields."""
    return cast(Sequence[_Struct], (_ctype_of(dtype_of(kind)) * len(array)).from_buffer(array.view(np.uint8)))


def packer(kind: type[Struct], *names: str) -> Callable[..., None]:
    """`pack(view, 0, *values)` sets these leading int fields of a record, in half the time of one by one."""
    if (dtype_of(kind).names or ())[: len(names)] != names:
        raise TypeError(f"{kind.__name__} must begin with {names}.")
    return struct.Struct("q" * len(names)).pack_into


def address_of(view: Struct) -> int:
    return ctypes.addressof(cast(ctypes.Structure, view))


def point(column: Column, array: NDArray[Any]) -> None:
    """Make `column` stand for a contiguous array."""
    column.address, column.length = array.ctypes.data, len(array)


def array_reader(item: DTypeLike) -> Callable[[Column], Any]:
    """For kernels: a function that gives the array for which a Column stands."""
    array_type = numba.types.Array(numba.from_dtype(np.dtype(item)), 1, "C")
    fields = numba.types.UniTuple(numba.types.int64, len(get_type_hints(Column)))

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.load(builder.bitcast(*arguments, context.get_value_type(fields).as_pointer()))
        address, length = cgutils.unpack_tuple(builder, pair)
        array = context.make_array(array_type)(context, builder)
        item_size = context.get_constant(numba.types.intp, np.dtype(item).itemsize)
        data = builder.inttoptr(address, array.data.type)
        context.populate_array(array, data=data, shape=[length], strides=[item_size], itemsize=item_size, meminfo=None)
        return array._getvalue()

    return cast(Callable[[Column], Any], intrinsic(lambda _, column: (array_type(column), build)))


def record_reader(kind: type[_Struct]) -> Callable[[int], _Struct]:
    """For kernels: a function that gives the record at an address."""
    record_type = numba.from_dtype(dtype_of(kind))

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(*arguments, context.get_value_type(record_type))

    signature = numba.core.typing.signature(record_type, numba.types.int64)
    return cast(Callable[[int], _Struct], intrinsic(lambda _, address: (signature, build)))


def _type_copy(_: Any, target: Any, source: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memmove(builder, *arguments, context.get_constant(numba.types.intp, 1), target.size)
        return context.get_dummy_value()

    return (numba.types.none(target, source), build) if target == source else None


copy: Callable[[Any, Any], None] = intrinsic(_type_copy)
"""For kernels: `copy(target, source)` of a record. numba's own assignment moves it a byte at a time."""


def _type_prefetch(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(*arguments, cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (0, 3, 1)]  # to read, keep close, data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (pointer, *hints)])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, *hints])
        return context.get_dummy_value()

    return numba.types.none(address), build


prefetch: Callable[[int], None] = intrinsic(_type_prefetch)
"""For kernels: start loading the memory at an address, which need not be a valid one."""

floats = array_reader(np.float64)
ints = array_reader(np.int64)
bools = array_reader(np.bool_)
