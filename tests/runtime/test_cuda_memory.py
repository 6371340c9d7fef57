"""What a call asks of the CUDA driver: a new shape never waits or leaves the pools, and a warm call can be captured."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import emulated_cuda
from tests.support.compare import assert_same_bits
from tests.support.samples import SAMPLES
from xkern.cuda.runtime import tables

pytest.importorskip("cupy")


def _ones(*shape, dtype="float32"):
    return xk.to_device(np.ones(shape, dtype), "cuda")


def _layer(side):
    return _ones(2, 2, side, 9), _ones(1, side - 2, 7, 2, 3, 3, 2), _ones(2, 2, side - 2, 7)


@xk.fuse
def _scaled(x, factor, number):
    return x * factor + number


# From a side, the operator and its arguments.
OF_ANY_SIDE = {
    "elemwise": lambda n: (xk.binary.add, _ones(n, 5), n),
    "fuse": lambda n: (_scaled, _ones(n, 5), _ones(n, 1), n),
    "fuse, backward": lambda n: (lambda x, *rest: _scaled.backward(x, *rest, grad_out=x), _ones(n, 5), _ones(5), n),
    "reorder": lambda n: (xk.reorder, _ones(1, 3, n, 5), "NCHW", "NHWC"),
    "remap": lambda n: (lambda *x: xk.remap(*x, border_value=n), _ones(1, 3, n, 9), _ones(1, 7, n, 2)),
    "remap_backward_data": lambda n: (xk.remap_backward_data, _ones(1, 7, n, 2), _ones(1, 3, 7, n), (1, 3, n, 9)),
    "remap_backward_map": lambda n: (xk.remap_backward_map, _ones(1, 3, n, 9), _ones(1, 7, n, 2), _ones(1, 3, 7, n)),
    "warp": lambda n: (xk.warp, _ones(1, 3, n, 9), np.full((2, 3), n)),
    "warp, many": lambda n: (lambda *x: xk.warp(*x, index=[0] * n), _ones(1, 3, n, 9), np.full((n, 2, 3), n)),
    "warp_backward_data": lambda n: (xk.warp_backward_data, np.full((2, 2, 3), n), _ones(2, 3, 7, n), (2, 3, n, 9)),
    "warp_backward_matrix": lambda n: (xk.warp_backward_matrix, _ones(1, 3, n, 9), np.eye(3) * n, _ones(1, 3, 7, n)),
    "resample": lambda n: (xk.resample, _ones(1, 3, n, 2 * n), (24, 24)),
    "resample_backward": lambda n: (xk.resample_backward, _ones(1, 3, 24, 24), (n, 2 * n)),
    "resample_many": lambda n: (xk.resample_many, [_ones(n, 9), _ones(7, n)], (24, 24)),
    "lrn": lambda n: (xk.lrn, _ones(1, n, 3, n)),
    "lrn_backward": lambda n: (xk.lrn_backward, _ones(1, n, 3, n), _ones(1, n, 3, n)),
    "group_local": lambda n: (xk.group_local, *_layer(n)[:2]),
    "group_local_backward_data": lambda n: (xk.group_local_backward_data, *_layer(n)[1:], (2, 2, n, 9)),
    "group_local_backward_weight": lambda n: (xk.group_local_backward_weight, *_layer(n)[::2], _layer(n)[1].shape),
}


@pytest.mark.parametrize("name", OF_ANY_SIDE)
def test_new_shapes_never_wait_and_stay_in_the_pools(name):
    """A transfer is the driver's only call that waits. The largest shape comes first, and fills the pools."""
    with emulated_cuda() as driver:
        driver.dry_run = True
        calls = [OF_ANY_SIDE[name](side) for side in range(40, 20, -1)]
        driver.transfers, misses = 0, []
        for function, *arguments in calls:
            driver.uploads = 0
            function(*arguments)
            assert driver.uploads <= (2 if name == "resample_many" else 1)
            driver.uploads = 0
            function(*arguments)
            assert driver.uploads == 0
            misses.append((driver.pool.misses, driver.pinned_pool.misses))
        assert driver.transfers == 0 and misses[0] == misses[-1]


@pytest.mark.parametrize("capturing_stream", [0, 7])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_warm_call_can_be_captured(name, capturing_stream, rng):
    """The emulator refuses transfers and allocations of pinned memory meanwhile, as a real capture does."""
    call, arrays = SAMPLES[name](rng)
    with emulated_cuda() as driver:
        there = [xk.to_device(x, "cuda") for x in arrays]
        call(*there)
        driver.capturing, driver.stream_handle = True, capturing_stream
        result = call(*there)
        driver.capturing = False
        assert_same_bits(xk.to_device(result, "cpu"), call(*arrays))


@pytest.mark.parametrize("channels", [20, 300], ids=["sharing slabs", "larger than a slab"])
def test_tables_are_bounded_and_one_warm_up_still_suffices(channels, monkeypatch):
    monkeypatch.setattr(tables, "SLAB_BYTES", 1024)
    monkeypatch.setattr(tables, "KEPT_BYTES", 4096)
    with emulated_cuda() as driver:
        x, outside = _ones(channels, 1, 1), xk.to_device(np.full((1, 1, 2), -5, "float32"), "cuda")
        for first in (*range(40), 0):
            fill, uploads = list(range(first, first + channels)), driver.uploads
            for driver.capturing in (False, True):
                result = xk.remap(x, outside, border="constant", border_value=fill, layout="CHW")
                assert driver.uploads == uploads + 1  # for the last, this shows that the first was dropped
                if first < 38:
                    break
            driver.capturing = False
            assert xk.to_device(result, "cpu").ravel().tolist() == fill
        assert driver.pinned_pool.misses <= 6
