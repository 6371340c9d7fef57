"""Gathers, for each chunk of a result, the window of a chunked source that it reads."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef

from xkern.plans.footprints import Reach


class Need(NamedTuple):
    """What one chunk of the result reads."""

    reaches: Sequence[Reach]  # for each axis of the source
    # Given the first and the end sample of some boxes, each (boxes, axes), which of them are read at all.
    reads: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None


class Gathered(NamedTuple):
    samples: Any
    start: tuple[int, ...]


class _Piece(NamedTuple):
    """Along one axis, the part of a window that lies in one chunk of the source."""

    chunk: int
    taken: slice  # of that chunk
    placed: slice  # in the window
    first: int  # in the source
    end: int


def edges_of(chunks: Iterable[int]) -> list[int]:
    return [0, *itertools.accumulate(chunks)]


def chunks_between(edges: Iterable[int], size: int) -> tuple[int, ...]:
    """Returns the chunks of an axis of `size`, cut at those of the `edges` that lie inside it."""
    inside = sorted({0, size, *(edge for edge in edges if 0 < edge < size)})
    return tuple([end - first for first, end in itertools.pairwise(inside)])


def gather(src: da.Array, counts: Sequence[int], need: Callable[[tuple[int, ...]], Need], recipe: Any) -> da.Array:
    """Returns a grid of `counts` blocks, each a `Gathered` of what it `need`s. `src` and `recipe` decide that.

    A piece is cut out in a task of its own, so that a rim travels between workers and not its whole chunk.
    """
    token, edges = tokenize(src, counts, recipe), [edges_of(chunks) for chunks in src.chunks]
    name, piece_name = f"xkern-window-{token}", f"xkern-piece-{token}"
    meta, source_name = da.utils.meta_from_array(src), src.name
    # A scaled file declares integers, and its chunks are floats. A window with no pieces takes its dtype from this one.
    nothing = f"xkern-nothing-{token}"
    origin = TaskRef((source_name, *[0] * src.ndim)) if src.dtype.kind in "iu" else meta
    graph: dict[Any, Any] = {nothing: Task(nothing, _cut, origin, (slice(0),))}
    gathered: dict[tuple[Reach, ...], Any] = {}  # the first block with each window
    for block in itertools.product(*map(range, counts)):
        (reaches, reads), key = need(block), (name, *block)
        if reads is None and (twin := gathered.setdefault(tuple(reaches), key)) != key:
            graph[key] = Alias(key, twin)
            continue
        boxes = list(itertools.product(*map(_pieces, reaches, edges)))
        if reads is not None and len(boxes) > 1:
            bounds = np.array([[(piece.first, piece.end) for piece in box] for box in boxes])
            boxes = list(itertools.compress(boxes, reads(bounds[..., 0], bounds[..., 1])))
        places, pieces = [], []
        for number, box in enumerate(boxes):
            chunk, taken, placed, *_ = zip(*box, strict=True)
            piece = (piece_name, *block, number)
            graph[piece] = Task(piece, _cut, TaskRef((source_name, *chunk)), taken)
            places.append(placed)
            pieces.append(TaskRef(piece))
        shape = tuple([reach.length for reach in reaches])
        start = tuple([reach.start for reach in reaches])
        graph[key] = Task(key, _assemble, shape, start, tuple(places), *pieces or [TaskRef(nothing)])
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[src])
    return da.Array(layers, name, [(1,) * count for count in counts], meta=meta)


def _pieces(reach: Reach, edges: list[int]) -> list[_Piece]:
    pieces, filled = [], 0
    for first, stop in reach.runs:
        while first < stop:
            chunk = bisect.bisect_right(edges, first) - 1
            end, origin = min(stop, edges[chunk + 1]), edges[chunk]
            taken, placed = slice(first - origin, end - origin), slice(filled, filled + end - first)
            pieces.append(_Piece(chunk, taken, placed, first, end))
            first, filled = end, placed.stop
    return pieces


def _cut(chunk: Any, taken: tuple[slice, ...]) -> Any:
    """A view would keep the whole chunk in memory."""
    piece = chunk[taken]
    return piece if piece.size == chunk.size else piece.copy()


def _assemble(shape: tuple[int, ...], start: tuple[int, ...], places: Any, *pieces: Any) -> Gathered:
    if len(pieces) == 1 and pieces[0].shape == shape:
        return Gathered(pieces[0], start)
    samples = np.zeros_like(pieces[0], np.result_type(*{piece.dtype for piece in pieces}), shape=shape, order="C")
    for place, piece in zip(places, pieces, strict=False):
        samples[place] = piece
    return Gathered(samples, start)
