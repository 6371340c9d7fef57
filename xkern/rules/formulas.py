"""The derivatives of elementwise formulas: formulas again, whose results are summed over the axes that were broadcast.

One operator evaluates those, and its own derivatives are calls of itself, so they exist to any order.
"""

import abc
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from xkern.core import dtypes
from xkern.core.dtypes import DType
from xkern.formulas import binary, derivatives
from xkern.formulas.expression import Expression, Term, parse, step, trace
from xkern.formulas.promotion import Rules
from xkern.ops import elemwise, sums
from xkern.ops import fused_primitives as fused
from xkern.ops.formula import broadcast_shapes
from xkern.ops.primitive import Numbers, OptionsT, Shape
from xkern.ops.replay import take_by_identity
from xkern.plans.sums import without
from xkern.rules.operators import HOW_TO_DETACH, Array, Arrays, Derivatives, Framework, Kept, Kind, Operator, Results

_IDENTITY = trace(lambda x: x, ["gradient"])


class Evaluation(NamedTuple):
    """A call of a formula, as its derivatives see it."""

    expression: Expression
    work: DType
    shape: tuple[int, ...]  # over which it is evaluated


class _Wanted(NamedTuple):
    shape: Shape
    dtype: DType


class _Backward:
    """How a formula's gradients are found, whatever the shapes. `types` has None for each argument that gets none."""

    def __init__(self, expression: Expression, work: DType, types: tuple[DType | None, ...], may_read: bool) -> None:
        """It reads the result in place of the arguments if it `may_read` it, and that spares it all of those."""
        self._expression, self._work = expression, work
        self.wrt = tuple([i for i, each in enumerate(types) if each is not None])
        self._types = [each for each in types if each is not None]
        self._gradients: dict[tuple[int, ...], tuple[Expression, bool, sums.Options, Shape]] = {}
        self.reads_result = may_read and bool(self._arguments(False)) and not self._arguments(True)
        self.needed = self._arguments(self.reads_result)

    def _arguments(self, reads_result: bool) -> list[int]:
        seeded = tuple(range(len(self._expression.results)))
        gradient = derivatives.gradient(self._expression, seeded, self.wrt, reads_result)
        return [i for i in sums.part(gradient, tuple(range(len(self.wrt))))[1] if i < len(self._expression.names)]

    def _gradient(self, seeded: tuple[int, ...]) -> tuple[Expression, bool, sums.Options, Shape]:
        """Also tells whether some of its results repeat others or its arguments, and returns its `_sums_call`."""
        gradient = derivatives.gradient(self._expression, seeded, self.wrt, self.reads_result)
        repeats = len({*gradient.results}) < len(self.wrt) or min(gradient.results) < len(gradient.names)
        call = _sums_call(gradient, self._work, tuple(enumerate(self._types)))
        return self._gradients.setdefault(seeded, (gradient, repeats, *call))

    def __call__(
        self, framework: Framework, seeded: tuple[int, ...], given: Arrays, shape: Shape, shapes: list[Shape]
    ) -> Arrays:
        """`given` has what `derivatives.gradient` takes, and `shapes` those of the gradients."""
        gradient, repeats, options, positions = self._gradients.get(seeded) or self._gradient(seeded)
        if not repeats:
            return framework.operators[sums.Sums](options, [given[i] for i in positions], (shape, shapes))
        # The operands of a sum share one gradient, which may be the very array that came in.
        keys = list(zip(gradient.results, map(_Wanted, shapes, self._types), strict=True))
        firsts, found = [keys.index(each) for each in keys], {}
        for i, (node, promise) in enumerate(keys):
            own = given[node] if node < len(given) else None
            if isinstance(own, framework.array_types) and own.shape == promise.shape == shape:
                if framework.dtype(own) == promise.dtype:
                    found[i] = own
        missing = {i: keys[i][1] for i in firsts if i not in found}
        found |= _evaluate(framework, Evaluation(gradient, self._work, shape), given, missing)
        return [found[i] for i in firsts]


