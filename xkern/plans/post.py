"""Post-ops as the user gives them, and their checks against the result of a call."""

import functools
import math
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from xkern.core import dtypes, options
from xkern.core.arrays import NUMPY, temporary
from xkern.core.dtypes import DType, float64
from xkern.core.layouts import Layout
from xkern.core.view import View
from xkern.formulas import post
from xkern.formulas.convert import widen
from xkern.formulas.expression import parse
from xkern.formulas.graph import Graph, record
from xkern.formulas.typed import typed
from xkern.formulas.value import Value
from xkern.plans.backend import Operation
from xkern.plans.description import Fetch, Reader, any_strides
from xkern.plans.operations import Elementwise
from xkern.plans.resample_operations import Array, Step

MOST_POST_OPS = 32
_ROLES = ("operand", "condition")


class Constant(NamedTuple):
    """An operand given as a number or a list. It has no place, and so goes with arrays on any device."""

    shape: tuple[int, ...]
    float64_bytes: bytes

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.float64_bytes).reshape(self.shape)


class PostOp(NamedTuple):
    """What the functions of `xkern.post` return. An operand is a `Constant` or the user's array."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0
    operands: tuple[Any, ...] = ()
    formula: str = ""  # a user's, as the text of its expression


def as_operand(name: str, given: Any) -> Any:
    if isinstance(given, list | tuple):
        values = NUMPY.view(name, given).owner.astype(float64)
    elif isinstance(given, int | float | complex | str | np.generic | None):
        values = np.array(options.real(name, given, finite=False))
    else:
        return given
    return Constant(values.shape, values.tobytes())


def as_statistic(name: str, given: Any) -> Constant:
    """One finite number, or one for each channel. An array is read now, so that the post-op suits any device."""
    constant = as_operand(name, given.tolist() if hasattr(given, "tolist") else given)
    if not isinstance(constant, Constant):
        raise TypeError(f"{name} must be a number or a sequence of numbers, got {options.shown(given)}")
    values = constant.values
    if not values.size or values.size != max(values.shape, default=1) or not np.isfinite(values).all():
        raise ValueError(f"{name} must be one finite number, or one for each channel, got {options.shown(given)}")
    return Constant((values.size,), constant.float64_bytes)


def placed(op: PostOp, layout: Layout, channels: int) -> PostOp:
    """The post-op with operands that broadcast against a result in `layout`. Only `normalize` has to change."""
    if op.name != "normalize":
        return op

    def along_channels(name: str, given: Constant, padding: float) -> Constant:
        if given.shape == (1,):
            return Constant((), given.float64_bytes)
        if given.shape != (channels,):
            raise ValueError(
                f"the {name} of normalize must be one number, or one for each of {channels} channels, "
                f"got {given.shape[0]}"
            )
        shape = layout.shape(1, given.shape[0], (1,) * len(layout.spatial))
        return Constant(shape, given.float64_bytes + np.full(math.prod(shape) - given.shape[0], padding).tobytes())

    mean, std = op.operands
    return PostOp("standardize", operands=(along_channels("mean", mean, 0.0), along_channels("std", std, 1.0)))


def _table(constant: Constant, work: DType, shape: tuple[int, ...], order: tuple[int, ...]) -> View:
    """A constant whose axes lie in `order`. Its owner is a dense table."""
    with np.errstate(over="ignore"):
        table = constant.values.reshape(shape).transpose(order).astype(work, order="C")
    return NUMPY.view("", table).transpose([order.index(axis) for axis in range(len(order))])


class Chain:
    """The post-ops of one call, checked against its result."""

    def __init__(
        self, read: Reader, post_ops: Any, shape: tuple[int, ...], layout: Layout, channels: int, dtype: DType
    ) -> None:
        if isinstance(post_ops, PostOp) or not isinstance(post_ops, list | tuple):
            raise TypeError(f"post_ops must be a list or tuple of post-ops, got a {type(post_ops).__name__}")
        if len(post_ops) > MOST_POST_OPS:
            raise ValueError(f"post_ops must hold at most {MOST_POST_OPS} post-ops, got {len(post_ops)}")
        self.ops: list[PostOp] = []
        for index, op in enumerate(post_ops):
            if not isinstance(op, PostOp):
                raise TypeError(f"post_ops[{index}] must come from a function of xkern.post, got {options.shown(op)}")
            if op.name == "normalize" and not dtypes.is_float(dtype):
                raise ValueError(
                    f"post_ops[{index}] normalizes, which needs a float result, got {dtype}; pass out_dtype="
                )
            op, operands = placed(op, layout, channels), []
            roles = [f"argument {each!r}" for each in parse(op.formula).names[1:]] if op.formula else _ROLES
            for role, given in zip(roles, op.operands, strict=False):
                name = f"the {role} of post_ops[{index}]"
                operands.append(given if isinstance(given, Constant) else read(name, given))
                _check_broadcast(name, operands[-1].shape, shape, layout)
            self.ops.append(op._replace(operands=tuple(operands)))
        if (count := sum(len(op.operands) for op in self.ops)) > len(_ROLES) * MOST_POST_OPS:
            raise ValueError(f"post_ops must have at most {len(_ROLES) * MOST_POST_OPS} operands in all, got {count}")
        self.reads_out = any(op.name == "sum" for op in self.ops)

    def bind(
        self, fetch: Fetch, target: View, layout: Layout, work: DType
    ) -> Generator[Operation, None, tuple[tuple[Step, ...], list[View | np.ndarray]]]:
        """Yields what prepares the operands. Returns the plan's steps, and the memory of all operands in order."""
        steps, memory = [], []
        for op in self.ops:
            arrays = []
            for given in (target,) if op.name == "sum" else op.operands:
                view = given if given is target else (yield from _operand(fetch, given, target, layout, work))
                memory.append(view.owner if isinstance(given, Constant) else view)
                arrays.append(Array.of(view.broadcast_to(target.shape), layout))
            # Adding 0 turns a tiny negative number, which rounds to -0, into the 0 that it equals.
            alpha, beta = (float(dtypes.rounded(scalar, work)) + 0.0 for scalar in (op.alpha, op.beta))
            steps.append(Step(_graph(op, work), alpha, beta, tuple(arrays)))
        return tuple(steps), memory


