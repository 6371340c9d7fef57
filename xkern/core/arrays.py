"""The kinds of array that users hold: NumPy's, CuPy's, torch's, and any other that can share its memory.

No library is imported here. One whose arrays a user holds is imported already.
"""

import abc
import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy import empty

from xkern.core import conversion, dtypes, recycling
from xkern.core.conversion import is_instance
from xkern.core.dtypes import DType
from xkern.core.images import is_image
from xkern.core.view import CPU, Buffer, Operand, View, dense_strides, view_of_numpy

# A result with fewer elements surely fits, and needs neither recycled memory nor huge pages.
SMALL_ELEMENTS = recycling.LEAST_ADVISED_BYTES // 8

Order: TypeAlias = tuple[int, ...] | None  # of an array's axes in memory, slowest first. None is C's
Result: TypeAlias = tuple[tuple[int, ...], DType, Order]  # an array that is to be made: its shape, dtype and order
Allocator: TypeAlias = Callable[[], tuple[Any, Operand]]  # it returns a new array, and its memory


class Kind(abc.ABC):
    """A library of arrays."""

    @abc.abstractmethod
    def view(self, name: str, array: Any) -> View:
        """Returns the memory of an input, or of a clean copy if kernels cannot read it as it is."""

    @abc.abstractmethod
    def allocator(self, result: Result, place: int) -> Allocator:
        """Returns what makes such arrays, or refuses one that is too big. That needs a GPU `place` to be current."""

    def stream(self, place: int) -> int | None:
        """Returns the CUDA stream that this library is using, if it is not CuPy's."""
        return None

    def check_writable(self, name: str, array: Any) -> None:
        return None

    def written(self, array: Any, memory: View) -> None:
        """Is told that the user's `out`, which `view` gave as `memory`, has been written."""
        return None


def _element_type(name: str, dtype: DType) -> DType:
    if (canonical := dtypes.CANONICAL.get(dtype)) is None:
        raise TypeError(f"{name} must hold bools, integers or floats of up to 64 bits, got {dtype}")
    return canonical


def in_order(make: Callable[..., Any], shape: tuple[int, ...], dtype: DType, order: Order) -> Callable[[], Any]:
    """Returns a function that makes arrays through `make`, which is like NumPy's `empty`."""
    if order is None or (inverse := _inverse(order)) is None:
        return functools.partial(make, shape, dtype)
    stored = [shape[axis] for axis in order]
    return lambda: make(stored, dtype).transpose(inverse)


@functools.lru_cache(maxsize=256)
def _inverse(order: tuple[int, ...]) -> Order:
    inverse = tuple([order.index(axis) for axis in range(len(order))])
    return None if list(order) == sorted(order) else inverse


class _NumPy(Kind):
    def view(self, name: str, array: Any) -> View:
        if type(array) is not np.ndarray:
            array = conversion.to_numpy(name, array)
        if array.dtype in dtypes.CANONICAL and array.flags.aligned:
            return view_of_numpy(array)
        dtype = _element_type(name, array.dtype.newbyteorder("=") if array.dtype.kind in "iuf" else array.dtype)
        distinct = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        return view_of_numpy(np.broadcast_to(distinct.astype(dtype), array.shape))

    def allocator(self, result: Result, place: int) -> Allocator:
        shape, dtype, order = result
        is_small = 0 < math.prod(shape) < SMALL_ELEMENTS
        if is_small and order is None:
            return lambda: (array := empty(shape, dtype), array)
        if not is_small:
            check_fits(shape, dtype, place)
        make = in_order(empty if is_small else recycling.empty, shape, dtype, order)
        return lambda: (array := make(), array)

    def written(self, array: Any, memory: View) -> None:
        if not array.flags.aligned:  # an aligned copy stood in for it
            np.copyto(array, memory.owner)

    def check_writable(self, name: str, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"{name} must be an array, got {type(array).__name__}")
        if not array.flags.writeable:
            raise ValueError(f"{name} must be writable, got a read-only array")
        if not array.dtype.isnative:
            raise TypeError(f"{name} must have this machine's byte order, got {array.dtype}")