_backward = functools.lru_cache(maxsize=256)(_Backward)
take_by_identity(_Backward)


class _Formula(Operator[OptionsT]):
    may_read_result = False  # in place of the arguments, for the gradients

    @abc.abstractmethod
    def evaluation(self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results) -> Evaluation: ...

    def keep(
        self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, wanted: Sequence[bool]
    ) -> Kept:
        return self.kept_for(self.evaluation(options, arrays, numbers, result), arrays, result, wanted)

    def kept_for(self, evaluation: Evaluation, arrays: Arrays, result: Results, wanted: Sequence[bool]) -> Kept:
        """Keeps only what the gradients read."""
        framework, types, shapes, numbers = self.framework, [], [], []
        for each, is_wanted in zip(arrays, (*wanted, False)):  # noqa: B905
            types.append(framework.dtype(each) if is_wanted else None)
            numbers.append(None if isinstance(each, framework.array_types) else each)
            if is_wanted:
                shapes.append((*each.shape,))
        backward = _backward(evaluation.expression, evaluation.work, tuple(types), self.may_read_result)
        kept = [i for i in backward.needed if numbers[i] is None]
        saved = [result] if backward.reads_result else [arrays[i] for i in kept]
        return saved, (backward, evaluation.shape, shapes, numbers, kept)

    def gradients(
        self, note: Numbers, saved: Sequence[Array], wanted: Sequence[bool], grads: Derivatives
    ) -> Derivatives:
        backward, shape, shapes, numbers, kept = note
        given, seeded = [*numbers], []
        for position, each in enumerate(grads):
            if each is not None:
                given.append(each)
                seeded.append(position)
        if backward.reads_result:
            given += saved
        for position, array in zip(kept, saved):  # noqa: B905
            given[position] = array
        found: list[Array | None] = [None] * len(numbers)
        gradients = backward(self.framework, tuple(seeded), given, shape, shapes)
        for position, gradient in zip(backward.wrt, gradients):  # noqa: B905
            found[position] = gradient
        return found

    def tangent(
        self, options: OptionsT, arrays: Arrays, numbers: Numbers, result: Results, tangents: Derivatives
    ) -> Results:
        evaluation, results = self.evaluation(options, arrays, numbers, result), result if self.gives_list else [result]
        found = self._tangents(evaluation, arrays, tangents, results, [(*each.shape,) for each in results])
        return found if self.gives_list else found[0]

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: OptionsT, arrays: Arrays, numbers: Numbers
    ) -> Results:
        """A sample of no axes must go on to promote as one."""
        pairs = enumerate(zip(arrays, batched, strict=True))
        no_axes = sum([1 << i for i, (x, is_batched) in pairs if is_batched and x.ndim == 1])
        options = options._replace(no_axes=options.no_axes | no_axes)  # type: ignore[attr-defined]
        return self(options, self._aligned(arrays, batched), numbers)

    def _aligned(self, arguments: Arrays, batched: Sequence[bool], rank: int = 0) -> Arrays:
        """Puts the axis of vmap's samples in front of all the axes that broadcast, which are at least `rank`."""
        rank, pairs = max(rank, self._rank(arguments, batched)), zip(arguments, batched, strict=True)
        return [x[:, *[None] * (rank + 1 - x.ndim)] if is_batched else x for x, is_batched in pairs]

    def _rank(self, arguments: Arrays, batched: Sequence[bool]) -> int:
        """Returns the number of axes of one of vmap's samples."""
        pairs = zip(arguments, batched, strict=True)
        return max(x.ndim - is_batched for x, is_batched in pairs if isinstance(x, self.framework.array_types))

    def _tangents(
        self, evaluation: Evaluation, arrays: Arrays, tangents: Derivatives, results: Arrays, shapes: Sequence[Shape]
    ) -> Derivatives:
        """Returns the tangent of each float result, summed to its entry of `shapes`."""
        moving = {position: each for position, each in enumerate(tangents) if each is not None}
        types = enumerate(map(self.framework.dtype, results))
        wanted = {i: _Wanted(shapes[i], dtype) for i, dtype in types if dtypes.is_float(dtype)}
        derivative = evaluation._replace(expression=derivatives.tangent(evaluation.expression, tuple(moving)))
        found = _evaluate(self.framework, derivative, [*arrays, *moving.values()], wanted)
        return [found.get(i) for i in range(len(results))]


