"""The values of each mode."""

import ml_dtypes
import numpy as np
import pytest

import xkern as xk
from tests.elemwise import reference
from tests.support import vectors
from tests.support.compare import as_float64, assert_close, assert_same_bits
from tests.support.data import FLOATS, INTEGERS, bfloat16, random, random_bits

INF, NAN = np.inf, np.nan
CORRECTLY_ROUNDED = "add sub mul max min lt leq eq floor_div mod abs_grad switch_gt0 fuse_add_relu true_div".split()


@pytest.mark.parametrize("case", vectors.cases("elemwise"), ids=lambda case: case["id"])
def test_conformance(case, cuda):
    x = vectors.arrays("elemwise", case)
    on_cpu = xk.elemwise(case["params"]["mode"], x["a"], x["b"])
    vectors.check(case, on_cpu, x["out"])
    assert_same_bits(xk.elemwise(case["params"]["mode"], x["a"], x["b"], device=cuda), on_cpu)


def test_every_mode_is_a_function_and_has_a_reference():
    assert set(xk.binary.__all__) == {*reference.FLOATS, *reference.INTEGERS}
    assert (len(reference.INTEGERS), len(reference.FLOATS), len(xk.binary.__all__)) == (18, 26, 29)
    assert xk.binary.fuse_add_relu([1.0, -3.0], 1).tolist() == [2, 0]


