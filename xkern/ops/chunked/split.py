"""Cuts a call's arrays so that their chunks correspond to those of its result, and builds the graph."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.layers import ArraySliceDep

from xkern.core.conversion import is_lazy

Follows = Mapping[Any, Any]  # for axes of an argument, the result's axes that they go with. None stands for no axis


class Call(NamedTuple):
    """The arguments of `apply`. As a template for all chunks, they may be or hold `Local`s."""

    options: Any
    arrays: Sequence[Any]
    numbers: tuple[Any, ...]


@dataclass(frozen=True)
class Local:
    """An argument that differs from chunk to chunk: `function` of the chunk's slices of the result, and its blocks."""

    function: Callable[[tuple[slice, ...], tuple[Any, ...]], Any]


def local(function: Callable[..., Any], *constants: Any) -> Local:
    """Returns the argument that is `function(*constants, slices)` for each chunk."""
    return Local(functools.partial(_of_slices, function, constants))


def _of_slices(function: Callable[..., Any], constants: tuple[Any, ...], slices: Any, blocks: Any) -> Any:
    return function(*replaced(constants, functools.partial(_resolved, slices, blocks)), slices)


def _block(number: int, slices: Any, blocks: tuple[Any, ...]) -> Any:
    return blocks[number]


def _resolved(slices: Any, blocks: Any, value: Any) -> Any:
    return value.function(slices, blocks) if isinstance(value, Local) else value


def _call(run: Callable[..., Any], template: tuple[Any, ...], slices: Any, *blocks: Any) -> Any:
    return run(replaced(template, functools.partial(_resolved, slices, blocks)))


def replaced(value: Any, by: Callable[[Any], Any]) -> Any:
    """Returns nested tuples and lists with `by` applied to all else."""
    if not isinstance(value, tuple | list):
        return by(value)
    items = [replaced(item, by) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def refusal(name: str, axes: dict[int, int]) -> ValueError:
    return ValueError(f"{name} is chunked along an axis whose parts depend on each other; pass {name}.rechunk({axes})")


def require_whole(name: str, array: Any, but: Any) -> None:
    if isinstance(array, da.Array):
        if whole := {axis: -1 for axis, count in enumerate(array.numblocks) if count > 1 and axis not in but}:
            raise refusal(name, whole)


class _Part(NamedTuple):
    array: Any
    follows: dict[int, int]
    is_cut: bool  # already, and its chunks' sizes mean nothing


class Split:
    """The first lazy array that goes with an axis of the result decides its chunks."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.chunks: dict[int, tuple[int, ...]] = {}  # by axis of the result
        self._parts: list[_Part] = []

    def add(self, name: str, array: Any, follows: Follows, groups: int | None = None) -> Local:
        """An axis of length 1 is broadcast, and one of another length than the result's is cut in proportion.

        With `groups`, the result's axis 1 is cut only between that many equal groups.
        """
        shape = np.shape(array)
        require_whole(name, array, [axis for axis in follows if follows[axis] is not None])
        if not isinstance(array, da.Array) and not hasattr(array, "__array_function__"):
            array = np.asarray(array)
        follows = {axis: to for axis, to in follows.items() if None not in (axis, to) and shape[axis] > 1}
        for axis, to in follows.items() if isinstance(array, da.Array) else ():
            if to not in self.chunks:
                unit = shape[axis] // groups if groups and to == 1 else 1
                if any(length % unit for length in array.chunks[axis]):
                    raise refusal(name, {axis: unit})
                self.chunks[to] = _scaled(array.chunks[axis], self.shape[to])
        return self._local(_Part(array, follows, is_cut=False))

    def add_cut(self, array: da.Array, follows: Follows) -> Local:
        """Its blocks correspond to the chunks that have been set for the axes that it follows."""
        return self._local(_Part(array, dict(follows), is_cut=True))

    def mapped(self, run: Callable[..., Any], name: str, template: tuple[Any, ...], metas: Sequence[Any]) -> list[Any]:
        """Returns the results of `run` on the `template`, with its `Local`s resolved for each chunk."""
        template = copy.deepcopy(template)  # the user may change an array among the options before computing
        axes = range(len(self.shape))
        index = tuple(map(str, axes))
        arguments: list[Any] = [ArraySliceDep(tuple(map(self._chunks_of, axes))), index] if index else [(), None]
        for number, (array, follows, is_cut) in enumerate(self._parts):
            if not is_cut:
                chunks = [
                    _scaled(self._chunks_of(follows[axis]), length) if axis in follows else (length,)
                    for axis, length in enumerate(array.shape)
                ]
                array = array.rechunk(chunks) if isinstance(array, da.Array) else da.from_array(array, tuple(chunks))
            arguments += array, tuple([str(follows.get(axis, f"{number}.{axis}")) for axis in range(array.ndim)])
        settings = {"token": f"xkern-{name}", "align_arrays": False, "concatenate": True}
        blocks = da.blockwise(functools.partial(_call, run, template), index, *arguments, meta=metas[0], **settings)
        if len(metas) == 1:
            return [blocks]
        return [da.blockwise(operator.getitem, index, blocks, index, i, None, meta=m) for i, m in enumerate(metas)]

    def _chunks_of(self, axis: int) -> tuple[int, ...]:
        return self.chunks.get(axis, (self.shape[axis],))

    def _local(self, part: _Part) -> Local:
        self._parts.append(part)
        return Local(functools.partial(_block, len(self._parts) - 1))


def _scaled(chunks: tuple[int, ...], total: int) -> tuple[int, ...]:
    own = sum(chunks)
    return chunks if own == total else tuple([length * total // own for length in chunks])


def refuse_lazy_option(value: object) -> None:
    if is_lazy(value):
        raise TypeError("an option is a Dask array, but the graph depends on its values; compute() it first")
