"""Users' own elementwise formulas, with derived gradients."""

import contextlib
import copy
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import view_of
from xkern.core.dtypes import DType, is_float
from xkern.core.errors import named
from xkern.core.hints import Device, Integers
from xkern.formulas import derivatives
from xkern.formulas.captures import Read, Wrapper, are_unchanged, reads_of
from xkern.formulas.expression import MOST_NODES, Expression, Number, Term, trace
from xkern.formulas.lifting import Lifter, fixed
from xkern.formulas.promotion import ArgumentType, Rules, with_types
from xkern.ops import dynamo, sums
from xkern.ops.apply import apply_or_replay
from xkern.ops.binding import number_type
from xkern.ops.formula import broadcast_shapes, scalar_type
from xkern.ops.fused_primitives import Fuse, FuseMean, FuseSum, Options
from xkern.ops.primitive import Shape

MOST_ARGUMENTS = MOST_RESULTS = 16
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# torch.compile can hand a string to a function that it does not trace, but not an object.
BY_KEY: "weakref.WeakValueDictionary[str, Fused]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _parameters(function: Callable[..., Any]) -> tuple[list[str], range]:
    """Returns the names of its positional parameters, and how many arguments it may be given."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-in functions do not say
        return [], range(1, MOST_ARGUMENTS + 1)
    positional = [each for each in parameters if each.kind in _POSITIONAL]
    least = sum(each.default is each.empty for each in positional)
    most = MOST_ARGUMENTS if any(each.kind is each.VAR_POSITIONAL for each in parameters) else len(positional)
    if least > MOST_ARGUMENTS or not most:
        raise ValueError(f"fuse: function must take 1 to {MOST_ARGUMENTS} positional arguments, got {least}")
    return [each.name for each in positional], range(max(least, 1), min(most, MOST_ARGUMENTS) + 1)


class Traced(NamedTuple):
    """A function as it was last traced."""

    expression: Expression  # of its arguments, and then of `numbers`
    numbers: tuple[Number, ...]  # those from outside that have been seen to change
    reads: tuple[Read, ...] | None  # what it read from outside. If that is not known, each call traces it again
    options: Options


class Fused(Wrapper):
    """What `xkern.fuse` gives. A pickle of it holds the formula as it is now, and not the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"fuse: function must be callable, got {checks.shown(function)}")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self._names, counts = _parameters(function)
        self._counts: Sequence[int] = counts
        self.traces: dict[int, Traced] = {}  # by the number of arguments
        self._lifter = Lifter()
        self._enrol()

    def _enrol(self) -> None:
        self.key = f"fused{next(_numbers)}"
        BY_KEY[self.key] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, function=None)
        self.traces = {count: Traced(x, (), (), Options(x.text)) for count, x in vars(self).pop("expressions").items()}
        self._enrol()

    def __repr__(self) -> str:
        return f"<fused function {getattr(self, '__name__', '')}>"

    def __getstate__(self) -> dict[str, Any]:
        # A function that takes several numbers of arguments need not be traceable with each of them.
        expressions, tolerated = {}, [Exception] if len(self._counts) > 1 else []
        for count in self._counts:
            with contextlib.suppress(*tolerated):
                expressions[count] = self.expression(count)
        kept = {name: each for name, each in vars(self).items() if name in ("__name__", "__doc__", "_names")}
        return {**kept, "expressions": expressions, "_counts": sorted(expressions)}

    def __deepcopy__(self, memo: dict[int, object]) -> "Fused":
        """The method of an object that is being copied goes on to read the copy."""
        return self if self.function is None else Fused(copy.deepcopy(self.function, memo))

    def expression(self, count: int) -> Expression:
        """Returns the formula of so many arguments, with the numbers that it now reads as literals."""
        traced = self.traced(count)
        return fixed(traced.expression, traced.numbers)

    def traced(self, count: int) -> Traced:
        """Returns the formula of so many arguments. It is traced at first, and when what it reads has changed."""
        last = self.traces.get(count)
        if last is not None and last.reads is not None and are_unchanged(last.reads):
            return last
        if count not in self._counts or self.function is None:
            wanted = " to ".join(map(str, dict.fromkeys([*self._counts[:1], *self._counts[-1:]])))
            raise TypeError(f"fuse: {self!r} takes {wanted} positional arguments, got {count}")
        names = [self._names[i] if i < len(self._names) else f"argument {i}" for i in range(count)]
        with named("fuse"):
            expression = trace(self.function, names, MOST_NODES)
            if not 1 <= len(expression.results) <= MOST_RESULTS:
                raise ValueError(f"a formula must return 1 to {MOST_RESULTS} values, got {len(expression.results)}")
        reads = None if last is not None and last.reads is None else reads_of(self.function)
        expression, numbers = self._lifter.lifted(expression)
        self.traces[count] = found = Traced(expression, numbers, reads, Options(expression.text))
        return found

    def __call__(self, *arguments: Any, out_dtype: Any = None, out: Any = None, device: Device = None) -> Any:
        """Returns the result, or a tuple of them, in one pass. It takes arrays that broadcast, and numbers."""
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            return dynamo.outside_graph(
                functools.partial(self, out_dtype=out_dtype, out=out, device=device), *arguments
            )
        traced = self.traces.get(len(arguments))
        if traced is None or (reads := traced.reads) is None or reads and not are_unchanged(reads):
            traced = self.traced(len(arguments))
        expression, numbers, _, options = traced
        if numbers:
            arguments += numbers
        if Term in map(type, arguments):
            if out_dtype is not None or out is not None or device is not None:
                raise TypeError("a fused function takes no out_dtype, out or device within another formula")
            terms = expression(*arguments)
            return tuple(terms) if expression.is_tuple else terms[0]
        is_tuple_of_one = expression.is_tuple and len(expression.results) == 1
        if is_tuple_of_one:
            (out,) = _entries("fuse", "out", out, 1, "result")
        if out_dtype is not None:
            options = Options(expression.text, out_dtype)
        elif type(out) is tuple:
            options = Options(expression.text, None, "", 0, _dtypes_of(out))
        result = apply_or_replay(Fuse, options, arguments, (), out, device)
        return (result,) if is_tuple_of_one else result

    def sum(
        self,
        *arguments: Any,
        axis: int | Integers | None = None,
        keepdims: bool = False,
        out_dtype: Any = None,
        out: Any = None,
        device: Device = None,
    ) -> Any:
        """Returns the sum of the result along some axes or all, or a tuple of sums. The terms are never stored."""
        return self._reduced(FuseSum, arguments, (axis, keepdims), out_dtype, out, device)

    def mean(
        self,
        *arguments: Any,
        axis: int | Integers | None = None,
        keepdims: bool = False,
        out_dtype: Any = None,
        out: Any = None,
        device: Device = None,
    ) -> Any:
        """Does what `sum` does, and divides by the number of terms."""
        return self._reduced(FuseMean, arguments, (axis, keepdims), out_dtype, out, device)

    def _reduced(
        self,
        operator: type[FuseSum],
        arguments: tuple[object, ...],
        numbers: tuple[object, bool],
        out_dtype: object,
        out: object,
        device: Device,
    ) -> object:
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            return dynamo.outside_graph(self._reduced, operator, arguments, numbers, out_dtype, out, device)
        expression, captured, _, options = self.traced(len(arguments))
        if Term in map(type, arguments):
            raise TypeError(f"{operator.name}: a formula cannot hold a sum, since a value stands for one element")
        is_tuple_of_one = expression.is_tuple and len(expression.results) == 1
        if is_tuple_of_one:
            (out,) = _entries(operator.name, "out", out, 1, "result")
        if out_dtype is not None or type(out) is tuple:
            options = Options(expression.text, out_dtype, "", 0, _dtypes_of(out) if type(out) is tuple else ())
        result = apply_or_replay(operator, options, arguments + captured, numbers, out, device)
        return (result,) if is_tuple_of_one else result

    def backward(
        self, *arguments: Any, grad_out: Any, wrt: Sequence[int] | None = None, out: Any = None, device: Device = None
    ) -> tuple[Any, ...]:
        """Returns a gradient for each argument, in its shape and dtype, or None if it is no float array in `wrt`.

        For a tuple of results, `grad_out` is a tuple that may hold None. `out` has an entry for each argument.
        """
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            settings = {"grad_out": grad_out, "wrt": wrt, "out": out, "device": device}
            return dynamo.outside_graph(functools.partial(self.backward, **settings), *arguments)
        (expression, captured, *_), name, count = self.traced(len(arguments)), "fuse.backward", len(arguments)
        if expression.is_tuple and grad_out is None:
            raise TypeError(f"{name}: grad_out must be a tuple with an entry for each result, got None")
        seeds = (
            _entries(name, "grad_out", grad_out, len(expression.results), "result")
            if expression.is_tuple
            else [grad_out]
        )
        outs = _entries(name, "out", out, count, "argument")
        arguments += captured
        with named(name):
            shapes, types = zip(*map(_shape_and_type, expression.names, arguments), strict=True)
            shape, positions = (
                broadcast_shapes(expression.names, shapes),
                _differentiated(arguments[:count], types, wrt),
            )
            seeded, seed_types = [i for i, x in enumerate(seeds) if x is not None or not expression.is_tuple], []
            for i in seeded:
                own, seed_type = _shape_and_type(seed_name := derivatives.seed_name(expression, i), seeds[i])
                if own != shape:
                    raise ValueError(f"{seed_name} must have the result's shape {shape}, got {own}")
                seed_types.append(seed_type)
            gradient, work = _gradient(expression, types, tuple(seeded), tuple(seed_types), positions)
            for i, each in enumerate(outs if out is not None else ()):
                if (each is None) == (i in positions):
                    raise ValueError(f"out must have an array for each gradient and otherwise None; out[{i}] does not")
        if not positions:
            return (None,) * count
        options = sums.Options(gradient.text, work, tuple([types[i] for i in positions]), out is not None)
        inputs, numbers = (*arguments, *[seeds[i] for i in seeded]), (shape, [shapes[i] for i in positions], None)
        if len(positions) == 1:
            found = [apply_or_replay(sums.Sums, options, inputs, numbers, outs[positions[0]], device)]
        else:
            found = apply_or_replay(
                sums.Sums, options, inputs, numbers, out and tuple([outs[i] for i in positions]), device
            )
        return tuple([found[positions.index(i)] if i in positions else None for i in range(count)])


