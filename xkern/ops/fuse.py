"""Users' own elementwise formulas, with derived gradients."""

import contextlib
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xkern.core import dtypes, options
from xkern.core.arrays import view_of
from xkern.core.dtypes import is_float
from xkern.core.errors import named
from xkern.core.hints import Device
from xkern.formulas import derivatives
from xkern.formulas.expression import MOST_NODES, Expression, Term, trace
from xkern.ops import dynamo
from xkern.ops.elemwise_direct import Guesses, evaluate, guessed, remember
from xkern.ops.entry import run
from xkern.plans import fuse as plans
from xkern.plans.broadcasting import NUMBERS, broadcast_shapes, number_type

MOST_ARGUMENTS = MOST_RESULTS = 16
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# torch.compile can hand a string to a function that it does not trace, but not an object.
BY_KEY: "weakref.WeakValueDictionary[str, Fused]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def _parameters(function: Callable[..., Any]) -> tuple[list[str], range]:
    """The names of its positional parameters, and how many arguments it may be given."""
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


class Fused:
    """What `xkern.fuse` gives. A pickle of it holds the traced formula, and not the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"fuse: function must be callable, got {options.shown(function)}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] | None = function
        self._names, counts = _parameters(function)
        self._counts: Sequence[int] = counts
        self.expressions: dict[int, Expression] = {}  # by the number of arguments
        self._guesses: Guesses = {}
        self._enrol()

    def _enrol(self) -> None:
        self.key = f"fused{next(_numbers)}"
        BY_KEY[self.key] = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enrol()

    def __repr__(self) -> str:
        return f"<fused function {getattr(self, '__name__', '')}>"

    def __getstate__(self) -> dict[str, Any]:
        for count in self._counts:
            with contextlib.suppress(*[Exception] * (len(self._counts) > 1)):  # it need not work for each count
                self.expression(count)
        kept = {name: each for name, each in vars(self).items() if name in ("__name__", "__doc__", "expressions")}
        return {**kept, "_function": None, "_guesses": {}, "_names": self._names, "_counts": sorted(self.expressions)}

    def expression(self, count: int) -> Expression:
        """The formula of so many arguments, which is traced when it is first needed."""
        if count not in self.expressions:
            if count not in self._counts or self._function is None:
                wanted = " to ".join(map(str, dict.fromkeys([*self._counts[:1], *self._counts[-1:]])))
                raise TypeError(f"fuse: {self!r} takes {wanted} positional arguments, got {count}")
            names = [self._names[i] if i < len(self._names) else f"argument {i}" for i in range(count)]
            with named("fuse"):
                expression = trace(self._function, names, MOST_NODES)
                if not 1 <= len(expression.results) <= MOST_RESULTS:
                    raise ValueError(f"a formula must return 1 to {MOST_RESULTS} values, got {len(expression.results)}")
            self.expressions.setdefault(count, expression)
        return self.expressions[count]

    def __call__(self, *arguments: Any, out_dtype: Any = None, out: Any = None, device: Device = None) -> Any:
        """The result, or a tuple of them, in one pass. The arguments are arrays that broadcast, and numbers."""
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            return dynamo.outside_graph(
                functools.partial(self, out_dtype=out_dtype, out=out, device=device), *arguments
            )
        is_plain = out_dtype is None and device is None
        if is_plain:
            guess = self._guesses.get(tuple([x.dtype if type(x) is np.ndarray else type(x) for x in arguments]))
            if guess and (result := guessed(guess, [out, *arguments])) is not None:
                return result
        expression = self.expression(len(arguments))
        if Term in map(type, arguments):
            if not is_plain or out is not None:
                raise TypeError("a fused function takes no out_dtype, out or device within another formula")
            terms = expression(*arguments)
            return tuple(terms) if expression.is_tuple else terms[0]
        given = expression.text, arguments, out_dtype
        if expression.is_tuple and len(expression.results) == 1:
            return (run("fuse", plans.describe, given, _entries("fuse", "out", out, 1, "result")[0], device, directly),)
        return run("fuse", plans.describe, given, out, device, self._directly if is_plain else directly)

    def _directly(self, out: Any, formula: str, arguments: Sequence[Any], out_dtype: None) -> Any:
        result = directly(out, formula, arguments, None)
        remember(self._guesses, (), plans.resolve, (formula, None), arguments, result)
        return result

    def backward(
        self, *arguments: Any, grad_out: Any, wrt: Sequence[int] | None = None, out: Any = None, device: Device = None
    ) -> tuple[Any, ...]:
        """A gradient for each argument, in its shape and dtype: None for numbers, integers and those not in `wrt`.

        For a tuple of results, `grad_out` is a tuple that may hold None. `out` has an entry for each argument.
        """
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            settings = {"grad_out": grad_out, "wrt": wrt, "out": out, "device": device}
            return dynamo.outside_graph(functools.partial(self.backward, **settings), *arguments)
        expression, name = self.expression(len(arguments)), "fuse.backward"
        if expression.is_tuple and grad_out is None:
            raise TypeError(f"{name}: grad_out must be a tuple with an entry for each result, got None")
        seeds = (
            _entries(name, "grad_out", grad_out, len(expression.results), "result")
            if expression.is_tuple
            else [grad_out]
        )
        outs = _entries(name, "out", out, len(arguments), "argument")
        with named(name):
            positions, given = _gradient_call(expression, arguments, seeds, wrt)
            for i, each in enumerate(outs if out is not None else ()):
                if (each is None) == (i in positions):
                    raise ValueError(f"out must have an array for each gradient and otherwise None; out[{i}] does not")
        found = evaluate_sums(name, given, out and [outs[i] for i in positions], device) if positions else []
        return tuple([found[positions.index(i)] if i in positions else None for i in range(len(arguments))])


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


def _shape_and_type(name: str, given: Any) -> tuple[tuple[int, ...], Any]:
    if type(given) in NUMBERS:
        return (), number_type(given)
    is_plain = type(given) is np.ndarray and given.dtype in dtypes.CANONICAL
    array = given if is_plain else view_of(name, given)
    return array.shape, array.dtype


def _gradient_call(
    expression: Expression, arguments: tuple[Any, ...], seeds: Sequence[Any], wrt: Any
) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    """The positions of the arguments that get a gradient, and what `describe_sums` takes for those."""
    shapes, types = zip(*map(_shape_and_type, expression.names, arguments), strict=True)
    shape, everything = broadcast_shapes(expression.names, shapes), range(len(arguments))
    wanted = everything if wrt is None else options.integers("wrt", wrt)
    if not all(each in everything for each in wanted):
        raise ValueError(f"wrt must hold positions from 0 to {len(arguments) - 1}, got {options.shown(wrt)}")
    arrays = [i for i in everything if type(arguments[i]) not in NUMBERS and not isinstance(arguments[i], np.generic)]
    positions = tuple([i for i in arrays if i in wanted and is_float(types[i])])
    seeded = tuple([i for i, seed in enumerate(seeds) if seed is not None or not expression.is_tuple])
    gradient = derivatives.gradient(expression, seeded, positions)
    for name, i in zip(gradient.names[len(arguments) :], seeded, strict=True):
        if (own := _shape_and_type(name, seeds[i])[0]) != shape:
            raise ValueError(f"{name} must have the result's shape {shape}, got {own}")
    work, results = (
        dtypes.arithmetic(*[types[i] for i in everything if isinstance(types[i], np.dtype)]),
        [types[i] for i in positions],
    )
    derivative = plans.Derivative(gradient.text, work, tuple(results), shape, tuple([shapes[i] for i in positions]))
    return positions, (derivative, (*arguments, *[seeds[i] for i in seeded]))


def directly(
    out: Any, formula: str, arguments: Sequence[Any], out_dtype: Any, order: tuple[int, ...] | None = None
) -> Any:
    outs = out if out is None or type(out) is tuple and len(out) > 1 else (out,)
    results = evaluate(plans.resolve, (formula, out_dtype), arguments, outs, order)
    return None if results is None else results[0] if len(results) == 1 else tuple(results)


def _sums_directly(
    out: Any, derivative: plans.Derivative, arguments: Sequence[Any], order: tuple[int, ...] | None = None
) -> Any:
    formula, work, results, shape, shapes = derivative
    if out is not None or shapes.count(shape) != len(shapes):
        return None
    found = evaluate(plans.resolve_whole, (formula, work, results), arguments, None, order, shape)
    return None if found is None else found[0] if len(found) == 1 else tuple(found)


def evaluate_sums(name: str, given: tuple[Any, ...], outs: Sequence[Any] | None, device: Device) -> Sequence[Any]:
    """The results of `plans.fuse.describe_sums`, which takes what is `given`."""
    out = None if outs is None else outs[0] if len(outs) == 1 else tuple(outs)
    found = run(name, plans.describe_sums, given, out, device, _sums_directly)
    return found if isinstance(found, tuple) else [found]
