"""The primitives of a user's formula: its results, their sums and their means."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import Result
from xkern.core.dtypes import DType, float64, int64, is_float, uint64
from xkern.core.hints import Integers
from xkern.formulas.expression import Expression, parse
from xkern.formulas.promotion import ArgumentType, Rules, Stepped, default_float, float_type, with_types
from xkern.formulas.typed import Typed, typed
from xkern.ops.binding import HugeInt
from xkern.ops.formula import Formula, Sizes, argument_types, broadcast_shapes, rules_for
from xkern.ops.primitive import Inputs, Numbers, Shape, Types
from xkern.ops.sums import Summing
from xkern.plans.sums import Finish, without


class Options(NamedTuple):
    formula: str  # an expression's text
    out_dtype: object = None
    default_float: str = ""  # the name of torch's default dtype, for torch's rules in place of NumPy's
    no_axes: int = 0  # under those, a bit for each argument that counts as having no axes although it has some
    outs: tuple[DType, ...] = ()  # the dtypes of a tuple `out`


def stepped(options: Options, arguments: tuple[ArgumentType, ...], rules: Rules, outs: Sequence[DType] = ()) -> Stepped:
    """Returns a call's formula with its types. An `out` of floats does what an `out_dtype` does."""
    expression, results = parse(options.formula), None
    wanted: tuple[DType, ...] = ()  # the result types that the caller chose, which may widen the float steps
    if options.out_dtype is not None:
        results = wanted = (dtypes.parse("out_dtype", options.out_dtype),) * len(expression.results)
    elif len(outs) == len(expression.results):
        pairs = list(zip(outs, with_types(expression, arguments, rules).results, strict=True))
        results = tuple([out if is_float(out) and own != dtypes.bool_ else own for out, own in pairs])
        wanted = tuple([out for out, own in pairs if out != own])
    return with_types(expression, arguments, rules, results, dtypes.arithmetic(*wanted))


def _stepped_call(options: Options, types: Types, outs: Sequence[DType]) -> tuple[tuple[ArgumentType, ...], Stepped]:
    """Returns the types of a call's arguments, and its formula."""
    rules, arguments = rules_for(options.default_float, options.no_axes, types), argument_types(types)
    found = stepped(options, arguments, rules, outs)
    if HugeInt in types.scalars.values() and any(map(float_type, found.expression.nodes)):
        arguments = argument_types(types, huge=float)  # beside floats, an integer of more than 64 bits is one too
        found = stepped(options, arguments, rules, outs)
    return arguments, found


class Fuse(Formula[Options]):
    name = "fuse"
    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        arguments, found = _stepped_call(options, types, options.outs if types.out is None else (types.out,))
        super().__init__(found.expression.names, types, typed(found.expression, arguments, found.results))

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return parse(options.formula).names


class Along(NamedTuple):
    axis: int | Integers | None = None
    keepdims: bool = False


def summed_axes(name: str, given: object, rank: int) -> Sequence[int]:
    """As in NumPy and torch, an array of no axes takes 0 and -1."""
    if given is None:
        return range(rank)
    listed = checks.integers(name, given) if checks.is_sequence(given) else (checks.integer(name, given),)
    limit = max(rank, 1)
    if not all(-limit <= each < limit for each in listed):
        raise ValueError(f"{name} must be from {-limit} to {limit - 1} for {rank} axes, got {checks.shown(given)}")
    if len(axes := {each % limit for each in listed}) < len(listed):
        raise ValueError(f"{name} must not repeat an axis, got {checks.shown(given)}")
    return sorted(axes)[:rank]


class FuseSum(Summing[Options]):
    name = "fuse.sum"
    options_type = Options
    numbers_type = Along
    gives_whole = divides = False

    def __init__(self, options: Options, types: Types) -> None:
        count, outs = len(parse(options.formula).results), options.outs if types.out is None else (types.out,)
        wanted: Sequence[DType | None] = [x if is_float(x) else None for x in outs] if len(outs) == count else []
        if options.out_dtype is not None:
            wanted = [dtype := dtypes.parse("out_dtype", options.out_dtype)] * count
            if not is_float(dtype):  # it is the sum that is rounded, and not each term
                options, outs = options._replace(out_dtype=None), ()
        self._types, (expression, terms) = _stepped_call(options, types, outs)
        self._words = ("dim", "keepdim") if options.default_float else Along._fields
        rules, finishes = rules_for(options.default_float, 0, types), []
        for index, term, result in zip(expression.results, terms, wanted or [None] * count, strict=True):
            computed = self._types[index] if index < len(self._types) else float_type(expression.nodes[index])
            if is_float(term):
                own, work = term, dtypes.arithmetic(term, computed if isinstance(computed, np.dtype) else term)
            elif self.divides:
                own, work = default_float(rules), float64
            else:
                own = work = uint64 if term == uint64 or (term.kind == "u" and not options.default_float) else int64
            finishes.append(Finish(work, own if result is None else result, self.divides))
        super().__init__(expression, types, finishes, has_out=bool(options.outs))

    def _typed(self, expression: Expression, positions: Shape, results: tuple[DType, ...]) -> Typed:
        return typed(expression, tuple([self._types[i] for i in positions]), results)

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], Sizes]:
        shapes, (axis_name, keep_name) = self._shapes(inputs), self._words
        shape = broadcast_shapes(self._names, shapes)
        axes = summed_axes(axis_name, numbers[0], len(shape))
        result = kept = without(shape, axes)
        if not checks.flag(keep_name, numbers[1]):
            result = tuple([length for axis, length in enumerate(shape) if axis not in axes])
        return [(result, x.result, None) for x in self._finishes], Sizes(shape, shapes, (kept,) * len(self._finishes))

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return parse(options.formula).names


class FuseMean(FuseSum):
    name = "fuse.mean"
    divides = True
