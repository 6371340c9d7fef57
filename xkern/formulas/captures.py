"""Finds what a function reads from outside, so that its trace can be used for as long as none of that has changed.

The function's bytecode shows each global, closure variable and default that it loads, with the attributes and constant
items that it then takes, as in `cfg.layers[0].gain`. Such a *path* ends at a plain value, which is watched; at a
function, which is searched in turn; or at an object that is used as a whole, all of whose parts are watched. If those
cannot be listed, as for an array or a clock, nothing can vouch for the trace.
"""

import argparse
import collections
import dis
import enum
import functools
import numbers
import types
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from xkern.core.conversion import is_instance
from xkern.formulas import spellings

_MOST_READS = 200  # more would take longer than a trace
_PLAIN = (
    numbers.Number,
    str,
    bytes,
    type(None),
    np.generic,
    np.dtype,
    enum.Enum,
    range,
    frozenset,
    type(NotImplemented),
)
# What these offer gives equal results for equal arguments, but for the exceptions below.
_PURE_MODULES = "builtins math operator _operator functools _functools itertools typing numpy ml_dtypes xkern".split()
_IMPURE_NAMES = "globals eval exec open input super __import__ load loadtxt fromfile".split()
_RECORDS = (types.SimpleNamespace, argparse.Namespace)  # which keep all that they hold in their `__dict__`
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, types.MappingProxyType)
# What dataclasses and named tuples add to a class, and what takes no number from outside.
_NOT_READ = (
    "__repr__ __eq__ __setattr__ __delattr__ __getstate__ __setstate__ __replace__ _make _replace _asdict".split()
)
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
_HEAP_TYPE = 1 << 9


class Wrapper:
    """An object that only calls its `function`, if it has one, as a fused function does."""

    function: Callable[..., object] | None


class Read(NamedTuple):
    """A function that follows one path, and what it gave when the formula was traced."""

    again: Callable[[], object]
    value: object


class _Path(NamedTuple):
    """Python source that starts at a global of `namespace`, or else at `root`, which is what `cell` holds."""

    source: str
    namespace: dict[str, object]
    cell: types.CellType | None = None

    def then(self, step: str) -> "_Path":
        return self._replace(source=self.source + step)

    def inside(self, template: str) -> "_Path":
        return self._replace(source=template.format(self.source))

    def reader(self) -> Callable[[], object]:
        """It is an ordinary function, so that torch.compile can follow it too."""
        closure = None if self.cell is None else (self.cell,)
        return types.FunctionType(_compiled(self.source, closure is not None), self.namespace, closure=closure)


def _path_to(value: object) -> _Path:
    return _Path("root", globals(), types.CellType(value))


@functools.lru_cache(maxsize=1024)
def _compiled(source: str, has_root: bool) -> types.CodeType:
    code = compile(f"lambda {'root' * has_root}: lambda: {source}", "<xkern>", "eval")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
    return code


class _Load(NamedTuple):
    scope: str  # "global", "local" or "import"
    name: str
    steps: tuple[str, ...] = ()


def _is_spelled_exactly(key: object) -> bool:
    return type(key) in (str, int, bool, type(None))


