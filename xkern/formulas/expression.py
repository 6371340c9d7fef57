"""A formula as its author wrote it, before any type is known: a graph of whole functions such as `sigmoid`.

`formulas.promotion` writes a type into each of its steps, and derivatives are taken from that. `formulas.typed` then
turns an expression into the `Graph` that back ends compile.
"""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from xkern.core import checks, float_mode
from xkern.core.dtypes import CANONICAL, bfloat16
from xkern.formulas.graph import reached

MOST_NODES = 2000
MOST_LITERAL_BITS = 1023  # a larger integer is beyond float64 too
COMPARISONS = ("lt", "le", "eq", "ne")
LOGICAL = ("and", "or", "xor", "invert")

Number: TypeAlias = bool | int | float


class Node(NamedTuple):
    """The arguments come first. A literal is a Python number, spelled in JSON, which tells 1, 1.0 and True apart."""

    function: str  # or "argument", "literal", or "scalar" for a literal operand that was one of NumPy's
    operands: tuple[int, ...] = ()
    spelling: str = ""  # an argument's name, a literal, a scalar's dtype, or how a step is computed once that is known

    @property
    def number(self) -> Number | None:
        return json.loads(self.spelling) if self.function == "literal" else None


class Expression:
    """Its `text` holds all of it, and so serves as a key, as a pickle and as an argument of a torch operator."""

    def __init__(self, nodes: Sequence[Node], results: Sequence[int], is_tuple: bool) -> None:
        self.nodes, self.results, self.is_tuple = tuple(nodes), tuple(results), is_tuple
        self.names = tuple([node.spelling for node in nodes if node.function == "argument"])
        self.text = json.dumps([nodes, results, is_tuple], separators=(",", ":"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and other.text == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    def replay(self, arguments: Sequence[Term], known: dict[int, Term] | None = None) -> list[Term]:
        """Returns a term for each node, in the trace of `arguments`. Those in `known` are taken as they are."""
        trace, terms = arguments[0].trace, list(arguments)
        for index, (function, operands, spelling) in enumerate(self.nodes[len(terms) :], len(terms)):
            node = Node(function, tuple([terms[each].index for each in operands]), spelling)
            terms.append(known[index] if known and index in known else trace.add(node))
        return terms

    def __call__(self, *arguments: Operand, beside: Term | None = None) -> list[Term]:
        """Within the trace of the arguments, or of `beside` if they are all numbers."""
        terms = self.replay(_terms(arguments) if beside is None else _terms([beside, *arguments])[1:])
        return [terms[each] for each in self.results]

    @functools.cached_property
    def used(self) -> tuple[int, ...]:
        """Returns the positions of the arguments that the results depend on."""
        return tuple([each for each in reached(self.nodes, self.results, _operands) if each < len(self.names)])

    def taking(self, positions: Sequence[int]) -> Expression:
        """Returns the expression with only these arguments, among which are the `used` ones."""

        def spread(*kept: Term) -> Any:
            given = dict(zip(positions, kept, strict=True))
            return tuple(self(*[given.get(i, kept[0]) for i in range(len(self.names))]))

        return trace(spread, [self.names[each] for each in positions])


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Expression:
    nodes, results, is_tuple = json.loads(text)
    return Expression([Node(name, tuple(operands), spelling) for name, operands, spelling in nodes], results, is_tuple)


def _operands(node: Node) -> tuple[int, ...]:
    return node.operands


class _Trace:
    def __init__(self, most_nodes: int | None) -> None:
        self.nodes: list[Node] = []
        self._indices: dict[Node, int] = {}
        self._most_nodes = most_nodes
        self.step_type = ""  # of the steps that `apply` adds, other than logical ones

    def add(self, node: Node) -> Term:
        if node not in self._indices:
            if len(self.nodes) == self._most_nodes:
                raise ValueError(f"a formula may have at most {self._most_nodes:,} nodes; split it into several")
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return Term(self, self._indices[node])

    def term(self, given: Any) -> Term:
        if not isinstance(given, Term):
            literal = self.add(Node("literal", (), json.dumps(_literal(given))))
            has_type = isinstance(given, np.generic) and given.dtype in CANONICAL
            return self.add(Node("scalar", (literal.index,), given.dtype.name)) if has_type else literal
        if given.trace is not self:
            raise TypeError("a formula cannot use a value of another fused function; pass it as an argument")
        return given


def as_number(given: Any) -> Any:
    """Returns a NumPy scalar, or a subclass of a Python number, as the plain number. Anything else stays as it is."""
    if isinstance(given, bool | np.bool_):
        return bool(given)
    if isinstance(given, int | np.integer) and not isinstance(given, np.timedelta64):
        return int(given)
    return float(given) if isinstance(given, float | np.floating | bfloat16.type) else given


def _literal(given: Any) -> Number:
    number = as_number(given)
    if type(number) is int and number.bit_length() > MOST_LITERAL_BITS:
        raise ValueError(f"a formula's numbers must be within the range of float64, got {checks.shown(number)}")
    if type(number) in (bool, int, float):
        return number
    _refuse_array(given)
    raise TypeError(f"a formula computes with its arguments and with real numbers, got {checks.shown(given)}")


def _refuse_array(given: object) -> None:
    if isinstance(given, list | tuple) or hasattr(given, "shape") and not isinstance(given, np.generic):
        raise TypeError(
            f"a formula cannot capture an array ({type(given).__name__}) from outside; pass it as an argument"
        )


def _terms(operands: Sequence[Any]) -> list[Term]:
    trace = next(each.trace for each in operands if isinstance(each, Term))
    return [trace.term(each) for each in operands]


def apply(function: str, *operands: Operand) -> Term:
    """Applies one of `formulas.functions`, "where", "isinf", "isfinite" or a comparison. One operand is a `Term`."""
    terms = _terms(operands)
    if function in ("isinf", "isfinite"):
        return apply("eq" if function == "isinf" else "lt", abs(terms[0]), math.inf)
    return step(function, "" if function in LOGICAL else terms[0].trace.step_type, *terms)


def step(function: str, step_type: str, *operands: Operand) -> Term:
    """Does what `apply` does, and says how the step is computed. "convert" only brings a value to that type."""
    terms = _terms(operands)
    return terms[0].trace.add(Node(function, tuple([each.index for each in terms]), step_type))


def where(condition: Operand, chosen: Operand, other: Operand) -> Term:
    return apply("where", condition, chosen, other)


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Term:
    result = _terms([each for each in (x, low, high) if each is not None])[0]
    result = result if low is None else apply("at_least", result, low)
    return result if high is None else apply("at_most", result, high)


def _operator(function: str, *, swapped: bool = False) -> Callable[[Term, Operand], Term]:
    return (lambda self, other: apply(function, other, self)) if swapped else lambda *pair: apply(function, *pair)


def _refusal(what: str, cure: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **settings: Any) -> NoReturn:
        raise TypeError(f"a formula cannot {what}; {cure}")

    return refuse


class Term:
    """What a fused function computes with while it is traced: it stands for one element of each array."""

    __slots__ = ("index", "trace")

    def __init__(self, trace: _Trace, index: int) -> None:
        self.trace, self.index = trace, index

    @property
    def node(self) -> Node:
        return self.trace.nodes[self.index]

    @property
    def number(self) -> Number | None:
        """Returns its value, if it is a literal."""
        return self.node.number

    def __repr__(self) -> str:
        return "<a value of a formula that is being traced>"

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", swapped=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)

    def __eq__(self, other: Operand) -> Term:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Operand) -> Term:  # type: ignore[override]
        return apply("ne", self, other)

    def __pos__(self) -> Term:
        return self

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __abs__(self) -> Term:
        return apply("abs", self)

    def __invert__(self) -> Term:
        return apply("invert", self)

    def __divmod__(self, other: Operand) -> tuple[Term, Term]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Term, Term]:
        return other // self, other % self

    __bool__ = _refusal(
        "branch on a value, as `if`, `and`, `or`, `not`, min() and max() do",
        "write xk.math.where(condition, a, b), & | ~, xk.math.minimum or xk.math.maximum",
    )
    __float__ = __int__ = __index__ = __complex__ = __round__ = __trunc__ = _refusal(
        "turn a value into a Python number, as the math module and range() do",
        "use the functions of xk.math, such as xk.math.exp(x)",
    )
    __getitem__ = __setitem__ = __iter__ = __len__ = _refusal(
        "index a value, which stands for one element", "slice the array outside, and pass each slice as an argument"
    )
    __array__ = __matmul__ = __rmatmul__ = _refusal(
        "use a value as an array, since it stands for one element", "use operators and the functions of xk.math"
    )

    @property
    def dtype(self) -> TypeOf:
        return TypeOf(self)

    # The table of spellings is made of this module's functions, so these import it late.

    def __getattr__(self, name: str) -> Callable[..., Term]:
        from xkern.formulas import spellings

        return spellings.method(self, name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **settings: Any) -> Term:
        from xkern.formulas import spellings

        # NumPy hands over a scalar that is compared with a term as an array of no axes.
        terms = _terms([self, *[x[()] if type(x) is np.ndarray and not x.ndim else x for x in operands]])[1:]
        return spellings.call_numpy(ufunc, "" if method == "__call__" else f".{method}", terms, settings)

    def __array_function__(self, function: Any, types: Any, operands: Sequence[Any], settings: Any) -> Term:
        from xkern.formulas import spellings

        return spellings.call_numpy(function, "", operands, settings)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, operands: Sequence[Any] = (), settings: Any = None) -> Term:
        from xkern.formulas import spellings

        for each in (*operands, *(settings or {}).values()):
            if hasattr(each, "shape"):
                _refuse_array(each)
        return spellings.call_torch(function, operands, settings or {})


