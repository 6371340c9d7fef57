"""Post-ops as the user gives them, and their checks against the result of a call."""

import functools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import checks, dtypes, keys
from xkern.core.arrays import NUMPY, temporary
from xkern.core.dtypes import DType, float64
from xkern.core.layouts import Layout
from xkern.core.view import Operand, View
from xkern.formulas import post
from xkern.formulas.convert import widen
from xkern.formulas.expression import parse
from xkern.formulas.graph import Graph, record
from xkern.formulas.masking import off_nodata
from xkern.plans import post_formula
from xkern.plans.backend import Fetch, Operation
from xkern.plans.masking import neighbours
from xkern.plans.operations import Elementwise
from xkern.plans.resample_operations import Array, Step

MOST_POST_OPS = 32
_ROLES = ("operand", "condition")
_MOST_KEPT_BYTES = 8 << 10  # of a constant that a cache may keep


class Constant(NamedTuple):
    """An operand given as a number or a list. It has no place, and so goes with arrays on any device."""

    shape: tuple[int, ...]
    float64_bytes: bytes

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.float64_bytes).reshape(self.shape)


class PostOp(NamedTuple):
    """What the functions of `xkern.post` return. An operand is a `Constant`, or else the user's array."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operands: tuple[Any, ...] = ()
    formula: str = ""  # a user's, as the text of its expression
    number_types: tuple[type | None, ...] = ()  # of each of that formula's operands that is a number
    remake: Callable[[], "PostOp"] | None = None  # for each call, if it depends on something that may change


@keys.Frozen.register
class PostOps(tuple[PostOp, ...]):
    """A call's post-ops as an option, in which None stands for each operand that is an array."""

    __slots__ = ()


NO_POST_OPS = PostOps()


def separate(function: str, post_ops: object) -> tuple[Sequence[PostOp], Sequence[object]]:
    """Divides the `post_ops` argument of a function into an option, and the arrays that follow its other inputs.

    With a large constant the option is a list, which no cache keeps.
    """
    if type(post_ops) is tuple and not post_ops:
        return NO_POST_OPS, ()
    if isinstance(post_ops, PostOp) or not isinstance(post_ops, (list, tuple)):
        raise TypeError(f"{function}: post_ops must be a list or tuple of post-ops, got a {type(post_ops).__name__}")
    if len(post_ops) > MOST_POST_OPS:
        raise ValueError(f"{function}: post_ops must hold at most {MOST_POST_OPS} post-ops, got {len(post_ops)}")
    arrays: list[object] = []
    ops, is_small = [], True
    for index, op in enumerate(post_ops):
        if not isinstance(op, PostOp):
            given = checks.shown(op)
            raise TypeError(f"{function}: post_ops[{index}] must come from a function of xkern.post, got {given}")
        count, op = len(arrays), op if op.remake is None else op.remake()
        for operand in op.operands:
            if type(operand) is Constant:
                is_small = is_small and len(operand.float64_bytes) <= _MOST_KEPT_BYTES
            else:
                arrays.append(operand)
        if len(arrays) > count:
            op = op._replace(operands=tuple([each if type(each) is Constant else None for each in op.operands]))
        ops.append(op)
    return PostOps(ops) if is_small else ops, arrays


def _operands(post_ops: Sequence[PostOp]) -> Iterator[tuple[str, Constant | None]]:
    """Yields each operand with what messages call it."""
    for index, op in enumerate(post_ops):
        roles = [f"argument {each!r}" for each in parse(op.formula).names[1:]] if op.formula else _ROLES
        yield from ((f"the {role} of post_ops[{index}]", each) for role, each in zip(roles, op.operands, strict=False))


def array_names(post_ops: Sequence[PostOp]) -> list[str]:
    return [name for name, operand in _operands(post_ops) if operand is None]


def as_operand(name: str, given: Any) -> Any:
    if isinstance(given, list | tuple):
        values = NUMPY.view(name, given).owner.astype(float64)
    elif isinstance(given, int | float | complex | str | np.generic | None):
        values = np.array(checks.real(name, given, finite=False))
    else:
        return given
    return Constant(values.shape, values.tobytes())


