"""Where to cut a warp's result, so that each chunk reads about one chunk of the source."""

import math
from collections.abc import Sequence

import numpy as np

from xkern.ops.chunked.windows import chunks_between, edges_of

# The source's chunks, scaled, are kept unless one would span more chunks of the source than this, or less.
_WIDEST_SPAN = 2
_NARROWEST_SPAN = 1 / 4
_MOST_REFINEMENT = 4  # of an axis's chunks. A matrix that calls for more sends most of the result beyond the source


def warped_chunks(
    matrices: np.ndarray, src_chunks: Sequence[Sequence[int]], size: Sequence[int]
) -> list[tuple[int, ...]]:
    """Returns the result's chunks: the source's, scaled by the sizes, or by the matrix if that differs much.

    `matrices` are those of `Footprints`.
    """
    centre = np.append((np.array(size) - 1) / 2, 1)
    with np.errstate(all="ignore"):
        moved = matrices @ (centre + np.eye(len(centre))[:-1]).T  # by one pixel along each axis
        found = matrices @ centre[:, None]
        steps = np.nan_to_num(abs(moved[:, :-1] / moved[:, -1:] - found[:, :-1] / found[:, -1:]), posinf=0)
    crossed = [1 / max(chunks) if len(chunks) > 1 else 0 for chunks in src_chunks]  # chunks for each sample
    rates, result = (steps * np.array(crossed)[:, None]).max(axis=(0, 1)), []
    most = _MOST_REFINEMENT * max(map(len, src_chunks))
    for chunks, length, rate in zip(src_chunks, size, rates.tolist(), strict=True):
        edges, longest = [round(edge * length / sum(chunks)) for edge in edges_of(chunks)], max(chunks)
        span = rate * longest * length / sum(chunks)
        if span > _WIDEST_SPAN or (span < _NARROWEST_SPAN and length < sum(chunks)):
            step = round(1 / rate if rate * longest > 1 else longest)
            edges = list(range(0, length, max(step, math.ceil(length / most))))
        result.append(chunks_between(edges, length))
    return result
