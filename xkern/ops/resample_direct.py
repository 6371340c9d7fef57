"""Resampling by the short way of `ops.direct`. Only the result's shape and a box are worked out for each call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xkern.core import dtypes, layouts
from xkern.core.arrays import TORCH, check_fits, kind_of, view_of
from xkern.core.dtypes import DType
from xkern.core.layouts import Layout
from xkern.core.view import CPU, View, view_of_numpy
from xkern.formulas.taps import NUMBERS, Rule
from xkern.ops import direct
from xkern.plans import resample as plans
from xkern.plans import resample_many as many
from xkern.plans.description import Reader
from xkern.plans.post import Chain, Constant, PostOp
from xkern.plans.resample_boxes import crops_of
from xkern.plans.resample_operations import NO_NUMBERS, Method, Step
from xkern.plans.weighing import Weighing, weighing_of

if TYPE_CHECKING:
    from xkern.cpu.runtime.operator import Operator

_INTEGERS = frozenset([int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])])
_MOST_CONSTANT_BYTES = 1024  # of a post-op's operand that is kept with its operator
_NO_OTHERS: list[Any] = []


class Resizer(NamedTuple):
    """All of a call but its arrays, its sizes and its rules' numbers."""

    operator: Operator
    layout: Layout
    dtype: DType  # of the result
    order: tuple[int, ...] | None  # of its axes in memory
    shape_from: Callable[[tuple[int, ...]], Any]  # of the source's shape, the size, the number of sources and 1
    singles: tuple[int, ...]  # axes of the source that the result lacks
    operands: list[Any]  # with None for each of the user's arrays
    extras: np.ndarray
    least_channels: int

    def arguments(self, src: Any, numbers: np.ndarray | None = None) -> tuple[Any, ...]:
        """What `operator.run` takes after the result, if no post-op has an array. See `table_of` for the `numbers`."""
        return src, _NO_OTHERS, None, numbers, self.operands, self.extras

    def run(
        self,
        out: Any,
        sources: Sequence[Any],
        size: Sequence[int],
        numbers: np.ndarray | None = None,
        arrays: Sequence[Any] = (),
        slots: np.ndarray | None = None,
    ) -> Any:
        """The result, or None. `arrays` are those of the post-ops."""
        operator, layout, dtype, order, shape_from, singles, operands, extras, least_channels = self
        src, others = sources[0], _NO_OTHERS if slots is None else [*sources[1:]]
        if singles and any(src.shape[axis] != 1 for axis in singles):
            return None
        if least_channels and layout.channel_count(src.shape) < least_channels:
            return None
        if arrays:
            given = iter(arrays)
            operands = [next(given) if each is None else each for each in operands]
        shape = shape_from((*src.shape, *map(int, size), len(sources), 1))
        return direct.call(operator, out, shape, dtype, order, src, others, slots, numbers, operands, extras)


def table_of(numbers: Sequence[Sequence[float]]) -> np.ndarray | None:
    """A `Method`'s numbers as the driver takes them. Leave them out if all are 0."""
    return (
        np.array([[(*own, *NO_NUMBERS)[:NUMBERS] for own in numbers]], np.float64) if any(map(any, numbers)) else None
    )


def _bound(post_ops: Sequence[PostOp], layout: Layout, dtype: DType, work: DType) -> tuple[tuple[Step, ...], list[Any]]:
    """For the smallest result that the constants allow. The driver checks them against the real one."""
    channels = max([each.shape[0] for op in post_ops if op.name == "normalize" for each in op.operands], default=1)
    constants = [each for op in post_ops if op.name != "normalize" for each in op.operands if type(each) is Constant]
    shape = np.broadcast_shapes(layout.shape(1, channels, (1,) * len(layout.spatial)), *[x.shape for x in constants])
    stand_ins = [
        op._replace(operands=tuple([x if type(x) is Constant else np.zeros((), x) for x in op.operands]))
        for op in post_ops
    ]
    chain = Chain(Reader(), stand_ins, shape, layout, channels, dtype)
    if chain.reads_out or len(shape) != layout.rank:
        raise ValueError("it needs the result")
    target = view_of_numpy(np.broadcast_to(np.zeros((), dtype), shape))
    try:
        next(chain.bind(lambda view, order=None, fits=None: view, target, layout, work))
    except StopIteration as end:
        steps, memory = end.value
        return steps, [None if type(each) is View else each.transpose(np.argsort(layout.order)) for each in memory]
    raise TypeError("an operand needs converting")


