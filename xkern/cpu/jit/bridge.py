"""Teaches numba about vectors, pointers and the functions of `cpu.jit`. Imported only when a kernel is compiled."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import signature
from numba.extending import lower_builtin, models, register_model, type_callable
from numba.np.numpy_support import as_dtype, from_dtype

from xkern.core.dtypes import DType, bfloat16, float16, float64, int64
from xkern.cpu.simd.lowering import I64, Lowering, llvm_type
from xkern.cpu.simd.memory import BYTE_POINTER, Pointer, pointer_at
from xkern.formulas.value import Value


class VectorType(types.Type):
    def __init__(self, dtype: DType, lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype.name}x{lanes}")


class PointerType(types.Type):
    def __init__(self, dtype: DType) -> None:
        self.element = dtype
        super().__init__(f"pointer({dtype.name})")


class CalleeType(types.Callable, types.Dummy):
    """The type of one function, which says what it returns and how a call to it is lowered."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name}#{id(self)}")

    def result_type(self, argument_types: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def lower(self, context: Any, builder: Any, call: Any, arguments: Sequence[Any]) -> Any:
        raise NotImplementedError

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        assert not kws, "kernel functions take positional arguments"
        plain = tuple(map(_plain, args))
        return signature(self.result_type(plain), *plain, recvr=self)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return CalleeType


class TracedType(CalleeType):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name)
        self.function = function
        self.results: dict[tuple[Any, ...], Any] = {}

    def result_type(self, argument_types: tuple[Any, ...]) -> Any:
        """Found by tracing into a function that is thrown away."""
        if argument_types not in self.results:
            sketch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "sketch")
            target = Lowering(ir.IRBuilder(sketch.append_basic_block()))
            self.results[argument_types] = _type_of(self.function(*(_wrap(target, t, None) for t in argument_types)))
        return self.results[argument_types]

    def lower(self, context: Any, builder: Any, call: Any, arguments: Sequence[Any]) -> Any:
        target = Lowering(builder)
        result = self.function(*(_wrap(target, *pair) for pair in zip(call.args, arguments, strict=True)))
        return _unwrap(context, builder, result)


def _plain(type_: Any) -> Any:
    if isinstance(type_, types.BaseTuple):
        return types.BaseTuple.from_types([_plain(each) for each in type_], getattr(type_, "instance_class", None))
    return types.unliteral(type_)


def _rebuild(named: Any, items: list[Any]) -> tuple[Any, ...]:
    return named(*items) if named else tuple(items)


def _wrap(target: Lowering, type_: Any, ref: Any) -> Any:
    """A numba value as traced code sees it. With no `ref`, a placeholder of that type."""
    if isinstance(type_, types.NoneType):
        return None
    if isinstance(type_, types.BaseTuple):
        refs = [None if ref is None else target.builder.extract_value(ref, i) for i in range(len(type_))]
        items = [_wrap(target, *pair) for pair in zip(type_, refs, strict=True)]
        return _rebuild(getattr(type_, "instance_class", None), items)
    if isinstance(type_, PointerType):
        return Pointer(target, type_.element, BYTE_POINTER(None) if ref is None else ref)
    dtype, lanes = (type_.element, type_.lanes) if isinstance(type_, VectorType) else (np.dtype(as_dtype(type_)), 0)
    return Value(target, dtype, llvm_type(dtype, lanes)(None) if ref is None else ref, lanes)


def _type_of(traced: Any) -> Any:
    if traced is None:
        return types.none
    if isinstance(traced, tuple | list):
        named = type(traced) if hasattr(traced, "_fields") else None
        return types.BaseTuple.from_types([_type_of(item) for item in traced], named)
    if isinstance(traced, Pointer):
        return PointerType(traced.dtype)
    if traced.lanes or traced.dtype in (float16, bfloat16):
        return VectorType(traced.dtype, traced.lanes)
    return from_dtype(traced.dtype)


