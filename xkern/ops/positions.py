"""Where remap and warp sample, as the user gives it: a map or matrices, and an index of the images.

Every pass has the same first five inputs: an image, three arrays of positions, and the index. Only a map that is given
as a tuple uses more than the first of the three.
"""

import abc
import math
from collections.abc import Generator, Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import NATIVE
from xkern.core.conversion import check_labels
from xkern.core.dtypes import DType, float32, float64, int64
from xkern.core.errors import named
from xkern.core.view import CPU, Buffer, Operand, View, as_numpy, view_of_numpy
from xkern.formulas.positions import Placing
from xkern.formulas.warp import inverse
from xkern.ops import backends
from xkern.ops.primitive import HostRun, Inputs, Outs, Result, Shape, Types
from xkern.plans.backend import Fetch, Operation
from xkern.plans.footprints import Footprints, Reach, reach_of_map
from xkern.plans.operations import converted
from xkern.plans.remap_operations import Map, Matrices, Positions

if TYPE_CHECKING:
    from xkern.cpu.remap.planning import Form

X, Y, Z, INDEX = range(1, 5)  # among the inputs
MATRIX_RANKS = {(2, 3): 2, (3, 3): 2, (3, 4): 3, (4, 4): 3}  # the number of spatial axes, by a matrix's shape


class Reading(NamedTuple):
    """What decides, besides the positions, which samples a call reads. Sizes come slowest axis first."""

    placing: Placing
    border: str
    samples: int
    src_size: Shape
    size: Shape


def has_values(given: Operand | None) -> bool:
    """Tells whether an input can be read while planning. On a GPU that would wait, and a traced one has none."""
    return not isinstance(given, View) or (given.place == CPU and bool(given.address))


class GivenPositions(abc.ABC):
    """The positions and the index of the calls that have these types."""

    name: ClassVar[str]
    constants: ClassVar[tuple[int, ...]]  # as for a `Primitive`
    index_name, index_entry = "index", "index[{}]"  # in messages

    def __init__(self, types: Types, rank: int, has_batch: bool, entry: DType) -> None:
        """`entry` is the type in which the CPU's drivers read the positions."""
        self.rank, self.has_batch, self.entry, self.dtype = rank, has_batch, entry, types.arrays[X].dtype
        self.parts = sum(position in types.arrays for position in (X, Y, Z))
        if self.dtype == dtypes.bool_:
            raise TypeError(f"{self.name} must hold integers or floats, got bool")
        self._index_type = types.arrays[INDEX].dtype if INDEX in types.arrays else int64

    @staticmethod
    @abc.abstractmethod
    def form(inputs: Inputs, numbers: object) -> Hashable:
        """Returns the sizes that say how many spatial axes there are."""

    @abc.abstractmethod
    def output_size(self, inputs: Inputs) -> Shape | None:
        """Returns the result's spatial size, if the positions decide it."""

    @abc.abstractmethod
    def reaches(self, arrays: Sequence[np.ndarray], reading: Reading) -> list[Reach]:
        """Returns the window of the source that these positions read."""

    @abc.abstractmethod
    def driver_form(self) -> "Form": ...

    @abc.abstractmethod
    def flattened(self, views: Sequence[View]) -> Positions:
        """Returns the back ends' form of arrays that are shaped like the positions, and that `fits` accepts."""

    def fits(self, view: View) -> bool:
        """Tells whether kernels can walk positions, or their gradient, that lie like this."""
        return view.is_dense()

    @abc.abstractmethod
    def _fetched(self, fetch: Fetch, views: Sequence[View]) -> Generator[Operation, None, Sequence[View]]: ...

    def fetched(self, fetch: Fetch, inputs: Inputs) -> Generator[Operation, None, Positions]:
        """Yields what prepares the positions and the index, and returns them."""
        positions = self.flattened((yield from self._fetched(fetch, inputs[X : X + self.parts])))
        if inputs[INDEX] is None:
            return positions
        return positions._replace(index=(yield from _dense(fetch, inputs[INDEX], int64)))

    def for_driver(self, run: HostRun) -> HostRun:
        """Sees to it that `run` gets the small tables among the inputs in the types that the CPU's drivers read."""

        def converting(outs: Outs, inputs: Inputs) -> bool:
            inputs = inputs.copy()
            if self.entry != self.dtype:
                inputs[X] = as_numpy(inputs[X]).astype(self.entry)
            if self._index_type != int64:
                inputs[INDEX] = as_numpy(inputs[INDEX]).astype(int64)
            return run(outs, inputs)

        return run if (self.entry, self._index_type) == (self.dtype, int64) else converting

    def gradients(self, inputs: Inputs) -> list[Result]:
        return [(inputs[X].shape, dtypes.arithmetic(self.dtype), None)] * self.parts

    def result_count(self, inputs: Inputs, images: int, source_name: str) -> int:
        """Returns the N of the result, for a source of so many `images`."""
        if inputs[INDEX] is not None:
            self._check_index(inputs[INDEX], inputs[X].shape, images)
            return inputs[X].shape[0]
        if not self.has_batch or (count := inputs[X].shape[0]) == 1:
            return images
        if images not in (1, count):
            raise ValueError(
                f"the N of {self.name} must be 1 or that of {source_name}, {checks.shown(images)}, got {count}; "
                "to say which image each result comes from, pass index="
            )
        return count

    def _check_index(self, index: Operand, shape: Shape, images: int) -> None:
        """The entries are checked only on the host, since reading them from a GPU would wait for its work."""
        if self._index_type.kind not in "iu" and 0 not in index.shape:  # an empty list is float64
            raise TypeError(f"index must hold integers, got {self._index_type}")
        if not self.has_batch:
            raise ValueError(f"with index, {self.name} must have a leading axis, with one entry for each of index's")
        if index.shape != shape[:1]:
            raise ValueError(
                f"index must have shape ({shape[0]},), like the leading axis of {self.name}, got {index.shape}"
            )
        if not has_values(index):
            return
        entries = as_numpy(index).tolist()
        if entries and not 0 <= min(entries) <= max(entries) < images:
            stray = next(k for k, entry in enumerate(entries) if not 0 <= entry < images)
            raise ValueError(
                f"{self.index_name} must be at least 0 and below {checks.shown(images)}, the number of images, "
                f"got {self.index_entry.format(stray)} = {entries[stray]}"
            )


