"""Turns a kernel's Python into an object file. numba types and lowers it; LLVM then optimises it once, as a whole.

Going through numba's dispatchers instead would optimise and assemble every helper function on its own, and its disk
cache needs numba imported, goes stale across files and is unsafe between processes.
"""

import typing
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core import codegen, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from xkern.core.dtypes import DType
from xkern.cpu import machine
from xkern.cpu.jit import bridge
from xkern.cpu.simd.memory import Pointer

ENTRY = "xkern_entry"


class _Unoptimised(codegen.JITCodeLibrary):
    """A library that only collects IR."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


# All of numba's private names that xkern relies on.
_PRIVATE = ("_optimize_functions", "_optimize_final_module", "_finalize_final_module", "_get_module_for_linking")
if missing := [name for name in _PRIVATE if not hasattr(codegen.JITCodeLibrary, name)]:
    raise ImportError(f"xkern needs {missing} of numba, which {numba.__version__} lacks; install an earlier numba")


def _lower(function: Callable[..., Any], argument_types: Sequence[Any]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.error_model = "numpy"
    context = cpu_target.target_context
    library = _Unoptimised(context.codegen(), function.__name__)
    return compiler.compile_extra(
        cpu_target.typing_context, context, function, tuple(argument_types), None, flags, {}, library=library
    )


class InlineType(bridge.CalleeType):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name)
        self.function = function
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def result_type(self, argument_types: tuple[Any, ...]) -> Any:
        if argument_types not in self.compiled:
            self.compiled[argument_types] = _lower(self.function, argument_types)
        return self.compiled[argument_types].signature.return_type

    def lower(self, context: Any, builder: Any, call: Any, arguments: Sequence[Any]) -> Any:
        compiled = self.compiled[tuple(call.args)]
        context.add_linking_libs([compiled.library])
        return bridge.call_compiled(context, builder, compiled, arguments)


register_model(InlineType)(models.OpaqueModel)


def _parameter_type(name: str, annotation: Any, pointers: dict[str, DType]) -> Any:
    if annotation is Pointer:
        return bridge.PointerType(pointers[name])
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if typing.get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([_parameter_type(name, each, pointers) for each in annotation.__args__])
    fields = typing.get_type_hints(annotation)
    return types.BaseTuple.from_types([_parameter_type(*field, pointers) for field in fields.items()], annotation)


def optimised_module(function: Callable[..., None], pointers: dict[str, DType], in_block: bool) -> tuple[Any, str]:
    """The LLVM module of a kernel, and the `struct` format of its arguments."""
    hints = typing.get_type_hints(function)
    argument_types = [_parameter_type(name, hint, pointers) for name, hint in hints.items() if name != "return"]
    with global_compiler_lock:
        compiled = _lower(function, argument_types)
        module = llvm.parse_assembly(str(bridge.define_entry(cpu_target.target_context, ENTRY, compiled, in_block)))
        module.link_in(compiled.library._get_module_for_linking(), preserve=True)
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != ENTRY:
            symbol.linkage = "internal"
    # Vectors and unrolling are explicit in the kernels; LLVM's own would only add code and compile time.
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
    passes = llvm.create_pass_builder(machine.target_machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module, bridge.word_format(argument_types)
