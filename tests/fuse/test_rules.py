"""What `xk.fuse` takes, gives and refuses."""

import math
import operator
import pickle

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, random
from tests.support.process import python
from xkern.core import cache
from xkern.formulas.promotion import Rules, with_types
from xkern.formulas.typed import typed

m, INF, NAN = xk.math, np.inf, np.nan
f16, f32, f64, i8, u8, i64, u64 = np.float16, np.float32, np.float64, np.int8, np.uint8, np.int64, np.uint64


@xk.fuse
def swiglu(x, gate, bias):
    z = x + bias
    return z * m.sigmoid(z) * gate


@pytest.mark.parametrize(
    ("formula", "arguments", "expected"),
    [
        # 16-bit floats are rounded once.
        (lambda a, b: a + b, (f16([1]), i8([3])), f16([4])),
        (lambda a, b: a + b, (f16([1]), i64([3])), f64([4])),
        (lambda a, b: a + b, (f16([1]), np.array([256], bfloat16)), f32([257])),
        (lambda a, b: a + b, (f16([1]), f64(0.1)), f64([1.1])),
        (lambda a, n: a * n, (f16([0.25, 0]), 65536), f16([16384, 0])),
        (lambda a: a * a / 1000, (f16([1000]),), f16([1000])),
        (lambda a, n: a * n, (f32([1]), 10**30), f32([1e30])),
        (lambda x, i, j: x * (i + j), (f32([1]), u8([200]), u8([100])), f32([300])),
        (lambda x, i: x * ((i + 1) >> 1 & 3), (f32([1, 1]), u8([5, 255])), f32([3, 0])),
        # Integers promote together and wrap, unless they feed a float.
        (lambda a, b: a + b, (u8([200]), u8([100])), u8([44])),
        (lambda a, b: a * b - 1, (u8([200]), i8([-100])), np.int16([-20001])),
        (lambda a, b: (a + b) / 2, (u8([200]), u8([100])), f64([150])),
        (lambda a, n: a * n, (u8([200]), 2.0), f64([400])),
        (lambda a: m.sqrt(a), (u8([4]),), f64([2])),
        (lambda a: a**5 + a**0, (i8([2, -3]),), i8([33, 14])),
        (lambda a: a**-1, (i8([2]),), f64([0.5])),
        (lambda a, n: a**n, (i8([2]), 5), i8([32])),
        (lambda a, n: a * n, (u64([3]), 2**63 + 1), u64([2**63 + 3])),
        (
            lambda a, b: a // b * 100 + a % b * 10 + m.fmod(a, b),
            (i64([-7, 7, 5]), i64([2, -2, 0])),
            i64([-391, -409, 0]),
        ),
        (lambda a: (1 << a) + (a >> 9) + ~a, (i8([3, 8]),), i8([4, -9])),
        (lambda a: m.clip(m.round(a), 2, None) + m.sign(a) + abs(-a), (i8([-4, 5]),), i8([5, 11])),
        (lambda a, b: a + b, (1, 2), i64(3)),
        # Bools
        (lambda a, b: ~a | (b > 1) ^ a, (np.array([False, True, True]), f32([0, 2, 0])), np.array([True, False, True])),
        (lambda a, b: a + b, (u8([2]).view(bool), np.array([True])), np.array([True])),
        (lambda a: m.where(a, 300, -1), (np.array([True, False]),), i64([300, -1])),
        (lambda a, flag: m.where(flag, a, 0) * (a > 1), (f32([1, 2]), True), f32([0, 2])),
        (lambda a: m.isnan(a), (f16([NAN, INF]),), np.array([True, False])),
        # Every result has the shape of all arguments.
        (lambda a, unused: a, (f32([1]), i8([[0], [0]])), f32([[1], [1]])),
        (lambda a: 2, (f32([0, 0]),), f32([2, 2])),
        (lambda a: a * m.sqrt(4) * f32(3) * (f32(1) < a), (f32([2]),), f32([12])),
        (lambda a, scale=3: swiglu(a, scale, 100), (f32([0]),), f32([300])),
        (lambda a, b: a + b, (np.zeros((0, 2), f32), f32([1, 2])), np.zeros((0, 2), f32)),
        (lambda a: a**0.5 + a**0, (f32([-INF, 4, -1]),), f32([INF, 3, NAN])),
    ],
)
def test_types_and_values(formula, arguments, expected, device):
    assert_same_bits(xk.fuse(formula)(*arguments, device=device), expected)


