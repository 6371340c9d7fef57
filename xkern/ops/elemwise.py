"""Binary elementwise operators, which promote as NumPy's do."""

import functools
from typing import NamedTuple

import numpy as np

from xkern.core import checks
from xkern.core.dtypes import DType, bool_, int8, is_float, uint8
from xkern.core.hints import ArrayT, Device, Mode, Plain
from xkern.formulas import binary
from xkern.formulas.binary import COMPARISONS, MODES
from xkern.formulas.convert import stored
from xkern.formulas.promotion import ARRAY, ArgumentType, Rules, argument_kinds, default_float, promoted
from xkern.formulas.typed import Typed, typed
from xkern.ops.apply import apply
from xkern.ops.binding import pinned
from xkern.ops.formula import Formula, argument_types, rules_for
from xkern.ops.primitive import Types
from xkern.ops.replay import replayed

_BOOLS_IN_TORCH = ("add", "mul", "max", "min", *COMPARISONS)  # the modes that give a bool there for two bools


class Options(NamedTuple):
    mode: str
    default_float: str = ""  # the name of torch's default dtype, for torch's rules in place of NumPy's
    no_axes: int = 0  # under those, a bit for each operand that counts as having no axes although it has some


class Elemwise(Formula[Options]):
    name = "elemwise"
    inputs = ("a", "b")
    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        mode = checks.choice("mode", options.mode, MODES)
        rules = rules_for(options.default_float, options.no_axes, types)
        super().__init__(self.inputs, types, typed_mode(mode, argument_types(types), rules))

    @classmethod
    def only_picks(cls, options: Options, position: int) -> bool:
        return isinstance(options.mode, str) and options.mode.lower() in COMPARISONS


_OPTIONS = {mode: pinned(Options(mode)) for mode in MODES}


@replayed
def elemwise(mode: Mode, a: ArrayT | Plain, b: ArrayT | Plain, *, out: object = None, device: Device = None) -> ArrayT:
    """Applies the binary operator `mode` to `a` and `b`, which broadcast and promote as in NumPy.

    Each mode is also a function of `xkern.binary`.
    """
    return apply(Elemwise, (type(mode) is str and _OPTIONS.get(mode)) or Options(mode), (a, b), (), out, device)


@functools.lru_cache(maxsize=256)
def typed_mode(mode: str, types: tuple[ArgumentType, ...], rules: Rules) -> Typed:
    kinds, is_torch = argument_kinds(types, rules), rules.default_float is not None
    dtype = _result_type(mode, types, rules)
    if mode in COMPARISONS and not any(is_float(each.dtype) for each in kinds):  # exactly, even int64 with uint64
        return typed(binary.expression(mode, uint8), types, (dtype,))
    if not is_float(dtype):
        return typed(binary.expression(mode, stored(dtype)), types, (dtype,))
    # torch rounds a number to a 16-bit type only to compare with it.
    highest, may_round = (
        max(each.standing for each in kinds),
        dtype.itemsize == 2 and (mode in COMPARISONS or not is_torch),
    )
    expression = binary.expression(mode, dtype, tuple([may_round and each.standing < highest for each in kinds]))
    return typed(expression, tuple([float if isinstance(each, type) else each for each in types]), (dtype,))


def _result_type(mode: str, types: tuple[ArgumentType, ...], rules: Rules) -> DType:
    kinds = argument_kinds([int if each is np.uint64 else each for each in types], rules)
    dtype = promoted(kinds, rules)
    if dtype == bool_ and (rules.default_float is None or mode not in _BOOLS_IN_TORCH):
        dtype = int8 if mode == "sub" else uint8
    elif rules.default_float is None and all(each.standing == ARRAY for each in kinds):
        dtype = promoted([each._replace(dtype=stored(each.dtype)) for each in kinds], rules)
    if not is_float(dtype) and MODES[mode].on_integers is None:
        return default_float(rules)
    if is_float(dtype) and MODES[mode].on_floats is None:
        names = " and ".join(each.__name__ if isinstance(each, type) else each.name for each in types)
        raise TypeError(f"mode {mode!r} needs a and b to promote to an integer type, got {names}, which give {dtype}")
    if mode == "rmulh" and dtype.itemsize > 4:
        raise TypeError(f"mode 'rmulh' needs a and b to be integers of at most 32 bits, got {dtype}")
    return dtype
