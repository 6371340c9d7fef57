"""What only remap's CUDA kernels have: their ways of sharing out work, the inverted map, and their memory traffic."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic
from tests.remap.support import problem
from tests.support.compare import assert_same_bits
from tests.support.data import random
from xkern.cuda.remap import gather as remap_gather

PASSES = ["forward", "backward_data", "backward_map"]


@pytest.mark.parametrize("layout, channels", [("NCHW", 1), ("NCHW", 37), ("NHWC", 3), ("NHWC", 37), ("NHWCD4", 21)])
@pytest.mark.parametrize("shared", [False, True])
def test_threads_that_take_many_steps(rng, layout, channels, shared, cuda, tune):
    tune("remap.enough_threads", 1)
    problem(rng, (5, channels, 6, 7), (5, 8), shared=shared).check_pass("forward", layout, cuda)


@pytest.mark.parametrize("name", PASSES)
def test_64_bit_indices(rng, name, cuda, wide_indices):
    case = problem(rng, (1, 4, 6, 7), (40, 53), border="replicate")
    case.map_xy[:, :30] = 2.5
    case.check_pass(name, "NHWC", cuda)


@pytest.mark.parametrize("name", PASSES)
def test_unaligned_views(rng, name, cuda):
    pytest.importorskip("cupy")
    case = problem(rng, (2, 8, 6, 7), (5, 8))
    src, grad_out = (np.moveaxis(x, 1, -1) for x in (case.src, case.grad_out))

    def shifted(x):
        return xk.to_device(np.insert(x.ravel(), 0, 0), cuda)[1:].reshape(x.shape)

    function, arrays = {
        "forward": (xk.remap, (src, case.map_xy)),
        "backward_data": (
            lambda *x, **options: xk.remap_backward_data(*x, src.shape, **options),
            (case.map_xy, grad_out),
        ),
        "backward_map": (xk.remap_backward_map, (src, case.map_xy, grad_out)),
    }[name]
    expected = function(*arrays, layout="NHWC", **case.options)
    got = function(*map(shifted, arrays), layout="NHWC", out=shifted(np.zeros_like(expected)), **case.options)
    assert_same_bits(xk.to_device(got, "cpu"), expected)


@pytest.mark.parametrize("shared", [False, True])
def test_lists_of_every_length(rng, shared, cuda):
    """From one term to the thousands that take every pass of the sort, interleaved in the map."""
    case = problem(rng, (2, 2, 3, 6), (1, 17000), interpolation="nearest", shared=shared)
    lists = np.minimum(rng.geometric(0.5, case.map_xy.shape[:-1]) - 1, 17)
    case.map_xy[:] = np.stack([lists % 6, lists // 6], axis=-1)
    assert np.bincount(lists[0, 0]).max() > 8192
    case.check_pass("backward_data", "NCHW", cuda)


def test_a_batch_of_maps_is_inverted_in_parts(rng, cuda, monkeypatch):
    monkeypatch.setattr(remap_gather, "MOST_TERMS", 2 * 4 * 40)
    problem(rng, (5, 3, 36, 37), (5, 8)).check_pass("backward_data", "NHWC", cuda)


@pytest.mark.hardware
def test_a_pile_of_millions(rng):
    case = problem(rng, (1, 2, 1500, 1500), (1500, 1500))
    case.map_xy[:, :1000] = 0.5
    case.check_pass("backward_data", "NCHW", "cuda")


def _traffic(rng, function, shape, dtype, layout):
    """Under a flow that is gentle, as in the benchmark's cases."""
    x = xk.reorder(random(rng, shape, dtype), "NCHW", layout)
    waves = np.moveaxis(np.indices(shape[2:]), 0, -1) @ np.array([[0.01, 0.004], [0.003, 0.002]])
    flow = np.broadcast_to(0.1 + 0.8 * np.sin(waves), (shape[0], *waves.shape)).astype("float32")
    arrays = {xk.remap: (x, flow), xk.remap_backward_data: (flow, x, x.shape), xk.remap_backward_map: (x, flow, x)}
    return count_traffic(lambda: function(*arrays[function], coordinates="offset", layout=layout, device="cuda"))


@pytest.mark.parametrize("function", [xk.remap, xk.remap_backward_data, xk.remap_backward_map])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_requests_are_coalesced(rng, function, layout):
    traffic = _traffic(rng, function, (1, 32, 32, 64), "float32", layout)
    # Neighbouring threads read their lists of terms four entries apart, which asks for each sector four times.
    assert traffic.sector_ratio <= (1.5 if function is xk.remap_backward_data else 1.25)
    assert not traffic.bank_conflicts
    assert layout == "NCHW" or traffic.wide_share > 0.8
