"""Lowers the operations of `formulas.value` to LLVM instructions, on scalars or vectors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from xkern.core.dtypes import DType, bfloat16, bool_, float16, float32, float64, int32, int64, is_float, uint32
from xkern.cpu import machine
from xkern.cpu.simd.halves import from_half, to_half
from xkern.cpu.simd.longs import from_long, to_long
from xkern.formulas.convert import to_bfloat
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value, clamp, rint, where

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))

_FLOAT_INSTRUCTIONS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_INTEGER_INSTRUCTIONS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "shl": "shl",
}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_INTRINSICS = {"fma": "fma", "sqrt": "sqrt", "floor": "floor", "trunc": "trunc", "rint": "rint", "abs": "fabs"}
_CONVERTS_HALF = machine.has("f16c") or machine.IS_ARM
CONVERTS_BFLOAT = machine.has("avx512bf16") and machine.has("avx512dq") and machine.VECTOR_BYTES == 64
_CONVERTS_LONGS_BY_HALVES = machine.has("avx2") and not machine.has("avx512dq")
_NAN_OR_SUBNORMAL = 0xA1  # as `vfpclassps` numbers them


@functools.cache  # llvmlite then spells each out only once
def llvm_type(dtype: DType, lanes: int = 0) -> Any:
    """16-bit floats are held as integers, so that no instruction is needed to move them."""
    special = {float32: ir.FloatType(), float64: ir.DoubleType(), bool_: I1}
    element = special.get(dtype) or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def suffix(type_: Any) -> str:
    """How an overloaded intrinsic's name spells a type."""
    return f"v{type_.count}{type_.element.intrinsic_name}" if isinstance(type_, ir.VectorType) else type_.intrinsic_name


def index_vector(indices: Any) -> Any:
    return _index_vector(*map(int, indices))


@functools.lru_cache(maxsize=1024)
def _index_vector(*indices: int) -> Any:
    return ir.Constant(llvm_type(int32, len(indices)), list(indices))


