"""The only code that knows the kinds of array that users hold: NumPy's, CuPy's and torch's.

No library is imported here. One whose arrays a user holds is imported already.
"""

import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xkern.core import dtypes, recycling
from xkern.core.dtypes import DType
from xkern.core.view import CPU, Buffer, Memory, View, address_of, dense_strides, view_of_numpy


class Kind:
    """A library of arrays."""

    def view(self, name: str, array: Any) -> View:
        """The memory of an input, or of a clean copy if kernels cannot read it as it is."""
        raise NotImplementedError

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        raise NotImplementedError

    def identify(self, array: Any) -> tuple[Any, int] | None:
        """Quickly: all that `view` would find besides the address, and the address. None if it is not that simple."""
        return None

    def host_memory(self, array: Any) -> Memory | None:
        """Quickly: an input's memory, if kernels on the CPU may read it as it is."""
        return None

    def address(self, array: Any) -> int:
        raise NotImplementedError

    def stream(self, place: int) -> int | None:
        """The CUDA stream that this library is using, if it is not CuPy's."""
        return None

    def check_writable(self, name: str, array: Any) -> None:
        pass

    def written(self, array: Any) -> None:
        pass


def _element_type(name: str, dtype: DType) -> DType:
    if dtype not in dtypes.CANONICAL:
        raise TypeError(f"{name} must hold bools, integers or floats of up to 64 bits, got {dtype}")
    return dtypes.CANONICAL[dtype]


_IN_ORDER = tuple(range(64))


def _allocate_in_order(empty: Any, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None) -> Any:
    if order is None or order == _IN_ORDER[: len(shape)] or list(order) == sorted(order):
        return empty(shape, dtype)
    return empty([shape[axis] for axis in order], dtype).transpose([order.index(axis) for axis in range(len(shape))])