@functools.lru_cache(maxsize=256)
def _loads(code: types.CodeType) -> tuple[_Load, ...]:
    """Returns the variables that some code loads. A path ends at any instruction that is not understood."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "NOP")]
    found: list[_Load] = []
    is_open, skips = False, False
    for this, following in zip(instructions, [*instructions[1:], instructions[-1]], strict=True):
        name, is_item = this.opname, following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if skips:
            skips = False
        elif is_open and name in ("LOAD_ATTR", "LOAD_METHOD") and this.argval.isidentifier():
            found[-1] = found[-1]._replace(steps=(*found[-1].steps, f".{this.argval}"))
        elif is_open and name in ("LOAD_CONST", "LOAD_SMALL_INT") and is_item and _is_spelled_exactly(this.argval):
            found[-1], skips = found[-1]._replace(steps=(*found[-1].steps, f"[{this.argval!r}]")), True
        elif name in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME"):
            found.append(_Load("import" if name == "IMPORT_NAME" else "global", this.argval))
            is_open = name != "IMPORT_NAME"
        elif is_open := "LOAD_FAST" in name or name.endswith("DEREF") and name.startswith("LOAD"):
            found += [_Load("local", each) for each in (this.argval if type(this.argval) is tuple else [this.argval])]
    return tuple(dict.fromkeys(found))


def _is_pure_module(name: object) -> bool:
    return isinstance(name, str) and name.partition(".")[0] in _PURE_MODULES and not name.startswith("numpy.random")


def _is_inert(value: object) -> bool:
    """Tells whether this is part of a library that reads nothing which changes."""
    if isinstance(value, types.ModuleType):
        return _is_pure_module(value.__name__)
    if isinstance(value, type):
        is_native = bool(value.__flags__ & _IMMUTABLE_TYPE or not value.__flags__ & _HEAP_TYPE)
        return value is not super and (is_native or _is_pure_module(value.__module__))
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType) and spellings.of_torch(value):
        return True
    if isinstance(value, types.FunctionType):
        module = value.__globals__.get("__name__")
        return _is_pure_module(module) and module != "functools"  # whose functions wrap others
    if isinstance(value, types.BuiltinFunctionType):
        is_function = value.__self__ is None or isinstance(value.__self__, types.ModuleType)
        return is_function and _is_pure_module(value.__module__) and value.__name__ not in _IMPURE_NAMES
    return isinstance(value, np.ufunc | type(np.where))


class _Search:
    def __init__(self) -> None:
        self.reads: dict[tuple[str, int, int], Read] = {}
        self.is_complete = True
        self.passed: set[int] = set()  # the ids of the objects on the paths
        self.names = {"cell_contents"}  # of the variables and attributes that may be read
        self._searched: dict[tuple[int, int], tuple[object, object]] = {}  # it holds them, so their ids stay theirs

    def _is_new(self, value: object, owner: object = None) -> bool:
        count = len(self._searched)
        self._searched[id(value), id(owner)] = value, owner
        return len(self._searched) > count

    def _watch(self, path: _Path) -> None:
        again = path.reader()
        self.reads[path.source, id(path.namespace), id(path.cell)] = Read(again, again())
        self.is_complete &= len(self.reads) <= _MOST_READS

    def follow(self, path: _Path, steps: tuple[str, ...] = ()) -> None:
        if len(self.reads) > _MOST_READS:
            return
        value, parent = path.reader()(), None
        self.passed |= {id(path.cell), id(value)}
        for each in steps:
            if isinstance(value, _PLAIN):
                break
            if isinstance(value, types.ModuleType) and _is_inert(value) and each != ".random":
                if each[1:] not in _IMPURE_NAMES:
                    return
            parent, path = path, path.then(each)
            self.passed.add(id(value := path.reader()()))
            self.names.add(each[1:])
        if isinstance(value, types.MethodType | types.BuiltinMethodType) and not _is_inert(value):
            is_parents = parent is not None and parent.reader()() is value.__self__
            self._method(path, value, parent if parent is not None and is_parents else path.then(".__self__"))
        elif isinstance(value, _PLAIN) or is_instance(value, "torch", "dtype"):
            self._watch(path)
        elif _is_inert(value):
            if path.cell is not None or parent is not None:  # a global that names a library's function is an import
                self._watch(path)
        elif isinstance(value, types.FunctionType):
            self._watch(path)
            self.function(value)
        else:
            self._whole(path, value)

    def _method(self, path: _Path, method: types.MethodType | types.BuiltinMethodType, owner: _Path) -> None:
        if isinstance(method, types.MethodType) and isinstance(method.__func__, types.FunctionType):
            self._watch(path.then(".__func__"))
            self.function(method.__func__, owner)
        elif isinstance(method.__self__, type | types.ModuleType | None):
            self.is_complete &= isinstance(method.__self__, type) and _is_pure_module(method.__self__.__module__)
        else:
            self.follow(owner)

    def function(self, function: types.FunctionType, owner: _Path | None = None) -> None:
        """`owner` leads to the `self` of a method."""
        if not self._is_new(function, owner and owner.reader()()):
            return
        code, itself = function.__code__, _path_to(function)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = {name: _Path("root", globals(), cell) for name, cell in cells}
        names = code.co_varnames[: code.co_argcount]
        for position, name in enumerate(names[len(names) - len(function.__defaults__ or ()) :]):
            known[name] = itself.then(f".__defaults__[{position}]")
        known |= {name: itself.then(f".__kwdefaults__[{name!r}]") for name in function.__kwdefaults__ or ()}
        if owner is not None and names:
            known[names[0]] = owner
        elif owner is not None:  # it goes into *args
            self.follow(owner)
        self._code(code, function.__globals__, known)

    def _code(self, code: types.CodeType, namespace: dict[str, object], known: Mapping[str, _Path]) -> None:
        self.names.update(code.co_names)
        for scope, name, steps in _loads(code):
            if scope == "import":
                self.is_complete &= _is_pure_module(name)
            elif scope == "global" or name in known:
                self.follow(_Path(name, namespace) if scope == "global" else known[name], steps)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._code(inner, namespace, {name: known[name] for name in inner.co_freevars if name in known})

    def _whole(self, path: _Path, value: object) -> None:
        """Watches all the parts of an object."""
        self._watch(path)
        if not self._is_new(value):
            return
        if isinstance(value, Wrapper):
            self.follow(_path_to(value.function))
        elif isinstance(value, functools.partial):
            for each in (".func", ".args", ".keywords"):
                self.follow(path.then(each))
        elif type(value) in _DICTS and isinstance(value, Mapping) and all(map(_is_spelled_exactly, value)):
            self._watch(path.inside("(*{},)"))
            self._parts(path, [f"[{key!r}]" for key in value])
        elif type(value) in (list, tuple) and isinstance(value, list | tuple):
            self._watch(path.inside("{}.__len__()"))
            self._parts(path, [f"[{i}]" for i in range(min(len(value), _MOST_READS + 1))])
        elif isinstance(value, type):
            self._members(path, value)
        else:
            self._instance(path, value)

    def _parts(self, path: _Path, steps: list[str]) -> None:
        self.is_complete &= len(steps) <= _MOST_READS
        for each in steps[:_MOST_READS]:
            self.follow(path, (each,))

    def _instance(self, path: _Path, value: object) -> None:
        kind = type(value)
        if kind not in _RECORDS and any(_is_inert(each) for each in kind.__mro__[:-1] if each is not tuple):
            self.is_complete = False
            return
        if hasattr(value, "__dict__"):
            self._watch(path.inside("(*{}.__dict__,)"))
            self._parts(path, [f".{name}" for name in vars(value)])
        if isinstance(value, tuple):
            self._parts(path, [f"[{i}]" for i in range(len(value))])
        if kind not in _RECORDS:
            self._members(path, kind, is_instance=True)

    def _members(self, path: _Path, kind: type, is_instance: bool = False) -> None:
        """Watches the attributes that a class gives, and what its methods read besides `self`."""
        for owner in (each for each in kind.__mro__ if not _is_inert(each)):
            for name, member in vars(owner).items():
                function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
                if name in _NOT_READ or name.startswith("_abc_"):
                    continue
                if isinstance(function, types.FunctionType):
                    if not (is_instance and name in ("__init__", "__new__", "__post_init__")):
                        self.function(function)
                elif not name.startswith("__") and (is_instance or not hasattr(member, "__get__")):
                    self.follow(path, (f".{name}",))


def _searched(function: Callable[..., object]) -> _Search:
    search = _Search()
    try:
        if isinstance(function, types.FunctionType) and not _is_inert(function):
            search.function(function)
        elif not _is_inert(function):
            search.follow(_path_to(function))
    except Exception:  # a path that the function did not take need not exist, and a property may raise anything
        search.is_complete = False
    return search


def reads_of(function: Callable[..., object]) -> tuple[Read, ...] | None:
    """Returns all that the function's result may depend on besides its arguments, or None if that is not known."""
    search = _searched(function)
    return tuple(search.reads.values()) if search.is_complete else None


def reach_of(function: Callable[..., object]) -> tuple[set[int], set[str]]:
    """Returns the ids of the objects that a function is known to read, and the names by which it may read anything."""
    search = _searched(function)
    return search.passed, search.names


def _is_same(now: object, before: object) -> bool:
    if type(now) is not type(before):
        return False
    if isinstance(now, float | np.floating):  # which tells 0.0 from -0.0, and takes NaN for itself
        return np.array(now).tobytes() == np.array(before).tobytes()
    return isinstance(now, (*_PLAIN, tuple)) and bool(now == before)


def are_unchanged(reads: tuple[Read, ...]) -> bool:
    try:
        for again, before in reads:
            if (now := again()) is not before and not _is_same(now, before):
                return False
    except Exception:  # a path has gone, which the next trace will report if it matters
        return False
    return True