def as_statistic(name: str, given: Any) -> Constant:
    """Returns one finite number, or one for each channel.

    An array is read now, so that the post-op suits any device.
    """
    constant = as_operand(name, given.tolist() if hasattr(given, "tolist") else given)
    if not isinstance(constant, Constant):
        raise TypeError(f"{name} must be a number or a sequence of numbers, got {checks.shown(given)}")
    values = constant.values
    if not values.size or values.size != max(values.shape, default=1) or not np.isfinite(values).all():
        raise ValueError(f"{name} must be one finite number, or one for each channel, got {checks.shown(given)}")
    return Constant((values.size,), constant.float64_bytes)


def _placed(op: PostOp, layout: Layout) -> PostOp:
    """Returns the post-op with operands that broadcast against a result in `layout`. Only `normalize` has to change."""
    if op.name != "normalize":
        return op

    def along_channels(given: Constant, padding: float) -> Constant:
        (count,) = given.shape
        if count == 1 or not layout.has_channels:  # the second is refused with the first call's sizes
            return Constant((), given.float64_bytes[:8])
        shape = layout.shape(1, count, (1,) * len(layout.spatial))
        return Constant(shape, given.float64_bytes + np.full(math.prod(shape) - count, padding).tobytes())

    mean, std = op.operands
    return PostOp("standardize", operands=(along_channels(mean, 0.0), along_channels(std, 1.0)))


def _table(constant: Constant, work: DType, layout: Layout) -> View:
    """Returns a constant with the result's rank, whose axes lie as the layout's do. Its owner is a dense table."""
    shape = (1,) * (layout.rank - len(constant.shape)) + constant.shape
    with np.errstate(over="ignore"):
        table = constant.values.reshape(shape).transpose(layout.order).astype(work, order="C")
    return NUMPY.view("", table).transpose([layout.order.index(axis) for axis in range(layout.rank)])


class BoundPostOps:
    """The post-ops for a result of some layout and dtype. `array_types` are those of the operands that are arrays."""

    def __init__(self, post_ops: Sequence[PostOp], array_types: Sequence[DType], layout: Layout, dtype: DType) -> None:
        self._layout, self._array_names = layout, array_names(post_ops)
        self._statistics: list[tuple[str, int]] = []  # the name and length of each that is given for each channel
        for index, op in enumerate(post_ops):
            if op.name == "normalize":
                if not dtypes.is_float(dtype):
                    raise ValueError(
                        f"post_ops[{index}] normalizes, which needs a float result, got {dtype}; pass out_dtype="
                    )
                pairs = zip(("mean", "std"), op.operands, strict=True)
                self._statistics += [(name, each.shape[0]) for name, each in pairs if each.shape != (1,)]
        if (count := sum(len(op.operands) for op in post_ops)) > len(_ROLES) * MOST_POST_OPS:
            raise ValueError(f"post_ops must have at most {len(_ROLES) * MOST_POST_OPS} operands in all, got {count}")
        others = [op._replace(operands=()) if op.name == "normalize" else op for op in post_ops]
        self._constant_shapes = [(name, each.shape) for name, each in _operands(others) if each and each.shape]
        self.ops = [_placed(op, layout) for op in post_ops]
        remaining = iter(array_types)
        # For each post-op, its constants and the types of its arrays.
        self._operands = [[each or next(remaining) for each in op.operands] for op in self.ops]
        self.reads_out = any(op.name == "sum" for op in self.ops)
        self.is_one_step = not self.reads_out and dtypes.bool_ not in array_types  # so that a driver can do it all
        self._avoided: np.generic | None = None

    def avoid(self, nodata: np.generic) -> None:
        """Adds a last step, which moves a value that would be rounded to this element of the result."""
        self._avoided = None if math.isnan(nodata.item()) else nodata

    def check(self, shape: tuple[int, ...], channels: int, arrays: Sequence[Operand]) -> None:
        """Checks the operands against a result's size."""
        for name, length in self._statistics:
            if length != channels:
                raise ValueError(
                    f"the {name} of normalize must be one number, or one for each of {channels} channels, got {length}"
                )
        for name, given in self._constant_shapes:
            _check_broadcast(name, given, shape, self._layout)
        for position, array in enumerate(arrays):
            _check_broadcast(self._array_names[position], array.shape, shape, self._layout)

    def steps(self, work: DType) -> tuple[Step, ...]:
        steps = []
        for op, operands in zip(self.ops, self._operands, strict=True):
            if op.formula:
                pairs = zip(operands, op.number_types, strict=True)
                types = [kind or work if isinstance(each, Constant) else each for each, kind in pairs]
                graph = post_formula.graph(op.formula, work, tuple(types))
            else:
                graph = post.graph(op.name, work)
            # Adding 0 turns a tiny negative number, which rounds to -0, into the 0 that it equals.
            alpha, beta = (float(dtypes.rounded(scalar, work)) + 0.0 for scalar in (op.alpha, op.beta))
            steps.append(Step(graph, alpha, beta))
        if self._avoided is not None:
            steps.append(Step(_avoiding_graph(work), *neighbours(self._avoided, work)))
        return tuple(steps)

    def for_driver(self, work: DType, layout: Layout) -> tuple[list[DType], list[View | None]]:
        """Returns the type of each operand, and the table of each that is a constant."""
        operands = [each for own in self._operands for each in own]
        types = [work if isinstance(each, Constant) else each for each in operands]
        return types, [_table(each, work, layout) if isinstance(each, Constant) else None for each in operands]

    def bind(
        self, fetch: Fetch, target: View, layout: Layout, work: DType, arrays: Sequence[View]
    ) -> Generator[Operation, None, tuple[tuple[Step, ...], list[Operand]]]:
        """Yields what prepares the operands. Returns the steps, and the memory of all their operands in order."""
        memory: list[Operand] = []
        steps, remaining = list(self.steps(work)), iter(arrays)
        for number, op in enumerate(self.ops):
            views = [target] if op.name == "sum" else []
            memory += views
            for constant in op.operands:
                if constant is None:
                    views.append((yield from _fetched(fetch, next(remaining), target, layout)))
                else:
                    views.append(_table(constant, work, layout))
                memory.append(views[-1] if constant is None else views[-1].owner)
            operands = tuple([Array.of(view.broadcast_to(target.shape), layout) for view in views])
            steps[number] = steps[number]._replace(operands=operands)
        return tuple(steps), memory