class _NumPy(Kind):
    def view(self, name: str, array: Any) -> View:
        if type(array) is not np.ndarray:
            array = self._convert(name, array)
        if array.dtype in dtypes.CANONICAL and array.flags.aligned:
            return view_of_numpy(array)
        dtype = _element_type(name, array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype)
        distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        return view_of_numpy(np.broadcast_to(distinct.astype(dtype), array.shape))

    def _convert(self, name: str, given: Any) -> np.ndarray:
        if "numpy.ma" in sys.modules and isinstance(given, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, whose mask would be lost; pass {name}.filled(value)")
        if is_lazy(given):
            raise TypeError(f"{name} is a Dask array, which is not taken here; pass {name}.compute()")
        try:
            array = np.asarray(given)
        except ValueError as error:
            raise ValueError(f"{name} must be an array or a rectangular list: {error}") from None
        if array.dtype == object and not array.ndim:
            raise TypeError(f"{name} must be an array, got {type(given).__name__}")
        return array

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        return _allocate_in_order(recycling.empty, shape, dtype, order)

    address = staticmethod(address_of)

    def check_writable(self, name: str, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"{name} must be an array, got {type(array).__name__}")
        if not array.flags.writeable:
            raise ValueError(f"{name} must be writable, got a read-only array")
        if not array.dtype.isnative:
            raise TypeError(f"{name} must have this machine's byte order, got {array.dtype}")


class _CuPy(Kind):
    def view(self, name: str, array: Any) -> View:
        dtype = _element_type(name, array.dtype)
        if any(offset % dtype.itemsize for offset in (array.data.ptr, *array.strides)):
            raise ValueError(f"{name} must be aligned to its {dtype.itemsize}-byte elements, as all CUDA arrays must")
        strides = tuple([stride // dtype.itemsize for stride in array.strides])
        return View(array.data.ptr, array.shape, strides, dtype, array.data.device_id, array)

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        """On the current device, which the call has set."""
        return _allocate_in_order(sys.modules["cupy"].empty, shape, dtype, order)

    def identify(self, array: Any) -> tuple[Any, int] | None:
        memory = array.data
        return (array.shape, array.strides, array.dtype, memory.device_id, memory.ptr & 15), memory.ptr

    def address(self, array: Any) -> int:
        return int(array.data.ptr)


def _carries_gradient(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward_ad = torch.autograd.forward_ad
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None


class _Torch(Kind):
    def view(self, name: str, array: Any) -> View:
        torch = sys.modules["torch"]
        if _carries_gradient(array):
            raise ValueError(
                f"{name} requires grad or has a tangent, which this function would lose; "
                f"use the differentiable operators of xkern.torch, or pass {name}.detach()"
            )
        dtype = dtypes.parse(name, array.dtype) if str(array.dtype)[6:] in dtypes.BY_NAME else None
        if dtype is None:
            raise TypeError(f"{name} must hold bools, integers or floats of 16 to 64 bits, got {array.dtype}")
        if array.layout != torch.strided or array.is_nested or not (array.is_cpu or array.is_cuda):
            raise TypeError(f"{name} must be a strided CPU or CUDA tensor, got {array.layout} on {array.device}")
        if array.is_neg():
            array = array.resolve_neg()
        if not array.data_ptr() and array.numel():
            raise TypeError(f"{name} is a tensor without memory; under torch's transforms use xkern.torch")
        place = array.device.index if array.is_cuda else CPU
        return View(array.data_ptr(), tuple(array.shape), array.stride(), dtype, place, array)

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        torch = sys.modules["torch"]
        strides = dense_strides(shape, order)
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype.name), device=place_name(place))

    def identify(self, array: Any) -> tuple[Any, int] | None:
        if _carries_gradient(array) or array.is_neg():
            return None
        try:
            address, strides = array.data_ptr(), array.stride()
        except RuntimeError:  # sparse, nested or traced
            return None
        return ((array.shape, strides, array.dtype, array.device, address & 15), address) if address else None

    def host_memory(self, array: Any) -> Memory | None:
        if not array.is_cpu or array.is_neg() or _carries_gradient(array):
            return None
        try:
            return Memory((array.data_ptr(), array.itemsize, array.shape, array.stride()))
        except RuntimeError:  # sparse, nested or traced
            return None

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def stream(self, place: int) -> int | None:
        return int(sys.modules["torch"].cuda.current_stream(place).cuda_stream)

    def check_writable(self, name: str, array: Any) -> None:
        if array.is_neg():
            raise ValueError(f"{name} must be writable, got a lazily negated tensor")

    def written(self, array: Any) -> None:
        """Lets autograd notice if it had saved this tensor."""
        if not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)


NUMPY, CUPY, TORCH = _NumPy(), _CuPy(), _Torch()
_kinds: dict[type, Kind] = {np.ndarray: NUMPY}


def _is_instance(given: Any, module: str, name: str) -> bool:
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def kind_of(array: Any) -> Kind:
    kind = _kinds.get(type(array))
    if kind is None:
        if _is_instance(array, "torch", "Tensor"):
            kind = TORCH
        else:
            kind = CUPY if _is_instance(array, "cupy", "ndarray") else NUMPY
        _kinds[type(array)] = kind
    return kind


def is_lazy(array: Any) -> bool:
    return type(array) is not np.ndarray and _is_instance(array, "dask.array", "Array")


def place_name(place: int) -> str:
    return "cpu" if place == CPU else f"cuda:{place}"


def view_of(name: str, array: Any) -> View:
    return kind_of(array).view(name, array)


def temporary(shape: tuple[int, ...], dtype: DType, place: int, order: Sequence[int] | None = None) -> View:
    """Memory that exists from the first launch that uses it to the last. On a GPU it is aligned to 256 bytes."""
    check_fits(shape, dtype, place)
    buffer = Buffer(size=math.prod(shape) * dtype.itemsize)
    return View(0, tuple(shape), dense_strides(shape, order), dtype, place, buffer)


def _host_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return 2**47


HOST_MEMORY = _host_memory()


def check_fits(shape: tuple[int, ...], dtype: DType, place: int) -> None:
    """Refuses what the system might promise and then kill the process for."""
    if max(shape, default=0) >= 2**62 or math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
        raise ValueError("the result is too big: its size in bytes does not fit in 63 bits")
    if math.prod(shape) * dtype.itemsize > (HOST_MEMORY if place == CPU else 2**42):
        raise MemoryError(f"a {dtype} array of shape {shape} is too big for the memory of {place_name(place)}")
