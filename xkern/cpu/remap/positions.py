"""How remap's kernels find a call's positions: the entries of maps or matrices, and the images that they sample."""

from typing import Any, NamedTuple

from xkern.core.dtypes import DType, float64, int64
from xkern.cpu.jit import traced
from xkern.cpu.remap.tiles import GROUP, offset_of
from xkern.cpu.simd import lanes
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, minimum, rarely, where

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


def output_indices(axes: Any, tile: Any, row: Value, column: Value, dtype: DType) -> list[Value]:
    """Of a group's pixels along each of `axes`: a vector for x, and then scalars.

    Lanes beyond the tile repeat its last pixel, so that they read nothing more, and come no nearer to an edge.
    """
    corner = zip((tile.x + column, tile.y + row, tile.z), axes, strict=False)
    x, *others = [(index + axis.output_start).astype(dtype) for index, axis in corner]
    return [x + minimum(lanes.vector(x, range(GROUP), dtype), (tile.columns - 1 - column).astype(dtype)), *others]


def sample_points(indices: Any, offsets: Any) -> list[Value]:
    return [index + offset for index, offset in zip(indices, offsets, strict=True)]