def _graph(op: PostOp, work: DType) -> Graph:
    if not op.formula:
        return post.graph(op.name, work)
    is_bool = [isinstance(each, View) and each.dtype == dtypes.bool_ for each in op.operands]
    return _users_graph(op.formula, (work, *[dtypes.bool_ if each else work for each in is_bool]))


@functools.lru_cache(maxsize=256)
def _users_graph(formula: str, types: tuple[DType, ...]) -> Graph:
    """As for any post-op, its operands arrive in the working type, bools too."""
    work = types[0]
    graph = typed(parse(formula), types, work, (work,)).graph

    def evaluate(v: Value, alpha: Value, beta: Value, *operands: Value) -> list[Value]:
        return graph(*[x.astype(dtype) for x, dtype in zip((v, *operands), graph.inputs, strict=True)])

    return record(evaluate, *[work] * (len(types) + 2))


def _operand(
    fetch: Fetch, operand: Constant | View, target: View, layout: Layout, work: DType
) -> Generator[Operation, None, View]:
    """With the result's rank, and with the fastest of the result's axes consecutive or repeated."""
    shape = (1,) * (layout.rank - len(operand.shape)) + operand.shape
    if isinstance(operand, Constant):
        return _table(operand, work, shape, layout.order)
    fastest = layout.lanes if layout.lanes is not None and target.shape[layout.lanes] > 1 else layout.spatial[-1]
    view = operand.broadcast_to(shape).unbroadcast()
    if view.dtype != dtypes.bool_:
        return fetch(view, layout.order, lambda each: each.shape[fastest] == 1 or each.strides[fastest] == 1)
    numbers = temporary(view.shape, dtypes.uint8, target.place, layout.order)  # kernels take the byte for the number
    to_number = record(lambda x: widen(x, dtypes.bool_, dtypes.uint8), dtypes.uint8)
    yield Elementwise(to_number, (numbers,), (fetch(view, fits=any_strides).retype(dtypes.uint8),))
    return numbers


def _check_broadcast(name: str, given: tuple[int, ...], shape: tuple[int, ...], layout: Layout) -> None:
    padded = (1,) * (len(shape) - len(given)) + given
    if len(given) > len(shape) or any(size not in (1, full) for size, full in zip(padded, shape, strict=True)):
        raise ValueError(f"{name} must broadcast to the result's shape {options.shown(shape)}, got shape {given}")
    if layout.block_size:
        own, whole = layout.sizes(padded), layout.sizes(shape)
        if (own.block, own.lane) not in ((1, 1), (whole.block, whole.lane)):
            raise ValueError(
                f"{name} must have both channel axes of layout {layout.name!r} full or both 1, "
                f"got shape {given} for a result of shape {options.shown(shape)}"
            )
