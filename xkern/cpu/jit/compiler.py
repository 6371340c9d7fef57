"""Turns a kernel's Python into one LLVM module, which is optimised once, as a whole.

Going through numba's dispatchers instead would optimise and assemble every helper function on its own, and its disk
cache needs numba imported, goes stale across files and is unsafe between processes.
"""

import typing
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from xkern.core.dtypes import DType, float64, int64
from xkern.cpu import machine
from xkern.cpu.jit import bridge, emitter
from xkern.cpu.jit.declare import is_struct, parameter_kinds
from xkern.cpu.jit.linker import ENTRY
from xkern.cpu.simd.lowering import Lowering
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value

_WORDS_BEFORE_BLOCK = 3


def _parameter(name: str, annotation: Any, pointers: dict[str, DType], words: Iterator[Value]) -> Any:
    if annotation is Pointer:
        return pointer_at(next(words), pointers[name])
    if is_struct(annotation):
        return annotation(next(words))
    if annotation in (int, float):
        return next(words).view(int64 if annotation is int else float64)
    if typing.get_origin(annotation) is tuple:
        return tuple([_parameter(name, each, pointers, words) for each in annotation.__args__])
    return annotation._make(_parameters(annotation, pointers, words))


def _parameters(annotated: Any, pointers: dict[str, DType], words: Iterator[Value]) -> list[Any]:
    hints = typing.get_type_hints(annotated)
    return [_parameter(name, hint, pointers, words) for name, hint in hints.items() if name != "return"]


def optimised_module(function: Callable[..., Any], pointers: dict[str, DType], in_block: bool) -> tuple[Any, str]:
    """The LLVM module of a kernel, and the `struct` format of its arguments.

    Its entry is a C function of 8-byte words. With `in_block`, a pointer to all words after the third stands for them.
    """
    kinds, target_machine = parameter_kinds(function), machine.target_machine()

    def body(target: Lowering, words: list[Value]) -> Any:
        if in_block:
            block = pointer_at(words.pop(), int64)
            words += [(block + i)._read(0) for i in range(len(kinds) - _WORDS_BEFORE_BLOCK)]
        return emitter.emit(target, function, *_parameters(function, pointers, iter(words)))

    text = ir.Module()
    text.triple, text.data_layout = machine.TRIPLE, str(target_machine.target_data)
    with bridge.compiling() as libraries:
        bridge.define(text, ENTRY, _WORDS_BEFORE_BLOCK + 1 if in_block else len(kinds), body)
        context = llvm.create_context()  # the global one would keep every constant
        module = llvm.parse_assembly(str(text), context)
        for each in libraries.texts():
            module.link_in(llvm.parse_assembly(each, context))
    module.verify()
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    machine.optimise(module, target_machine)
    return module, "".join("d" if kind is float else "q" for kind in kinds)
