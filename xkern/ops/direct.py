"""The short way to the CPU's kernels, for arrays that they can use as they lie.

A family resolves options, types and ranks once, into a cached `Operator`. For each call, Python only works out the
result's shape; all that depends on sizes is the operator's compiled driver. Whatever does not suit gives None or raises
one of the `REFUSALS`, with nothing written, and the call is then described in full: that copies it, or explains it.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from xkern.core import cache, dtypes, float_mode, recycling
from xkern.core.arrays import NUMPY, TORCH, kind_of, torch_dtype
from xkern.core.dtypes import DType
from xkern.core.view import CPU

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator

REFUSALS = (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, MemoryError)
_MOST_OPERATORS = 256  # of a function. Each holds a few kB

Resolved = TypeVar("Resolved")


def cached(resolve: Callable[..., Resolved]) -> Callable[..., Resolved]:
    """For a function from options to an operator. It may import the CPU back end, which a fork must not interrupt.

    Keys of different types differ, but not within a tuple, and 0.0 is -0.0. Numbers are better passed at run time.
    """

    @functools.lru_cache(_MOST_OPERATORS, typed=True)
    def locked(*key: Any) -> Resolved:
        if not _is_immutable(key):
            raise TypeError("an option that may change is no key")
        with cache.compile_lock, float_mode.default():
            return resolve(*key)

    return locked


def _is_immutable(key: object) -> bool:
    """An object that counts as a number, such as a tensor, may hash by its identity."""
    if isinstance(key, tuple):
        return all(map(_is_immutable, key))
    if isinstance(key, int | str | bytes | np.generic | np.dtype):
        return True
    return not hasattr(type(key), "__index__") and not hasattr(type(key), "__len__")


def dtype_of(given: Any) -> DType:
    """From the `dtype` of a NumPy array or a tensor. Any other byte order than this machine's is refused."""
    return dtypes.CANONICAL[given] if isinstance(given, np.dtype) else dtypes.BY_NAME[str(given).removeprefix("torch.")]


def call(
    operator: Operator, out: Any, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, *arguments: Any
) -> Any:
    """Runs a driver whose parameters are the result and these `arguments`, the first of which decides its kind.

    A new result has its axes in `order`, or in their own for None.
    """
    if type(arguments[0]) is not np.ndarray:
        return _call_on_tensors(operator, out, shape, dtype, order, arguments)
    if out is None:
        out = recycling.empty(shape, dtype) if order is None else NUMPY.allocate(shape, dtype, order, CPU)
    elif type(out) is not np.ndarray or out.shape != shape or out.dtype != dtype:
        return None
    return out if operator.run((out, *arguments)) else None


def new_tensor(first: Any, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None) -> Any:
    """For a call whose first array is this tensor. None if it is too big."""
    try:
        if order is None and type(first) is sys.modules["torch"].Tensor:
            tensor = first.new_empty(size=shape, dtype=torch_dtype(dtype))
            if (size := tensor.nbytes) >= recycling.LEAST_ADVISED_BYTES:
                recycling.prefer_huge_pages(tensor.data_ptr(), size)
            return tensor
        return TORCH.allocate(shape, dtype, order, CPU)
    except RuntimeError:  # how torch refuses a size
        return None


def is_tensor_of(out: Any, shape: tuple[int, ...], dtype: DType) -> bool:
    return bool(type(out) is sys.modules["torch"].Tensor and out.shape == shape and out.dtype == torch_dtype(dtype))


def _call_on_tensors(
    operator: Operator, out: Any, shape: tuple[int, ...], dtype: DType, order: Any, arguments: tuple[Any, ...]
) -> Any:
    first = arguments[0]
    if kind_of(first) is not TORCH:
        return None
    tensor = sys.modules["torch"].Tensor
    memory = [(TORCH.host_memory(each) or each) if isinstance(each, tensor) else each for each in arguments]
    if memory[0] is first:
        return None
    result = new_tensor(first, shape, dtype, order) if out is None else out
    if result is None or not (out is None or is_tensor_of(out, shape, dtype)):
        return None
    if not operator.run((TORCH.host_memory(result), *memory)):
        return None
    if out is not None:
        TORCH.written(out)
    return result