def with_arrays(tables: list[Any], arrays: Iterable[object]) -> list[object]:
    """Returns a driver's operands: the `tables` of the constants, with an array in the place of each None."""
    remaining = iter(arrays)
    return [next(remaining) if each is None else each for each in tables]


@functools.cache
def _avoiding_graph(work: DType) -> Graph:
    return record(off_nodata, work, work, work)


def _fetched(fetch: Fetch, operand: View, target: View, layout: Layout) -> Generator[Operation, None, View]:
    """Returns an operand with the result's rank, and with the fastest of the result's axes consecutive or repeated."""
    fastest = layout.lanes if layout.lanes is not None and target.shape[layout.lanes] > 1 else layout.spatial[-1]
    view = operand.broadcast_to((1,) * (layout.rank - operand.ndim) + operand.shape).unbroadcast()
    if view.dtype != dtypes.bool_:
        return fetch(view, layout.order, lambda each: each.shape[fastest] == 1 or each.strides[fastest] == 1)
    numbers = temporary(view.shape, dtypes.uint8, target.place, layout.order)  # kernels take the byte for the number
    to_number = record(lambda x: widen(x, dtypes.bool_, dtypes.uint8), dtypes.uint8)
    yield Elementwise(to_number, (numbers,), (view.retype(dtypes.uint8),))
    return numbers


def _check_broadcast(name: str, given: tuple[int, ...], shape: tuple[int, ...], layout: Layout) -> None:
    padded = (1,) * (len(shape) - len(given)) + given
    if len(given) > len(shape) or any([size not in (1, full) for size, full in zip(padded, shape, strict=True)]):
        raise ValueError(f"{name} must broadcast to the result's shape {checks.shown(shape)}, got shape {given}")
    if layout.block_size:
        own, whole = layout.sizes(padded), layout.sizes(shape)
        if (own.block, own.lane) not in ((1, 1), (whole.block, whole.lane)):
            raise ValueError(
                f"{name} must have both channel axes of layout {layout.name!r} full or both 1, "
                f"got shape {given} for a result of shape {checks.shown(shape)}"
            )
