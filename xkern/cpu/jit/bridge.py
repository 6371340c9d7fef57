"""numba's arithmetic and built-in functions, applied to the values of traced code.

This module and `flow` hold all uses of numba's internals. They are imported only when a kernel is compiled.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import typeof
from numba.core import callconv, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.extending import models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from xkern.core.dtypes import DType, bfloat16, float16, int64
from xkern.cpu import machine
from xkern.cpu.simd.lowering import I64, Lowering, llvm_type
from xkern.cpu.simd.memory import BYTE_POINTER, Pointer
from xkern.formulas.value import Value

NUMBERS = (int, float, np.number, np.bool_)


class _VectorType(types.Type):
    def __init__(self, dtype: DType, lanes: int) -> None:
        self.element, self.lanes, self.in_llvm = dtype, lanes, llvm_type(dtype, lanes)
        super().__init__(f"{dtype.name}x{lanes}")


class _PointerType(types.Type):
    def __init__(self, kind: type, dtype: DType) -> None:
        """`kind` is `Pointer` or a `Struct`."""
        self.kind, self.element, self.in_llvm = kind, dtype, BYTE_POINTER
        super().__init__(f"{kind.__name__}({dtype.name})")

    @property
    def key(self) -> Any:
        return self.kind, self.element


@register_model(_VectorType)
@register_model(_PointerType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: _VectorType | _PointerType) -> None:
        super().__init__(manager, type_, type_.in_llvm)


class Opaque:
    """A value that only numba understands, such as an iterator over a tuple."""

    def __init__(self, type_: Any, ref: Any) -> None:
        self.type, self.ref = type_, ref


@functools.cache
def _context() -> Any:
    shared = cpu_target.target_context
    shared.refresh()
    return shared.subtarget(error_model=callconv.create_error_model("numpy", shared), enable_nrt=False)


@functools.cache
def _number_type(dtype: DType, lanes: int) -> Any:
    return _VectorType(dtype, lanes) if lanes or dtype in (float16, bfloat16) else from_dtype(dtype)


_dtype_of = functools.cache(lambda type_: np.dtype(as_dtype(type_)))


def type_of(x: Any) -> Any:
    if isinstance(x, Value):
        return _number_type(x.dtype, x.lanes)
    if isinstance(x, Pointer):
        return _PointerType(type(x), x.dtype)
    if isinstance(x, tuple):
        return types.BaseTuple.from_types([type_of(item) for item in x], type(x) if hasattr(x, "_fields") else None)
    if isinstance(x, int) and not isinstance(x, bool):  # an enumeration's member is its number
        return types.int64 if x < 2**63 else types.uint64
    return x.type if isinstance(x, Opaque) else typeof(x)


def common_type(items: Sequence[Any]) -> Any:
    """The type of a variable that may hold any of these."""
    distinct = list(dict.fromkeys(map(type_of, items)))
    common = distinct[0] if len(distinct) == 1 else _context().typing_context.unify_types(*distinct)
    if common is None or isinstance(common, types.Optional):
        raise TypeError(f"one value cannot have the types {' and '.join(map(str, distinct))}")
    return common


def as_value(target: Lowering, number: Any) -> Value:
    return target.constant(number, _dtype_of(type_of(number)))


def to_llvm(target: Lowering, x: Any, wanted: Any) -> Any:
    """Converted to the numba type `wanted`."""
    given, x = type_of(x), as_value(target, x) if isinstance(x, NUMBERS) else x
    if isinstance(x, tuple):
        ref = _context().make_tuple(
            target.builder, given, [to_llvm(target, *pair) for pair in zip(x, given, strict=True)]
        )
    elif isinstance(x, Value | Pointer | Opaque):
        ref = x.ref
    else:
        ref = _context().get_constant_generic(target.builder, given, x)
    return ref if given == wanted else _context().cast(target.builder, ref, given, wanted)


def from_llvm(target: Lowering, type_: Any, ref: Any) -> Any:
    if isinstance(type_, types.Integer | types.Float | types.Boolean):
        return Value(target, _dtype_of(type_), ref)
    if isinstance(type_, _VectorType):
        return Value(target, type_.element, ref, type_.lanes)
    if isinstance(type_, _PointerType):
        pointer = Pointer(target, type_.element, ref)
        return pointer if type_.kind is Pointer else type_.kind(pointer)
    if isinstance(type_, types.BaseTuple | types.Pair):
        parts = (type_.first_type, type_.second_type) if isinstance(type_, types.Pair) else type_
        items = [from_llvm(target, part, target.builder.extract_value(ref, i)) for i, part in enumerate(parts)]
        return type_.instance_class(*items) if isinstance(type_, types.BaseNamedTuple) else tuple(items)
    return None if type_ == types.none else Opaque(type_, ref)


def phi(target: Lowering, type_: Any) -> Any:
    return from_llvm(target, type_, target.builder.phi(_context().get_value_type(type_)))


@functools.cache
def _implementation(function: Any, argument_types: tuple[Any, ...]) -> tuple[Any, Any]:
    context = _context()
    with contextlib.suppress(ValueError, TypingError):
        callee = function if isinstance(function, str) else context.typing_context.resolve_value_type(function)
        if signature := context.typing_context.resolve_function_type(callee, argument_types, {}):
            return signature, context.get_function(callee, signature)
    name = getattr(function, "__name__", function)
    raise TypeError(f"numba code cannot call {name}({', '.join(map(str, argument_types))})")


def apply(target: Lowering, function: Any, *arguments: Any) -> Any:
    """What numba makes of an operator or a function, such as `operator.add` or `math.floor`."""
    signature, implementation = _implementation(function, tuple(map(type_of, arguments)))
    refs = [to_llvm(target, *pair) for pair in zip(arguments, signature.args, strict=False)]
    refs += [_context().get_constant_generic(target.builder, each, each.value) for each in signature.args[len(refs) :]]
    return from_llvm(target, signature.return_type, implementation(target.builder, refs))


class Libraries(NamedTuple):
    """Collects the functions that numba compiles by itself, for what it implements in Python."""

    found: dict[Any, None]

    def add_linking_library(self, library: Any) -> None:
        self.found[library] = None

    def texts(self) -> list[str]:
        return [library.get_llvm_str() for library in self.found]


@contextlib.contextmanager
def compiling() -> Iterator[Libraries]:
    """Everything else here is used inside this, which shields it from settings meant for the user's own functions."""
    with global_compiler_lock:
        settings = config.DISABLE_JIT, config.CPU_FEATURES
        config.DISABLE_JIT = 0  # kernels cannot run as Python
        if machine.IS_X86 and config.CPU_FEATURES is not None:  # or an unknown NUMBA_CPU_NAME would end the process
            config.CPU_FEATURES = f"+64bit,+cx8,{config.CPU_FEATURES}".rstrip(",")
        try:
            with _context().push_code_library(libraries := Libraries({})):
                yield libraries
        finally:
            config.DISABLE_JIT, config.CPU_FEATURES = settings


