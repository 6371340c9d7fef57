"""What the functions of NumPy and torch, and the methods of tensors, mean in a formula.

They are known by their names, so torch is never imported. Each meaning has the parameters of its original.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from xkern.core import checks, dtypes
from xkern.formulas.expression import Operand, Term, TypeOf, apply, clip, step, where

_Meaning: TypeAlias = Callable[..., Term]

_TORCH_MODULES = ("torch", "torch.nn.functional", "torch._C._nn", "torch._C._special")
_HOW_TO_REDUCE = "return the terms, and call the fused function's sum() or mean()"
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LEAST_DIVISOR = 1e-12


def _unary(function: str) -> _Meaning:
    return lambda input: apply(function, input)


def _binary(function: str) -> _Meaning:
    return lambda input, other: apply(function, input, other)


def _extreme(function: str) -> _Meaning:
    def meaning(input: Term, other: Term) -> Term:
        if not isinstance(other, Term):
            raise TypeError(f"a formula cannot take the {function} along an axis, since a value stands for one element")
        return apply(function, input, other)

    return meaning


def _truncated(input: Term) -> Term:
    return where(input < 0, apply("ceil", input), apply("floor", input))


def _divided(input: Term, other: Operand, *, rounding_mode: str | None = None) -> Term:
    if rounding_mode is None:
        return input / other
    if checks.choice("rounding_mode", rounding_mode, ("floor", "trunc")) == "floor":
        return input // other
    whole = input // other
    return where((whole < 0) & (input % other != 0), whole + 1, whole)


def _numpy_clip(
    a: Term, a_min: Operand | None = None, a_max: Operand | None = None, *, min: Operand | None = None,
    max: Operand | None = None,
) -> Term:  # fmt: skip
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("np.clip takes a_min and a_max, or min and max, but not both")
    return clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _converted(input: Term, dtype: object) -> Term:
    """`dtype` may also be a value, or its `.dtype`."""
    if isinstance(dtype, Term | TypeOf):
        return apply("type_as", input, dtype.term if isinstance(dtype, TypeOf) else dtype)
    if (wanted := dtypes.parse("dtype", dtype)) == dtypes.bool_:
        return input != 0
    if not dtypes.is_float(wanted):
        raise TypeError(f"a formula can convert a value only to floats or bools, got {wanted}; pass out_dtype")
    return step("float", wanted.name, input)


def _filled(input: Term, fill_value: Operand, *, dtype: object = None) -> Term:
    filled = where(False, input, fill_value)
    return filled if dtype is None else _converted(filled, dtype)


def _logit(input: Term, eps: float | None = None) -> Term:
    p = input if eps is None else clip(input, eps, 1 - eps)
    return apply("log", p / (1 - p))


def _softplus(input: Term, beta: Operand = 1, threshold: Operand = 20) -> Term:
    return where(input * beta > threshold, input, apply("softplus", input * beta) / beta)


def _gelu(input: Term, approximate: str = "none") -> Term:
    if checks.choice("approximate", approximate, ("none", "tanh")) == "none":
        return apply("gelu", input)
    # 1 + tanh(z) is 2·sigmoid(2z), which does not cancel.
    return input * apply("sigmoid", math.sqrt(8 / math.pi) * (input + 0.044715 * input**3))


def _elu(input: Term, alpha: Operand = 1.0) -> Term:
    return where(input > 0, input, alpha * apply("expm1", input))


def _hardtanh(input: Term, min_val: Operand = -1.0, max_val: Operand = 1.0) -> Term:
    """Unlike that of `clip`, its slope at a bound is 0."""
    return where(input <= min_val, min_val, where(input >= max_val, max_val, input))


def _huber(input: Term, target: Term, delta: Operand = 1.0) -> Term:
    gap = abs(input - target)
    return where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


def _smooth_l1(input: Term, target: Term, beta: Operand = 1.0) -> Term:
    gap = abs(input - target)
    return where(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)


def _cross_entropy(input: Term, target: Term) -> Term:
    """torch keeps both logarithms above -100, and the slope's divisor, input·(1 − input), above 1e-12."""
    fixed = apply("detach", input)
    is_inside = fixed * (1 - fixed) > _LEAST_DIVISOR
    p = where(is_inside, input, fixed)
    loss = (target - 1) * clip(apply("log1p", -p), -100, None) - target * clip(apply("log", p), -100, None)
    return where(is_inside, loss, loss + (input - fixed) * ((fixed - target) / _LEAST_DIVISOR))