class Sums(_Formula[sums.Options]):
    gives_list = True

    def evaluation(self, options: sums.Options, arrays: Arrays, numbers: Numbers, result: Results) -> Evaluation:
        return Evaluation(parse(options.formula), options.work, numbers[0])

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: sums.Options, arrays: Arrays, numbers: Numbers
    ) -> Results:
        rank = len(numbers[0])
        shape, *shapes = [(count, *[1] * (rank - len(each)), *each) for each in (numbers[0], *numbers[1])]
        return self(options, self._aligned(arrays, batched, rank), (shape, shapes))


@functools.lru_cache(maxsize=256)
def _sums_call(
    expression: Expression, work: DType, wanted: tuple[tuple[int, DType], ...]
) -> tuple[sums.Options, Shape]:
    """Returns the options for some results, each with its position and type, and the positions of their arguments."""
    chosen, positions = sums.part(expression, tuple([i for i, _ in wanted]))
    return sums.Options(chosen.text, work, tuple([dtype for _, dtype in wanted])), positions


def _evaluate(
    framework: Framework, evaluation: Evaluation, arguments: Arrays, wanted: dict[int, _Wanted]
) -> dict[int, Array]:
    """Returns some results, by their positions. The arguments that those do not need may be None."""
    if not wanted:
        return {}
    expression, work, shape = evaluation
    options, positions = _sums_call(expression, work, tuple([(i, each.dtype) for i, each in wanted.items()]))
    numbers = shape, [each.shape for each in wanted.values()]
    found = framework.operators[sums.Sums](options, [arguments[i] for i in positions], numbers)
    return dict(zip(wanted, found, strict=True))


def unbroadcast(framework: Framework, gradient: Array, shape: Sequence[int]) -> Array:
    """Returns the gradient of an operand of `shape`, from that of its broadcast."""
    if gradient.shape == shape:
        return gradient
    dtype = framework.dtype(gradient)
    evaluation = Evaluation(_IDENTITY, dtypes.arithmetic(dtype), (*gradient.shape,))
    return _evaluate(framework, evaluation, [gradient], {0: _Wanted((*shape,), dtype)})[0]


class Elemwise(_Formula[elemwise.Options]):
    def evaluation(self, options: elemwise.Options, arrays: Arrays, numbers: Numbers, result: Array) -> Evaluation:
        expression = binary.expression(options.mode.lower(), work := dtypes.arithmetic(self.framework.dtype(result)))
        return Evaluation(expression, work, (*result.shape,))

    def keep(
        self, options: elemwise.Options, arrays: Arrays, numbers: Numbers, result: Array, wanted: Sequence[bool]
    ) -> Kept:
        saved, note = super().keep(options, arrays, numbers, result, wanted)
        return saved, (options, note)

    def gradients(
        self, note: Numbers, saved: Sequence[Array], wanted: Sequence[bool], grads: Derivatives
    ) -> Derivatives:
        _refuse_step(note[0])
        return super().gradients(note[1], saved, wanted, grads)

    def tangent(
        self, options: elemwise.Options, arrays: Arrays, numbers: Numbers, result: Array, tangents: Derivatives
    ) -> Results:
        _refuse_step(options)
        return super().tangent(options, arrays, numbers, result, tangents)


def _refuse_step(options: elemwise.Options) -> None:
    if (mode := options.mode.lower()) in binary.STEPS:
        raise NotImplementedError(f"elemwise: mode {mode!r} is a step function and has no derivative; {HOW_TO_DETACH}")