def define(module: Any, name: str, words: int, body: Callable[[Lowering, list[Value]], Any]) -> None:
    """Adds a C function of 8-byte words, which returns the number that `body` gives, or else 0.

    numba's code may return an error's status, so it goes into an inner function with numba's calling convention.
    """
    convention, word_types = _context().call_conv, [types.int64] * words
    inner = ir.Function(module, convention.get_function_type(types.int64, word_types), f"{name}_body")
    inner.attributes.add("alwaysinline")
    builder = ir.IRBuilder(inner.append_basic_block())
    builder.branch(first := inner.append_basic_block())  # the entry block is for stack slots
    builder.position_at_end(first)
    convention.init_call_helper(builder)
    target = Lowering(builder)
    result = body(target, [Value(target, int64, word) for word in convention.get_arguments(inner)])
    convention.return_value(builder, to_llvm(target, 0 if result is None else result, types.int64))

    outer = ir.Function(module, ir.FunctionType(I64, [I64] * words), name)
    # LLVM's older linker cannot relocate a jump table on Apple silicon. llvmlite's own `add` knows no such attribute.
    set.add(outer.attributes, '"no-jump-tables"="true"')
    builder = ir.IRBuilder(outer.append_basic_block())
    builder.ret(convention.call_function(builder, inner, types.int64, word_types, outer.args)[1])