@pytest.mark.parametrize("dtype", [f32, f64])
def test_division_is_pythons(dtype, device, rng):
    values = np.concatenate([[0.0, -0.0, INF, -INF, NAN, 1, -1, 3, -3, 0.1, 1e30], 5 * rng.standard_normal(20)])
    a, b = values.astype(dtype)[:, None], values.astype(dtype)
    with np.errstate(all="ignore"):
        for got, expected in zip(xk.fuse(lambda a, b: divmod(a, b))(a, b, device=device), np.divmod(a, b), strict=True):
            assert_same_bits(got, expected)


def _comparisons(a, b):
    return a < b, a <= b, a == b, a != b, b < a


def _python_comparisons(a, b):
    return [np.array(each, bool) for each in _comparisons(np.array(a, object), np.array(b, object))]


@pytest.mark.parametrize(("first", "second"), [(i64, u64), (u64, i8), (u8, i8)])
def test_integers_compare_exactly(first, second, device):
    edges = [-(2**63), -129, -128, -1, 0, 127, 128, 255, 256, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]
    a, b = (np.array([n for n in edges if np.iinfo(x).min <= n <= np.iinfo(x).max], x) for x in (first, second))
    fused, beside_floats = xk.fuse(_comparisons), xk.fuse(lambda x, a, b: _comparisons(a, b))
    for other in (b[:, None], *edges, 2**64, -(10**30), 10**400, -(10**400)):
        expected = _python_comparisons(a, other)
        assert np.array_equal(fused(a, other, device=device), expected)
        for mode, wanted in zip(("lt", "leq", "eq"), expected if device == "cpu" else expected[:1], strict=False):
            assert np.array_equal(xk.elemwise(mode, a, other, device=device), wanted)
        assert np.array_equal(xk.binary.lt(other, a), expected[4])
    assert np.array_equal(beside_floats(f16(0), a, b[:, None], device=device), _python_comparisons(a, b[:, None]))
    literals = xk.fuse(lambda a: (a < 256, a > -129, a == 2**53 + 1, 2**64 <= a))(a, device=device)
    assert np.array_equal(literals, [(x := a.astype(object)) < 256, x > -129, x == 2**53 + 1, 2**64 <= x])


def test_a_comparison_keeps_the_promoted_type():
    assert_same_bits(xk.binary.lt(u8([0, 255]), 256), u8([1, 1]))
    assert_same_bits(xk.binary.eq(i64([2**53 + 1]), u64([2**53])), f64([0]))
    assert_same_bits(xk.binary.lt(2**70, 2**70 + 1), i64(1))
    assert_same_bits(xk.binary.lt(-(10**400) - 1, -(10**400)), i64(1))


@pytest.mark.parametrize(
    ("x", "out_dtype", "expected"),
    [
        (f32([0.5, 1.5, 300, -1, NAN]), "uint8", u8([0, 2, 255, 0, 0])),
        (i64([-5, 300, 7]), u8, u8([0, 255, 7])),
        (u8([200]), i8, i8([127])),
        (f32([1 / 3]), "bfloat16", np.array([1 / 3], bfloat16)),
        (f32([0, 0.1]), bool, np.array([False, True])),
    ],
)
def test_out_dtype(x, out_dtype, expected, device):
    assert_same_bits(xk.fuse(lambda x: x)(x, out_dtype=out_dtype, device=device), expected)


def test_a_float64_result_is_computed_in_float64():
    assert xk.fuse(lambda x: x / 3)(f32([1]), out_dtype=f64).tolist() == [1 / 3]


def test_numpys_functions_trace(rng):
    def formula(a, b):
        smooth = np.exp(a) * np.arctan2(a, b) + np.square(b) - np.maximum(a, 0.5) + np.log1p(np.abs(b))
        return np.where(np.logical_and(np.greater(a, 0), b), smooth, np.clip(np.sin(a), -0.5, 0.5) + np.round(b))

    a, b = random(rng, (2, 50))
    assert_close(xk.fuse(formula)(a, b), formula(f64(a), f64(b)), 1e-6, 1e-6)
    assert_same_bits(xk.fuse(np.exp)(a), m.exp(a))
    assert_same_bits(xk.fuse(operator.sub)(a, b), a - b)