def fuse(function: Callable[..., Any]) -> Fused:
    """Turns a function of 1 to 16 values into an operator on arrays, which reads and writes each array once.

    The function is traced. It may use operators, `xkern.math` and other fused functions, and may return a tuple.
    """
    return function if isinstance(function, Fused) else Fused(function)


def _entries(operator: str, name: str, given: Any, count: int, what: str) -> Sequence[Any]:
    if given is None:
        return [None] * count
    if not isinstance(given, tuple):
        raise TypeError(f"{operator}: {name} must be a tuple with an entry for each {what}, got {type(given).__name__}")
    if len(given) != count:
        raise ValueError(f"{operator}: {name} must have {count} entries, one for each {what}, got {len(given)}")
    return given


def dtype_of(array: object) -> DType | None:
    """Returns the dtype that an array of any library declares, if it is one of xkern's. Nothing is read."""
    declared = getattr(array, "dtype", None)
    if type(array) is np.ndarray and declared in dtypes.CANONICAL:
        return array.dtype
    return _dtype_named(declared) if isinstance(declared, Hashable) else None


def _dtypes_of(arrays: tuple[object, ...]) -> tuple[DType, ...]:
    return tuple([each for each in map(dtype_of, arrays) if each is not None])


@functools.lru_cache(maxsize=64)
def _dtype_named(declared: Hashable) -> DType | None:
    return dtypes.BY_NAME.get(getattr(declared, "name", None) or str(declared).removeprefix("torch."))


