"""Reduces a loop over several strided arrays to as few axes as possible."""

import functools
from typing import NamedTuple


class LoopNest(NamedTuple):
    """Slowest axis first, with the strides of each array. It has at least one axis."""

    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]


@functools.lru_cache(maxsize=512)
def merge_axes(shape: tuple[int, ...], *strides: tuple[int, ...]) -> LoopNest:
    """Follows the first array's order in memory, drops axes of length 1, and joins those that every array allows."""
    sizes: list[int] = []
    steps: list[tuple[int, ...]] = []
    axes = [(size, step) for size, step in zip(shape, zip(*strides, strict=True), strict=True) if size != 1]
    axes.sort(key=lambda axis: -abs(axis[1][0]))
    for size, step in axes:
        if sizes and steps[-1] == tuple([stride * size for stride in step]):
            sizes[-1], steps[-1] = sizes[-1] * size, step
        else:
            sizes.append(size)
            steps.append(step)
    return LoopNest(tuple(sizes), tuple(zip(*steps, strict=True))) if sizes else LoopNest((1,), ((1,),) * len(strides))


def transposed_axis(nest: LoopNest, outputs: int, side: int) -> int | None:
    """Returns an axis along which an input is consecutive, as the first array is along the last, if both reach `side`.

    The inputs follow the `outputs`.
    """
    if nest.shape[-1] >= side and nest.strides[0][-1] == 1:
        for strides in nest.strides[outputs:]:
            if abs(strides[-1]) > 1 and 1 in strides and nest.shape[strides.index(1)] >= side:
                return strides.index(1)
    return None
