"""How CPU kernels are declared, compiled on first use, cached and loaded.

Loops and scalar indexing are numba code. They call `traced` functions, which hold the straight-line vector code.
"""

import collections
import contextlib
import functools
import gc
import typing
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

from xkern.core import cache, float_mode
from xkern.core.dtypes import DType, float64, int64
from xkern.cpu import machine
from xkern.cpu.jit import linker
from xkern.cpu.jit.fingerprint import FINGERPRINT, lasting_name
from xkern.cpu.simd import system
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.structs import Struct
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value

_RECENT_FORMULAS = 256  # of one kind of routine, which stay loaded though nothing uses them


class Callee:
    """A function that numba code may call."""

    def __init__(self, name: str, function: Callable[..., Any], is_traced: bool) -> None:
        self.name, self.function, self.is_traced = name, function, is_traced

    def __call__(self, *arguments: Any, **settings: Any) -> Any:
        return self.function(*arguments, **settings)


def traced(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """Makes a function of `Value`s and `Pointer`s callable from numba code, as well as from other traced code.

    It runs while compiling, so its Python loops unroll. Numbers from numba arrive as `Value`s and None as None; tuples
    and named tuples pass both ways. `settings` are fixed keyword arguments.
    """
    return Callee(function.__name__, functools.partial(function, **settings), is_traced=True)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes numba code callable from other numba code, into which it is inlined."""
    return Callee(function.__name__, function, is_traced=False)


class Source(NamedTuple):
    function: Callable[..., Any]
    pointers: dict[str, DType]


def source(function: Callable[..., Any], /, **pointers: DType) -> Source:
    """Returns a numba function, with the element type of each parameter or field annotated as a `Pointer`.

    The other parameters are annotated as `int`, `float` (64 bits), a `Struct`, or tuples and named tuples of all these.
    """
    return Source(function, pointers)


class Routine:
    """A compiled function of integers and pointers, which kernels call through its `Signature`.

    A step that varies on its own, such as a formula, then compiles once, and not once for each kernel that uses it.
    """

    takes_block = False
    name = ""  # of the function that declares it

    def __init__(self, code: linker.Code, word_format: str) -> None:
        self._code, self.address = code, code.address


Compiled = TypeVar("Compiled", bound=Routine)


class Variants(Generic[Compiled]):
    """Wraps a function from a variant (strings, numbers, dtypes, graphs, functions, tuples of them) to its `Source`.

    A variant stays loaded, unless it has a formula, of which there is no end. Keep that for as long as its address.
    """

    def __init__(self, kind: type[Compiled], factory: Callable[..., Source]) -> None:
        self._kind, self._factory = kind, factory
        self._label = f"{factory.__module__.removeprefix('xkern.')}.{factory.__name__}"
        self._loaded: weakref.WeakValueDictionary[tuple[Hashable, ...], Compiled] = weakref.WeakValueDictionary()
        self._recent: collections.deque[Compiled] = collections.deque(maxlen=_RECENT_FORMULAS)

    def __call__(self, *variant: Hashable) -> Compiled:
        if (compiled := self._loaded.get(variant)) is None:
            with cache.compile_lock:
                compiled = self._loaded.get(variant) or self._load(variant)
        return compiled

    def _load(self, variant: tuple[Hashable, ...]) -> Compiled:
        word_format, _, image = self._fetch(variant).partition(b"\n")
        compiled = self._loaded[variant] = self._kind(linker.Code(image), word_format.decode())
        compiled.name = self._label
        if any(isinstance(each, Graph) for each in variant):
            self._recent.append(compiled)
        else:
            linker.immortal(compiled)
        return compiled

    def assembly(self, *variant: Hashable) -> str:
        """Returns the machine code of a variant, to read when tuning."""
        return str(machine.target_machine().emit_assembly(self._module(variant)[0]))

    def _fetch(self, variant: tuple[Hashable, ...]) -> bytes:
        if (name := lasting_name(variant)) is None:
            return self._compile(variant)
        return cache.fetch(self._label, f"{FINGERPRINT} {self._label} {name}", lambda: self._compile(variant))

    def _module(self, variant: tuple[Hashable, ...]) -> tuple[Any, str]:
        from xkern.cpu.jit.compiler import optimised_module

        return optimised_module(*self._factory(*variant), self._kind.takes_block)

    def _compile(self, variant: tuple[Hashable, ...]) -> bytes:
        try:
            with _without_garbage_collection(), float_mode.default():
                module, word_format = self._module(variant)
            return bytes(word_format.encode() + b"\n" + machine.target_machine().emit_object(module))
        except MemoryError:
            raise
        except Exception as error:
            import importlib.metadata

            versions = " and ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numba", "llvmlite"))
            raise (TypeError if isinstance(error, TypeError) else RuntimeError)(
                f"xkern could not compile {self._label} with {versions}: {error}. It uses their internals, "
                "which change between releases; `pip check` tells whether it was tested with these"
            ) from error


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """The compiler keeps nearly all that it makes until it ends, so collecting meanwhile is a waste of time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Signature(Callee):
    """Declares the parameters of a kind of routine, by an annotated function that has only a docstring.

    Kernels call it with the routine's address and then the arguments. Both ends are checked as they are compiled.
    """

    def __init__(self, prototype: Callable[..., None]) -> None:
        super().__init__(prototype.__name__, self._call, is_traced=True)
        self._prototype = prototype

    def routine(self, factory: Callable[..., Source]) -> Variants[Routine]:
        """Declares a routine of this kind, by a function from its variant to its `source`."""

        @functools.wraps(factory)
        def checked(*variant: Hashable) -> Source:
            found = factory(*variant)
            self._check(factory.__name__, parameter_kinds(found.function))
            return found

        return Variants(Routine, checked)

    def _call(self, address: Value, *arguments: Any) -> None:
        words = list(flattened(arguments))
        self._check("a call", list(map(_kind, words)))
        bits = (x.astype(float64).view(int64) if _kind(x) is float else x for x in words)
        system.call_address(address, *bits)

    def _check(self, what: str, kinds: list[type]) -> None:
        if kinds != (wanted := parameter_kinds(self._prototype)):
            taken, given = (" ".join(kind.__name__ for kind in each) for each in (wanted, kinds))
            raise TypeError(f"{self.name} takes ({taken}), but {what} has ({given})")


def _kind(argument: Value | Pointer) -> type:
    return Pointer if isinstance(argument, Pointer) else float if argument.dtype.kind == "f" else int


def flattened(items: Iterable[Any]) -> Iterator[Any]:
    """Tuples are passed field by field."""
    for item in items:
        yield from flattened(item) if isinstance(item, tuple) else (item,)


def is_struct(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, Struct)


@functools.cache
def parameter_kinds(annotated: Any) -> list[type]:
    if annotated in (Pointer, int, float):
        return [annotated]
    if is_struct(annotated):
        return [Pointer]
    hints = typing.get_args(annotated) or [
        x for name, x in typing.get_type_hints(annotated).items() if name != "return"
    ]
    return [kind for hint in hints for kind in parameter_kinds(hint)]
