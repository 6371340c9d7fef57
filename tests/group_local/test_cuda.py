"""The CUDA kernels give the CPU's bits at sizes around their tiles, and move memory as they are meant to."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic
from tests.group_local.layers import Layer, assert_all_same_bits, random_geometry
from tests.support.data import FLOATS

DIRECT = Layer(5, 3, 2, size=(9, 17), padding=1, groups=2)
FEW_IMAGES = Layer(1, 16, 16, size=(3, 4), padding=1)
TURNED = Layer(32, 16, 16, size=(3, 4), padding=(0, 1), groups=2)
UNPACKED = Layer(19, 9, 11, size=(3, 4), padding=1)


def _compare(layer, arrays, cuda):
    assert_all_same_bits(layer.passes(*arrays, cuda), layer.passes(*arrays))


@pytest.mark.parametrize(
    "layer",
    [
        DIRECT,
        DIRECT._replace(batch=1, inputs=1, outputs=1),
        DIRECT._replace(batch=35, inputs=1, outputs=1),
        DIRECT._replace(batch=17, inputs=7, outputs=4, size=(3, 4)),
        FEW_IMAGES,
        FEW_IMAGES._replace(batch=3, inputs=33, outputs=31),
        FEW_IMAGES._replace(batch=8, inputs=8, outputs=8),
        TURNED,
        TURNED._replace(batch=9, inputs=8, outputs=8),
        TURNED._replace(batch=124, inputs=28, outputs=60, size=(2, 1), taps=2, groups=1),
        UNPACKED,
    ],
    ids=str,
)
@pytest.mark.parametrize("enough_threads", [0, 1 << 20])
def test_sizes_around_every_tile(rng, layer, enough_threads, cuda, tune):
    tune("group_local.enough_threads", enough_threads)
    _compare(layer, layer.random(rng), cuda)


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("layer", [DIRECT, TURNED._replace(groups=1)], ids=["direct", "tiled"])
def test_other_types(rng, layer, dtype, cuda):
    layer = layer._replace(dtype=dtype)
    _compare(layer, layer.random(rng), cuda)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "layer", [DIRECT, FEW_IMAGES, TURNED._replace(batch=12, inputs=8, outputs=8, groups=1)], ids=str
)
def test_any_geometry(layer, seed, cuda):
    rng = np.random.default_rng([seed, layer.batch])
    layer = random_geometry(rng, layer)
    _compare(layer, layer.random(rng), cuda)


@pytest.mark.parametrize("layer", [DIRECT, UNPACKED], ids=["direct", "tiled"])
def test_64_bit_indices(rng, layer, cuda, wide_indices):
    _compare(layer, layer.random(rng), cuda)


def test_a_large_batch_is_turned_a_part_at_a_time(rng, cuda, tune):
    tune("group_local.turned_bytes", 1)
    layer = TURNED._replace(batch=160, size=(3, 1), groups=1)
    _compare(layer, layer.random(rng), cuda)


def test_a_weight_that_is_not_aligned_for_packs(rng, cuda):
    pytest.importorskip("cupy")
    x, w, _, dy = TURNED.random(rng)
    shifted = xk.to_device(np.concatenate([w.ravel()[:1], w.ravel()]), cuda)[1:].reshape(w.shape)
    there_x, there_dy = xk.to_device(x, cuda), xk.to_device(dy, cuda)
    results = [
        xk.group_local(there_x, shifted, **TURNED.options),
        xk.group_local_backward_data(shifted, there_dy, x.shape, **TURNED.options),
        xk.group_local_backward_weight(there_x, there_dy, w.shape, **TURNED.options, out=shifted),
    ]
    assert_all_same_bits([xk.to_device(result, "cpu") for result in results], TURNED.passes(x, w, None, dy))


def _traffic(rng, layer, index):
    x, w, _, dy = layer.random(rng)
    name, arguments = [("", (x, w)), ("_backward_data", (w, dy, x.shape)), ("_backward_weight", (x, dy, w.shape))][
        index
    ]
    return count_traffic(lambda: getattr(xk, f"group_local{name}")(*arguments, device="cuda"))


@pytest.mark.parametrize("index", range(3), ids=["forward", "data", "weight"])
@pytest.mark.parametrize("layer", [Layer(32, 16, 16, (6, 6), 5), Layer(64, 16, 16, (4, 4), 3, groups=2)], ids=str)
def test_batches_are_coalesced_and_free_of_bank_conflicts(rng, layer, index):
    traffic = _traffic(rng, layer, index)
    weights = 4 * np.prod(layer.shapes()[1])
    operands = weights + weights * layer.batch // 16  # both factors of every product, read once for 16 channels
    assert operands <= traffic.wide_bytes < 1.5 * operands
    assert traffic.sector_ratio <= 1.25 and traffic.bank_conflicts == 0


def test_one_image_streams_each_weight_once(rng):
    layer = Layer(1, 16, 16, (7, 7), 5)
    traffic = _traffic(rng, layer, 0)
    assert traffic.wide_bytes == 4 * np.prod(layer.shapes()[1])
    assert traffic.sector_ratio <= 1.25 and traffic.bank_conflicts == 0


def test_depthwise_reads_its_images_in_rows(rng):
    # Each of a warp's 32 weights has a sector to itself (the next taps find it cached), beside 16 rows of 5 sectors
    # where aligned ones would have 4. Threads that ran across the batch instead would touch 8 times what they need.
    assert _traffic(rng, Layer(32, 1, 1, (32, 32), 3, groups=2), 0).sector_ratio <= (32 + 16 * 5) / (17 * 4)
