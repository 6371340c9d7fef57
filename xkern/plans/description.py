"""What a family's `describe` functions take and give.

They check a call and work out its result from shapes and types alone, so Dask and torch use them too. While torch
traces, a size may be symbolic: until `operations` is called, sizes are compared and computed with, but never hashed.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from xkern.core.arrays import view_of
from xkern.core.dtypes import DType
from xkern.core.view import CPU, View
from xkern.plans.backend import Operation

Fits = Callable[[View], bool]


def any_strides(view: View) -> bool:
    return True


class Reader:
    """Hands a `describe` function the call's arrays."""

    def __call__(self, name: str, array: Any) -> View:
        """An input. The first one decides the result's kind and place."""
        return view_of(name, array)

    def on_host(self, name: str, array: Any) -> View | None:
        """The real memory of an array whose values decide the call, unless it has none or lies on a GPU.

        It does not count as an input, so such a call is never kept to run again.
        """
        memory = view_of(name, array)
        return memory if memory.place == CPU else None

    def out_dtype(self) -> DType | None:
        """That of the `out` argument, if there is one."""
        return None


class Fetch(Protocol):
    def __call__(self, view: View, order: Sequence[int] | None = None, fits: Fits | None = None) -> View:
        """An input on the call's device: as it is if it `fits` (by default, if it is dense in `order`), or a copy."""


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    order: Sequence[int] | None = None  # of the axes of new memory, slowest first
    fits: Fits | None = None  # which other strides the operations can write
    in_place: bool = False  # whether they may write an input's very elements. The target then has that input's owner
    is_read: bool = False  # whether they read what `out` held


class Description(NamedTuple):
    results: tuple[Result, ...]
    # Takes a `Fetch`, and a target for each result. It is not called if they are empty.
    operations: Callable[..., Iterable[Operation]]