class GivenMap(GivenPositions):
    name = "map_xy"
    constants = (INDEX,)

    def __init__(self, types: Types) -> None:
        parts = [types.arrays[position] for position in (X, Y, Z) if position in types.arrays]
        shape, rank = parts[0].shape, len(parts)
        if rank > 1:
            _check_alike([part.shape for part in parts])
            if any(part.dtype != parts[0].dtype for part in parts):
                raise TypeError(f"the arrays of map_xy must have one dtype, got {[part.dtype.name for part in parts]}")
            if len(shape) not in (rank, rank + 1):
                advice = f"{_advice('x', rank, shape)}, and so on" if len(shape) < rank else ""
                raise ValueError(
                    f"each of the {rank} arrays of map_xy must have {rank} or {rank + 1} axes, "
                    f"got shape {shape}{advice}"
                )
        else:
            shape, rank = shape[:-1], int(shape[-1]) if shape else 0
            if rank not in (2, 3) or len(shape) not in (rank, rank + 1):
                advice = _advice("map_xy", rank, shape) if rank in (2, 3) and len(shape) < rank else ""
                raise ValueError(
                    "map_xy must have shape (N, OH, OW, 2) or (N, OD, OH, OW, 3), with or without N, "
                    f"got {parts[0].shape}{advice}"
                )
        super().__init__(types, rank, len(shape) > rank, parts[0].dtype)
        self._spatial = slice(self.has_batch, self.has_batch + rank)

    @staticmethod
    def form(inputs: Inputs, numbers: object) -> Hashable:
        return inputs[X].shape[-1:] if inputs[Y] is None else None

    def output_size(self, inputs: Inputs) -> Shape:
        shape = inputs[X].shape
        if self.parts > 1 and not shape == inputs[Y].shape == inputs[self.parts].shape:
            _check_alike([part.shape for part in inputs[X : X + self.parts]])
        return shape[self._spatial]

    def reaches(self, arrays: Sequence[np.ndarray], reading: Reading) -> list[Reach]:
        planes = arrays if self.parts > 1 else [arrays[0][..., i] for i in range(self.rank)]
        axes = zip(planes[::-1], reading.src_size, reading.size, strict=True)
        return [reach_of_map(plane, reading.placing, reading.border, *lengths) for plane, *lengths in axes]

    def driver_form(self) -> "Form":
        with backends.importing:
            from xkern.cpu.remap import planning, positions

        kind = positions.SEPARATE if self.parts > 1 else positions.INTERLEAVED
        return planning.form_of(kind, self.rank, self.has_batch)

    def _fetched(self, fetch: Fetch, views: Sequence[View]) -> Generator[Operation, None, Sequence[View]]:
        yield from ()
        return [fetch(view, fits=self.fits) for view in views]

    def flattened(self, views: Sequence[View]) -> Map:
        first = views[0]
        images, pixels = first.shape[0] if self.has_batch else 1, math.prod(first.shape[self._spatial])
        if self.parts == 1 and self._is_dense(first):
            strides = first.strides[0] * (images > 1), self.rank, 1
            return Map((first.restride((images, pixels, self.rank), strides),))
        planes = views if self.parts > 1 else self._planes(first)
        return Map(tuple([view.restride((images, pixels), (view.strides[0] * (images > 1), 1)) for view in planes]))

    def fits(self, view: View) -> bool:
        """They can also walk a flow of shape (N, 2, H, W) whose axis 1 has been moved last."""
        return self._is_dense(view) or (self.parts == 1 and self._is_dense(self._planes(view)[0]))

    def _is_dense(self, view: View) -> bool:
        """Tells whether each image's part has no gaps."""
        return (
            view.is_contiguous or view.restride(view.shape[self.has_batch :], view.strides[self.has_batch :]).is_dense()
        )

    def _planes(self, view: View) -> list[View]:
        return [view.restride(view.shape[:-1], view.strides[:-1], i * view.strides[-1]) for i in range(self.rank)]


