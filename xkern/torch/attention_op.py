"""Multi-scale deformable attention: a remap of each level, whose images are the heads, and a weighted sum.

The samples are never all in memory. Each pass takes as many at a time as a cache holds, and the gradient samples anew.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from xkern.core import dtypes
from xkern.core.arrays import Order
from xkern.formulas.expression import trace
from xkern.formulas.positions import UNIT
from xkern.ops import sampling, sums
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.primitive import NoNumbers, Numbers, Primitive
from xkern.ops.remap import Remap, RemapBackwardData, RemapBackwardMap
from xkern.ops.reorder import reorder
from xkern.rules.operators import Arrays, Derivatives, Kept, Results
from xkern.torch.operators import TorchOperator
from xkern.torch.promises import Promise
from xkern.torch.public import require_floats, traceable
from xkern.torch.sampling import as_tensor

_NAME = "ms_deform_attn"
_SHAPES = 1  # among the inputs
_HELD_BYTES = {"cpu": 4 << 20, "cuda": 256 << 20}  # of samples. A GPU needs few launches more than it needs its cache
_BILINEAR = pinned(sampling.Options("linear", "constant", UNIT, layout="NHWC", as_torch=True))
_PRODUCT = trace(lambda x, factor: x * factor, ["x", "factor"]).text
_PRODUCTS = {
    getattr(torch, each.name): pinned(sums.Options(_PRODUCT, each, (each,)))
    for each in (dtypes.float32, dtypes.float64)
}


def _multiply(x: Tensor, factor: Tensor, out: Tensor) -> Tensor:
    """Writes the broadcast product, summed along the axes where `out` has length 1."""
    shape = tuple(map(max, x.shape, factor.shape))
    return apply(sums.Sums, _PRODUCTS[out.dtype], (x, factor), (shape, (tuple(out.shape),), None), out)


def _sizes(value: Tensor, spatial_shapes: Tensor) -> list[list[int]]:
    sizes = spatial_shapes.tolist()
    if any(min(size) < 1 for size in sizes) or sum(height * width for height, width in sizes) != value.shape[1]:
        raise ValueError(
            f"{_NAME}: spatial_shapes must be positive, and their areas add up to the S of value, {value.shape[1]}, "
            f"got {sizes}"
        )
    return sizes


def _levels(value: Tensor, sizes: Sequence[Sequence[int]]) -> list[Tensor]:
    """Returns views of (N, heads, H, W, D)."""
    parts = value.transpose(1, 2).split([height * width for height, width in sizes], 2)
    return [part.unflatten(2, size) for part, size in zip(parts, sizes, strict=True)]


def _dense(x: Tensor) -> Tensor:
    """Copies three axes. After a copy of its own, torch's threads would spin on the cores that xkern needs."""
    return reorder(x.detach(), "NWC", "NWC")


def _arranged(arrays: Arrays) -> list[Tensor]:
    """Returns the value, and the locations and the weights as (N, heads, L, P, Q, 2 or 1).

    Q is their fastest axis in memory, since kernels walk rows, and a row of P points would not fill a vector.
    """
    arranged = [arrays[0].detach().contiguous()]
    for x in arrays[2], arrays[3].unsqueeze(-1):
        planes = _dense(x.flatten(2).mT)
        arranged.append(planes.view(len(x), *x.shape[2:], x.shape[1]).mT)
    return arranged


def _restored(x: Tensor) -> Tensor:
    """Undoes `_arranged` for the locations or the weights, and leaves their last axes as one."""
    return _dense(x.mT.flatten(1, -2).mT)


def _pieces(value: Tensor, length: int, samples_each: int) -> Iterator[tuple[int, slice]]:
    """Yields each image with each stretch of an axis, whose entries have so many samples."""
    most = max(1, _HELD_BYTES[value.device.type] // (samples_each * value.shape[-1] * value.element_size()))
    for image in range(len(value)):
        yield from ((image, slice(start, start + most)) for start in range(0, length, most))


def _sample(level: Tensor, points: Tensor, out: Tensor | None = None) -> Tensor:
    return apply(Remap, _BILINEAR, (level, points, None, None, None), (0, None, None), out)


class Options(NamedTuple):
    """Which gradients are wanted."""

    for_value: bool = False
    for_locations: bool = False
    for_weights: bool = False


class Attention(Primitive[NoNumbers, None]):
    """It only names the arguments, since the operator's `run` calls other primitives."""

    name, options_type = _NAME, NoNumbers
    inputs = "value", "spatial_shapes", "sampling_locations", "attention_weights"


class AttentionBackward(Primitive[Options, None]):
    name, options_type = f"{_NAME}_backward", Options
    inputs = *Attention.inputs, "grad_out"


class _Pass(TorchOperator):
    def order(self, options: object, arrays: Arrays) -> Order:
        return None

    def placed(self, arguments: Sequence[object]) -> Sequence[Tensor]:
        return [x for i, x in enumerate(self.schema.tensors(arguments)) if i != _SHAPES]

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: object, arrays: Arrays, numbers: Numbers
    ) -> Results:
        if batched[_SHAPES]:
            raise NotImplementedError(f"{_NAME}: vmap needs the same spatial_shapes for all samples")
        pairs, for_all = enumerate(zip(batched, arrays, strict=True)), self.framework.for_all
        return self(options, [x if i == _SHAPES else for_all(count, own, x).flatten(0, 1) for i, (own, x) in pairs])


