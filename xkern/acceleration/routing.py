"""Stands between a program and a library's function. This is the only place in xkern that falls back."""

import contextlib
import functools
import math
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from xkern.acceleration.report import TAKEN, watching
from xkern.core.errors import is_refusal
from xkern.ops import dynamo
from xkern.ops.fuse import fuse

Function: TypeAlias = Callable[..., Any]
Verdict: TypeAlias = str | None  # why a call is passed on, or None to take it
Judge: TypeAlias = Callable[..., Verdict]

SLOWER = "not faster for this size and kind of call"
UNUSUAL = "an argument is of an unusual type or value"
INEXACT = "the result could differ by more than rounding"
_REFUSED = "xkern's adapter refuses these arguments"

_zeros = fuse(lambda x: x * 0.0)


def are_finite(*positions: object) -> bool:
    """Each library has its own habits for a NaN or an infinite position."""
    return all(math.isfinite(_zeros.sum(each)) for each in positions)


def routed(library: str, name: str, original: Function, judge: Judge, adapter: Function) -> Function:
    """Returns a function that gives each call to the adapter or to the original. All three get the same arguments."""
    reports = watching[library]

    def call(*arguments: object, **keywords: object) -> object:
        # A program may keep this function after `stop`. And torch.compile is to see only what it saw before.
        if ("torch._dynamo" in sys.modules and dynamo.is_tracing()) or not reports:
            return original(*arguments, **keywords)
        reason = judge(*arguments, **keywords) or TAKEN
        if reason is TAKEN:
            try:
                result = adapter(*arguments, **keywords)
            except Exception as error:
                if not is_refusal(error):
                    raise
                reason = _REFUSED
        for report in reports:
            report.add(name, reason)
        return result if reason is TAKEN else original(*arguments, **keywords)

    return call


class _Builtin(staticmethod):
    """Like a function of C, it does not become a method when a class holds it, and it is pickled by its name."""

    def __reduce__(self) -> str:
        return self.__name__


def replace(undo: contextlib.ExitStack, library: str, path: str, judge: Judge, adapter: Function) -> Function:
    """Routes the function at a path such as "PIL.Image:Image.resize", until `undo` is closed. Returns its stand-in."""
    module, qualified_name = path.split(":")
    owner, _, name = f"{module}.{qualified_name}".rpartition(".")
    original = pkgutil.resolve_name(path)
    stand_in: Function = functools.wraps(original)(routed(library, f"{owner}.{name}", original, judge, adapter))
    stand_in.__module__, stand_in.__qualname__ = module, qualified_name  # where pickle looks for it
    if isinstance(original, types.BuiltinFunctionType):
        stand_in = _Builtin(stand_in)
    holder = pkgutil.resolve_name(owner)
    setattr(holder, name, stand_in)
    undo.callback(setattr, holder, name, original)
    # While OpenCV is being imported its name leads to an inner module, whose functions the package then copies.
    undo.callback(lambda: setattr(pkgutil.resolve_name(owner), name, original))
    return stand_in
