"""Each mode of `xkern.elemwise` as a function. The operands broadcast and promote as in NumPy."""

from typing import Any

from xkern.core.hints import ArrayT, Device, Plain
from xkern.ops.elemwise import elemwise as _apply

__all__ = [
    "add", "sub", "mul", "max", "min", "lt", "leq", "eq", "floor_div", "mod", "abs_grad", "switch_gt0", "sigmoid_grad",
    "tanh_grad", "fuse_add_relu", "shl", "shr", "rmulh", "true_div", "pow", "atan2", "log_sum_exp", "fuse_add_sigmoid",
    "fuse_add_tanh", "fuse_add_h_swish", "fast_tanh_grad", "h_swish_grad", "silu_grad", "gelu_grad",
]  # fmt: skip


def add(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a + b."""
    return _apply("add", a, b, out=out, device=device)


def sub(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a - b."""
    return _apply("sub", a, b, out=out, device=device)


def mul(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a * b."""
    return _apply("mul", a, b, out=out, device=device)


def max(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """The larger of a and b, or NaN if either is."""
    return _apply("max", a, b, out=out, device=device)


def min(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """The smaller of a and b, or NaN if either is."""
    return _apply("min", a, b, out=out, device=device)


def lt(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """1 if a < b, else 0."""
    return _apply("lt", a, b, out=out, device=device)


def leq(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """1 if a <= b, else 0."""
    return _apply("leq", a, b, out=out, device=device)


def eq(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """1 if a == b, else 0."""
    return _apply("eq", a, b, out=out, device=device)


def floor_div(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """floor(a / b)."""
    return _apply("floor_div", a, b, out=out, device=device)


def mod(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """The remainder: with the sign of b for integers, and of a for floats."""
    return _apply("mod", a, b, out=out, device=device)


def abs_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b if a > 0, else -b."""
    return _apply("abs_grad", a, b, out=out, device=device)


def switch_gt0(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b if a > 0, else 0."""
    return _apply("switch_gt0", a, b, out=out, device=device)


def sigmoid_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a * (1 - a) * b, where a is the sigmoid's output."""
    return _apply("sigmoid_grad", a, b, out=out, device=device)


def tanh_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """(1 - a**2) * b, where a is the tanh's output."""
    return _apply("tanh_grad", a, b, out=out, device=device)


def fuse_add_relu(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """relu(a + b)."""
    return _apply("fuse_add_relu", a, b, out=out, device=device)


def shl(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a << b."""
    return _apply("shl", a, b, out=out, device=device)


def shr(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a >> b."""
    return _apply("shr", a, b, out=out, device=device)


def rmulh(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """The rounded high half of the fixed-point product a * b."""
    return _apply("rmulh", a, b, out=out, device=device)


def true_div(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a / b."""
    return _apply("true_div", a, b, out=out, device=device)


def pow(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """a ** b."""
    return _apply("pow", a, b, out=out, device=device)


def atan2(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """The angle of the point (x=b, y=a)."""
    return _apply("atan2", a, b, out=out, device=device)


def log_sum_exp(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """log(exp(a) + exp(b))."""
    return _apply("log_sum_exp", a, b, out=out, device=device)


def fuse_add_sigmoid(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """sigmoid(a + b)."""
    return _apply("fuse_add_sigmoid", a, b, out=out, device=device)


def fuse_add_tanh(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """tanh(a + b)."""
    return _apply("fuse_add_tanh", a, b, out=out, device=device)


def fuse_add_h_swish(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """hardswish(a + b)."""
    return _apply("fuse_add_h_swish", a, b, out=out, device=device)


def fast_tanh_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b times the slope of fast_tanh at a."""
    return _apply("fast_tanh_grad", a, b, out=out, device=device)


def h_swish_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b times the slope of hardswish at a."""
    return _apply("h_swish_grad", a, b, out=out, device=device)


def silu_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b times the slope of silu at a."""
    return _apply("silu_grad", a, b, out=out, device=device)


def gelu_grad(a: ArrayT | Plain, b: ArrayT | Plain, *, out: Any = None, device: Device = None) -> ArrayT:
    """b times the slope of gelu at a."""
    return _apply("gelu_grad", a, b, out=out, device=device)
