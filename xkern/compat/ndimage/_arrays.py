"""SciPy's rules for `input` and `output`. They leave the rest of the adapter with dense arrays of real numbers."""

import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import TypeAlias

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from xkern.core import dtypes
from xkern.core.arrays import view_of
from xkern.core.conversion import is_instance
from xkern.core.dtypes import DType
from xkern.core.errors import refusal
from xkern.ops.apply import apply
from xkern.ops.fuse import fuse
from xkern.ops.fused_primitives import Fuse, Options
from xkern.ops.primitive import Shape

Array: TypeAlias = ndarray  # or CuPy's, which has the same methods
Output: TypeAlias = Array | DTypeLike | None
# Given a source, the result's dtype, `cval` and perhaps memory for the result, it returns the result. Both arrays are
# in C's order, and apart. It is free to leave that memory unused, and to give a bool result as numbers.
Compute: TypeAlias = Callable[[Array, DType, float, Array | None], Array]

_NUMBERS = frozenset([*dtypes.INTEGERS, *dtypes.FLOATS])
_PARTS = {np.dtype(np.complex64): dtypes.float32, np.dtype(np.complex128): dtypes.float64}
_TYPES = frozenset([dtypes.bool_, *_NUMBERS, *_PARTS])
_NAMING = type, np.dtype, str  # what `output` is if it names a type
_SAME = fuse(lambda x: x).expression(1).text


def library_of(array: Array) -> ModuleType:
    return np if isinstance(array, ndarray) else sys.modules["cupy"]


def as_array(given: object) -> Array:
    return given if type(given) is ndarray or is_instance(given, "cupy", "ndarray") else np.asarray(given)  # type: ignore[return-value]


def read(name: str, given: object) -> Array:
    """Returns an array of a supported type, in this machine's byte order."""
    if type(given) is ndarray and given.dtype in _TYPES:
        return given
    array = as_array(given)
    return array if array.dtype in _TYPES else array.astype(_supported(name, array.dtype))


def _supported(name: str, dtype: DType) -> DType:
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if native not in _TYPES:
        raise refusal(
            RuntimeError(f"{name} must hold bools, integers, or real or complex floats of up to 64 bits, got {dtype}")
        )
    return native


def converted(array: Array, dtype: DType, out: Array | None = None) -> Array:
    """Returns a copy in C's order, which is made by xkern's kernels on either device."""
    return apply(Fuse, Options(_SAME, dtype), (array,), (tuple(range(array.ndim)),), out)


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else converted(array, array.dtype)


def parts_of(array: Array) -> list[Array]:
    """Returns the real and the imaginary part as views, or a real array alone."""
    if array.dtype.kind != "c":
        return [array]
    return [array.real, array.imag]


def _result_type(source: DType, output: Output, is_complex: bool) -> DType:
    if output is None:
        return np.promote_types(source, np.complex64) if is_complex else source
    if isinstance(output, _NAMING):
        dtype = np.dtype(output)
        if is_complex and dtype.kind != "c" and not isinstance(output, str):
            warnings.warn("promoting specified output dtype to complex", stacklevel=5)
            dtype = np.promote_types(dtype, np.complex64)
    else:
        dtype = as_array(output).dtype
    dtype = _supported("output", dtype)
    if is_complex != (dtype.kind == "c"):
        raise refusal(
            RuntimeError(f"output must have {'complex' if is_complex else 'real'} dtype for this input, got {dtype}")
        )
    return dtype


def destination(src: Array, output: Output, shape: Shape, is_complex: bool) -> tuple[Array | None, DType]:
    """Checks `output`. Returns it if it is an array, and the result's dtype."""
    dtype = _result_type(src.dtype, output, is_complex)
    if output is None or isinstance(output, _NAMING):
        return None, dtype
    out = as_array(output)
    if out.shape != shape:
        raise refusal(RuntimeError(f"output must have the result's shape {shape}, got {out.shape}"))
    if library_of(out) is not library_of(src):
        raise refusal(TypeError(f"output must be an array of {library_of(src).__name__}, as input is"))
    if isinstance(out, ndarray) and not out.flags.writeable:
        raise refusal(ValueError("output must be writable, got a read-only array"))
    return out, dtype


def produce(compute: Compute, src: Array, output: Output, shape: Shape, cval: complex) -> Array:
    """Returns a result of this shape, in the type or the array that `output` asks for."""
    if output is None and src.dtype in _NUMBERS and 0 not in shape:  # as in nearly all calls
        return compute(src if src.flags.c_contiguous else dense(src), src.dtype, float(cval), None)  # type: ignore[arg-type]
    is_complex = src.dtype.kind == "c"
    out, dtype = destination(src, output, shape, is_complex)
    if 0 in shape:
        return library_of(src).empty(shape, dtype) if out is None else out
    if is_complex:
        fills = complex(cval).real, complex(cval).imag
        parts = [compute(dense(x), part_type(dtype), fill, None) for x, fill in zip(parts_of(src), fills, strict=True)]
        return delivered(parts, dtype, out)
    src = dense(src.view(dtypes.uint8) if src.dtype == dtypes.bool_ else src)
    memory = out if out is not None and _is_direct(out, src) else None
    result = compute(src, dtype, float(cval), memory)  # type: ignore[arg-type]
    return result if result is out or (out is None and result.dtype == dtype) else delivered([result], dtype, out)


def part_type(dtype: DType) -> DType:
    return _PARTS.get(dtype, dtype)


def _is_direct(out: Array, src: Array) -> bool:
    """Tells whether a `Compute` can be given the user's array."""
    if out.dtype not in _NUMBERS or not out.flags.c_contiguous:
        return False
    if type(out) is ndarray:
        return not np.may_share_memory(out, src)
    return not view_of("output", out).may_overlap(view_of("input", src))


def delivered(parts: list[Array], dtype: DType, out: Array | None) -> Array:
    """Copies a real result, or the two parts of a complex one, into `out` or else into a new array."""
    result = out if out is not None and out.dtype.isnative else library_of(parts[0]).empty(parts[0].shape, dtype)
    for part, target in zip(parts, parts_of(result), strict=True):
        converted(part, target.dtype, target)
    if out is None or out is result:
        return result
    np.copyto(out, result)
    return out