class GivenMatrices(GivenPositions):
    name = "matrix"
    constants = (X, INDEX)

    def __init__(self, types: Types) -> None:
        dtype, shape, *_ = types.arrays[X]
        if len(shape) not in (2, 3) or not any(shape[-2:] == each for each in MATRIX_RANKS):
            raise ValueError(
                "matrix must have shape (2, 3) or (3, 3) for an image, or (3, 4) or (4, 4) for a volume, "
                f"with or without a leading K, got {shape}"
            )
        super().__init__(types, int(shape[-1]) - 1, len(shape) == 3, dtype if dtype == float32 else float64)
        self._is_projective = bool(shape[-2] == shape[-1])

    @staticmethod
    def form(inputs: Inputs, numbers: object) -> Hashable:
        return inputs[X].shape[-2:]

    def output_size(self, inputs: Inputs) -> None:
        return None

    def reaches(self, arrays: Sequence[np.ndarray], reading: Reading) -> list[Reach]:
        placing, border, samples, src_size, size = reading
        matrices = arrays[0].reshape(-1, *arrays[0].shape[-2:])
        footprints = Footprints(matrices, src_size, placing.interpolation, border, samples)
        return footprints.reaches(slice(None), [(0, length) for length in size])

    def driver_form(self) -> "Form":
        with backends.importing:
            from xkern.cpu.remap import planning, positions

        kind = positions.PROJECTIVE if self._is_projective else positions.AFFINE
        return planning.form_of(kind, self.rank, self.has_batch)

    def _fetched(self, fetch: Fetch, views: Sequence[View]) -> Generator[Operation, None, Sequence[View]]:
        return [(yield from _dense(fetch, views[0], float64))]

    def flattened(self, views: Sequence[View]) -> Matrices:
        *batch, rows, columns = views[0].shape
        return Matrices(views[0].restride((math.prod(batch), rows, columns), (rows * columns, columns, 1)))


class GivenInverses(GivenMatrices):
    """One matrix of floats on the host, which sends an image's pixels to the result's, as OpenCV's do."""

    def __init__(self, types: Types) -> None:
        super().__init__(types)
        self.entry = self.dtype = float64  # of the inverse

    def driver_form(self) -> "Form":
        return super().driver_form()._replace(is_inverted=True)

    def flattened(self, views: Sequence[View]) -> Matrices:
        """Only a GPU's launches are prepared for the matrix's values."""
        if isinstance(views[0].owner, Buffer):
            return super().flattened(views)._replace(is_inverted=True)
        return super().flattened([view_of_numpy(inverted(views[0].to_numpy()))])


def inverted(matrix: np.ndarray) -> np.ndarray:
    entries: list[float] = matrix.ravel().tolist()
    return np.array(inverse(entries, lambda x: x and 1 / x)).reshape(matrix.shape)


def map_parts(function: str, map_xy: object) -> tuple[object, object, object]:
    """Returns the three inputs for the `map_xy` argument of a function."""
    if not isinstance(map_xy, tuple):
        return map_xy, None, None
    if len(map_xy) not in (2, 3):
        raise ValueError(f"{function}: a tuple as map_xy must be (x, y) or (x, y, z), got {len(map_xy)} entries")
    if map_xy[1] is None or map_xy[-1] is None:
        raise TypeError(f"{function}: a tuple as map_xy must hold arrays, got None")
    if type(map_xy[0]) not in NATIVE or type(map_xy[1]) not in NATIVE:
        with named(function):
            check_labels({f"map_xy[{i}]": part for i, part in enumerate(map_xy)})
    return map_xy[0], map_xy[1], map_xy[2] if len(map_xy) == 3 else None


def _dense(fetch: Fetch, view: View, dtype: DType) -> Generator[Operation, None, View]:
    """Yields what makes a small table dense and of this type, and returns it. A constant is converted at once."""
    if isinstance(view.owner, Buffer):
        return (yield from converted(fetch(view), dtype))
    return view_of_numpy(np.array(view.to_numpy(), dtype, order="C"))


def _check_alike(shapes: Sequence[Shape]) -> None:
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(f"the arrays of map_xy must have one shape, got {shapes}")


def _advice(name: str, rank: int, shape: Shape) -> str:
    """Returns what to do about a map with too few axes."""
    what = "points of an image" if rank == 2 else "a slice or points of a volume"
    return f"; for {what}, add leading axes of length 1: {name}[{', '.join(['None'] * (rank - len(shape)))}]"