def _xlogy(input: Term, other: Operand) -> Term:
    """0·log(y) is 0 even where the logarithm is not finite. Elsewhere the product keeps its slope."""
    logarithm = apply("log", other)
    return where((input == 0) & (other == other) & ~apply("isfinite", logarithm), 0, input * logarithm)


def _cross_entropy_of_logits(input: Term, target: Term, pos_weight: Operand = 1) -> Term:
    return (1 - target) * apply("softplus", input) + pos_weight * target * apply("softplus", -input)


def _loss(terms: _Meaning) -> _Meaning:
    def meaning(input: Term, target: Term, reduction: str, weight: Operand = 1, **settings: Operand | None) -> Term:
        given = {name: each for name, each in settings.items() if each is not None}
        if reduction != "none" or given.keys() & {"size_average", "reduce"}:
            raise TypeError(f'a loss in a formula needs reduction="none"; {_HOW_TO_REDUCE}')
        return terms(input, target, **given) * (1 if weight is None else weight)

    return meaning


_UNARY = "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf floor ceil isinf isfinite"

# A key lists the names of one meaning. One that starts with "np.", "torch." or "Tensor." holds only there.
_TABLE: dict[str, _Meaning] = {
    **{name: _unary(name) for name in f"{_UNARY} relu silu detach".split()},
    **{name: _binary(name) for name in "fmod minimum maximum hypot".split()},
    **{f"{name} arc{name[1:]}": _unary(name) for name in ("asin", "acos", "atan")},
    "atan2 arctan2": _binary("atan2"),
    # Arithmetic
    "add": lambda input, other, *, alpha=None: input + (other if alpha is None else alpha * other),
    "sub subtract": lambda input, other, *, alpha=None: input - (other if alpha is None else alpha * other),
    "mul multiply": _binary("mul"),
    "div divide true_divide": _divided,
    "floor_divide": _binary("floor_div"),
    "remainder": _binary("mod"),
    "pow power": lambda input, exponent: input**exponent,
    "neg negative": _unary("neg"),
    "abs absolute": _unary("abs"),
    "fabs": lambda input: abs(apply("float", input)),
    "positive clone contiguous": lambda input: input,
    "square": lambda input: input * input,
    "torch.reciprocal": lambda input: 1 / input,
    "deg2rad radians": lambda input: input * (math.pi / 180),
    "rad2deg degrees": lambda input: input * (180 / math.pi),
    "lerp": lambda input, end, weight: where(
        weight < 0.5, input + weight * (end - input), end - (end - input) * (1 - weight)
    ),
    "addcmul": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, *, value=1: input + value * tensor1 / tensor2,
    "logaddexp": _binary("log_sum_exp"),
    "xlogy": _xlogy,
    "logit": _logit,
    "round": _unary("round"),
    "rint": lambda input: apply("round", apply("float", input)),
    "trunc": _truncated,
    "np.sign": _unary("sign"),
    "torch.sign sgn": lambda input: where(input != input, False, apply("sign", input)),
    # Comparisons, logic and bits
    "lt less": _binary("lt"),
    "le less_equal": _binary("le"),
    "gt greater": lambda input, other: input > other,
    "ge greater_equal": lambda input, other: input >= other,
    "eq np.equal": _binary("eq"),
    "ne not_equal": _binary("ne"),
    "isnan": lambda input: input != input,
    "logical_not": lambda input: input == 0,
    "logical_and": lambda input, other: (input != 0) & (other != 0),
    "logical_or": lambda input, other: (input != 0) | (other != 0),
    "logical_xor": lambda input, other: (input != 0) ^ (other != 0),
    **{f"bitwise_{name}": _binary(name) for name in ("and", "or", "xor")},
    "invert bitwise_not": _unary("invert"),
    "left_shift bitwise_left_shift": _binary("shl"),
    "right_shift bitwise_right_shift": _binary("shr"),
    # Choices
    "where": lambda condition, input, other: where(condition, input, other),
    "Tensor.where": lambda input, condition, other: where(condition, input, other),
    "masked_fill": lambda input, mask, value: where(mask, value, input),
    "np.clip": _numpy_clip,
    "clamp clip": lambda input, min=None, max=None: clip(input, min, max),
    "clamp_min": lambda input, min: clip(input, min, None),
    "clamp_max": lambda input, max: clip(input, None, max),
    "torch.max": _extreme("maximum"),
    "torch.min": _extreme("minimum"),
    # Types and constants. A bool takes the type of any value beside it.
    "to astype": _converted,
    "type_as": lambda input, other: _converted(input, other),
    "float": lambda input: _converted(input, "float32"),
    "double": lambda input: _converted(input, "float64"),
    "half": lambda input: _converted(input, "float16"),
    "bfloat16": lambda input: _converted(input, "bfloat16"),
    "bool": lambda input: input != 0,
    "zeros_like": lambda input, *, dtype=None: _filled(input, False, dtype=dtype),
    "ones_like": lambda input, *, dtype=None: _filled(input, True, dtype=dtype),
    "full_like": _filled,
    # Activations and losses
    "sigmoid expit": _unary("sigmoid"),
    "log_sigmoid": lambda input: -apply("softplus", -input),
    "softplus": _softplus,
    "softsign": lambda input: input / (1 + abs(input)),
    "gelu": _gelu,
    "mish": lambda input: input * apply("tanh", apply("softplus", input)),
    "leaky_relu": lambda input, negative_slope=0.01: where(input > 0, input, input * negative_slope),
    "elu": _elu,
    "celu": lambda input, alpha=1.0: where(input > 0, input, alpha * apply("expm1", input / alpha)),
    "selu": lambda input: _SELU_SCALE * _elu(input, _SELU_ALPHA),
    "hardtanh": _hardtanh,
    "relu6": lambda input: _hardtanh(input, 0, 6),
    "hardsigmoid": lambda input: _hardtanh(input + 3, 0, 6) / 6,
    "hardswish": _unary("h_swish"),
    # `l1_loss` is left out because torch does not hand its weight on, which would be lost in silence.
    "mse_loss": _loss(lambda input, target: (input - target) ** 2),
    "huber_loss": _loss(_huber),
    "smooth_l1_loss": _loss(_smooth_l1),
    "binary_cross_entropy": _loss(_cross_entropy),
    "binary_cross_entropy_with_logits": _loss(_cross_entropy_of_logits),
}
_MEANINGS = {name: meaning for names, meaning in _TABLE.items() for name in names.split()}


