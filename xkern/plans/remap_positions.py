"""Where remap and warp sample, as the user gives it: a map or matrices, and an index of the images."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xkern.core import dtypes, options
from xkern.core.arrays import NUMPY, kind_of, temporary
from xkern.core.dtypes import DType, float64, int64
from xkern.core.view import CPU, View, view_of_numpy
from xkern.formulas.convert import convert
from xkern.formulas.graph import record
from xkern.plans.backend import Operation
from xkern.plans.description import Fetch, Reader, Result
from xkern.plans.operations import Elementwise
from xkern.plans.remap_operations import Map, Matrices, Positions

MATRIX_RANKS = {(2, 3): 2, (3, 3): 2, (3, 4): 3, (4, 4): 3}  # the spatial axes, by a matrix's shape


@dataclass(frozen=True)
class GivenMap:
    views: tuple[View, ...]  # one, or those of a tuple
    batch: int | None
    size: tuple[int, ...]

    name = "map_xy"

    @property
    def rank(self) -> int:
        return len(self.size)

    def output_size(self, source_size: tuple[int, ...]) -> tuple[int, ...]:
        return self.size

    def fetched(self, fetch: Fetch) -> Generator[Operation, None, Positions]:
        yield from ()
        return self.flattened(tuple([fetch(view, fits=self.fits) for view in self.views]))

    def gradients(self) -> tuple[Result, ...]:
        return tuple([Result(view.shape, dtypes.arithmetic(view.dtype), fits=self.fits) for view in self.views])

    def flattened(self, views: tuple[View, ...]) -> Map:
        """The back ends' form of arrays that are shaped like this map, and that `fits` accepts."""
        shape, first = (self.batch or 1, math.prod(self.size)), views[0]
        if len(views) == 1:
            if self._is_interleaved(first):
                return Map((first.restride((*shape, self.rank), (self._batch_stride(first), self.rank, 1)),))
            views = self._planes(first)
        return Map(tuple([view.restride(shape, (self._batch_stride(view), 1)) for view in views]))

    def fits(self, view: View) -> bool:
        """Whether kernels can walk this array. They can a flow of shape (N, 2, H, W) with its axis 1 moved last."""
        if len(self.views) > 1:
            return self._one_image(view).is_dense()
        return self._is_interleaved(view) or self._one_image(self._planes(view)[0]).is_dense()

    def _is_interleaved(self, view: View) -> bool:
        return self._one_image(view).is_dense()

    def _planes(self, view: View) -> tuple[View, ...]:
        return tuple(
            [view.restride(view.shape[:-1], view.strides[:-1], i * view.strides[-1]) for i in range(self.rank)]
        )

    def _one_image(self, view: View) -> View:
        return view if self.batch is None else view.restride(view.shape[1:], view.strides[1:])

    def _batch_stride(self, view: View) -> int:
        return view.strides[0] if self.batch not in (None, 1) else 0


def _advice(name: str, rank: int, shape: tuple[int, ...]) -> str:
    """For a map with too few axes."""
    what = "points of an image" if rank == 2 else "a slice or points of a volume"
    return f"; for {what}, add leading axes of length 1: {name}[{', '.join(['None'] * (rank - len(shape)))}]"


def read_map(read: Reader, map_xy: Any) -> GivenMap:
    if isinstance(map_xy, tuple):
        rank = len(map_xy)
        if rank not in (2, 3):
            raise ValueError(f"a tuple as map_xy must be (x, y) or (x, y, z), got {rank} entries")
        views = tuple([read(f"map_xy[{i}]", part) for i, part in enumerate(map_xy)])
        shape = views[0].shape
        if any(view.shape != shape for view in views):
            raise ValueError(f"the arrays of map_xy must have one shape, got {[view.shape for view in views]}")
        if any(view.dtype != views[0].dtype for view in views):
            raise TypeError(f"the arrays of map_xy must have one dtype, got {[view.dtype.name for view in views]}")
        if len(shape) not in (rank, rank + 1):
            advice = f"{_advice('x', rank, shape)}, and so on" if len(shape) < rank else ""
            raise ValueError(
                f"each of the {rank} arrays of map_xy must have {rank} or {rank + 1} axes, got shape {shape}{advice}"
            )
    else:
        views = (read("map_xy", map_xy),)
        shape, rank = views[0].shape[:-1], views[0].shape[-1] if views[0].ndim else 0
        if rank not in (2, 3) or len(shape) not in (rank, rank + 1):
            advice = _advice("map_xy", rank, shape) if rank in (2, 3) and len(shape) < rank else ""
            raise ValueError(
                "map_xy must have shape (N, OH, OW, 2) or (N, OD, OH, OW, 3), with or without N, "
                f"got {views[0].shape}{advice}"
            )
    if views[0].dtype == dtypes.bool_:
        raise TypeError("map_xy must hold integers or floats, got bool")
    return GivenMap(views, shape[0] if len(shape) > rank else None, shape[-rank:])