def test_several_results_in_place(device, rng):
    a, b = random(rng, (2, 3, 101))
    expected = a - b, a + b
    x, y = (xk.to_device(each, device) for each in (a.copy(), b.copy()))
    first, second = xk.fuse(lambda a, b: (a - b, a + b))(x, y, out=(y, x))
    assert first is y and second is x
    assert np.array_equal([xk.to_device(each, "cpu") for each in (y, x)], expected)
    (only,) = xk.fuse(lambda a: (a + 1,))(a, out=(b,))
    assert only is b and np.array_equal(b, a + 1)


def test_sixteen_arguments(device, rng):
    arrays = [random(rng, (40, 40)).T if i % 2 else random(rng, (40, 1 if i % 4 else 40)) for i in range(16)]
    chain = xk.fuse(lambda *values: sum(values))
    assert_same_bits(chain(*arrays, device=device), sum(arrays))
    for x, gradient in zip(
        arrays, chain.backward(*arrays, grad_out=np.ones((40, 40), f32), device=device), strict=True
    ):
        assert_same_bits(gradient, np.full(x.shape, 1600 / x.size, f32))


def test_new_shapes_and_numbers_need_no_planning_or_compiling(only_directly, monkeypatch, rng):
    traces = []
    blend = xk.fuse(lambda a, b, t, n: traces.append(0) or a + (b - a) * t / n)

    def check(shape, t, n):
        a, b = random(rng, shape), random(rng, shape[-1])
        assert_same_bits(blend(a, b, t, n), a + (b - a) * f32(t) / f32(n))
        assert_same_bits(xk.binary.mul(a, t), a * f32(t))
        assert_same_bits(xk.binary.add(f16(a), n), f16(a) + f16(n))
        assert_same_bits(xk.binary.sub(a.T, a.T[:1]), a.T - a.T[:1])
        assert_same_bits(xk.binary.add(u8(a > 0), n), u8(a > 0) + u8(n))

    check((3, 200), 0.5, 1)
    monkeypatch.setattr(cache, "fetch", lambda *_: pytest.fail("a kernel was loaded"))
    with only_directly():
        for i in range(2, 9):
            check((i, 190 + 13 * i), 1 / i, i)
    assert len(traces) == 1
    with pytest.raises(ValueError, match="b must be from 0 to 255 for uint8, got 256"):
        xk.binary.add(u8([1]), 256)


def test_the_result_follows_its_operands_memory_order(rng):
    x = random(rng, (2, 5, 6, 3)).transpose(0, 3, 1, 2)
    for result in (swiglu(x, x, x[0, :, :1, :1]), xk.binary.mul(x, 2), swiglu.backward(x, x, 1, grad_out=x)[0]):
        assert result.strides == x.strides


def test_pickles_and_the_disk_cache_go_by_the_graph(tmp_path):
    def scaled(factor):
        return xk.fuse(lambda x, *others: x * factor + sum(others))

    (tmp_path / "formulas").write_bytes(pickle.dumps([scaled(2), scaled(3), swiglu]))
    script = f"""
import pickle
double, triple, swiglu = pickle.load(open({str(tmp_path / "formulas")!r}, "rb"))
print(double([1]), triple([1]), triple([1], 1), swiglu.__name__, swiglu.backward([0.0], 2, 0, grad_out=[1.0])[0])
"""
    assert python(script).split() == ["[2]", "[3]", "[4]", "swiglu", "[1.]"]


def _slopes(formula, *arguments, device="cpu"):
    arrays = [f32(each) for each in arguments]
    found = xk.fuse(formula).backward(*arrays, grad_out=np.ones(arrays[0].shape, f32), device=device)
    return [each.tolist() for each in found]


