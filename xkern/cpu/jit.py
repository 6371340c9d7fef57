"""How CPU kernels are declared, compiled on first use, cached and loaded.

Loops and scalar indexing are numba code. They call `traced` functions, which hold the straight-line vector code.
numba is imported only to compile: a cached kernel is an object file that LLVM loads directly.
"""

import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import llvmlite.binding as llvm
import numpy as np

from xkern.core import cache
from xkern.core.dtypes import DType
from xkern.cpu import machine
from xkern.cpu.fingerprint import FINGERPRINT
from xkern.cpu.simd.memory import BOUNDS_SYMBOL

bounds_table = np.zeros(4096, np.int64)


class _Callee:
    def __init__(self, name: str, function: Callable[..., Any], is_traced: bool) -> None:
        self.name, self.function, self.is_traced = name, function, is_traced

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self.function(*arguments, **settings)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from xkern.cpu.compiler import InlineType
        from xkern.cpu.simd.bridge import TracedType

        return (TracedType if self.is_traced else InlineType)(self.name, self.function)


def traced(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """Makes a function of `Value`s and `Pointer`s callable from numba code, as well as from other traced code.

    It runs while compiling, so its Python loops unroll. Numbers from numba arrive as `Value`s and None as None; tuples
    and named tuples pass both ways. `settings` are fixed keyword arguments.
    """
    return _Callee(function.__name__, functools.partial(function, **settings), is_traced=True)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes numba code callable from other numba code, into which it is inlined."""
    return _Callee(function.__name__, function, is_traced=False)


class Source(NamedTuple):
    function: Callable[..., None]
    pointers: dict[str, DType]


def source(function: Callable[..., None], /, **pointers: DType) -> Source:
    """A numba function, with the element type of each parameter or field annotated as a `Pointer`.

    The other parameters are annotated as `int`, `float` (64 bits), or tuples and named tuples of all these.
    """
    return Source(function, pointers)


class Routine:
    """A compiled function of integers and pointers, which kernels reach with `call_address`.

    A step that varies on its own, such as a formula, then compiles once, and not once for each kernel that uses it.
    """

    takes_block = False

    def __init__(self, address: int, word_format: str) -> None:
        self.address = address


Compiled = TypeVar("Compiled", bound=Routine)


class Variants(Generic[Compiled]):
    """Wraps a function from a variant (strings, numbers, dtypes, tuples of them) to its `Source`."""

    def __init__(self, kind: type[Compiled], factory: Callable[..., Source]) -> None:
        self._kind, self._factory = kind, factory
        self._label = f"{factory.__module__.removeprefix('xkern.')}.{factory.__name__}"
        self._loaded: dict[tuple[Hashable, ...], Compiled] = {}

    def __call__(self, *variant: Hashable) -> Compiled:
        if variant not in self._loaded:
            with cache.compile_lock:
                if variant not in self._loaded:
                    recipe = f"{FINGERPRINT} {self._label} {variant!r}"
                    entry = cache.fetch(self._label, recipe, lambda: self._compile(variant))
                    word_format, _, code = entry.partition(b"\n")
                    self._loaded[variant] = self._kind(_load(code), word_format.decode())
        return self._loaded[variant]

    def assembly(self, *variant: Hashable) -> str:
        """The machine code of a variant, to read when tuning."""
        return str(machine.target_machine().emit_assembly(self._module(variant)[0]))

    def _module(self, variant: tuple[Hashable, ...]) -> tuple[Any, str]:
        from xkern.cpu.compiler import optimised_module

        return optimised_module(*self._factory(*variant), self._kind.takes_block)

    def _compile(self, variant: tuple[Hashable, ...]) -> bytes:
        module, word_format = self._module(variant)
        return bytes(word_format.encode() + b"\n" + machine.target_machine().emit_object(module))


def routine(factory: Callable[..., Source]) -> Variants[Routine]:
    return Variants(Routine, factory)


def _immortal(holder: Any) -> Any:
    """Helper threads are still inside compiled code when the interpreter exits, so it is never unloaded."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
    return holder


@functools.cache
def _linker() -> Any:
    return _immortal(llvm.create_lljit_compiler(machine.target_machine(), use_jit_link=machine.LINKS_IN_ONE_PIECE))


_library_numbers = itertools.count()


def _load(code: bytes) -> int:
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("xkern_entry")
    library.import_symbol(BOUNDS_SYMBOL, bounds_table.ctypes.data)
    return int(_immortal(library.link(_linker(), f"xkern{next(_library_numbers)}"))["xkern_entry"])
