"""Prints formulas as CUDA C++ device functions."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xkern.core.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, is_float
from xkern.formulas.convert import to_bfloat
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value, where

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "quotient": "/", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
_WRAPPING = ("add", "sub", "mul", "shl")  # done unsigned, where C++ defines overflow


def _to_bits(text: str, dtype: DType) -> str:
    if dtype in (float32, float64):
        return f"{'__float_as_uint' if dtype == float32 else '__double_as_longlong'}({text})"
    return f"{text}.bits" if is_float(dtype) else text


def _from_bits(text: str, dtype: DType) -> str:
    if dtype in (float32, float64):
        return f"__uint_as_float(uint32({text}))" if dtype == float32 else f"__longlong_as_double(int64({text}))"
    return f"{dtype.name}{{uint16({text})}}" if is_float(dtype) else f"{dtype.name}({text})"


class Printer:
    """CUDA's `Target`. Each value is the name of a constant, or a literal."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.lines: list[str] = []
        self.subroutines: dict[Graph, str] = {}  # their names
        self.depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def _declare(self, dtype: DType, expression: str, qualifier: str = "const ") -> Value:
        name = f"v{len(self.lines)}"
        self.line(f"{qualifier}{dtype.name} {name} = {expression};")
        return Value(self, dtype, name)

    def constant(self, number: float, dtype: DType) -> Value:
        if dtype == bool_:
            return Value(self, dtype, "true" if number else "false")
        if dtype in (float32, float64) and math.isfinite(rounded := float(dtype.type(number))):
            return Value(self, dtype, f"({rounded.hex()}{'f' if dtype == float32 else ''})")
        bits = int(np.array(number, dtype).view(f"u{dtype.itemsize}")) if is_float(dtype) else int(number) % 2**64
        return Value(self, dtype, _from_bits(f"{bits:#x}ull", dtype))

    def apply(self, operation: str, dtype: DType, *operands: Value) -> Value:
        if operation == "cast" and dtype == bfloat16:
            return to_bfloat(*operands)
        return self._declare(dtype, self._expression(operation, dtype, operands[0].dtype, [x.ref for x in operands]))

    def _expression(self, operation: str, dtype: DType, given: DType, names: list[str]) -> str:
        if operation in _OPERATORS:
            if operation in _WRAPPING and not is_float(dtype):
                names = [f"{'uint64' if dtype.itemsize == 8 else 'uint32'}({name})" for name in names]
            return f"{dtype.name}({names[0]} {_OPERATORS[operation]} {names[1]})"
        match operation:
            case "where":
                return "{} ? {} : {}".format(*names)
            case "neg":
                return f"-{names[0]}"
            case "view":
                return _from_bits(_to_bits(names[0], given), dtype)
            case "cast" if given == float16:
                return f"widen_half({names[0]}.bits)"
            case "cast" if dtype == float16:
                return f"float16{{round_to_half({names[0]})}}"
            case "cast" | "narrow":
                return f"{dtype.name}({names[0]})"
            case "rint_int32":
                return f"int32({self._expression('rint', given, given, names)})"
        return f"{'fabs' if operation == 'abs' else operation}{'f' if given == float32 else ''}({', '.join(names)})"

    def rarely(self, condition: Value, special: Callable[[], Value], usual: Value) -> Value:
        result = self._declare(usual.dtype, usual.ref, qualifier="")
        self._block(f"if ({condition.ref})", lambda: self.line(f"{result.ref} = {special().ref};"))
        return result

    def repeat(self, pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value:
        current = self._declare(state.dtype, state.ref, qualifier="")

        def body() -> None:
            self.line(f"if (!{pending(current).ref}) break;")
            self.line(f"{current.ref} = {step(current).ref};")

        self._block("while (true)", body)
        return current

    def subroutine(self, graph: Graph, *operands: Value) -> Value:
        name = self.subroutines.setdefault(graph, f"{self._name}_part{len(self.subroutines)}")
        return self._declare(graph.results[0], f"{name}({', '.join(each.ref for each in operands)})")

    def _block(self, header: str, body: Callable[[], None]) -> None:
        self.line(header + " {")
        self.depth += 1
        body()
        self.depth -= 1
        self.line("}")


def rolled(step: Callable[..., list[Value]], state: list[Value], *columns: Sequence[Value]) -> list[Value]:
    """`for i, items in enumerate(zip(*columns)): state = step(state, i, *items)`, as a loop that is not unrolled."""
    printer = state[0].target
    assert isinstance(printer, Printer)
    current = [printer._declare(each.dtype, each.ref, qualifier="") for each in state]
    turn = Value(printer, int32, f"i{len(printer.lines)}")

    def pick(column: Sequence[Value]) -> Value:
        """Indexing would move the column out of registers."""
        return functools.reduce(lambda picked, i: where(turn == i, column[i], picked), range(1, len(column)), column[0])

    def body() -> None:
        for variable, following in zip(current, step(current, turn, *map(pick, columns)), strict=True):
            printer.line(f"{variable.ref} = {following.ref};")

    printer.line("#pragma unroll 1")
    printer._block(f"for (int {turn.ref} = 0; {turn.ref} < {len(columns[0])}; ++{turn.ref})", body)
    return current


class Callback(NamedTuple):
    """The type of a parameter that is a C++ lambda, from integers to a `List`."""

    dtype: DType
    length: int


def _argument(printer: Printer, name: str, kind: Any) -> Any:
    def call(*arguments: Value | int) -> Any:
        result, given = f"v{len(printer.lines)}", ", ".join(str(getattr(each, "ref", each)) for each in arguments)
        printer.line(f"const auto {result} = {name}({given});")
        return _argument(printer, result, (kind[0], kind[1]))

    if isinstance(kind, Callback):
        return call
    return (
        [Value(printer, kind[0], f"{name}[{j}]") for j in range(kind[1])]
        if isinstance(kind, tuple)
        else Value(printer, kind, name)
    )


class Formula:
    """A function of `Value`s, with the type of each parameter: a dtype, (dtype, n) for a `List` of n, or a `Callback`.

    It returns a value, a list or tuple of like values (a `List`), or a named tuple of these (a struct).
    """

    def __init__(self, function: Callable[..., Any], *parameters: DType | tuple[DType, int]) -> None:
        self.function, self.parameters = function, parameters

    def source(self, name: str, qualifier: str = "INLINE") -> str:
        printer = Printer(name)
        arguments = [_argument(printer, f"p{i}", kind) for i, kind in enumerate(self.parameters)]
        result = self.function(*arguments)
        printer.line(f"return {_initialiser(result)};")
        parameters = ", ".join(f"const {_type_name(argument)} p{i}" for i, argument in enumerate(arguments))
        if hasattr(result, "_fields"):
            fields = " ".join(f"{_type_name(item)} {field};" for field, item in result._asdict().items())
            head = f"struct {name}_result {{ {fields} }};\nINLINE {name}_result"
        else:
            head = f"{'template <class Callback> ' * any(map(callable, arguments))}{qualifier} {_type_name(result)}"
        called = [_subroutine(graph, own_name) for graph, own_name in printer.subroutines.items()]
        return "\n".join([*called, f"{head} {name}({parameters}) {{", *printer.lines, "}"])


def _subroutine(graph: Graph, name: str) -> str:
    return Formula(lambda *operands: graph(*operands)[0], *graph.inputs).source(name, "__device__ __noinline__")


def _type_name(traced: Any) -> str:
    if callable(traced):
        return "Callback&"
    return traced.dtype.name if isinstance(traced, Value) else f"List<{_type_name(traced[0])}, {len(traced)}>"


def _initialiser(traced: Any) -> str:
    if isinstance(traced, Value):
        return str(traced.ref)
    items = "{" + ", ".join(map(_initialiser, traced)) + "}"
    return items if hasattr(traced, "_fields") else "{" + items + "}"