def _meaning(name: str, *libraries: str) -> _Meaning | None:
    keys = [*[f"{each}.{name}" for each in libraries], name]
    return next((_MEANINGS[each] for each in keys if each in _MEANINGS), None)


def _cure(name: str) -> str:
    return _HOW_TO_REDUCE if re.search(r"\b(sum|mean)$", name) else "use operators and the functions of xk.math"


def _call(name: str, meaning: _Meaning | None, /, *operands: object, **settings: object) -> Term:
    if meaning is None:
        raise TypeError(f"a formula cannot use {name}; {_cure(name)}")
    if settings.pop("inplace", False) or settings.pop("out", None) is not None:
        raise TypeError(f"a formula cannot use {name} in place; use the value that it returns")
    try:
        inspect.signature(meaning).bind(*operands, **settings)
    except TypeError as error:
        raise TypeError(f"a formula cannot use {name} with these arguments: {error}") from None
    return meaning(*operands, **settings)


def method(term: Term, name: str) -> _Meaning:
    """Returns a method of a traced value, which has those of a tensor."""
    if (meaning := _meaning(name, "Tensor", "torch")) is None:
        raise AttributeError(f"a value in a formula stands for one element and has no {name}; {_cure(name)}")
    return functools.partial(_call, f"{name}()", meaning, term)


def call_numpy(function: np.ufunc, suffix: str, operands: Sequence[object], settings: Mapping[str, object]) -> Term:
    """Traces a function of NumPy's. `suffix` names a method of a ufunc, such as ".reduce"."""
    name = function.__name__
    is_numpys = getattr(np, name, None) is function
    meaning = _meaning(name + suffix, "np") if is_numpys else None
    return _call("np." * is_numpys + name + suffix, meaning, *operands, **settings)


def of_torch(function: object) -> _Meaning | None:
    """Returns the meaning of a function, if it is one of torch's that a formula can use."""
    if getattr(function, "__module__", None) not in _TORCH_MODULES:
        return None
    return _meaning(getattr(function, "__name__", "").removeprefix("special_"), "torch")


def call_torch(function: object, operands: Sequence[object], settings: Mapping[str, object]) -> Term:
    """Traces a function of torch's."""
    return _call(f"torch's {getattr(function, '__name__', function)}", of_torch(function), *operands, **settings)