def _shape_and_type(name: str, given: object) -> tuple[Shape, ArgumentType]:
    if type(given) in (bool, int, float):
        return (), scalar_type(number_type(given), huge=float)
    array = given if type(given) is np.ndarray and given.dtype in dtypes.CANONICAL else view_of(name, given)
    return array.shape, array.dtype


@functools.lru_cache(maxsize=256)
def _gradient(
    expression: Expression,
    types: tuple[ArgumentType, ...],
    seeded: tuple[int, ...],
    seed_types: tuple[ArgumentType, ...],
    wrt: tuple[int, ...],
) -> tuple[Expression, DType]:
    """Returns a gradient, and the type of its sums. A float32 `grad_out` tells of a call with that `out_dtype`."""
    is_single = all(isinstance(each, np.dtype) and each == dtypes.float32 for each in seed_types)
    results = (dtypes.float32,) * len(expression.results) if is_single else None
    forward = with_types(expression, types, Rules(), results)
    work = dtypes.arithmetic(*[each for each in types if isinstance(each, np.dtype)], *forward.results)
    return derivatives.gradient(forward.expression, seeded, wrt), work


def _differentiated(arguments: Sequence[object], types: Sequence[ArgumentType], wrt: object) -> tuple[int, ...]:
    """Returns the positions of the arguments that get a gradient: the arrays of floats among those in `wrt`."""
    everything = range(len(arguments))
    wanted = everything if wrt is None else checks.integers("wrt", wrt)
    if not all(each in everything for each in wanted):
        raise ValueError(f"wrt must hold positions from 0 to {len(arguments) - 1}, got {checks.shown(wrt)}")
    floats = [i for i, dtype in enumerate(types) if isinstance(dtype, np.dtype) and is_float(dtype)]
    return tuple([i for i in floats if i in wanted and not isinstance(arguments[i], np.generic)])
