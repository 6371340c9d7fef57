"""Formulas that are written with torch's or NumPy's functions give what those libraries give."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits

torch = pytest.importorskip("torch")
xt = pytest.importorskip("xkern.torch")
F = torch.nn.functional

_UNARY = """sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf floor ceil relu asin arcsin
acos arccos atan arctan neg negative abs absolute positive clone square reciprocal deg2rad rad2deg logit round trunc
sign sgn sigmoid detach"""
_BINARY = """fmod minimum maximum hypot atan2 arctan2 add sub subtract mul multiply div divide true_divide remainder pow
logaddexp xlogy max min"""
_TESTS = """lt less le less_equal gt greater ge greater_equal eq ne not_equal logical_and logical_or logical_xor"""
_ACTIVATIONS = "relu silu gelu softplus logsigmoid softsign mish leaky_relu elu celu selu hardtanh relu6 hardsigmoid"

# x lies between 0 and 1, and y is any number.
STEPS = [
    *[lambda x, y, name=name: getattr(torch, name)(x) * getattr(x, name)() * y for name in _UNARY.split()],
    *[lambda x, y, name=name: getattr(torch, name)(x, y.abs()) + getattr(x, name)(x + 1) for name in _BINARY.split()],
    *[lambda x, y, name=name: getattr(torch, name)(x.round(), y.round()) * y for name in _TESTS.split()],
    *[lambda x, y, name=name: getattr(F, name)(y) for name in _ACTIVATIONS.split()],
    lambda x, y: F.hardswish(y) + F.gelu(y, approximate="tanh") + F.softplus(y, beta=2, threshold=3),
    lambda x, y: F.leaky_relu(y, 0.2) + F.elu(y, alpha=2.0) + F.celu(y, 0.5) + F.hardtanh(y, -2.0, max_val=3.0),
    lambda x, y: torch.special.expit(y) + torch.nn.Softplus()(y) + torch.logit(x, eps=0.2) + y.trunc() * x,
    lambda x, y: torch.where(y > 0, x, torch.zeros_like(x)) + y.where(x > 0.5, 2.0) + y.masked_fill(x < 0.3, 1),
    lambda x, y: y.clamp(min=0) + torch.clamp(y, -1, 2) + y.clip(max=x) + y.clamp_min(1) + y.clamp_max(-1),
    lambda x, y: torch.add(x, y, alpha=3) + x.sub(other=y, alpha=2) + torch.pow(2, y) + y.pow(exponent=3),
    lambda x, y: x * (torch.div(y, x, rounding_mode="trunc") + 2 * y.div(x, rounding_mode="floor")),
    lambda x, y: torch.lerp(y, x, x) + y.lerp(x, 0.7) + torch.addcmul(x, x, y, value=2) + x.addcdiv(y, x),
    lambda x, y: (y > 0).float() * x + (y < 1).to(x.dtype) * y + (y < 2).type_as(x) / 3 + y.floor().bool().double(),
    lambda x, y: y.to(torch.float32).double() + torch.ones_like(x) / 3 + torch.full_like(y, 0.1) + x.contiguous(),
    lambda x, y: x * (y.isnan() | torch.isinf(1 / y.floor()) | torch.logical_not(x.isfinite())),
    lambda x, y: F.mse_loss(x, y, reduction="none") + F.smooth_l1_loss(x, y, reduction="none", beta=2.0),
    lambda x, y: F.huber_loss(x, y, reduction="none", delta=2.0),
    lambda x, y: F.binary_cross_entropy(x, y.sigmoid(), x.detach(), reduction="none"),
    lambda x, y: F.binary_cross_entropy_with_logits(y, x, pos_weight=x.detach() + 1, reduction="none"),
]


@pytest.mark.parametrize("first", range(0, len(STEPS), 16))
def test_values_and_gradients_are_torchs(first):
    def formula(x, y):
        return tuple(each(x, y) for each in STEPS[first : first + 16])

    torch.manual_seed(first)
    inputs = torch.rand(64, dtype=torch.float64).requires_grad_(), (4 * torch.randn(64).double()).requires_grad_()
    got, expected = xt.fuse(formula)(*inputs), formula(*inputs)
    torch.testing.assert_close(got, expected, rtol=1e-12, atol=1e-13)
    seeds = [*torch.randn(len(got), 64).double()]
    gradients = [torch.autograd.grad(each, inputs, seeds, materialize_grads=True) for each in (got, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-7, atol=1e-7)  # torch holds hardsigmoid's slope in a float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_losses_have_torchs_slopes_at_certainties(dtype):
    def formula(p, target):
        return F.binary_cross_entropy(p, target, reduction="none"), torch.xlogy(target, p / 2 + 0.25)

    p = torch.tensor([0, 1e-40, 1e-13, 1e-9, 0.3, 1], dtype=dtype).repeat(2).requires_grad_()
    target = torch.arange(2, dtype=dtype).repeat_interleave(6).requires_grad_()
    for got, expected, x in zip(xt.fuse(formula)(p, target), formula(p, target), (p, target), strict=True):
        torch.testing.assert_close(got, expected)
        slopes = [torch.autograd.grad(each.sum(), x, retain_graph=True) for each in (got, expected)]
        torch.testing.assert_close(*slopes, rtol=1e-6, atol=1e-6)


def _focal(logits, target):
    p = logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, target.to(logits.dtype), reduction="none")
    return entropy * (1 - torch.where(target.bool(), p, 1 - p).detach()).pow(2)


def test_a_loss_is_traced_once_and_compiles():
    logits, target = torch.randn(5, 7, requires_grad=True), torch.arange(7) % 2 + torch.zeros(5, 1, dtype=torch.int64)
    fused = xk.fuse(_focal)
    assert fused.traced(2).reads is not None  # torch's functions are known to read nothing that changes
    expected = _focal(logits, target)
    for function in (xt.fuse(fused), torch.compile(xt.fuse(fused), backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(got := function(logits, target), expected)
        torch.testing.assert_close(*[torch.autograd.grad(y.sum(), logits, retain_graph=True) for y in (got, expected)])


def test_detach_holds_in_every_derivative():
    cube = xt.fuse(lambda x: x * x * x.detach())
    x = torch.tensor(3.0)
    assert [torch.func.grad(cube)(x), torch.func.hessian(cube)(x), torch.func.jvp(cube, (x,), (x,))[1]] == [18, 6, 54]
    assert_same_bits(xk.fuse(lambda n: (n + 100).detach() / 2)(np.uint8([200])), np.float64([150]))


def test_conversions_have_their_types():
    x = torch.tensor([0.1, 3], dtype=torch.float64)

    def formula(x, h):
        return x.float(), x.half(), x.bfloat16(), x.type_as(h), h.to(x), (x > 1).to(h.dtype), torch.ones_like(h)

    torch.testing.assert_close(xt.fuse(formula)(x, x.half()), formula(x, x.half()), rtol=0, atol=0)


def test_numpys_spellings():
    def formula(x, y):
        angles = np.tan(y) + np.arcsin(x) * np.arccos(x) + np.arctan(y) + np.hypot(x, y) + np.radians(np.trunc(y))
        growth = np.sinh(y) + np.cosh(x) + np.log2(x) * np.log10(x) + np.exp2(y) + (x > 0.5).astype(np.float32)
        clipped = np.clip(y, a_min=-1, a_max=x) + np.clip(y, min=0) + np.clip(y, max=1) + np.clip(y, None, a_max=2)
        return angles, growth, clipped

    x, y = np.linspace(0.1, 0.9, 40), np.linspace(-3, 3, 40)
    for got, expected in zip(xk.fuse(formula)(x, y), formula(x, y), strict=True):
        assert_close(got, expected, 1e-14, 1e-14)


@pytest.mark.parametrize("x", [np.float16([0, 65504, -np.inf, np.inf, np.nan]), np.int64([-(2**63), 0]), [True]])
def test_isinf_and_isfinite(x):
    assert np.array_equal(xk.fuse(lambda x: (np.isinf(x), np.isfinite(x)))(x), [np.isinf(x), np.isfinite(x)])
    assert np.array_equal([xk.math.isinf(x), xk.math.isfinite(x)], [np.isinf(x), np.isfinite(x)])


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        (lambda x: x.mean(), AttributeError, r"no mean; return the terms, and call the fused function's sum\(\)"),
        (lambda x: x.clamp_(0), AttributeError, "has no clamp_"),
        (lambda x: torch.sum(x), TypeError, "cannot use torch's sum; return the terms"),
        (lambda x: torch.max(x, 0), TypeError, "maximum along an axis"),
        (lambda x: x.max(), TypeError, r"cannot use max\(\) with these arguments"),
        (lambda x: np.max(x, x), TypeError, "cannot use np.max"),
        (lambda x: torch.equal(x, x), TypeError, "cannot use torch's equal"),
        (lambda x: torch.round(x, decimals=2), TypeError, "decimals"),
        (lambda x: torch.rand_like(x), TypeError, "cannot use torch's rand_like"),
        (lambda x: F.relu(x, inplace=True), TypeError, "in place"),
        (lambda x: np.exp(x, out=x), TypeError, "in place"),
        (lambda x: F.mse_loss(x, x), TypeError, 'needs reduction="none"'),
        (lambda x: F.l1_loss(x, x, reduction="none"), TypeError, "cannot use torch's l1_loss"),
        (lambda x: F.gelu(x, approximate="erf"), ValueError, "approximate"),
        (lambda x: x.div(2, rounding_mode="up"), ValueError, "rounding_mode"),
        (lambda x: torch.ones(2) * x, TypeError, "cannot capture an array"),
        (lambda x: torch.maximum(x, torch.ones(())), TypeError, "cannot capture an array"),
        (lambda x: x.to(torch.int32), TypeError, "only to floats or bools"),
        (lambda x: x if x.dtype == torch.float16 else -x, TypeError, "branch on a dtype"),
        (lambda x: np.clip(x, 0, 1, max=2), ValueError, "not both"),
    ],
)
def test_what_has_no_meaning_is_refused(formula, error, message):
    with pytest.raises(error, match=message):
        xk.fuse(formula)(np.ones(2))
