"""Work that is done once, for a broadcast argument or in a table, must give the bits of doing it for each element."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import disguises, random
from tests.support.launches import forget_calls
from xkern.cpu.runtime.bound_driver import BoundDriver

m = xk.math


@xk.fuse
def blend(a, t, u, n):
    return m.where(m.sin(u * n) > 0.3, a * m.tanh(t), a / m.sqrt(u * u + m.exp(n))) + m.sin(a * n)


@pytest.fixture
def steps(monkeypatch):
    """The shape of the first result of each call of a CPU driver."""
    shapes, run = [], BoundDriver.run

    def counted(self, arguments, slots=None, is_checked=False):
        first = arguments[0][0]
        shapes.append((slots[first] if slots else first).shape)
        return run(self, arguments, slots, is_checked)

    monkeypatch.setattr(BoundDriver, "run", counted)
    monkeypatch.setattr("xkern.ops.formula._LEAST_SPARED_ON_GPU", 1)
    return shapes


def test_a_broadcast_argument_is_computed_with_once(device, steps, rng):
    rows = 400 if device == "cpu" else 8
    a, t, u = (random(rng, shape) for shape in [(rows, 300), (300,), (rows, 1)])
    whole = [np.broadcast_to(each, a.shape).copy() for each in (t, u)]
    expected = blend(a, *whole, 0.7), blend.sum(a, *whole, 0.7), blend.backward(a, *whole, 0.7, grad_out=a, wrt=[0])[0]
    steps.clear()
    assert_same_bits(blend(a, t, u, 0.7, device=device), expected[0])
    assert device != "cpu" or steps == [(400, 1), (1, 300), (400, 300)]
    assert_same_bits(blend.sum(a, t, u, 0.7, device=device), expected[1])
    assert_same_bits(blend.backward(a, t, u, 0.7, grad_out=a, wrt=[0], device=device)[0], expected[2])
    assert_same_bits(blend(a, t, u, 0.7, out=a, device=device), expected[0])


@pytest.mark.parametrize(("dtype", "out_dtype"), [("u1", "u1"), ("i1", "f2"), ("u1", "f4"), ("i1", "f8")])
def test_a_formula_of_bytes_is_a_table(dtype, out_dtype, steps, rng):
    gamma, x = xk.fuse(lambda power, x: 255 * (abs(x) / 255) ** power + m.sin(x)), random(rng, (301, 403), dtype)
    for power in (0.45, 2.2):
        levels = gamma(power, np.arange(256, dtype="u1").view(dtype), out_dtype=out_dtype)
        for each in disguises(x).values():
            steps.clear()
            forget_calls()
            assert_same_bits(gamma(power, each, out_dtype=out_dtype), levels[x.view("u1")])
            assert steps[0] == (256,)
    if dtype == out_dtype:
        expected = levels[x]
        assert_same_bits(gamma(power, x, out_dtype=dtype, out=x), expected)
