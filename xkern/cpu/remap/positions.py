"""How remap's kernels find a call's positions: the entries of maps or matrices, and the images that they sample."""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float32, float64, int64
from xkern.cpu.jit import traced
from xkern.cpu.remap.tiles import GROUP, offset_of
from xkern.cpu.runtime.driver import must_stop, reserve
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import counting, only_if
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, minimum, rarely, where
from xkern.formulas.warp import inverse

# The kinds of positions: a map with an array for each axis or with one for all, and the two kinds of matrix.
SEPARATE, INTERLEAVED, AFFINE, PROJECTIVE = range(4)


class Entries(NamedTuple):
    """Where a map or its gradient lies: each axis's first entry, with strides in bytes.

    A matrix has only the first address. Its columns lie along x, and its rows along y.
    """

    addresses: tuple[int, int, int]
    images: tuple[int, int, int]
    x: int
    y: int
    z: int


class Index(NamedTuple):
    address: int  # 0 if there is none
    stride: int  # in elements
    images: int  # of the source


def look_up(picks: Any, number: Value) -> tuple[Value, Value]:
    """The image that a map or matrix samples, and whether the source lacks it."""
    found = rarely(picks.address != 0, lambda: pointer_at(picks.address, int64)[number * picks.stride], number)
    return found, (picks.address != 0) & ((found < 0) | (found >= picks.images))


@traced
def picked(picks: Any, number: Value) -> Value:
    """The first source image of a map or matrix. For an index out of range it is one whose pixels are not used."""
    found, is_absent = look_up(picks, number)
    return where(is_absent, 0, found)


def map_rows(entries: Any, number: Value, tile: Any, row: Value, *, dtype: DType) -> list[Pointer]:
    """Where a row of a tile starts in each of a map's arrays."""
    offset = offset_of(entries, tile) + row * entries.y
    return [pointer_at(at + number * step + offset, dtype) for at, step in zip(*entries[:2], strict=True)]


def matrix_shape(kind: int, rank: int) -> tuple[int, int]:
    return rank + (kind == PROJECTIVE), rank + 1


def matrix_entry(entries: Any, number: Value, row: Any, column: Any, dtype: DType) -> Pointer:
    return pointer_at(entries.addresses[0] + number * entries.images[0] + row * entries.y + column * entries.x, dtype)


def read_matrix(entries: Any, number: Value, kind: int, rank: int, dtype: DType) -> list[list[Value]]:
    rows, columns = map(range, matrix_shape(kind, rank))
    return [[matrix_entry(entries, number, i, j, dtype)[0].astype(float64) for j in columns] for i in rows]


@traced
def inverse_of(context: Pointer, matrix: Any) -> Any:
    """Takes and returns an `Array` with one matrix of an image, perhaps with an N. The inverse is float64."""
    memory, axis = reserve(context, matrix.rank.like(8 * (3 + 9))).view(int64), matrix.rank - 2
    rows, steps, entries = matrix.shape[axis], matrix.strides + axis, (memory + 3).view(float64)
    with only_if(~must_stop(context)):
        memory[0], memory[1], memory[2] = 0, 3, 1  # its strides
        for row in counting(0, rows):
            for column in counting(0, rows.like(3)):
                at = matrix.address + (row * steps[0] + column * steps[1]) * matrix.itemsize
                for dtype in float32, float64:
                    with only_if(matrix.itemsize == dtype.itemsize):
                        entries[3 * row + column] = pointer_at(at, dtype)[0].astype(float64)
        for count in 6, 9:
            with only_if(3 * rows == count):
                found = inverse([entries[i] for i in range(count)], lambda x: where(x == 0, x, 1 / x))
                for i, each in enumerate(found):
                    entries[i] = each
    return matrix._replace(address=entries.address(), itemsize=rows.like(float64.itemsize), strides=memory + (1 - axis))


def output_indices(axes: Any, tile: Any, row: Value, column: Value, dtype: DType) -> list[Value]:
    """Of a group's pixels along each of `axes`: a vector for x, and then scalars.

    Lanes beyond the tile repeat its last pixel, so that they read nothing more, and come no nearer to an edge.
    """
    corner = zip((tile.x + column, tile.y + row, tile.z), axes, strict=False)
    x, *others = [(index + axis.output_start).astype(dtype) for index, axis in corner]
    return [x + minimum(lanes.vector(x, range(GROUP), dtype), (tile.columns - 1 - column).astype(dtype)), *others]


def sample_points(indices: Any, offsets: Any) -> list[Value]:
    return [index + offset for index, offset in zip(indices, offsets, strict=True)]
