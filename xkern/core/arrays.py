"""The kinds of array that users hold: NumPy's, CuPy's, torch's, and any other that can share its memory.

No library is imported here. One whose arrays a user holds is imported already.
"""

import abc
import functools
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from xkern.core import conversion, dtypes, recycling
from xkern.core.conversion import is_instance
from xkern.core.dtypes import DType
from xkern.core.view import ALIGNMENT_MASK, CPU, Buffer, Memory, View, address_of, dense_strides, view_of_numpy


class Kind(abc.ABC):
    """A library of arrays."""

    @abc.abstractmethod
    def view(self, name: str, array: Any) -> View:
        """The memory of an input, or of a clean copy if kernels cannot read it as it is."""

    @abc.abstractmethod
    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        """Memory for a result, whose axes lie in `order`."""

    def identify(self, array: Any) -> tuple[Any, int] | None:
        """Quickly: all that `view` would find besides the address, and the address. None if it is not that simple."""
        return None

    def host_memory(self, array: Any) -> Memory | None:
        """Quickly: an input's memory, if kernels on the CPU may read it as it is."""
        return None

    def address(self, array: Any) -> int:
        return self.view("out", array).address

    def stream(self, place: int) -> int | None:
        """The CUDA stream that this library is using, if it is not CuPy's."""
        return None

    def check_writable(self, name: str, array: Any) -> None:
        return None

    def written(self, array: Any) -> None:
        return None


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
            array = conversion.to_numpy(name, array)
        if array.dtype in dtypes.CANONICAL and array.flags.aligned:
            return view_of_numpy(array)
        dtype = _element_type(name, array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype)
        distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        return view_of_numpy(np.broadcast_to(distinct.astype(dtype), array.shape))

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
        return (array.shape, array.strides, array.dtype, memory.device_id, memory.ptr & ALIGNMENT_MASK), memory.ptr

    def address(self, array: Any) -> int:
        return int(array.data.ptr)


