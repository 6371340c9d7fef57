"""A result depends on the arguments as they are at the call, and on nothing else that the caller has set or changes."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random
from tests.support.process import python
from tests.support.samples import SAMPLES
from xkern.compat import cv2

pytestmark = pytest.mark.more


class Counter:
    """A number that hashes by its identity, as a tensor does."""

    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: xk.lrn(x, n, alpha=1),
        lambda x, n: xk.lrn_backward(x, x, n, alpha=1),
        lambda x, n: xk.warp(x, [[1.5, 0, 0], [0, 2, 0]], samples=n),
        lambda x, n: xk.warp_backward_data(np.eye(2, 3) / 2, x, x.shape, samples=n),
        lambda x, n: xk.resample(x, (n, 7)),
        lambda x, n: cv2.resize(x[0, 0], (5, 4), interpolation=n),
        lambda x, n: cv2.warpAffine(x[0, 0], np.eye(2, 3) / 2 + 0.1, (19, 14), borderMode=n),
    ],
)
def test_an_option_that_changes_is_read_again(call, rng, device):
    x, number = xk.to_device(random(rng, (1, 6, 9, 8)), device), Counter(1)
    for number.value in (1, 3, 1):
        assert_same_bits(*[xk.to_device(call(x, each), "cpu") for each in (number, number.value)])


@pytest.mark.parametrize("name", SAMPLES)
def test_numpys_error_state_does_not_matter(name, rng, device):
    call, arrays = SAMPLES[name](rng)
    with np.errstate(all="raise"):
        got = call(*arrays, device=device)
    assert_same_bits(got, call(*arrays))


def tiny_results():
    """Their bits. Each has a number that flushing or another rounding direction would change."""
    zeros, outside, tiny = np.zeros((2, 2), "f4"), [[1, 0, 9], [0, 1, 9]], np.uint32(777).view("f4")
    results = [
        xk.fuse(lambda x: x + 3e-40)(zeros),
        xk.fuse(lambda x: x + 1e-310)(zeros.astype("f8")),
        xk.fuse(lambda x: x + tiny)(zeros),
        xk.fuse(lambda x: x + 0.1)(zeros),
        xk.binary.add(zeros, 3e-40),
        xk.binary.add(zeros[:, ::-1].astype(">f4"), 3e-40),
        xk.warp(zeros, outside, border_value=3e-40),
        cv2.warpAffine(zeros, np.array(outside, "f8"), None, borderValue=5e-40),
        xk.resample(zeros, (3, 3), post_ops=[xk.post.binary("add", [tiny]), xk.post.eltwise("linear", 1, 3e-40)]),
        xk.lrn(np.full((1, 1), 2.0**-80, "f4"), k=3e-40, beta=1),
    ]
    return [int(each.view(f"u{each.itemsize}").ravel()[0]) for each in results]


_SET_MODE = {
    "flushing": "import torch; assert torch.set_flush_denormal(True)",
    "raising": "numpy.seterr(all='raise')",
    "rounding down": "assert not float_mode._c_library()[0].fesetround(0x100 if os.name == 'nt' else DOWNWARD)",
}


@pytest.mark.parametrize("mode", _SET_MODE)
def test_the_callers_float_mode_is_neither_used_nor_changed(mode):
    if mode == "flushing":
        pytest.importorskip("torch")
    script = f"""
import os, platform, numpy
from xkern.core import float_mode
from {__name__} import tiny_results
DOWNWARD = 0x400 if platform.machine() == "x86_64" else 0x800000
{_SET_MODE[mode]}
print(tiny_results(), float_mode.is_default())
"""
    expected = tiny_results()
    assert expected[0] == expected[4] == expected[6] == np.float32(3e-40).view("u4") and all(expected)
    assert python(script, XKERN_CACHE_DIR="") == f"{expected} {mode == 'raising'}"
