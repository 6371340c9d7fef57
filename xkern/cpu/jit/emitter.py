"""Types numba code and emits its LLVM IR, in one pass over its control flow. Every call is inlined.

numba's own pipeline takes ten times as long. It infers types by iterating to a fixed point, which traces each vector
function again, and it passes a named tuple field by field at every call.
"""

import collections
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from xkern.cpu.jit import bridge, operations
from xkern.cpu.jit.declare import Callee, is_struct
from xkern.cpu.jit.flow import Block, flow_of, nodes
from xkern.cpu.simd.lowering import Lowering
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.value import Value

_UNSET = object()  # a variable that has no value on some path
_RETURN = -1  # the label of the block after the function

Variables = dict[str, Any]
Carried = dict[tuple[int, str], list[Any]]  # by the label of a loop and the name of a variable


class _Widened(Exception):
    """A loop's end has given a variable a type that its start did not allow for."""


def emit(target: Lowering, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """The function's code at the builder's position, which moves on to its end. Returns its result."""
    bound = inspect.signature(function).bind(*arguments, **named)
    bound.apply_defaults()
    builder = target.builder
    start, instructions, blocks = builder.block, len(builder.block.instructions), len(builder.function.blocks)
    carried: Carried = collections.defaultdict(list)
    while True:
        try:
            return _Emitter(target, function, list(bound.arguments.values()), carried).run()
        except _Widened:
            del builder.function.blocks[blocks:], start.instructions[instructions:]
            start.terminator = None
            builder.position_at_end(start)


class _Emitter:
    def __init__(self, target: Lowering, function: Callable[..., Any], arguments: list[Any], carried: Carried) -> None:
        """`carried` has what earlier attempts found in variables at the ends of loops, for the types' sake."""
        self._target, self._builder, self._function = target, target.builder, function
        self._arguments, self._carried, self._flow = arguments, carried, flow_of(function)
        self._variables: Variables = {}
        # For each block still to come: the unfinished LLVM blocks that lead to it, each with its variables.
        self._arrivals: dict[int, list[tuple[Any, Variables]]] = collections.defaultdict(list)
        self._merges: dict[int, tuple[Any, Variables]] = {}  # where paths have met: the LLVM block, and its phis

    def run(self) -> Any:
        self._arrivals[next(iter(self._flow))].append((self._builder.block, {}))
        for label, block in self._flow.items():
            if label in self._arrivals:  # or else a constant condition has cut it off
                self._enter(label, block.looped)
                self._emit_block(block)
        if _RETURN not in self._arrivals:
            self._builder.position_at_end(self._builder.append_basic_block())
            return None
        self._enter(_RETURN, None)
        return self._variables["$result"]

    def _emit_block(self, block: Block) -> None:
        try:
            for statement in block.statements:
                self._emit_statement(statement)
            statement = block.terminator
            self._emit_terminator(statement)
        except Exception as error:
            error.add_note(f"while compiling {statement.loc.filename}:{statement.loc.line}")
            raise

    def _enter(self, label: int, looped: set[str] | None) -> None:
        arrivals = self._arrivals.pop(label)
        block, variables = arrivals[0]
        phis = {}
        if looped is not None or len(arrivals) > 1:
            self._builder.position_at_end(block := self._builder.append_basic_block())
            for name, first in variables.items():
                candidates, is_looped = [each[name] for _, each in arrivals], name in (looped or ())
                if is_looped or any(each is not first for each in candidates):
                    phis[name] = self._phi(candidates + self._carried[label, name], is_looped)
            self._merges[label] = block, phis
            for origin, arriving in arrivals:
                self._builder.position_at_end(origin)
                self._jump(label, arriving)
        self._builder.position_at_end(block)
        self._variables = variables | phis

    def _phi(self, candidates: Sequence[Any], is_looped: bool) -> Any:
        """A value that can be any of these. Tuples merge field by field."""
        known = [each for each in candidates if each is not _UNSET]
        if not known:
            return _UNSET
        first = known[0]
        if isinstance(first, tuple):
            fields = zip(*[[_UNSET] * len(first) if each is _UNSET else each for each in candidates], strict=True)
            return operations.like(first, [self._phi(field, is_looped) for field in fields])
        can_vary = isinstance(first, (Value, Pointer, *bridge.NUMBERS))
        if all(each is first for each in (candidates if can_vary else known)) and not (is_looped and can_vary):
            return first
        if not can_vary:
            raise TypeError(f"only numbers, vectors and pointers can depend on a branch, got {known}")
        return bridge.phi(self._target, bridge.common_type(known))

    def _jump(self, label: int, variables: Variables) -> None:
        block, phis = self._merges[label]
        widened = [name for name in phis if not self._feed(block, phis[name], variables[name])]
        for name in widened:
            self._carried[label, name].append(variables[name])
        if widened:
            raise _Widened
        self._builder.branch(block)

    def _feed(self, block: Any, phi: Any, x: Any) -> bool:
        """Makes `x` the phi's value when `block` is reached from here. False if it does not fit."""
        if isinstance(phi, tuple):
            fields = zip(phi, [_UNSET] * len(phi) if x is _UNSET else x, strict=True)
            return all([self._feed(block, *pair) for pair in fields])
        if not isinstance(phi, Value | Pointer) or getattr(phi.ref, "parent", None) is not block:
            return x is phi or x is _UNSET
        if x is not _UNSET and bridge.common_type([phi, x]) != bridge.type_of(phi):
            return False
        ref = phi.ref.type(None) if x is _UNSET else bridge.to_llvm(self._target, x, bridge.type_of(phi))
        phi.ref.add_incoming(ref, self._builder.block)
        return True

    def _leave(self, successor: int) -> None:
        variables = {name: self._variables.get(name, _UNSET) for name in self._flow[successor].live}
        if successor in self._merges:  # back to the start of a loop
            self._jump(successor, variables)
        else:
            self._arrivals[successor].append((self._builder.block, variables))

    def _emit_terminator(self, node: Any) -> None:
        if isinstance(node, nodes.Return):
            self._arrivals[_RETURN].append((self._builder.block, {"$result": self._read(node.value)}))
        elif isinstance(node, nodes.Jump):
            self._leave(node.target)
        elif not isinstance(node, nodes.Branch):
            raise TypeError(f"a kernel cannot `{node}`")
        elif isinstance(condition := operations.truth(self._target, self._read(node.cond)), bool):
            self._leave(node.truebr if condition else node.falsebr)
        else:
            edges = self._builder.append_basic_block(), self._builder.append_basic_block()
            self._builder.cbranch(condition.ref, *edges)
            for edge, successor in zip(edges, (node.truebr, node.falsebr), strict=True):
                self._builder.position_at_end(edge)
                self._leave(successor)

    def _emit_statement(self, node: Any) -> None:
        if isinstance(node, nodes.Assign):
            self._variables[node.target.name] = self._evaluate(node.value)
        elif isinstance(node, nodes.SetItem):
            self._apply(operator.setitem, node.target, node.index, node.value)
        elif isinstance(node, nodes.SetAttr) and hasattr(type(struct := self._read(node.target)), node.attr):
            setattr(struct, node.attr, operations.as_values(self._target, self._read(node.value)))
        else:
            raise TypeError(f"a kernel cannot `{node}`")

    def _read(self, variable: Any) -> Any:
        if (x := self._variables.get(variable.name, _UNSET)) is _UNSET:
            raise NameError(f"{variable.unversioned_name} is used before it is set")
        return x

    def _apply(self, function: Any, *variables: Any) -> Any:
        return operations.apply(self._target, function, *map(self._read, variables))

    def _evaluate(self, node: Any) -> Any:
        function = self._function
        match node:
            case nodes.Var():
                return self._variables.get(node.name, _UNSET)
            case nodes.Const():
                return node.value
            case nodes.Arg():
                return self._arguments[node.index]
            case nodes.Global():
                return function.__globals__.get(node.name, node.value)
            case nodes.FreeVar():
                return (function.__closure__ or ())[function.__code__.co_freevars.index(node.name)].cell_contents
        return self._evaluate_expression(node)

    def _evaluate_expression(self, node: Any) -> Any:
        match node.op:
            case "binop" | "inplace_binop":
                return self._apply(node.fn, node.lhs, node.rhs)
            case "unary":
                return self._apply(node.fn, node.value)
            case "getitem":
                return self._apply(operator.getitem, node.value, node.index)
            case "static_getitem":
                return self._read(node.value)[node.index]
            case "getattr":
                return getattr(self._read(node.value), node.attr)
            case "build_tuple":
                return tuple(map(self._read, node.items))
            case "exhaust_iter":
                if len(items := tuple(self._read(node.value))) != node.count:
                    raise ValueError(f"{len(items)} values cannot be unpacked into {node.count}")
                return items
            case "getiter" | "iternext":
                return self._apply(iter if node.op == "getiter" else next, node.value)
            case "pair_first" | "pair_second":
                return self._read(node.value)[node.op == "pair_second"]
            case "cast":
                return self._read(node.value)
            case "undef" | "null":
                return _UNSET
            case "call":
                arguments = [*map(self._read, node.args), *(self._read(node.vararg) if node.vararg else ())]
                return self._call(self._read(node.func), arguments, {name: self._read(x) for name, x in node.kws})
        raise TypeError(f"a kernel cannot `{node}`")

    def _call(self, function: Any, arguments: list[Any], named: Variables) -> Any:
        target = self._target
        if isinstance(function, Callee) and not function.is_traced:
            return emit(target, function.function, *arguments, **named)
        owner = getattr(function, "__self__", function)  # of a method
        if isinstance(owner, Callee | Pointer) or is_struct(function):
            named = {name: operations.as_values(target, x) for name, x in named.items()}
            return operations.as_values(target, function(*operations.as_values(target, arguments), **named))
        if hasattr(owner, "_fields"):
            return function(*arguments, **named)
        if named:
            raise TypeError(f"{function.__name__} takes no keywords in a kernel")
        return operations.apply(target, function, *arguments)