@functools.cache
def torch_dtype(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def _carries_gradient(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward_ad = torch.autograd.forward_ad
    # Forward mode is off within an operator, where a dispatch mode would make `unpack_dual` fail.
    is_on = forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
    return is_on and forward_ad.unpack_dual(tensor).tangent is not None


def _address_of_tensor(tensor: Any) -> int:
    """Or 0 if its elements are not simply in memory, as under torch's transforms or once its storage is freed."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor and type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return 0
    try:
        address, offset = tensor.data_ptr(), tensor.storage_offset()
    except RuntimeError:
        return 0
    return 0 if offset and address == offset * tensor.itemsize else address


def _may_be_traced() -> bool:
    internals = sys.modules["torch"]._C
    return bool(internals._is_tracing() or internals._len_torch_dispatch_stack())


def _is_traced() -> bool:
    """A trace would hold the allocation of a result, and not the kernel that writes it."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return _may_be_traced() and bool(sys.modules["torch"].jit.is_tracing() or (proxies and proxies.get_proxy_mode()))


_USE_ADAPTER = "under torch's transforms and tracers, use the operators of xkern.torch"


class _Torch(Kind):
    def view(self, name: str, array: Any) -> View:
        torch = sys.modules["torch"]
        if _carries_gradient(array):
            raise ValueError(
                f"{name} requires grad or has a tangent, which this function would lose; "
                f"use the differentiable operators of xkern.torch, or pass {name}.detach()"
            )
        if _is_traced():
            raise TypeError(f"{name} is being traced, and the trace would miss this call; {_USE_ADAPTER}")
        dtype = dtypes.BY_NAME.get(str(array.dtype).removeprefix("torch."))
        if dtype is None:
            raise TypeError(f"{name} must hold bools, integers or floats of 16 to 64 bits, got {array.dtype}")
        if array.layout != torch.strided or array.is_nested or not (array.is_cpu or array.is_cuda):
            raise TypeError(f"{name} must be a strided CPU or CUDA tensor, got {array.layout} on {array.device}")
        if array.is_neg():
            array = array.resolve_neg()
        place = array.device.index if array.is_cuda else CPU
        view = View(_address_of_tensor(array), tuple(array.shape), array.stride(), dtype, place, array)
        if view.size:
            storage = array.untyped_storage() if view.address else None
            if storage is None or view.extent()[1] > storage.data_ptr() + storage.nbytes():
                raise TypeError(f"{name} is a {type(array).__name__} without memory of its own; {_USE_ADAPTER}")
        return view

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        torch = sys.modules["torch"]
        strides = dense_strides(shape, order)
        tensor = torch.empty_strided(shape, strides, dtype=torch_dtype(dtype), device=place_name(place))
        if not (address := _address_of_tensor(tensor)) and all(shape):
            raise TypeError(f"torch gives new tensors no memory here; {_USE_ADAPTER}")
        if place == CPU:
            recycling.prefer_huge_pages(address, tensor.nbytes)
        return tensor

    def _plain_address(self, array: Any) -> int:
        """Or 0 if `view` must have a closer look."""
        return 0 if _carries_gradient(array) or array.is_neg() or _may_be_traced() else _address_of_tensor(array)

    def identify(self, array: Any) -> tuple[Any, int] | None:
        if not (address := self._plain_address(array)) or array.is_nested:
            return None
        return (array.shape, array.stride(), array.dtype, array.device, address & ALIGNMENT_MASK), address

    def host_memory(self, array: Any) -> Memory | None:
        if not array.is_cpu or not (address := self._plain_address(array)):
            return None
        try:
            return Memory((address, array.itemsize, array.shape, array.stride()))
        except RuntimeError:  # nested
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


class _Foreign(Kind):
    """Through DLPack or `__cuda_array_interface__`. Its arrays may be immutable, so a result is wrapped at the end."""

    def view(self, name: str, array: Any) -> View:
        return view_of(name, conversion.imported(name, array) if kind_of(array) is self else array)

    def allocate(self, shape: tuple[int, ...], dtype: DType, order: Sequence[int] | None, place: int) -> Any:
        return (NUMPY if place == CPU else CUPY).allocate(shape, dtype, order, place)

    def check_writable(self, name: str, array: Any) -> None:
        conversion.check_mutable(name, array)
        shared = conversion.imported(name, array)
        kind_of(shared).check_writable(name, shared)
        once, again = view_of(name, shared), self.view(name, array)
        if once.size and once.address != again.address:
            raise ValueError(f"{name} must be writable where it lies, got a {type(array).__name__} that gives copies")


NUMPY, CUPY, TORCH, FOREIGN = _NumPy(), _CuPy(), _Torch(), _Foreign()
_kinds: dict[type, Kind] = dict.fromkeys((np.ndarray, list, tuple, bool, int, float), NUMPY)


def kind_of(array: Any) -> Kind:
    kind = _kinds.get(type(array))
    if kind is not None:
        return kind
    for module, name, kind in ("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY):
        if is_instance(array, module, name):
            if type(array).__module__.partition(".")[0] == module:  # a user's own classes are not kept alive
                _kinds[type(array)] = kind
            return kind
    return FOREIGN if conversion.is_foreign(array) else NUMPY


def is_borrowed(array: object) -> bool:
    """Tells whether this is a CuPy array over memory that is not from CuPy's pool, such as one imported from JAX."""
    if kind_of(array) is not CUPY:
        return False
    return type(array.data.mem) is not sys.modules["cupy.cuda.memory"].PooledMemory  # type: ignore[attr-defined]


def place_name(place: int) -> str:
    return "cpu" if place == CPU else f"cuda:{place}"


def view_of(name: str, array: Any) -> View:
    return kind_of(array).view(name, array)


def temporary(shape: tuple[int, ...], dtype: DType, place: int, order: Sequence[int] | None = None) -> View:
    """Memory that exists from the first launch that uses it to the last. On a GPU it is aligned to 256 bytes."""
    check_fits(shape, dtype, place)
    buffer = Buffer(size=math.prod(shape) * dtype.itemsize)
    return View(0, tuple(shape), dense_strides(shape, order), dtype, place, buffer)


_MOST_GPU_BYTES = 2**42  # no GPU has more; the driver refuses what does not fit this one
_ADDRESS_SPACE = 2**47


def _host_memory() -> int:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError, OSError):
        return _ADDRESS_SPACE


HOST_MEMORY = _host_memory()


def check_fits(shape: tuple[int, ...], dtype: DType, place: int) -> None:
    """Refuses what the system might promise and then kill the process for."""
    if max(shape, default=0) >= 2**62 or math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
        raise ValueError("the result is too big: its size in bytes does not fit in 63 bits")
    if math.prod(shape) * dtype.itemsize > (HOST_MEMORY if place == CPU else _MOST_GPU_BYTES):
        raise MemoryError(f"a {dtype} array of shape {shape} is too big for the memory of {place_name(place)}")