class _Forward(_Pass):
    def predict(self, options: object, arrays: Arrays, numbers: Numbers) -> list[Promise]:
        value, _, locations, _ = arrays
        return [Promise((*locations.shape[:3], value.shape[-1]), value.dtype)]

    def run(self, options: object, arrays: Arrays, numbers: Numbers) -> Tensor:
        value, locations, weights = _arranged(arrays)
        levels, (_, heads, count, points, queries, _) = _levels(value, _sizes(value, arrays[_SHAPES])), weights.shape
        out = self.predict(options, arrays, numbers)[0].empty(value.device)
        if not (out.numel() and weights.numel()):
            return out.zero_()
        by_head, weights = out.movedim(1, 2).unsqueeze(2), weights.flatten(2, 3)
        for image, some in _pieces(value, queries, heads * count * points):
            at = locations[image, ..., some, :]
            samples = value.new_empty((*at.shape[:-1], value.shape[-1]))
            for level, own, target in zip(levels, at.unbind(1), samples.unbind(1), strict=True):
                _sample(level[image], own, target)
            _multiply(samples.flatten(1, 2), weights[image, :, :, some], by_head[image, :, :, some])
        return out

    def keep(self, options: object, arrays: Arrays, numbers: Numbers, result: Tensor, wanted: Sequence[bool]) -> Kept:
        return arrays, None

    def gradients(self, note: None, saved: Arrays, wanted: Sequence[bool], grads: Sequence[Tensor]) -> Derivatives:
        found = iter(_backward(Options(wanted[0], wanted[2], wanted[3]), (*saved, grads[0])))
        return [next(found) if is_wanted else None for is_wanted in wanted[: len(saved)]]


class _Backward(_Pass):
    gives_list = True

    def predict(self, options: Options, arrays: Arrays, numbers: Numbers) -> list[Promise]:
        pairs = zip(options, (arrays[0], *arrays[2:4]), strict=True)
        return [Promise(x.shape, x.dtype) for is_wanted, x in pairs if is_wanted]

    def run(self, options: Options, arrays: Arrays, numbers: Numbers) -> list[Tensor]:
        (value, locations, weights), promises = _arranged(arrays), self.predict(options, arrays, numbers)
        if not (arrays[-1].numel() and weights.numel()):
            return [each.empty(value.device).zero_() for each in promises]
        sizes, (_, heads, _, points, queries, _) = _sizes(value, arrays[_SHAPES]), weights.shape
        for_value, for_locations, for_weights = (
            torch.empty_like(x) if is_wanted else None
            for is_wanted, x in zip(options, (value, locations, weights), strict=True)
        )
        levels, for_levels = _levels(value, sizes), for_value is not None and _levels(for_value, sizes)
        for image, some in _pieces(value, heads, points * queries):
            upstream = _dense(arrays[-1][image, :, some].transpose(0, 1)).unsqueeze(1)
            terms = value.new_empty((len(upstream), points, queries, value.shape[-1]))
            for number, level in enumerate(levels):
                part, src = (image, some, number), level[image, some]
                at = locations[part], None, None, None
                if for_weights is not None:
                    _multiply(_sample(src, at[0], terms), upstream, for_weights[part])
                if for_levels or for_locations is not None:
                    _multiply(upstream, weights[part], terms)
                if for_levels:
                    target = for_levels[number][image, some]
                    apply(RemapBackwardData, _BILINEAR, (terms, *at), (0, tuple(src.shape)), target)
                if for_locations is not None:
                    apply(RemapBackwardMap, _BILINEAR, (src, *at, terms), (0,), for_locations[part])
        found = [_restored(each) for each in (for_locations, for_weights) if each is not None]
        found = found if for_value is None else [for_value, *found]
        return [x.view(each.shape) for x, each in zip(found, promises, strict=True)]


_forward, _backward = _Forward(Attention), _Backward(AttentionBackward)  # type: ignore[type-abstract]


@traceable
def ms_deform_attn(
    value: Tensor,
    spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    """Deformable DETR's attention: each head of each query is a weighted sum of bilinear samples of several levels.

    `value` (N, S, heads, D) holds the pixels of each level in turn, and `spatial_shapes` (L, 2) their (H, W).
    `sampling_locations` (N, Q, heads, L, P, 2) holds (x, y), where 0 and 1 are a level's outer edges, beyond which lie
    zeros. `attention_weights` is (N, Q, heads, L, P). The result is (N, Q, heads·D), in the dtype of `value`.
    """
    require_floats(_NAME, value=value, sampling_locations=sampling_locations, attention_weights=attention_weights)
    shapes, at = as_tensor(_NAME, "spatial_shapes", spatial_shapes), sampling_locations.shape
    if shapes.is_floating_point() or shapes.dtype == torch.bool:
        raise TypeError(f"{_NAME}: spatial_shapes must hold integers, got {shapes.dtype}")
    if not (
        value.ndim == 4
        and at == (*attention_weights.shape, 2)
        and len(at) == 6
        and (value.shape[0], value.shape[2], *shapes.shape) == (at[0], at[2], at[3], 2)
    ):
        raise ValueError(
            f"{_NAME}: value, spatial_shapes, sampling_locations and attention_weights must be (N, S, heads, D), "
            f"(L, 2), (N, Q, heads, L, P, 2) and (N, Q, heads, L, P), got shapes {tuple(value.shape)}, "
            f"{tuple(shapes.shape)}, {tuple(at)} and {tuple(attention_weights.shape)}"
        )
    given = value, sampling_locations, attention_weights
    work = torch.float64 if any([each.dtype == torch.float64 for each in given]) else torch.float32
    wide, locations, weights = [each.to(work) for each in given]
    return _forward(NoNumbers(), (wide, shapes, locations, weights)).flatten(2).to(value.dtype)
