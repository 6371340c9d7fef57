"""Users' own elementwise formulas, with derived gradients."""

import contextlib
import functools
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core import checks, dtypes
from xkern.core.arrays import view_of
from xkern.core.dtypes import DType, is_float
from xkern.core.errors import named
from xkern.core.hints import Device
from xkern.formulas import derivatives
from xkern.formulas.expression import MOST_NODES, Expression, Term, parse, trace
from xkern.formulas.typed import data_type, result_types, typed
from xkern.ops import dynamo, sums
from xkern.ops.apply import apply
from xkern.ops.formula import Formula, argument_types, broadcast_shapes
from xkern.ops.primitive import Shape, Types

MOST_ARGUMENTS = MOST_RESULTS = 16
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

# torch.compile can hand a string to a function that it does not trace, but not an object.
BY_KEY: "weakref.WeakValueDictionary[str, Fused]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


class Options(NamedTuple):
    formula: str  # an expression's text
    out_dtype: object = None


class Fuse(Formula[Options]):
    name = "fuse"
    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        expression = parse(options.formula)
        # In a formula of floats, an integer of more than 64 bits is a float.
        arguments = argument_types(types, huge=float if is_float(data_type(expression, argument_types(types))) else int)
        work = dtype = data_type(expression, arguments)
        if options.out_dtype is None:
            results = result_types(expression, arguments, dtype)
        else:
            results = (dtypes.parse("out_dtype", options.out_dtype),) * len(expression.results)
        if is_float(dtype):
            work = dtypes.arithmetic(dtype, dtype if options.out_dtype is None else results[0])
        super().__init__(expression.names, types, typed(expression, arguments, work, results))

    @classmethod
    def names(cls, options: Options, arrays: Sequence[object]) -> Sequence[str]:
        return parse(options.formula).names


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


class Fused:
    """What `xkern.fuse` gives. A pickle of it holds the traced formula, and not the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"fuse: function must be callable, got {checks.shown(function)}")
        functools.update_wrapper(self, function, updated=())
        self._function: Callable[..., Any] | None = function
        self._names, counts = _parameters(function)
        self._counts: Sequence[int] = counts
        self.expressions: dict[int, Expression] = {}  # by the number of arguments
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
        return {**kept, "_function": None, "_names": self._names, "_counts": sorted(self.expressions)}

    def expression(self, count: int) -> Expression:
        """Returns the formula of so many arguments, which is traced when it is first needed."""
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
        """Returns the result, or a tuple of them, in one pass. It takes arrays that broadcast, and numbers."""
        if "torch._dynamo" in sys.modules and dynamo.is_tracing():
            return dynamo.outside_graph(
                functools.partial(self, out_dtype=out_dtype, out=out, device=device), *arguments
            )
        expression = self.expressions.get(len(arguments)) or self.expression(len(arguments))
        if Term in map(type, arguments):
            if out_dtype is not None or out is not None or device is not None:
                raise TypeError("a fused function takes no out_dtype, out or device within another formula")
            terms = expression(*arguments)
            return tuple(terms) if expression.is_tuple else terms[0]
        is_tuple_of_one = expression.is_tuple and len(expression.results) == 1
        if is_tuple_of_one:
            (out,) = _entries("fuse", "out", out, 1, "result")
        result = apply(Fuse, Options(expression.text, out_dtype), arguments, (), out, device)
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
            shapes, types = zip(*map(_shape_and_type, expression.names, arguments), strict=True)
            shape, positions = broadcast_shapes(expression.names, shapes), _differentiated(arguments, types, wrt)
            seeded = tuple([i for i, seed in enumerate(seeds) if seed is not None or not expression.is_tuple])
            gradient = derivatives.gradient(expression, seeded, positions)
            for seed_name, i in zip(gradient.names[len(arguments) :], seeded, strict=True):
                if (own := _shape_and_type(seed_name, seeds[i])[0]) != shape:
                    raise ValueError(f"{seed_name} must have the result's shape {shape}, got {own}")
            for i, each in enumerate(outs if out is not None else ()):
                if (each is None) == (i in positions):
                    raise ValueError(f"out must have an array for each gradient and otherwise None; out[{i}] does not")
        if not positions:
            return (None,) * len(arguments)
        work = dtypes.arithmetic(*[each for each in types if each is not None])
        options = sums.Options(gradient.text, work, tuple([types[i] for i in positions]))
        inputs, numbers = (*arguments, *[seeds[i] for i in seeded]), (shape, [shapes[i] for i in positions], None)
        if len(positions) == 1:
            found = [apply(sums.Sums, options, inputs, numbers, outs[positions[0]], device)]
        else:
            found = apply(sums.Sums, options, inputs, numbers, out and tuple([outs[i] for i in positions]), device)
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


def _shape_and_type(name: str, given: object) -> tuple[Shape, DType | None]:
    """A Python number has no dtype."""
    if type(given) in (bool, int, float):
        return (), None
    array = given if type(given) is np.ndarray and given.dtype in dtypes.CANONICAL else view_of(name, given)
    return array.shape, array.dtype


def _differentiated(arguments: Sequence[object], types: Sequence[DType | None], wrt: object) -> tuple[int, ...]:
    """Returns the positions of the arguments that get a gradient: the arrays of floats among those in `wrt`."""
    everything = range(len(arguments))
    wanted = everything if wrt is None else checks.integers("wrt", wrt)
    if not all(each in everything for each in wanted):
        raise ValueError(f"wrt must hold positions from 0 to {len(arguments) - 1}, got {checks.shown(wrt)}")
    floats = [i for i, dtype in enumerate(types) if dtype is not None and is_float(dtype)]
    return tuple([i for i in floats if i in wanted and not isinstance(arguments[i], np.generic)])
