"""What a fused gradient costs on a GPU, as far as that can be counted."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic, emulated_cuda
from tests.fuse.covering import SWIGLU


@pytest.mark.parametrize(
    ("shape", "bias", "launches", "share"),
    [
        ((16, 64, 56, 56), (64, 1, 1), 3, 1 / 390),
        ((16, 56, 56, 64), (64,), 3, 1 / 120),
        ((512, 4096), (512, 1), 2, 1 / 500),
        ((512, 256), (512, 1), 1, 0),
        ((1 << 21,), (), 3, 1 / 490),
        ((1 << 19, 3), (3,), 3, 1 / 250),
        ((512, 4096), (512, 4096), 1, 0),
    ],
)
def test_launches_and_temporary_bytes(shape, bias, launches, share):
    """The temporaries are a `share` of one whole array."""
    pytest.importorskip("cupy")
    with emulated_cuda() as driver:
        driver.dry_run = True
        x, b, *outs = (xk.to_device(np.zeros(each, "float32"), "cuda") for each in (shape, bias, shape, shape, bias))
        before, driver.launched = driver.pool.lent_bytes, []
        SWIGLU.backward(x, x, b, grad_out=x, out=tuple(outs))
        assert len(driver.launched) == launches
        assert driver.pool.lent_bytes - before <= share * x.nbytes


@pytest.mark.parametrize(("shape", "bias"), [((8, 2048), (8, 1)), ((256, 64), (64,)), ((6, 2999), (6, 1))])
def test_a_gradient_moves_each_array_once(shape, bias):
    x = np.ones(shape, "float32")
    traffic = count_traffic(lambda: SWIGLU.backward(x, x + 1, np.ones(bias, "float32"), grad_out=x + 2, device="cuda"))
    assert traffic.sector_ratio <= 1.3 and traffic.bank_conflicts == 0
    assert (traffic.sectors_read + traffic.sectors_written) * 32 <= 6.5 * x.nbytes  # five arrays, and the bias
