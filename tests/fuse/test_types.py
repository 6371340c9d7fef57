"""Each step of a formula has its own type. `python -m tests.fuse.test_types FIRST LAST` tries more seeds."""

import sys

import numpy as np
import pytest

import xkern as xk
from tests.fuse import stepwise
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, random
from xkern.formulas.hoisting import hoisted
from xkern.formulas.promotion import Rules, with_types
from xkern.formulas.typed import typed

m = xk.math
f16, f32, f64, i8, i16, i32, i64 = np.float16, np.float32, np.float64, np.int8, np.int16, np.int32, np.int64
u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
YES_NO, NOW = np.array([True, False]), 1_800_000_000


def _fused(trees):
    return xk.fuse(lambda *values: tuple([stepwise.applied(each, values) for each in trees]))


def _check_seed(seed, device="cpu"):
    """Sixteen formulas share a kernel. Returns how many more were refused, as they must be."""
    rng, out_dtype, cases, refused = np.random.default_rng(seed), [None, None, "f4", None, "f8"][seed % 5], [], 0
    arguments = [stepwise.random_argument(rng, 67) for _ in range(6)]
    for _ in range(200):
        tree = stepwise.random_tree(rng, len(arguments), rng.integers(1, 5))
        try:
            cases.append((tree, stepwise.expected(tree, arguments, out_dtype)))
        except OverflowError:
            with pytest.raises(ValueError, match="must be from"):
                _fused([tree])(*arguments, out_dtype=out_dtype)
            refused += 1
        except stepwise.Refused:
            continue
        if len(cases) == 16:
            break
    results = _fused([tree for tree, _ in cases])(*arguments, out_dtype=out_dtype, device=device)
    for got, (tree, (values, is_defined)) in zip(results, cases, strict=True):
        # NumPy's minimum and maximum give either zero.
        are_equal = (got == values) | (got != got) & (values != values)
        described = tree, out_dtype, [each if stepwise.is_number(each) else each.dtype for each in arguments]
        assert got.dtype == values.dtype and are_equal[is_defined].all(), (described, got, values)
    return refused


@pytest.mark.parametrize("seed", range(10))
def test_random_formulas_of_mixed_types(seed):
    _check_seed(seed)


@pytest.mark.parametrize("seed", [10, 12])
def test_random_formulas_of_mixed_types_on_cuda(seed, cuda):
    _check_seed(seed, cuda)