@pytest.mark.parametrize(
    ("formula", "arguments", "expected"),
    [
        (lambda x: m.where(x > 0, m.sqrt(x), 3 * x), [[-1, 0, 4]], [[3, 3, 0.25]]),
        (lambda x, y: m.where(x < 1, x, y / (x - 0.5) * m.log(x)), [[0.5, -1], [NAN, INF]], [[1, 1], [0, 0]]),
        (lambda x: m.where(x > 0, y := m.log(x), 0) + m.where(x > 1, y * 2, 0), [[0, 1, 2]], [[0, 1, 1.5]]),
        (lambda a, b: m.maximum(a, b), [[1, 2, 3], [2, 2, 2]], [[0, 0.5, 1], [1, 0.5, 0]]),
        (lambda a, b: m.minimum(a, b), [[1, 2, 3], [2, 2, 2]], [[1, 0.5, 0], [0, 0.5, 1]]),
        (lambda x: m.maximum(m.log(x), -1), [[0, 1]], [[0, 1]]),
        (lambda x: m.sqrt(abs(x)) + m.relu(x), [[0, 1]], [[0, 1.5]]),
        (lambda x, low: m.clip(x, low, 2), [[0, 1, 2, 3], [1] * 4], [[0, 1, 1, 0], [1, 0, 0, 0]]),
        (lambda x: m.floor(x) + m.sign(x) + x // 2 + (x > 0), [[0.5, NAN]], [[0, 0]]),
        (lambda a, b: a**b, [[0, 0], [0, 2]], [[0, 0], [0, 0]]),
        (lambda a, b: m.hypot(a, b), [[0, 0], [0, -2]], [[0, 0], [0, -1]]),
        (lambda x: x**2 + x**0 + x**1, [[0, -3]], [[1, -5]]),
        (lambda x: m.silu(x) + m.gelu(x) + m.softplus(x), [[-INF, INF]], [[0, 3]]),
    ],
)
def test_corners_of_gradients(formula, arguments, expected, device):
    assert _slopes(formula, *arguments, device=device) == expected


def test_which_gradients_come_back(device):
    pair = xk.fuse(lambda x, y, i, n: (x * y * i * n, x + y, x > y))
    arguments, ones = (f16([1, 2]), f64([[3], [4]]), i8([1, 2]), 0.5), np.ones((2, 2))
    dx, dy, di, dn = pair.backward(*arguments, grad_out=(ones, 10 * ones, None), device=device)
    assert_same_bits(dx, f16([23.5, 27]))
    assert_same_bits(dy, f64([[22.5], [22.5]]))
    assert di is None and dn is None
    out = None, np.empty((2, 1)), None, None
    found = pair.backward(*arguments, grad_out=(None, ones, ones), wrt=(1, 2), out=out, device=device)
    assert found[1] is out[1] and found[0] is None and found[1].tolist() == [[2], [2]]
    assert pair.backward(*arguments, grad_out=(None,) * 3, wrt=[0], device=device)[0].tolist() == [0, 0]
    assert pair.backward(*arguments, grad_out=(ones,) * 3, wrt=(), device=device) == (None,) * 4
    empty = np.zeros((0, 3), f32)
    dx, _, dbias = swiglu.backward(empty, 1, np.ones(3, f32), grad_out=empty, device=device)
    assert dx.shape == (0, 3) and dbias.tolist() == [0, 0, 0]


def test_a_formula_as_a_post_op(device, rng):
    image, gate, bias = random(rng, (2, 3, 6, 7)), random(rng, (2, 3, 9, 11), f16), random(rng, (3, 1, 1))
    mask, resized = random(rng, 11, bool), xk.resample(image, (9, 11))
    masked = xk.fuse(lambda v, mask, a, b, c: m.where(~mask & (v > a), b, c * v))
    chain = [xk.post.formula(swiglu, gate, bias), xk.post.formula(masked, mask, 0.1, [[[1]], [[2]], [[3]]], 2)]
    expected = masked(swiglu(resized, gate, bias), mask, 0.1, f32([[[1]], [[2]], [[3]]]), 2)
    assert_same_bits(xk.resample(image, (9, 11), post_ops=chain, device=device), expected)
    with pytest.raises(ValueError, match=r"the argument 'gate' of post_ops\[0\] must broadcast"):
        xk.resample(image, (9, 12), post_ops=chain, device=device)
    with pytest.raises(ValueError, match="post.formula: function must return one value"):
        xk.post.formula(lambda v: (v, v))


def _endless(x):
    while True:
        x = x + 1


X, WEIGHTS = np.ones(3, f32), np.ones(3)


@pytest.mark.parametrize(
    ("formula", "arguments", "error", "message"),
    [
        (lambda x: x if x > 0 else 0, [X], TypeError, "cannot branch.*xk.math.where"),
        (lambda x: max(x, 0), [X], TypeError, "xk.math.maximum"),
        (lambda x: math.exp(x), [X], TypeError, r"xk.math.exp\(x\)"),
        (lambda x: x[0], [X], TypeError, "cannot index.*slice the array outside"),
        (lambda x: x * WEIGHTS, [X], TypeError, "cannot capture an array.*pass it as an argument"),
        (lambda x: WEIGHTS * x, [X], TypeError, "cannot capture an array"),
        (lambda x: WEIGHTS, [X], TypeError, "cannot capture an array"),
        (lambda x: np.sum(x), [X], TypeError, "cannot use np.sum"),
        (lambda x: np.cbrt(x), [X], TypeError, "cannot use np.cbrt"),
        (lambda x: x + 1j, [X], TypeError, "real numbers, got 1j"),
        (lambda x: None, [X], TypeError, "must return a value or a tuple"),
        (lambda x: (), [X], ValueError, "must return 1 to 16 values"),
        (lambda x: x & 1, [X], TypeError, "take integers or bools, got a float"),
        (lambda a, b: a & b, [i64([1]), u64([1])], TypeError, "int64 and uint64"),
        (lambda x: x + 256, [u8([1])], ValueError, "must be from 0 to 255 for uint8, got 256"),
        (lambda x, n: x + n, [u8([1]), -1], ValueError, "n must be from 0 to 255 for uint8, got -1"),
        (lambda x, n: x + n, [i64([1]), 10**30], ValueError, "n must be from"),
        (lambda x, y, z: x, [X, 1, np.ones(4)], ValueError, r"x and z must broadcast.*\(3,\) and \(4,\)"),
        (lambda x, y: x, [X, "a"], TypeError, "y must"),
        (lambda x, y: x, [X], TypeError, "takes 2 positional arguments, got 1"),
        (lambda *values: 0, [X] * 17, TypeError, "takes 1 to 16 positional arguments, got 17"),
        (_endless, [X], ValueError, "at most 2,000 nodes"),
        (lambda: 1, [], ValueError, "must take 1 to 16"),
        ("x + 1", [X], TypeError, "must be callable"),
    ],
)
def test_refusals(formula, arguments, error, message):
    with pytest.raises(error, match=f"^fuse: .*{message}"):
        xk.fuse(formula)(*arguments)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"grad_out": np.ones(2)}, ValueError, r"grad_out must have the result's shape \(3,\), got \(2,\)"),
        ({"grad_out": None}, TypeError, "grad_out must be an array"),
        ({"grad_out": X, "wrt": (3,)}, ValueError, "wrt must hold positions from 0 to 2"),
        ({"grad_out": X, "wrt": 0}, TypeError, "wrt must be a sequence"),
        ({"grad_out": X, "out": X}, TypeError, "out must be a tuple with an entry for each argument"),
        ({"grad_out": X, "out": (X, X, X)}, ValueError, r"out\[2\] does not"),
    ],
)
def test_refusals_of_backward(settings, error, message):
    with pytest.raises(error, match=f"^fuse.backward: .*{message}"):
        swiglu.backward(X, X, 1, **settings)


def test_divmod_of_a_number():
    assert [each.tolist() for each in xk.fuse(lambda x: divmod(7, x))(i8([2, -2]))] == [[3, -4], [1, -1]]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_formula_calls_its_large_functions_and_keeps_their_bits(dtype, rng, device):
    def step(x):
        return xk.math.sin(x * 1e5) + abs(x) ** 0.3 % 0.7

    def chain(x):
        for _ in range(60):
            x = step(x)
        return x

    expected = x = rng.standard_normal(75).astype(dtype)
    fused, once = xk.fuse(chain), xk.fuse(step)
    for _ in range(60):
        expected = once(expected, device=device)
    assert_same_bits(fused(x, device=device), expected)
    stepped = with_types(fused.expression(1), (x.dtype,), Rules())
    assert len(typed(stepped.expression, (x.dtype,), stepped.results).graph.nodes) < 3500
