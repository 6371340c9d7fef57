"""The one form in which back ends see an array, whatever library it came from."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xkern.core.dtypes import DType

CPU = -1  # a place is this, or the number of a GPU
CURRENT_GPU = -2  # stands for a place until a session looks it up

# NumPy's C ABI keeps an array's address right after its object header: this, indexed by id(array) / 8.
DATA_FIELDS = (ctypes.c_uint64 * 2**57).from_address(object.__basicsize__)


ALIGNMENT_MASK = 15  # the bits of an address on which a launch may depend


def address_of(array: np.ndarray) -> int:
    """`array.ctypes.data`, twenty times quicker."""
    return DATA_FIELDS[id(array) >> 3]


if address_of(_probe := np.empty(1)) != _probe.ctypes.data:
    raise ImportError(f"xkern cannot read the arrays of NumPy {np.__version__} on this Python")


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> tuple[int, ...]:
    """Returns the strides of an array without gaps whose axes lie in `order`, slowest first."""
    strides, step = [0] * len(shape), 1
    for axis in range(len(shape) - 1, -1, -1) if order is None else order[::-1]:
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


@functools.lru_cache(maxsize=256)
def _order(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    axes = range(len(shape))
    moving = [axis for axis in axes if shape[axis] > 1 and strides[axis]]
    ranked = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple([next(ranked) if axis in moving else axis for axis in axes])


class Buffer:
    """Memory whose address is known only when a call runs: one of the call's arrays, or a temporary of `size` bytes.

    As the owner of a view, it starts at the made-up address `origin`, which is aligned as the real one will be.
    """

    __slots__ = ("origin", "size")

    def __init__(self, origin: int = 0, size: int | None = None) -> None:
        self.origin, self.size = origin, size


class Slot(int):
    """Stands for an array in a driver's arguments: the one at this position of a list that comes with each call."""

    __slots__ = ()


class View:
    """Elements at `address`, with strides that count elements and may be zero or negative.

    `owner` keeps them alive, or is a `Buffer`. `is_contiguous` is set where the array's library has said so already.
    """

    __slots__ = ("address", "dtype", "is_contiguous", "owner", "place", "shape", "strides")  # drivers read these

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
        place: int,
        owner: Any,
        is_contiguous: bool = False,
    ) -> None:
        self.address, self.shape, self.strides = address, shape, strides
        self.dtype, self.place, self.owner = dtype, place, owner
        self.is_contiguous = is_contiguous

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def restride(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> View:
        address = self.address + offset * self.dtype.itemsize
        return View(address, tuple(shape), tuple(strides), self.dtype, self.place, self.owner)

    def retype(self, dtype: DType) -> View:
        """Returns the same bits as another type of the same size."""
        return View(self.address, self.shape, self.strides, dtype, self.place, self.owner)

    def transpose(self, order: Sequence[int]) -> View:
        return self.restride([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def slice(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        address = self.address + start * self.strides[axis] * self.dtype.itemsize
        return View(address, shape, self.strides, self.dtype, self.place, self.owner)

    def broadcast_to(self, shape: tuple[int, ...]) -> View:
        """The caller has checked that the shapes broadcast."""
        kept = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        strides = (*[0] * (len(shape) - len(kept)), *kept)
        return View(self.address, tuple(shape), strides, self.dtype, self.place, self.owner)

    def unbroadcast(self) -> View:
        """Returns the view with each repeating axis cut to length 1."""
        shape = [size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restride(shape, self.strides)

    def order(self) -> tuple[int, ...]:
        """Returns the axes as they lie in memory, slowest first. Those that do not move keep their position."""
        return _order(self.shape, self.strides)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        if order is None and self.is_contiguous:
            return True
        wanted = dense_strides(self.shape, order)
        return wanted == self.strides or all(
            size == 1 or stride == step for size, stride, step in zip(self.shape, self.strides, wanted, strict=True)
        )

    def extent(self) -> tuple[int, int]:
        """Returns the addresses of its first byte, and of the byte after its last."""
        low = high = 0
        for size, stride in zip(self.shape, self.strides, strict=True):
            if not size:
                return self.address, self.address
            if stride < 0:
                low += (size - 1) * stride
            else:
                high += (size - 1) * stride
        return self.address + low * self.dtype.itemsize, self.address + (high + 1) * self.dtype.itemsize

    def may_overlap(self, other: View) -> bool:
        if self.place != other.place:
            return False
        (start, end), (other_start, other_end) = self.extent(), other.extent()
        return max(start, other_start) < min(end, other_end)

    def to_numpy(self) -> np.ndarray:
        """Returns a NumPy array over the same host memory."""
        assert self.place == CPU
        if type(self.owner) is np.ndarray and self.is_contiguous:  # only a view of a whole array says so
            return self.owner
        strides = tuple(stride * self.dtype.itemsize for stride in self.strides)
        return np.asarray(_Exported(self, strides)).view(self.dtype)


# An array as an operator holds it. A NumPy array stands for itself, since a view of it costs more than a small kernel.
Operand: TypeAlias = View | np.ndarray


class _Exported:
    def __init__(self, view: View, strides: tuple[int, ...]) -> None:
        self.view = view
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address or id(self), False),  # NumPy takes no null address, even for no elements
            "shape": view.shape,
            "strides": strides,
            "typestr": f"=u{view.dtype.itemsize}",
        }


def view_of_numpy(array: np.ndarray) -> View:
    itemsize = array.itemsize
    strides = tuple([stride // itemsize for stride in array.strides])
    return View(address_of(array), array.shape, strides, array.dtype, CPU, array, array.flags.c_contiguous)


def as_view(array: Operand) -> View:
    return array if isinstance(array, View) else view_of_numpy(array)


def as_numpy(array: Operand) -> np.ndarray:
    """Returns a NumPy array over the same memory, which is the host's."""
    return array.to_numpy() if isinstance(array, View) else array
