"""Forward operators on Dask arrays: the same call on each chunk, along axes whose parts are independent."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from xkern.core import layouts
from xkern.core.conversion import is_lazy, unlabelled
from xkern.ops.backends import parse_device
from xkern.plans.description import Description, Reader
from xkern.plans.post import Constant

Arguments = dict[str, Any]


class _Block(NamedTuple):
    """Stands for a chunk among a call's arguments."""

    number: int


def _replace(given: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    if isinstance(given, _Block) or not isinstance(given, tuple | list):
        return by(given) if isinstance(given, kind) else given
    items = [_replace(item, kind, by) for item in given]
    return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)


def _call_on_blocks(run: Callable[..., Any], template: tuple[Any, ...], device: Any, *blocks: Any) -> Any:
    return run(_replace(template, _Block, lambda at: blocks[at.number]), None, device)


class _Split:
    """Collects a call's arrays, cut so that their chunks correspond. A label names an axis along which work divides."""

    def __init__(self) -> None:
        self.surveying = True  # a first pass, in which the lazy arrays alone settle the chunks
        self.parts: list[Any] = []  # arrays and their indices in turn, as `blockwise` takes them
        self.chunks: dict[Hashable, tuple[int, ...]] = {}  # by label, in units such as images, channels or groups

    def refuse(self, name: str, axes: dict[int, int]) -> ValueError:
        return ValueError(
            f"{name} is chunked along an axis whose parts depend on each other; pass {name}.rechunk({axes})"
        )

    def add(self, name: str, array: Any, labels: dict[Any, Any], unit: int = 1) -> _Block:
        """An axis of length 1 is broadcast. Along the label "c", a unit is `unit` elements of this array."""
        shape = np.shape(array)
        labelled = {axis: label for axis, label in labels.items() if axis is not None and shape[axis] > 1}
        if is_lazy(array):
            if whole := {axis: -1 for axis, n in enumerate(array.numblocks) if n > 1 and axis not in labels}:
                raise self.refuse(name, whole)
        elif self.surveying:
            return _Block(0)
        else:
            array = da.from_array(array if hasattr(array, "shape") else np.asarray(array), chunks=-1)
        wanted, index = {}, [f"{len(self.parts)}.{axis}" for axis in range(len(shape))]
        for axis, label in labelled.items():
            step = unit if label == "c" else 1
            if label not in self.chunks:
                if any(size % step for size in array.chunks[axis]):
                    raise self.refuse(name, {axis: step})
                self.chunks[label] = tuple(size // step for size in array.chunks[axis])
            sizes = [size * step for size in self.chunks[label][:-1]]
            wanted[axis], index[axis] = (*sizes, shape[axis] - sum(sizes)), str(label)
        self.parts += [array.rechunk({**dict.fromkeys(range(len(shape)), -1), **wanted}), index]
        return _Block(len(self.parts) // 2 - 1)

    def add_image(self, arguments: Arguments, name: str, layout: layouts.Layout, by_channel: bool) -> dict[Any, str]:
        labels = _image_labels(layout, by_channel)
        arguments[name] = self.add(name, arguments[name], labels)
        if arguments["channels"] is not None and "c" in self.chunks:
            arguments["channels"] = self.by_channel(layout, lambda part: len(range(arguments["channels"])[part]))
        return labels

    def by_channel(self, layout: layouts.Layout, pick: Callable[[slice], Any]) -> _Block:
        """A plain argument that differs from chunk to chunk: `pick` of the chunk's channels."""
        edges = np.cumsum([0, *self.chunks["c"]]) * (layout.block_size or 1)
        picked = np.fromiter((pick(slice(*pair)) for pair in itertools.pairwise(edges)), object)
        self.parts += [da.from_array(picked, chunks=1).map_blocks(np.ndarray.item, dtype=object), ["c"]]
        return _Block(len(self.parts) // 2 - 1)


def _image_labels(layout: layouts.Layout, by_channel: bool) -> dict[Any, str]:
    channel = layout.lanes if layout.blocks is None else layout.blocks
    return {layout.batch: "n", **({channel: "c"} if by_channel else {})}


# Each puts a call's arrays into the split, and returns the labels of the result's axes.


def _elemwise(split: _Split, arguments: Arguments, rank: int) -> dict[Any, Hashable]:
    for name in "ab":
        if is_lazy(arguments[name]) or np.ndim(arguments[name]):
            own = np.ndim(arguments[name])
            arguments[name] = split.add(name, arguments[name], {axis: rank - own + axis for axis in range(own)})
    return {axis: axis for axis in range(rank)}


def _remap(split: _Split, arguments: Arguments, rank: int) -> dict[Any, str]:
    given = arguments["map_xy"]
    spatial = len(given) if isinstance(given, tuple) else np.shape(given)[-1]
    layout = layouts.resolve(arguments["layout"], "src", np.shape(arguments["src"]), spatial)
    labels = split.add_image(arguments, "src", layout, by_channel=True)

    def add_map(array: Any, rank_without_batch: int) -> _Block:
        return split.add("map_xy", array, {0: "n"} if np.ndim(array) > rank_without_batch else {})

    is_tuple = isinstance(given, tuple)
    arguments["map_xy"] = tuple(add_map(each, spatial) for each in given) if is_tuple else add_map(given, spatial + 1)
    if np.size(arguments["border_value"]) > 1 and "c" in split.chunks:
        arguments["border_value"] = split.by_channel(layout, arguments["border_value"].__getitem__)
    return labels


def _convert(split: _Split, arguments: Arguments, name: str, layout: layouts.Layout) -> dict[Any, str]:
    result = layout if arguments["out_layout"] is None else layouts.parse("out_layout", arguments["out_layout"])
    by_channel = result.block_size == layout.block_size
    split.add_image(arguments, name, layout, by_channel)
    return _image_labels(result, by_channel)


def _resample(split: _Split, arguments: Arguments, rank: int) -> dict[Any, str]:
    if arguments["layout"] is None:
        size = arguments["scale"] if arguments["size"] is None else arguments["size"]
        layout = layouts.resolve(None, "src", np.shape(arguments["src"]), np.size(size))
    else:
        layout = layouts.parse("layout", arguments["layout"])
    labels = _convert(split, arguments, "src", layout)

    def add_operand(operand: Any) -> _Block:
        if isinstance(operand, Constant):
            operand = np.frombuffer(operand.float64_bytes).reshape(operand.shape)
        missing = rank - np.ndim(operand)
        own = {axis - missing: label for axis, label in labels.items() if axis is not None and axis >= missing}
        return split.add("operand", operand, own)

    arguments["post_ops"] = [op._replace(operands=tuple(map(add_operand, op.operands))) for op in arguments["post_ops"]]
    return labels


def _reorder(split: _Split, arguments: Arguments, rank: int) -> dict[Any, str]:
    return _convert(split, arguments, "x", layouts.parse("layout", arguments["layout"]))


def _lrn(split: _Split, arguments: Arguments, rank: int) -> dict[Any, str]:
    given = arguments["layout"]
    layout = layouts.Layout("NC", 0, 1, (), None) if given is None else layouts.parse("layout", given)
    return split.add_image(arguments, "src", layout, by_channel=arguments["mode"].lower() == "within")


def _group_local(split: _Split, arguments: Arguments, rank: int) -> dict[Any, str]:
    weight = np.shape(arguments["weight"])
    labels: dict[Any, Any] = {0: "n", 1: "c"} if weight[0] > 1 else {0: "n"}
    arguments["src"] = split.add("src", arguments["src"], labels, unit=weight[rank - 1])
    arguments["weight"] = split.add("weight", arguments["weight"], {0: "c"})
    if arguments["bias"] is not None:
        arguments["bias"] = split.add("bias", arguments["bias"], {0: "c"} if weight[0] > 1 else {}, unit=weight[-1])
    return labels


_SPLITTERS: dict[str, Callable[[_Split, Arguments, int], dict[Any, Any]]] = {
    "elemwise": _elemwise,
    "remap": _remap,
    "resample": _resample,
    "reorder": _reorder,
    "lrn": _lrn,
    "group_local": _group_local,
}


def map_over_chunks(
    run: Callable[..., Any],
    name: str,
    describe: Callable[..., Description],
    given: tuple[Any, ...],
    out: Any,
    device: Any,
) -> Any:
    """A lazy result. The call is validated now, as if its arrays were in memory."""
    if name not in _SPLITTERS:
        raise TypeError("only the forward operators take Dask arrays; call .compute() on them first")
    if out is not None:
        raise TypeError("a lazy result cannot be written to out; leave it out, and use dask.array.store")
    if device is not None:
        parse_device(device)
    given, lazy = _replace(given, object, unlabelled), []

    def ghost(array: Any) -> np.ndarray:
        if math.isnan(array.size):
            raise ValueError("a Dask array's chunks have unknown sizes; call its compute_chunk_sizes() first")
        lazy.append(array)
        return np.broadcast_to(np.zeros((), array.dtype), array.shape)

    ((shape, dtype, *_),) = describe(Reader(), *_replace(given, da.Array, ghost)).results
    named = dict(zip(list(inspect.signature(describe).parameters)[1:], given, strict=True))
    settings = named.get("settings")
    arguments = named | (settings._asdict() if settings else {})
    split = _Split()
    _SPLITTERS[name](split, dict(arguments), len(shape))
    split.parts, split.surveying = [], False
    labels = {axis: label for axis, label in _SPLITTERS[name](split, arguments, len(shape)).items() if axis is not None}
    index, chunks = [f"out.{axis}" for axis in range(len(shape))], {}
    for axis, label in labels.items():
        if units := split.chunks.get(label):
            index[axis] = str(label)
            chunks[index[axis]] = tuple(size * shape[axis] // sum(units) for size in units)
    if settings:
        arguments["settings"] = settings._make(arguments[field] for field in settings._fields)
    template = tuple([arguments[each] for each in named])
    return da.blockwise(
        functools.partial(_call_on_blocks, functools.partial(run, name, describe), template, device),
        index,
        *split.parts,
        token=f"xkern-{name}",
        new_axes={label: size for label, size in zip(index, shape, strict=True) if label not in chunks},
        adjust_chunks=chunks,
        align_arrays=False,
        concatenate=True,
        meta=da.utils.meta_from_array(lazy[0], len(shape), dtype),
    )