class Lowering:
    """The CPU's `Target`."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def constant(self, number: float, dtype: DType) -> Value:
        if dtype in (float32, float64):
            exact: float = float(dtype.type(number))
        elif is_float(dtype):
            exact = int(np.array(number, dtype).view(np.uint16))
        else:
            exact = int(number) % (2 if dtype == bool_ else 1 << 8 * dtype.itemsize)
        return Value(self, dtype, ir.Constant(llvm_type(dtype), exact))

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.lanes:
            raise TypeError(f"vectors differ in length: {x.lanes} and {lanes}")
        single = self.builder.insert_element(ir.Constant(llvm_type(x.dtype, 1), None), x.ref, I32(0))
        return Value(self, x.dtype, self.builder.shuffle_vector(single, single, index_vector([0] * lanes)), lanes)

    def call(self, name: str, result_type: Any, *arguments: Any) -> Any:
        module = self.builder.module
        signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), arguments)

    def any(self, condition: Value) -> Any:
        if not condition.lanes:
            return condition.ref
        packed = self.builder.bitcast(condition.ref, ir.IntType(condition.lanes))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def apply(self, operation: str, dtype: DType, *operands: Value) -> Value:
        lanes = max(operand.lanes for operand in operands)
        operands = tuple(self.splat(operand, lanes) for operand in operands)
        return Value(self, dtype, self._instruction(operation, dtype, operands), lanes)

    def _instruction(self, operation: str, dtype: DType, operands: tuple[Value, ...]) -> Any:
        builder, first, refs = self.builder, operands[0], [operand.ref for operand in operands]
        result_type = llvm_type(dtype, first.lanes)
        floating, signed = is_float(first.dtype), first.dtype.kind == "i"
        if operation in _COMPARISONS:
            if floating:
                compare = builder.fcmp_unordered if operation == "ne" else builder.fcmp_ordered
            else:
                compare = builder.icmp_signed if signed else builder.icmp_unsigned
            return compare(_COMPARISONS[operation], *refs)
        if operation in _INTRINSICS:
            return self.call(f"llvm.{_INTRINSICS[operation]}.{suffix(result_type)}", result_type, *refs)
        match operation:
            case "where":
                return builder.select(*refs)
            case "view":
                return builder.bitcast(first.ref, result_type)
            case "cast":
                return self._cast(first, dtype)
            case "shr":
                return (builder.ashr if signed else builder.lshr)(*refs)
            case "narrow":  # the idle clamp is what selects the packing instructions
                return clamp(first, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)).astype(dtype).ref
            case "rint_int32" if machine.has("avx") and first.lanes % 8 == 0:
                return self.call(f"llvm.lrint.{suffix(result_type)}.{suffix(first.ref.type)}", result_type, *refs)
            case "rint_int32":
                return rint(first).astype(int32).ref
            case "quotient" if first.lanes and dtype.itemsize <= 4:
                # There is no vector division of integers, but with twice the digits a float one truncates alike.
                exact = float64 if dtype.itemsize == 4 else float32
                ratio = first.astype(exact) / operands[1].astype(exact)
                return ratio.astype(uint32 if dtype == uint32 else int32).astype(dtype).ref
            case "quotient" if first.lanes and machine.has("avx512dq"):  # which converts vectors of 64-bit integers
                a, b = (each.astype(float64) for each in operands)
                divide = builder.sdiv if signed else builder.udiv
                is_long, usual = ~(abs(a) < 2.0**53), (a / b).astype(dtype)
                return self.rarely(is_long, lambda: Value(self, dtype, divide(*refs), first.lanes), usual).ref
            case "quotient":
                return (builder.sdiv if signed else builder.udiv)(*refs)
        return getattr(builder, (_FLOAT_INSTRUCTIONS if floating else _INTEGER_INSTRUCTIONS)[operation])(*refs)

    def _cast(self, x: Value, dtype: DType) -> Any:
        builder, result_type = self.builder, llvm_type(dtype, x.lanes)
        half = ir.VectorType(ir.HalfType(), x.lanes) if x.lanes else ir.HalfType()
        if (x.dtype, dtype) == (float16, float32):
            return builder.fpext(builder.bitcast(x.ref, half), result_type) if _CONVERTS_HALF else from_half(x).ref
        if (x.dtype, dtype) == (float32, float16):
            return builder.bitcast(builder.fptrunc(x.ref, half), result_type) if _CONVERTS_HALF else to_half(x).ref
        if (x.dtype, dtype) == (float32, bfloat16):
            return (self._by_bfloat_instruction(x) if CONVERTS_BFLOAT and x.lanes in (16, 32, 64) else to_bfloat(x)).ref
        if dtype == bool_ or any(is_float(each) and each.itemsize == 2 for each in (x.dtype, dtype)):
            raise TypeError(f"use convert() from {x.dtype} to {dtype}")
        if _CONVERTS_LONGS_BY_HALVES and x.lanes > 1 and {x.dtype, dtype} == {int64, float64}:
            return (to_long if dtype == int64 else from_long)(x).ref
        if (x.dtype.kind, x.dtype.itemsize, x.lanes, dtype) == ("i", 8, 16, int32):
            # One permute of floats, where a truncation would take AVX-512 five operations.
            halves = builder.bitcast(x.ref, llvm_type(float32, 2 * x.lanes))
            return builder.bitcast(
                builder.shuffle_vector(halves, halves, index_vector(range(0, 2 * x.lanes, 2))), result_type
            )
        widens, signed = dtype.itemsize > x.dtype.itemsize or x.dtype == bool_, x.dtype.kind == "i"
        if is_float(x.dtype) and is_float(dtype):
            instruction = builder.fpext if widens else builder.fptrunc
        elif is_float(x.dtype):
            instruction = builder.fptosi if dtype.kind == "i" else builder.fptoui
        elif is_float(dtype):
            instruction = builder.sitofp if signed else builder.uitofp
        else:
            instruction = (builder.sext if signed else builder.zext) if widens else builder.trunc
        return instruction(x.ref, result_type)

    def _by_bfloat_instruction(self, x: Value) -> Value:
        """It would flush subnormal numbers and keep NaN's payload, so a vector with either goes the long way."""
        shuffle, words, mask = self.builder.shuffle_vector, llvm_type(bfloat16, 16), llvm_type(bool_, 16)
        parts = [shuffle(x.ref, x.ref, index_vector(range(i, i + 16))) for i in range(0, x.lanes, 16)]
        odd = [self.call("llvm.x86.avx512.fpclass.ps.512", mask, part, I32(_NAN_OR_SUBNORMAL)) for part in parts]
        parts = [self.call("llvm.x86.avx512bf16.cvtneps2bf16.512", words, part) for part in parts]
        while len(parts) > 1:
            both = index_vector(range(2 * parts[0].type.count))
            parts = [shuffle(*pair, both) for pair in zip(parts[::2], parts[1::2], strict=True)]
        has_odd = self.any(Value(self, bool_, functools.reduce(self.builder.or_, odd), 16))
        return self.rarely(Value(self, bool_, has_odd), lambda: to_bfloat(x), Value(self, bfloat16, parts[0], x.lanes))

    def merge(self, like: Value, *arrivals: tuple[Any, Any]) -> Value:
        """The value that arrives from one of several (value, block) branches."""
        phi = self.builder.phi(like.ref.type)
        for ref, block in arrivals:
            phi.add_incoming(ref, block)
        return Value(self, like.dtype, phi, like.lanes)

    def rarely(self, condition: Value, special: Callable[[], Value], usual: Value) -> Value:
        usual = self.splat(usual, max(usual.lanes, condition.lanes))
        before = self.builder.block
        with self.builder.if_then(self.any(condition), likely=False):
            mixed = where(condition, special(), usual)
            inside = self.builder.block
        return self.merge(usual, (usual.ref, before), (mixed.ref, inside))

    def repeat(self, pending: Callable[[Value], Value], step: Callable[[Value], Value], state: Value) -> Value:
        builder, before = self.builder, self.builder.block
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        current = self.merge(state, (state.ref, before))
        unfinished = pending(current)
        builder.cbranch(self.any(unfinished), body, done)
        builder.position_at_end(body)
        current.ref.add_incoming(where(unfinished, step(current), current).ref, builder.block)
        builder.branch(test)
        builder.position_at_end(done)
        return current

    def subroutine(self, graph: Graph, *operands: Value) -> Value:
        lanes, module = max(operand.lanes for operand in operands), self.builder.module
        name, dtype = f"{graph}x{lanes}", graph.results[0]
        if name not in module.globals:
            signature = ir.FunctionType(llvm_type(dtype, lanes), [llvm_type(each, lanes) for each in graph.inputs])
            function = ir.Function(module, signature, name)
            function.attributes.add("noinline")
            inner = Lowering(ir.IRBuilder(function.append_basic_block()))
            (result,) = graph(*[Value(inner, *pair, lanes) for pair in zip(graph.inputs, function.args, strict=True)])
            inner.builder.ret(inner.splat(result, lanes).ref)
        arguments = [self.splat(operand, lanes).ref for operand in operands]
        return Value(self, dtype, self.builder.call(module.globals[name], arguments), lanes)


def lowering_of(x: Value) -> Lowering:
    assert isinstance(x.target, Lowering)
    return x.target