class Fuse(_Formula[fused.Options]):
    gives_list = True

    def is_constant(self, options: fused.Options, result: Array) -> bool:
        dtype = self.framework.dtype(result)
        return dtype == dtypes.bool_ or options.out_dtype is None and not dtypes.is_float(dtype)

    def evaluation(self, options: fused.Options, arrays: Arrays, numbers: Numbers, result: Results) -> Evaluation:
        return Evaluation(*_stepped(options, self.framework.kinds(options, arrays)), (*result[0].shape,))


class FuseSum(Fuse):
    """Its derivatives are those of the formula, whose sums have all the axes. A mean's takes the count last."""

    def _as_formula(
        self, options: fused.Options, arrays: Arrays, numbers: Numbers
    ) -> tuple[Evaluation, Arrays, tuple[int, ...]]:
        """Returns the terms, their arguments, and the shape of their sums."""
        shape = broadcast_shapes(
            (), [(*each.shape,) for each in arrays if isinstance(each, self.framework.array_types)]
        )
        summed: Shape = ()  # which broadcasts to any rank
        count = math.prod(shape)
        if numbers[0] is not None:
            axes = fused.summed_axes("dim", numbers[0], len(shape))
            summed, count = without(shape, axes), math.prod([shape[axis] for axis in axes])
        expression, work = _stepped(options, self.framework.kinds(options, arrays))
        if self.primitive_type is fused.FuseMean:
            expression, arrays = _divided(expression, work), [*arrays, count]
        return Evaluation(expression, work, shape), arrays, summed

    def keep(
        self, options: fused.Options, arrays: Arrays, numbers: Numbers, result: Results, wanted: Sequence[bool]
    ) -> Kept:
        evaluation, arguments, summed = self._as_formula(options, arrays, numbers)
        saved, note = self.kept_for(evaluation, arguments, result, wanted)
        return saved, (note, summed, len(arrays))

    def gradients(
        self, note: Numbers, saved: Sequence[Array], wanted: Sequence[bool], grads: Derivatives
    ) -> Derivatives:
        own, summed, count = note
        if summed:
            grads = [x if x is None or x.ndim == len(summed) else x.reshape(summed) for x in grads]
        return super().gradients(own, saved, wanted, grads)[:count]

    def tangent(
        self, options: fused.Options, arrays: Arrays, numbers: Numbers, result: Results, tangents: Derivatives
    ) -> Results:
        evaluation, arguments, summed = self._as_formula(options, arrays, numbers)
        found = self._tangents(evaluation, arguments, tangents, result, [summed] * len(result))
        return [x if x is None else x.reshape(like.shape) for x, like in zip(found, result, strict=True)]

    def batching_rule(
        self, count: int, batched: Sequence[bool], options: fused.Options, arrays: Arrays, numbers: Numbers
    ) -> Results:
        axes = tuple([1 + axis for axis in fused.summed_axes("dim", numbers[0], self._rank(arrays, batched))])
        return super().batching_rule(count, batched, options, arrays, (axes, False))


@functools.lru_cache(maxsize=256)
def _divided(expression: Expression, work: DType) -> Expression:
    def terms(*given: Term) -> tuple[Term, ...]:
        return tuple([step("div", work.name, each, given[-1]) for each in expression(*given[:-1])])

    return trace(terms, [*expression.names, "count"])


@functools.lru_cache(maxsize=256)
def _stepped(options: fused.Options, kinds: tuple[Kind, ...]) -> tuple[Expression, DType]:
    """Returns the formula with its types, and the type of its gradients' sums. An integer's size plays no part."""
    types = tuple([x if isinstance(x, type) else x[0] for x in kinds])
    no_axes = sum([1 << position for position, x in enumerate(kinds) if not isinstance(x, type) and x[1]])
    rules = (
        Rules(dtypes.BY_NAME[options.default_float], options.no_axes | no_axes) if options.default_float else Rules()
    )
    expression, results = fused.stepped(options, types, rules)
    return expression, dtypes.arithmetic(*[x for x in types if not isinstance(x, type)], *results)