class TypeOf:
    """What `x.dtype` gives, for `y.to(x.dtype)`. A trace serves all types, so nothing else can be asked of it."""

    def __init__(self, term: Term) -> None:
        self.term = term

    __eq__ = __hash__ = _refusal("branch on a dtype, since one trace serves all types", "test the array outside")


Operand: TypeAlias = Term | float


@float_mode.default()
def trace(function: Callable[..., Any], names: Sequence[str], most_nodes: int | None = None) -> Expression:
    """Runs a function of as many terms as there are names, which gives one value or a tuple of them."""
    recording = _Trace(most_nodes)
    recording.nodes += [Node("argument", (), name) for name in names]
    given = function(*[Term(recording, index) for index in range(len(names))])
    is_tuple = isinstance(given, tuple)
    if not all(
        isinstance(as_number(x), Term | Number) or hasattr(x, "shape") for x in (given if is_tuple else [given])
    ):
        raise TypeError(f"a formula must return a value or a tuple of values, got {checks.shown(given)}")
    results = [recording.term(each).index for each in (given if is_tuple else [given])]
    live = reached(recording.nodes, [*range(len(names)), *results], _operands)
    renumbered = {old: new for new, old in enumerate(live)}
    nodes = [recording.nodes[old] for old in live]
    nodes = [node._replace(operands=tuple([renumbered[each] for each in node.operands])) for node in nodes]
    return Expression(nodes, [renumbered[each] for each in results], is_tuple)