def _resizer(
    rules: tuple[Rule, ...],
    transposed: bool,
    layouts: tuple[Layout, Layout],
    types: tuple[DType, DType],
    post_ops: Sequence[PostOp] = (),
    weighing: Weighing | None = None,
    fill: float = 0,
) -> Resizer:
    from xkern.cpu.resample import operators

    (of, to), (source, result) = layouts, types
    copies = not transposed and all(rule.picks for rule in rules) and source == result and not post_ops
    if of.block_size or to.block_size or len(to.spatial) != len(rules) or not (copies or {*types} <= {*plans.TYPES}):
        raise ValueError("it is to be described")
    work = dtypes.float32 if copies else dtypes.float64 if any(r.wide for r in rules) else dtypes.arithmetic(*types)
    steps, operands = _bound(post_ops, to, result, work) if post_ops else ((), [])
    recipe = operators.Recipe(
        rules=rules,
        transposed=transposed,
        source=dtypes.unsigned(source.itemsize) if copies else source,
        result=dtypes.unsigned(result.itemsize) if copies else result,
        work=work,
        copies=copies,
        source_axes=of.axes,
        result_axes=to.axes,
        formulas=tuple([step.formula for step in steps]),
        operand_types=tuple([operand.dtype for step in steps for operand in step.operands]),
        weighing=operators.kind_of_weighing(None if copies else weighing),
        is_work_settled=False,
    )
    after_size, channel = of.rank + len(rules), max(of.axes.block, of.axes.lane)
    places = to.shape(after_size if of.batch is None else of.batch, channel, tuple(range(of.rank, after_size)))
    return Resizer(
        operator=operators.operator(recipe),
        layout=of,
        dtype=result,
        order=None if to.order == tuple(range(to.rank)) else to.order,
        shape_from=itemgetter(*places) if to.rank > 1 else itemgetter(slice(of.rank, after_size)),
        singles=tuple([axis for axis in range(of.rank) if axis not in (*places, *of.spatial)]),
        operands=operands,
        extras=operators.extras(work, steps, weighing, plans.saturated(fill, result).tobytes()),
        least_channels=2 if weighing and weighing.alpha else 0,
    )


@direct.cached
def resizer_by_rule(
    rule: Rule,
    transposed: bool,
    dtype: Any,
    layout: Layout,
    out_dtype: Any = None,
    post_ops: tuple[PostOp, ...] = (),
    fill: float = 0,
) -> Resizer:
    """For adapters. The result has the source's layout, which says how that is stored. It may raise a refusal."""
    types = direct.dtype_of(dtype), direct.dtype_of(dtype) if out_dtype is None else dtypes.parse("dtype", out_dtype)
    return _resizer((rule,) * len(layout.spatial), transposed, (layout, layout), types, post_ops, None, fill)


@direct.cached
def _layout(name: Any, rank: int, spatial_rank: int | None) -> Layout:
    if spatial_rank is None:  # one number stands for every axis
        spatial_rank = 1 if name is None and rank == 1 else len(layouts.parse("layout", name).spatial)
    return layouts.resolve(name, "src", (1,) * rank, spatial_rank)


@direct.cached
def _own_resizer(
    dtype: Any,
    given_dtype: Any,
    shape: tuple[int, int | None] | Layout,
    kind: str,
    has_box: bool,
    post_ops: tuple[PostOp, ...],
    nodata_text: str | None,
    *options: Any,
) -> Resizer:
    """`shape` is the source's rank and its spatial one, or its layout. As text, a `nodata` of -0 differs from 0."""
    settings = plans.Settings(*options)
    of = to = shape if isinstance(shape, Layout) else _layout(settings.layout, *shape)
    if settings.out_layout is not None:
        to = layouts.parse("out_layout", settings.out_layout)
    elif kind == "many":
        to = layouts.parse("layout", "N" + of.name)
    if settings.channels is not None or (kind == "many" and (of.batch is not None or to.batch is None)):
        raise ValueError("it is to be described")
    source = result = direct.dtype_of(dtype)
    if settings.out_dtype is not None or given_dtype is not None:
        result = direct.dtype_of(given_dtype) if settings.out_dtype is None else dtypes.parse("", settings.out_dtype)
    filtering = plans.filtering_of(settings, len(of.spatial), has_box)
    weighing = weighing_of(
        *settings[-3:],
        implies_alpha=False,
        interpolations=filtering.interpolations,
        channels=2,
        source=source,
        result=result,
    )
    return _resizer(filtering.rules, kind == "gradient", (of, to), (source, result), post_ops, weighing)


def _split(post_ops: Any) -> tuple[tuple[PostOp, ...], list[Any]]:
    """The post-ops with a dtype for each array, and those arrays."""
    kept, arrays = [], []
    if type(post_ops) not in (list, tuple):
        raise TypeError("it is to be described")
    for op in post_ops:
        own = [each for each in op.operands if type(each) is not Constant]
        if type(op) is not PostOp or any(len(x[1]) > _MOST_CONSTANT_BYTES for x in op.operands if type(x) is Constant):
            raise ValueError("it is to be described")
        if own:
            op = op._replace(
                operands=tuple([x if type(x) is Constant else direct.dtype_of(x.dtype) for x in op.operands])
            )
            arrays += own
        kept.append(op)
    return tuple(kept), arrays


def _find(out: Any, src: Any, shape: Any, kind: str, has_box: bool, post_ops: Any, settings: plans.Settings) -> Resizer:
    options = (*settings[:7], None, *settings[8:]) if has_box else settings
    nodata = None if settings.nodata is None else repr(settings.nodata)
    return _own_resizer(src.dtype, None if out is None else out.dtype, shape, kind, has_box, post_ops, nodata, *options)