def _unwrap(context: Any, builder: Any, traced: Any) -> Any:
    if traced is None:
        return context.get_dummy_value()
    if isinstance(traced, tuple | list):
        return context.make_tuple(builder, _type_of(traced), [_unwrap(context, builder, item) for item in traced])
    return traced.ref


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: VectorType) -> None:
        super().__init__(manager, type_, llvm_type(type_.element, type_.lanes))


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, type_: PointerType) -> None:
        super().__init__(manager, type_, BYTE_POINTER)


register_model(TracedType)(models.OpaqueModel)


@lower_builtin(CalleeType, CalleeType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, call: Any, arguments: Sequence[Any]) -> Any:
    return call.args[0].lower(context, builder, signature(call.return_type, *call.args[1:]), arguments[1:])


def _pointer_operator(key: Callable[..., Any], function: Callable[..., Any], *more: Any) -> None:
    """Gives numba code the operator that a `Pointer` has in traced code."""
    traced = TracedType(key.__name__, function)

    def infer(*operands: Any) -> Any:
        if isinstance(operands[0], PointerType) and isinstance(operands[1], types.Integer):
            return traced.result_type(tuple(map(_plain, operands)))
        return None

    typer = (
        (lambda pointer, index, x: infer(pointer, index, x)) if more else (lambda pointer, index: infer(pointer, index))
    )
    type_callable(key)(lambda context: typer)
    lower_builtin(key, PointerType, types.Integer, *more)(traced.lower)


for _key in (operator.add, operator.iadd, operator.sub, operator.isub, operator.getitem):
    _pointer_operator(_key, _key)
_pointer_operator(operator.setitem, lambda at, index, x: (at + index).store(x.astype(at.dtype)), types.Any)


def define_entry(context: Any, name: str, compiled: Any, in_block: bool) -> Any:
    """A module with the C function `name` that calls a compiled numba function.

    Its parameters, and its result if it has one, are 8-byte words.
    With `in_block`, a pointer to all words after the third stands for them.
    """
    leaves = list(_leaves(compiled.signature.args))
    module = context.create_module(name)
    returns = compiled.signature.return_type == types.int64
    parameters = [I64] * (4 if in_block else len(leaves))
    function = ir.Function(module, ir.FunctionType(I64 if returns else ir.VoidType(), parameters), name)
    builder = ir.IRBuilder(function.append_basic_block())
    words = [Value(Lowering(builder), int64, argument) for argument in function.args]
    if in_block:
        block = pointer_at(words.pop(), int64)
        words += [(block + i)._read(0) for i in range(len(leaves) - 3)]
    remaining = iter(words)

    def read(type_: Any) -> Any:
        if isinstance(type_, types.BaseTuple):
            return context.make_tuple(builder, type_, [read(each) for each in type_])
        word = next(remaining)
        if isinstance(type_, PointerType):
            return pointer_at(word, type_.element).ref
        return word.view(float64).ref if type_ == types.float64 else word.ref

    result = call_compiled(context, builder, compiled, [read(type_) for type_ in compiled.signature.args])
    builder.ret(result) if returns else builder.ret_void()
    return module


def call_compiled(context: Any, builder: Any, compiled: Any, arguments: Sequence[Any]) -> Any:
    """Kernels raise nothing, so the status of numba's calling convention is ignored."""
    description = compiled.fndesc
    function_type = context.call_conv.get_function_type(description.restype, description.argtypes)
    callee = cgutils.get_or_insert_function(builder.module, function_type, description.mangled_name)
    return context.call_conv.call_function(builder, callee, description.restype, description.argtypes, arguments)[1]


def _leaves(argument_types: Any) -> Any:
    for type_ in argument_types:
        yield from _leaves(type_) if isinstance(type_, types.BaseTuple) else (type_,)


def word_format(argument_types: Any) -> str:
    """The `struct` format of these arguments."""
    return "".join("d" if leaf == types.float64 else "q" for leaf in _leaves(argument_types))