def _every_pair(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("mode", reference.INTEGERS)
def test_integers_are_exact(mode, dtype, device, rng):
    limits = np.iinfo(dtype)
    if mode == "rmulh" and limits.bits == 64:
        with pytest.raises(TypeError, match="32 bits"):
            xk.elemwise(mode, dtype.type(1), dtype.type(1), device=device)
        return
    edges = [limits.min, limits.min + 1, limits.max, limits.max - 1, limits.max // 2 + 2, limits.bits - 1, limits.bits]
    small = [n for n in (-33, -7, -2, -1, 0, 1, 2, 7, 33) if n >= limits.min]
    spread = random(rng, 30, dtype) >> rng.integers(0, limits.bits, 30).astype(dtype)
    a, b = _every_pair(np.concatenate([np.array(edges + small, dtype), spread]))
    assert_same_bits(xk.elemwise(mode, a, b, device=device), reference.on_integers(mode, a, b))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", reference.FLOATS)
def test_floats_match_the_definition_and_both_devices(mode, dtype, cuda, rng):
    special = [0.0, -0.0, INF, -INF, NAN, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 1e-3, 9.5, -9.5, 60, -60]
    a, b = _every_pair(np.concatenate([special, 3 * rng.standard_normal(40)]).astype(dtype))
    got, expected = xk.elemwise(mode, a, b), reference.on_floats(mode, a, b)
    with np.errstate(all="ignore"):
        rounded = expected.astype(dtype)
        if mode in CORRECTLY_ROUNDED:
            assert_same_bits(got, rounded)
        else:
            # A few roundings in the working type, on terms the size of the operands; then one to the stored type.
            working = 8 * np.finfo(dtype if dtype == np.float64 else np.float32).eps
            terms = 0 if mode in ("pow", "atan2") else np.nan_to_num(np.abs(as_float64(b)), posinf=0) + 1
            decided = ~np.isinf(as_float64(b)) | ("grad" not in mode)  # an infinite b times a vanishing slope is open
            info = ml_dtypes.finfo(dtype)
            expected = np.where(np.isinf(as_float64(rounded)), as_float64(rounded), expected)
            atol = np.broadcast_to(working * terms + float(info.smallest_subnormal), a.shape)
            assert_close(got[decided], expected[decided], working + float(info.eps) / 2, atol[decided])
    wild = [np.concatenate([x, random_bits(rng, 3000, dtype)]) for x in (a, b)]
    assert_same_bits(xk.elemwise(mode, *wild, device=cuda), xk.elemwise(mode, *wild))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_mod_is_exact_however_far_apart_the_operands(dtype, device, rng):
    a, b = random_bits(rng, 20000, dtype), random_bits(rng, 20000, dtype)
    b[:500] = rng.integers(1, 100, 500).astype(f"u{dtype.itemsize}").view(dtype)  # subnormal
    with np.errstate(all="ignore"):
        assert_same_bits(xk.binary.mod(a, b, device=device), reference.on_floats("mod", a, b).astype(dtype))


MIN32, MIN64 = -(2**31), -(2**63)


@pytest.mark.parametrize(
    ("mode", "dtype", "a", "b", "expected"),
    [
        ("floor_div", "int32", [-7, 7, 5, MIN32], [2, -2, 0, -1], [-4, -4, 0, MIN32]),
        ("mod", "int32", [-7, 7, 5, MIN32], [2, -2, 0, -1], [1, -1, 0, 0]),
        ("mod", "int32", [2**31 - 2, -5, 2**30 + 3], [2**31 - 1, 2**31 - 1, MIN32], [2**31 - 2, 2**31 - 6, 3 - 2**30]),
        ("floor_div", "int64", [MIN64], [-1], [MIN64]),
        ("mod", "int64", [MIN64], [-1], [0]),
        ("shl", "int64", [1, 1], [64, -1], [0, 0]),
        ("shr", "int32", [1, -8, -7, -8], [32, 33, 1, -1], [0, -1, -4, -1]),
        ("rmulh", "uint8", [0, 255], [0, 255], [0, 254]),
        ("rmulh", "int8", [1, -1, -128], [64, 64, -128], [1, 0, 127]),
        ("fuse_add_relu", "int8", [127, -128], [1, -1], [0, 127]),
        ("abs_grad", "uint8", [0], [1], [255]),
        ("max", "float32", [NAN, 1, 0.0, -0.0], [1, NAN, -0.0, 0.0], [NAN, NAN, -0.0, 0.0]),
        ("min", "float32", [NAN, 1, 0.0, -0.0], [1, NAN, -0.0, 0.0], [NAN, NAN, -0.0, 0.0]),
        ("floor_div", "float32", [1, 1, 0], [0.1, -0.0, 0], [10, -INF, NAN]),
        ("mod", "float32", [-7, 1, INF, 5, -4], [2, 0, 1, -INF, 2], [-1, NAN, NAN, 5, -0.0]),
        ("log_sum_exp", "float32", [INF, -INF, INF], [INF, -INF, -INF], [INF, -INF, INF]),
        ("silu_grad", "float32", [INF, -INF, -INF], [2, 2, -2], [2, 0.0, -0.0]),
        ("gelu_grad", "float32", [INF, -INF, -INF, 0], [2, 2, -2, 2], [2, 0.0, -0.0, 1]),
        ("fast_tanh_grad", "float32", [INF, -INF, 1e30], [18, 1, 27], [2, 1 / 9, 3]),
        ("fuse_add_h_swish", "float32", [-INF, -3, 3, INF], [0, 0, 0, 0], [-0.0, -0.0, 3, INF]),
        ("h_swish_grad", "float32", [-3, 3, NAN, -4], [2, 2, 2, NAN], [-1, 3, NAN, 0]),
        ("fuse_add_sigmoid", "float32", [-INF, INF, 0], [0, 0, 0], [0, 1, 0.5]),
        (
            "pow",
            "float32",
            [NAN, 1, -INF, -2, -2, -0.0, -1],
            [0, NAN, 0.5, 0.5, 3, -1, INF],
            [1, 1, INF, NAN, -8, -INF, 1],
        ),
        ("atan2", "float32", [0.0, -0.0, -0.0, INF], [-0.0, -1, 0.0, INF], [np.pi, -np.pi, -0.0, np.pi / 4]),
        ("add", "float16", [2048, 2050, 65504], [1, 1, 16], [2048, 2052, INF]),
        ("add", bfloat16, [256, 258], [1, 1], [256, 260]),
        ("mul", "float32", [1e-20], [1e-20], [1e-40]),
    ],
)
def test_corners(mode, dtype, a, b, expected, device):
    got = xk.elemwise(mode, np.array(a, dtype), np.array(b, dtype), device=device)
    assert_same_bits(got, np.array(expected, dtype))
