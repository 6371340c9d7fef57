"""Each mode of `xkern.elemwise` as a function: `xkern.binary.add(a, b, *, out=None, device=None)`."""

import inspect as _inspect
from typing import Any, Protocol

from xkern.core import entry as _entry
from xkern.formulas.binary import MODES as _MODES
from xkern.ops.elemwise import elemwise as _elemwise

__all__ = list(_MODES)
_validate_and_run = _inspect.unwrap(_elemwise)


class _Operator(Protocol):
    def __call__(self, a: Any, b: Any, *, out: Any = None, device: Any = None) -> Any: ...


def _operator(mode: str) -> _Operator:
    def function(a: Any, b: Any, *, out: Any = None, device: Any = None) -> Any:
        return _validate_and_run(mode, a, b, out=out, device=device)

    function.__name__ = function.__qualname__ = mode
    function.__doc__ = f"{_MODES[mode].meaning}. See `xkern.elemwise`."
    return _entry.operator(function)


globals().update({mode: _operator(mode) for mode in _MODES})


def __getattr__(name: str) -> _Operator:
    """Tells type checkers what the functions above are."""
    raise AttributeError(f"xkern.binary has no mode {name!r}; the modes are {', '.join(_MODES)}")