@functools.lru_cache(maxsize=256)
def _in_elements(name: str, element: DType, steps: tuple[int, ...]) -> tuple[DType, tuple[int, ...]]:
    """Returns the dtype of an array on a GPU, and its strides in elements."""
    dtype = _element_type(name, element)
    if math.gcd(*steps) % dtype.itemsize:
        raise _misaligned(name, dtype)
    return dtype, tuple([step // dtype.itemsize for step in steps])


def _misaligned(name: str, dtype: DType) -> ValueError:
    return ValueError(f"{name} must be aligned to its {dtype.itemsize}-byte elements, as all CUDA arrays must")


class _CuPy(Kind):
    def view(self, name: str, array: Any) -> View:
        memory = array.data
        dtype, strides = _in_elements(name, array.dtype, array.strides)
        if memory.ptr % dtype.itemsize:
            raise _misaligned(name, dtype)
        return View(memory.ptr, array.shape, strides, dtype, memory.device_id, array, array.flags.c_contiguous)

    def allocator(self, result: Result, place: int) -> Allocator:
        shape, dtype, order = result
        if not 0 < math.prod(shape) < SMALL_ELEMENTS:
            check_fits(shape, dtype, place)
        make, strides = in_order(sys.modules["cupy"].ndarray, shape, dtype, order), dense_strides(shape, order)
        return lambda: (array := make(), View(array.data.ptr, shape, strides, dtype, place, array, order is None))


def _carries_gradient(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward_ad = torch.autograd.forward_ad
    # Forward mode is off within an operator, where a dispatch mode would make `unpack_dual` fail.
    is_on = forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()
    return is_on and forward_ad.unpack_dual(tensor).tangent is not None


_USE_ADAPTER = "under torch's transforms and tracers, use the operators of xkern.torch"


def _check_unobserved(name: str, tensor: Any) -> None:
    """Refuses a tensor if torch would expect to see what is done with it."""
    if _carries_gradient(tensor):
        raise ValueError(
            f"{name} requires grad or has a tangent, which this function would lose; "
            f"use the differentiable operators of xkern.torch, or pass {name}.detach()"
        )
    # A trace would hold the allocation of a result, and not the kernel that writes it.
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if sys.modules["torch"].jit.is_tracing() or (proxies and proxies.get_proxy_mode()):
        raise TypeError(f"{name} is being traced, and the trace would miss this call; {_USE_ADAPTER}")


@functools.cache
def _torch_maker(dtype: DType, place: int) -> tuple[Callable[..., Any], Any]:
    """Returns what makes a tensor from its shape and strides, and the type of an ordinary one."""
    torch = sys.modules["torch"]
    keywords = {"dtype": getattr(torch, dtype.name), "device": torch.device(place_name(place))}
    return functools.partial(torch.empty_strided, **keywords), torch.Tensor


class _Torch(Kind):
    """Each question to a tensor takes a fiftieth of a small call, so `view` asks only what proves it to be ordinary."""

    def __init__(self) -> None:
        self._dtypes: dict[object, DType] = {}

    @functools.cached_property
    def _internals(self) -> tuple[Any, ...]:
        """Looked up once, since torch's modules are slow to give their attributes."""
        torch, inner = sys.modules["torch"], sys.modules["torch._C"]
        watchers = inner.is_grad_enabled, inner._is_tracing, inner._len_torch_dispatch_stack
        return torch.Tensor, torch.autograd.forward_ad, *watchers

    def _learn_dtype(self, name: str, element: object) -> DType:
        if (dtype := dtypes.BY_NAME.get(str(element).removeprefix("torch."))) is None:
            raise TypeError(f"{name} must hold bools, integers or floats of 16 to 64 bits, got {element}")
        return self._dtypes.setdefault(element, dtype)

    def view(self, name: str, array: Any) -> View:
        plain, forward_ad, is_grad_enabled, is_tracing, dispatch_modes = self._internals
        if (
            (array.requires_grad and is_grad_enabled())
            or forward_ad._current_level >= 0
            or is_tracing()
            or dispatch_modes()
        ):
            _check_unobserved(name, array)
        if (dtype := self._dtypes.get(array.dtype)) is None:
            dtype = self._learn_dtype(name, array.dtype)
        if array.is_neg():
            array = array.resolve_neg()
        if (is_cpu := array.is_cpu) or array.is_cuda:
            try:
                address, is_contiguous = array.data_ptr(), array.is_contiguous()
                place, offset = CPU if is_cpu else array.get_device(), array.storage_offset() * dtype.itemsize
                view = View(address, (*array.shape,), array.stride(), dtype, place, array, is_contiguous)
            except RuntimeError:  # it is sparse or nested, or belongs to a transform
                address = offset = 0
            # Its storage may have no address, or have been shrunk.
            if address > offset and (
                type(array) is plain or type(array).__torch_dispatch__ is plain.__torch_dispatch__
            ):
                spanned = array.nbytes if is_contiguous else view.extent()[1] - address
                if offset + spanned <= array.untyped_storage().nbytes():
                    return view
        if array.layout is not sys.modules["torch"].strided or array.is_nested or not (is_cpu or array.is_cuda):
            raise TypeError(f"{name} must be a strided CPU or CUDA tensor, got {array.layout} on {array.device}")
        if array.numel():
            raise TypeError(f"{name} is a {type(array).__name__} without memory of its own; {_USE_ADAPTER}")
        return View(0, (*array.shape,), array.stride(), dtype, CPU if is_cpu else array.get_device(), array, True)

    def allocator(self, result: Result, place: int) -> Allocator:
        shape, dtype, order = result
        size, strides, (make, plain) = math.prod(shape), dense_strides(shape, order), _torch_maker(dtype, place)
        if not 0 < size < SMALL_ELEMENTS:
            check_fits(shape, dtype, place)

        def allocate() -> "tuple[Any, Operand]":
            tensor = make(shape, strides)
            try:
                address = tensor.data_ptr() if type(tensor) is plain else 0
            except RuntimeError:
                address = 0
            if size and not address:
                raise TypeError(f"torch gives new tensors no memory here; {_USE_ADAPTER}")
            if size >= SMALL_ELEMENTS and place == CPU:
                recycling.prefer_huge_pages(address, size * dtype.itemsize)
            return tensor, View(address, shape, strides, dtype, place, tensor, order is None)

        return allocate

    def stream(self, place: int) -> int | None:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(place))

    def check_writable(self, name: str, array: Any) -> None:
        if array.is_neg():
            raise ValueError(f"{name} must be writable, got a lazily negated tensor")

    def written(self, array: Any, memory: View) -> None:
        """Lets autograd notice if it had saved this tensor."""
        if not array.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(array)


class _Foreign(Kind):
    """Through DLPack or `__cuda_array_interface__`. Its arrays may be immutable, so a result is wrapped at the end."""

    def view(self, name: str, array: Any) -> View:
        return view_of(name, conversion.imported(name, array) if kind_of(array) is self else array)

    def allocator(self, result: Result, place: int) -> Allocator:
        return (NUMPY if place == CPU else CUPY).allocator(result, place)

    def check_writable(self, name: str, array: Any) -> None:
        conversion.check_mutable(name, array)
        shared = conversion.imported(name, array)
        kind_of(shared).check_writable(name, shared)
        once, again = view_of(name, shared), self.view(name, array)
        if once.size and once.address != again.address:
            raise ValueError(f"{name} must be writable where it lies, got a {type(array).__name__} that gives copies")


NUMPY, CUPY, TORCH, FOREIGN = _NumPy(), _CuPy(), _Torch(), _Foreign()
# The types of array that are read as they are. `kind_of` adds torch's and CuPy's as it meets them.
NATIVE: dict[type, Kind] = {np.ndarray: NUMPY}


def kind_of(array: Any) -> Kind:
    kind = NATIVE.get(type(array))
    if kind is not None:
        return kind
    if type(array) in (list, tuple, bool, int, float) or is_image(array):
        return NUMPY
    for module, name, kind in ("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY):
        if is_instance(array, module, name):
            if type(array).__module__.partition(".")[0] == module:  # a user's own classes are not kept alive
                NATIVE[type(array)] = kind
            return kind
    return FOREIGN if conversion.is_foreign(array) else NUMPY


def is_borrowed(array: object) -> bool:
    """Tells whether this is a CuPy array over memory that is not from CuPy's pool, such as one imported from JAX."""
    if (NATIVE.get(type(array)) or kind_of(array)) is not CUPY:
        return False
    return type(array.data.mem) is not sys.modules["cupy.cuda.memory"].PooledMemory  # type: ignore[attr-defined]


def place_name(place: int) -> str:
    return "cpu" if place == CPU else f"cuda:{place}"


def view_of(name: str, array: Any) -> View:
    return kind_of(array).view(name, array)


def temporary(shape: tuple[int, ...], dtype: DType, place: int, order: Sequence[int] | None = None) -> View:
    """Memory that exists from the first launch that uses it to the last. On a GPU it is aligned to 256 bytes."""
    if not 0 < (size := math.prod(shape)) < SMALL_ELEMENTS:
        check_fits(shape, dtype, place)
    buffer = Buffer(0, size * dtype.itemsize)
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
