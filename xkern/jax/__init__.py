"""xkern's operators for JAX, under `jit`, `grad`, `vmap` and its other transformations."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import jax

from xkern.formulas.expression import Term
from xkern.jax.operators import JAX
from xkern.ops import filters
from xkern.ops.elemwise import elemwise as _elemwise
from xkern.ops.fuse import fuse as _fuse
from xkern.ops.group_local import group_local as _group_local
from xkern.ops.lrn import lrn as _lrn
from xkern.ops.remap import remap as _remap
from xkern.ops.resample import resample as _resample
from xkern.ops.warp import warp as _warp

__all__ = [
    "box_filter", "correlate", "elemwise", "fuse", "gaussian", "group_local", "lrn", "remap", "resample", "warp",
]  # fmt: skip

_Parameters = ParamSpec("_Parameters")
_LEFT_TO_JAX = ("out", "device")


def _in_jax(function: Callable[_Parameters, Any], name: str = "") -> Callable[_Parameters, jax.Array]:
    """Returns a plain function of xkern's, whose call JAX makes."""

    @functools.wraps(function, updated=())
    def public(*arguments: Any, **keywords: Any) -> jax.Array:
        for each in _LEFT_TO_JAX:
            if each in keywords:
                raise TypeError(f"{name or function.__name__}: xkern.jax takes no {each}, since JAX places the result")
        return function(*arguments, **keywords, device=JAX)  # type: ignore[arg-type]

    signature = inspect.signature(function)
    kept = [each for each in signature.parameters.values() if each.name not in _LEFT_TO_JAX]
    vars(public)["__signature__"], public.__module__ = signature.replace(parameters=kept), __name__
    return public


resample, warp, remap = _in_jax(_resample), _in_jax(_warp), _in_jax(_remap)
gaussian, box_filter, correlate = _in_jax(filters.gaussian), _in_jax(filters.box_filter), _in_jax(filters.correlate)
lrn, group_local, elemwise = _in_jax(_lrn), _in_jax(_group_local), _in_jax(_elemwise)


class JaxFused:
    """What `xkern.jax.fuse` gives. It is called as a fused function is, and has its `sum` and `mean`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.fused = _fuse(function)
        self._call = _in_jax(self.fused.__call__, "fuse")
        self.sum, self.mean = _in_jax(self.fused.sum), _in_jax(self.fused.mean)

    def __call__(self, *arguments: Any, out_dtype: object = None) -> Any:
        """Returns the result, or a tuple of them."""
        is_within_formula = Term in map(type, arguments)
        return (self.fused if is_within_formula else self._call)(*arguments, out_dtype=out_dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return JaxFused, (self.fused,)


def fuse(function: Callable[..., Any]) -> JaxFused:
    """`xkern.fuse` for JAX's arrays, with derivatives of any order. `function` may be fused already."""
    return function if isinstance(function, JaxFused) else JaxFused(function)