@pytest.mark.parametrize(
    ("formula", "arguments", "expected"),
    [
        (lambda t1, t0, rate: (t1 - t0) * rate, (i64([NOW + 5]), i64([NOW]), f32([2])), f64([10])),
        (lambda t1, t0, x: (t1 - t0) * x, (NOW * 10**9 + 5, NOW * 10**9, f32([2])), f32([10])),
        (lambda x: 1 - 2 * (x < 10), (u8([5, 10]),), i64([-1, 1])),
        (lambda x, beta: x * (1 - beta), (f32([1]), 0.99999), f32([1 - 0.99999])),
        (lambda x, n: x / m.sqrt(n * n * n), (f32([1]), 10**10), f32([1]) / f32(1e15)),
        (lambda x, n: x * (n * n // 4 + (1 << n // 10**9 * 7)), (f64([1]), 10**10), f64([2.5e19 + 2**70])),
        (lambda x, n: (x < n * n) & (x > 2**-n), (i64([0, 1]), 10**10), np.array([False, True])),
        (lambda t, k: t % 10**k / 2 + (t & 2 ** (k + 51) - 1) % 8, (i64([NOW * 10**9 + 5]), 9), f64([7.5])),
        (lambda x, n: x * 2**-n, (f32([8]), 3), f32([1])),
        (lambda x, n: x & (1 << n) - 1, (u8([255]), 8), u8([255])),
        (lambda x: x * f32(0.5), (u8([3]),), f32([1.5])),
        # In a comparison, a number takes a float array's type.
        (lambda x, n: (x == 0.3) & (n <= x) & ~(x > n) & (-2 * x == -0.6), (f16([0.3]), 0.3), np.array([True])),
        (lambda x, n: (x == n) & (x * n < 0.1), (np.array([0.3], bfloat16), 0.3), np.array([True])),
        (lambda x: (m.minimum(x, 0.1) <= 0.1) & (x * x > 1e5), (f16([400]),), np.array([True])),
        (lambda x: x == f64(0.3), (f16([0.3]),), np.array([False])),
        (lambda i, x: i > x, (i32([2**24 + 1]), f32([2**24])), np.array([True])),
        # Integers that feed a float do not wrap.
        (lambda x: (x - 128) / 255, (u8([0, 255]),), f64([-128, 127]) / 255),
        (lambda x, n: (x - n) / 2, (u8([0]), 2**40), f64([-(2**39)])),
        (lambda a, b: (a - b) / (a + b), (u16([1]), u16([65535])), f64([-65534 / 65536])),
        (lambda a, b: 1 / (a * b), (i32([0]), i32([-3])), f64([np.inf])),
        (lambda a, b, x: m.where(abs(a - b) > 10, x, 0), (u8([1, 1]), u8([2, 20]), f32([1, 1])), f32([0, 1])),
        (lambda high, low: (high << 8 | low) / 2, (u8([255]), u8([254])), f64([32767])),
        (lambda x: ~x / 255, (u8([0]),), f64([1])),
        (lambda a, b: (a - b) * 1.0, (u64([2**63, 2**64 - 1]), u64([2**63 + 5, 1])), f64([-5, 2**64])),
        (lambda x, n: (x >> 11) / 2**53 + x % n / 2, (u64([2**63]), 5), f64([2])),
        (lambda x, k: ((x - 128) << k) / 2, (u8([0]), u64([1])), f64([-128])),
        (lambda x: m.maximum(x, -1) / 2, (u64([2**63]),), f64([2**62])),
        (lambda x: (x + 10**30) / 2, (u8([1]),), f64([5e29])),
        (lambda x, k: x * 10**k, (f64([1, 1, 1]), i8([-2, 20, 100])), f64([0.01, 1e20, 1e100])),
        (lambda k: (2**k - 1) * 4 // 1 * 1.0, (i8([-1, 3]),), f64([-2, 28])),
        (lambda a, b: (a + b) / 2, (YES_NO, YES_NO), f64([1, 0])),
        # Others do.
        (lambda a, b: a**b, (i8([3, 3, -1, 2]), i8([5, 101, -3, -1])), i8([-13, 3**101 % 256, -1, 0])),
        (lambda x, n: m.clip(x, -5, n), (u8([0, 255]), 300), u8([0, 255])),
        (lambda x: (x > 0) - (x < 0), (f32([-2, 2]),), i8([-1, 1])),
        (lambda x: np.rint(x), (i16([3]),), f64([3])),
    ],
)
def test_values(formula, arguments, expected):
    assert_same_bits(xk.fuse(formula)(*arguments), expected)


def test_a_step_may_be_a_result_and_feed_a_float(device):
    total, mean = xk.fuse(lambda a, b: (s := a + b, s / 2))(u8([200]), u8([100]), device=device)
    assert_same_bits(total, u8([44]))
    assert_same_bits(mean, f64([150]))


@pytest.mark.parametrize(
    ("formula", "number", "message"),
    [
        (
            lambda x, n: x // (n * n),
            16,
            "each number that the formula computes must be from 0 to 255 for uint8, got 256",
        ),
        (lambda x, n: x**n, -1, "n must be from 0 to 255 as a power of integers, got -1"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(formula, number, message):
    fused = xk.fuse(formula)
    assert fused(u8([1]), 1).tolist() == [1]
    with pytest.raises(ValueError, match=message):
        fused(u8([1]), number)


def test_a_float32_result_has_small_integers_computed_in_float32(device):
    x, formula = np.arange(256, dtype=u8), lambda x: (x - 128) / 255 * 0.3
    expected = formula(f32(x))
    assert (expected != f32(formula(f64(x)))).any()
    assert_same_bits(xk.fuse(formula)(x, out_dtype=f32, device=device), expected)
    assert_same_bits(xk.fuse(formula)(x, out=np.empty(256, f32), device=device), expected)
    assert_same_bits(xk.fuse(formula)(i32(x), out=np.empty(256, f32), device=device), f32(formula(f64(x))))
    outs = np.empty(256, f32), np.empty(256, bool)
    assert_same_bits(xk.fuse(lambda x: (formula(x), x > 1))(x, out=outs, device=device)[0], expected)
    with pytest.raises(TypeError, match="out must have the result's dtype float64, got uint8"):
        xk.fuse(formula)(x, out=x)


@pytest.mark.parametrize(
    ("formula", "types", "result", "absent"),
    [
        (lambda x: (x - 128) / 255, ["u1"], "f4", ["i8", "u8", "f8"]),
        (lambda x, n: (x - n) * (1 - 2 * (x < 10)) / 255, ["u1", int], "f4", ["u8", "f8"]),
        (lambda a, b: (a - b) / (a + b), ["u2", "u2"], "f8", ["i8", "u8"]),
        (lambda a, b: (a - b) / (a + b), ["i4", "i4"], "f8", ["i8", "u8"]),
        (lambda x, t: m.where(x > t, x * t, 0.1), ["f4", float], "f4", ["f8"]),
    ],
)
def test_lanes_are_no_wider_than_they_must_be(formula, types, result, absent):
    types = tuple([each if isinstance(each, type) else np.dtype(each) for each in types])
    expression, results = with_types(xk.fuse(formula).expression(len(types)), types, Rules(), (np.dtype(result),))
    nodes = typed(expression, types, results).graph.nodes
    assert not [x for x in nodes if x.operation != "input" and x.dtype in map(np.dtype, ["i8", *absent])]


def test_steps_between_numbers_are_done_once(device, rng):
    """That is before the CPU's loop, and on the host for a GPU, which so has the same bits."""
    fused = xk.fuse(lambda x, beta, t: m.where(t % 2.5 > 1, x / (1 - beta**t), x % (beta * t)))
    x, types = random(rng, (3, 70)), (np.dtype("f4"), float, int)
    for t, expected in [(7, x / f32(1 - 0.999**7)), (5, x % f32(0.999 * 5))]:
        assert_same_bits(fused(x, 0.999, t, device=device), expected)
    slope = fused.backward(x[0], 0.999, 7, grad_out=x[1], device=device)[0]
    assert_same_bits(slope, x[1] / f32(1 - 0.999**7))
    expression, results = with_types(fused.expression(3), types, Rules())
    assert all(node.dtype != f64 for node in hoisted(typed(expression, types, results).graph, (1, 2)).rest.nodes)


def test_gradients_see_the_forward_steps(device):
    def slope(formula, x, *others):
        return xk.fuse(formula).backward(x, *others, grad_out=np.ones(1), wrt=[0], device=device)[0]

    assert_same_bits(slope(lambda x, t1, t0: (t1 - t0) * x, f32([2]), i64([NOW + 5]), i64([NOW])), f32([5]))
    assert_same_bits(slope(lambda x, beta: x * (1 - beta), f32([2]), 0.99999), f32([1 - 0.99999]))
    assert_same_bits(slope(lambda x, i: x * (i - 128), f16([2]), u8([0])), f16([-128]))
    assert_same_bits(slope(lambda x: m.where(x == 0.3, x, 0), f16([0.3])), f16([1]))
    assert_same_bits(slope(lambda x: m.maximum(x, 0.3), f16([0.3])), f16([1]))
    assert_same_bits(slope(lambda x, y: m.where(x > 0.1, 0, x) * y, f32([0.1]), f64([3])), f32([3]))
    assert_same_bits(slope(lambda x, y: m.maximum(x, 0.1) * y, f32([0.1]), f64([3])), f32([1.5]))


@pytest.mark.parametrize(
    ("formula", "operands", "expected"),
    [
        (lambda v, t1, t0: (t1 - t0) * v, (i64([NOW + 5]), i64([NOW])), 10),
        (lambda v, t1, t0: (t1 - t0) * v, (i32([NOW + 5]), NOW), 10),
        (lambda v, t1, t0: (t1 - t0) * v, ([NOW + 5], i64([NOW])), 10),
        (lambda v, t1, t0: (t1 - t0) * v, (f64([NOW + 5]), [NOW]), 10),
        (lambda v, beta, gate: v * (gate * (1 - beta)), (0.99999, f32([1])), 2 * (1 - 0.99999)),
        (lambda v, betas: v * (1 - betas), ([0.99999],), 2 * (1 - 0.99999)),
        (lambda v, t: m.where(~(t > NOW) & (v > 0), 0, v), (i64([NOW + 1]),), 2),
        (lambda v, gate, n: v * (gate == 0.3) + (gate == n), (f16([0.3]), 0.3), 3),
        (lambda v, flags, bits: v * (flags & bits) + (flags - 128), (u8([7]), 5), -111),
    ],
)
def test_the_steps_of_a_post_op(formula, operands, expected, device):
    image, op = np.full((2, 2), 2, f32), xk.post.formula(formula, *operands)
    assert_same_bits(xk.resample(image, (3, 3), post_ops=[op], device=device), np.full((3, 3), expected, f32))


def test_a_list_meets_a_wide_array_on_its_device(cuda):
    image, start = xk.to_device(np.ones((2, 2), f32), "cuda"), xk.to_device(i64([NOW]), "cuda")
    op = xk.post.formula(lambda v, t1, t0: (t1 - t0) * v, [NOW + 5, NOW + 7], start)
    assert xk.to_device(xk.warp(image, np.eye(2, 3), post_ops=[op]), "cpu").tolist() == [[5, 7], [5, 7]]


def test_a_post_op_reads_its_arrays_at_each_call():
    times, image = i64([NOW + 5]), np.ones((2, 2), f32)
    op = xk.post.formula(lambda v, t: (t - NOW) * v, times)
    times += 2
    assert xk.warp(image, np.eye(2, 3), post_ops=[op]).tolist() == [[7, 7], [7, 7]]


def test_elemwise_promotes_bools_and_compares_numbers_as_numpy_does():
    assert_same_bits(xk.binary.sub(YES_NO, 1), YES_NO - 1)
    assert_same_bits(xk.binary.sub(YES_NO, ~YES_NO), i8([1, -1]))
    for dtype in (f16, bfloat16, f32):
        x = np.array([0.3], dtype)
        assert [xk.binary.eq(x, 0.3), xk.binary.lt(0.3, x), xk.binary.leq(x, 0.3)] == [1, 0, 1]


def test_dask_has_the_same_types(rng):
    da = pytest.importorskip("dask.array")
    x, fused = random(rng, 10, u8), xk.fuse(lambda x: ((x - 128) / 255, 1 - 2 * (x < 10)))
    for lazy, eager in zip(fused(da.from_array(x, 4)), fused(x), strict=True):
        assert lazy.dtype == eager.dtype
        assert_same_bits(lazy.compute(), eager)


if __name__ == "__main__":
    print(sum(map(_check_seed, range(*map(int, sys.argv[1:])))), "formulas were rightly refused, and the others agree")