@dataclass(frozen=True)
class GivenMatrix:
    view: View
    dtype: DType  # as it was given
    size: tuple[int, ...] | None  # of the result, if it is not the source's

    name = "matrix"

    @property
    def rank(self) -> int:
        return int(self.view.shape[-1]) - 1

    @property
    def batch(self) -> int | None:
        return self.view.shape[0] if self.view.ndim == 3 else None

    def output_size(self, source_size: tuple[int, ...]) -> tuple[int, ...]:
        return source_size if self.size is None else self.size

    def fetched(self, fetch: Fetch) -> Generator[Operation, None, Positions]:
        return self.flattened(((yield from converted(fetch(self.view), float64)),))

    def gradients(self) -> tuple[Result, ...]:
        return (Result(self.view.shape, dtypes.arithmetic(self.dtype)),)

    def flattened(self, views: tuple[View, ...]) -> Matrices:
        rows, columns = views[0].shape[-2:]
        return Matrices(views[0].restride((self.batch or 1, rows, columns), (rows * columns, columns, 1)))


Given: TypeAlias = GivenMap | GivenMatrix


def read_matrix(read: Reader, matrix: Any, size: Any, place: int) -> GivenMatrix:
    """`place` is that of the call's images. A matrix on the host goes with them anywhere, as a constant."""
    values = _on_host(read, "matrix", matrix) if place != CPU or isinstance(matrix, list | tuple) else None
    view = read("matrix", matrix) if values is None else view_of_numpy(values)
    if view.ndim not in (2, 3) or not any(view.shape[-2:] == shape for shape in MATRIX_RANKS):
        raise ValueError(
            "matrix must have shape (2, 3) or (3, 3) for an image, or (3, 4) or (4, 4) for a volume, "
            f"with or without a leading K, got {view.shape}"
        )
    if view.dtype == dtypes.bool_:
        raise TypeError("matrix must hold integers or floats, got bool")
    size = None if size is None else options.integers("size", size, int(view.shape[-1]) - 1, least=0)
    return GivenMatrix(
        view if values is None else view_of_numpy(np.array(values, float64, order="C")), view.dtype, size
    )


def read_index(read: Reader, index: Any, given: Given, images: int) -> View | None:
    """One on the host is checked against the number of `images`, and becomes a constant."""
    if index is None:
        return None
    values = _on_host(read, "index", index)
    view = read("index", index) if values is None else view_of_numpy(values)
    if view.dtype.kind not in "iu" and (values is None or values.size):  # an empty list is float64
        raise TypeError(f"index must hold integers, got {view.dtype}")
    if given.batch is None:
        raise ValueError(f"with index, {given.name} must have a leading axis, with one entry for each of index's")
    if view.shape != (given.batch,):
        raise ValueError(
            f"index must have shape ({given.batch},), like the leading axis of {given.name}, got {view.shape}"
        )
    if values is None:
        return view
    if (stray := np.flatnonzero((values < 0) | (values >= images))).size:
        raise ValueError(
            f"index must be at least 0 and below {options.shown(images)}, the number of images, "
            f"got index[{stray[0]}] = {values[stray[0]]}"
        )
    return view_of_numpy(np.array(values, int64, order="C"))


def fetch_positions(fetch: Fetch, given: Given, index: View | None) -> Generator[Operation, None, Positions]:
    positions = yield from given.fetched(fetch)
    return positions if index is None else positions._replace(index=(yield from converted(fetch(index), int64)))


def _on_host(read: Reader, name: str, array: Any) -> np.ndarray | None:
    view = NUMPY.view(name, array) if kind_of(array) is NUMPY else read.on_host(name, array)
    return None if view is None else view.to_numpy()


def converted(view: View, dtype: DType) -> Generator[Operation, None, View]:
    """Yields what converts an array to `dtype`, if anything must, and returns the result. A new one is dense."""
    if view.dtype == dtype:
        return view
    result = temporary(view.shape, dtype, view.place)
    yield Elementwise(record(lambda x: convert(x, dtype), view.dtype), (result,), (view,))
    return result