def _is_size(size: Sequence[Any]) -> bool:
    return _INTEGERS.issuperset(map(type, size))


def _cropped(src: Any, layout: Layout, box: Any) -> tuple[Any, list[tuple[float, ...]]]:
    """And the rules' numbers."""
    crops = crops_of("box", box, layout.spatial_size(src.shape))
    cuts = [slice(None)] * layout.spatial[0] + [slice(crop.start, crop.stop) for crop in crops]
    return src[tuple(cuts)], [crop.numbers for crop in crops]


def _as_stored(src: Any, layout: Layout) -> Layout | None:
    """Unless that is the layout itself."""
    stored = layout.as_stored(view_of("src", src)) if type(src) is np.ndarray or kind_of(src) is TORCH else layout
    return None if stored == layout else stored


def resample(
    out: Any, src: Any, size: Any, scale: Any, settings: plans.Settings, post_ops: Any, window: None, kind: str = ""
) -> Any:
    given, has_box = size if scale is None else scale, settings.box is not None
    if (size is None) == (scale is None) or (has_box and (kind or scale is not None)):
        return None
    if type(src) is not np.ndarray and kind_of(src) is not TORCH:  # a store's slices may have another dtype than it
        return None
    is_per_axis = isinstance(given, tuple | list)
    post_ops, arrays = ((), ()) if type(post_ops) is tuple and not post_ops else _split(post_ops)
    resizer = _find(out, src, (src.ndim, len(given) if is_per_axis else None), kind, has_box, post_ops, settings)
    layout, numbers = resizer.layout, None
    size = given if is_per_axis else (given,) * len(layout.spatial)
    if scale is not None:
        if not all(type(factor) in (int, float) and factor > 0 for factor in size):
            return None
        size = [max(1, math.floor(src.shape[axis] * float(by))) for axis, by in zip(layout.spatial, size, strict=True)]
    if not _is_size(size) or (settings.layout is None and src.shape[-1] <= plans.MOST_COLOURS < size[-1]):
        return None  # which may deserve a warning
    if has_box:
        src, own = _cropped(src, layout, settings.box)
        numbers = table_of(own)
    result = resizer.run(out, (src,), size, numbers, arrays)
    if result is None and (stored := _as_stored(src, layout)):
        return _find(out, src, stored, kind, has_box, post_ops, settings).run(out, (src,), size, numbers, arrays)
    return result


def resample_backward(out: Any, grad_out: Any, src_size: Any, settings: plans.Settings) -> Any:
    return resample(out, grad_out, src_size, None, settings, (), None, "gradient")


def resample_many(
    out: Any, images: Any, size: Any, boxes: Any, index: Any, settings: plans.Settings, post_ops: Any
) -> Any:
    if type(images) not in (list, tuple) or any(type(image) is not np.ndarray for image in images):
        return None
    first, is_per_axis, (post_ops, arrays) = images[0], isinstance(size, tuple | list), _split(post_ops)
    shape = first.ndim, len(size) if is_per_axis else None
    resizer = _find(out, first, shape, "many", boxes is not None, post_ops, settings)
    layout = resizer.layout
    size = size if is_per_axis else (size,) * len(layout.spatial)
    if not _is_size(size):
        return None
    results = many.result_count(boxes, index, len(images))
    check_fits((results, layout.channel_count(first.shape), *map(int, size)), resizer.dtype, CPU)
    chosen, boxes = many.choices(boxes, index, len(images))
    channel = max(layout.axes.block, layout.axes.lane)
    kinds = {(image.dtype, image.ndim, image.shape[channel] if channel >= 0 else 1) for image in images}
    if len(kinds) > 1:
        return None
    sources, numbers = [images[i] for i in chosen], None
    if any(box is not None for box in boxes):
        cut = [_cropped(image, layout, box) for image, box in zip(sources, boxes, strict=True)]
        sources, numbers = [image for image, _ in cut], np.array([own for _, own in cut], np.float64)
    return resizer.run(out, sources, size, numbers, arrays, np.arange(len(sources), dtype=np.int64))


def resample_by_rule(out: Any, x: Any, size: Any, method: Method, layout: Any, out_dtype: Any, post_ops: Any) -> Any:
    rule, numbers, fill, transposed = method
    if not _is_size(size) or (numbers and len(numbers) != len(size)):
        return None
    (post_ops, arrays), table = _split(post_ops), table_of(numbers)
    layout, dtype = _layout(layout, x.ndim, len(size)), out_dtype if out is None or out_dtype is not None else out.dtype
    result = resizer_by_rule(rule, transposed, x.dtype, layout, dtype, post_ops, fill).run(
        out, (x,), size, table, arrays
    )
    if result is None and (stored := _as_stored(x, layout)):
        resizer = resizer_by_rule(rule, transposed, x.dtype, stored, dtype, post_ops, fill)
        return resizer.run(out, (x,), size, table, arrays)
    return result
