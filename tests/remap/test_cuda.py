"""What only remap's CUDA kernels have: their ways of sharing out work, and their memory traffic."""

import numpy as np
import pytest

import xkern as xk
from tests.emulator import count_traffic
from tests.remap.support import problem
from tests.support.compare import assert_same_bits
from tests.support.data import random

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


def _same_bits(function, *arguments, **options):
    assert_same_bits(function(*arguments, device="cuda", **options), function(*arguments, **options))


def _matrices(rng, count, rank, projective=False):
    """They turn and shear a little, and leave the source here and there."""
    matrices = np.eye(rank + 1) + rng.uniform(-0.2, 0.2, (count, rank + 1, rank + 1))
    matrices[:, rank, :rank] *= 0.1
    matrices[:, :rank, rank] *= 10
    return matrices[:, : rank + projective]


@pytest.mark.parametrize("channels, size", [(3, (40, 64)), (3, (37, 33)), (1, (2, 700))])
@pytest.mark.parametrize("shared", [False, True])
def test_threads_that_take_several_pixels_and_write_words(rng, channels, size, shared, cuda, tune):
    tune("remap.enough_threads", 1)
    problem(rng, (2, channels, 9, 11), size, "uint8", shared=shared).check_pass("forward", "NHWC", cuda)


@pytest.mark.parametrize(
    "layout, out_layout, channels",
    [
        ("NHWC", "NCHW", 3),
        ("NHWC", "NCHW", 20),
        ("NCHW", "NHWC", 20),
        ("NCHW", "nChw8c", 13),
        ("NHWCD4", "nChw16c", 21),
        ("nChw16c", "NHWCD4", 21),
        ("nChw8c", "NHWC", 6),
    ],
)
def test_packs_between_layouts(rng, layout, out_layout, channels, cuda, tune):
    tune("remap.enough_threads", 1)
    src = xk.reorder(random(rng, (2, channels, 6, 7), "uint8"), "NCHW", layout)
    statistics = rng.uniform(1, 9, (2, channels))
    options = {"layout": layout, "out_layout": out_layout, "channels": channels, "out_dtype": "float32"}
    shape = xk.warp(src, np.eye(2, 3), (5, 8), **options).shape
    options["post_ops"] = [xk.post.normalize(*statistics), xk.post.binary("mul", random(rng, shape, "float16"))]
    _same_bits(xk.warp, src, _matrices(rng, 1, 2)[0], (5, 8), border_value=statistics[0], **options)


@pytest.mark.parametrize("masking", [{"alpha": True}, {"nodata": 3, "min_valid": 0.6}, {}], ids=str)
@pytest.mark.parametrize(
    "layout, channels, samples", [("NHWC", 4, 1), ("NCHW", 6, 2), ("NCHW", 16, 2), ("NHWCD4", 7, 1)]
)
def test_weighed_fields(rng, masking, layout, channels, samples, cuda):
    src = xk.reorder(rng.integers(0, 5, (2, channels, 6, 7), "uint8"), "NCHW", layout)
    options = {"layout": layout, "channels": channels, "samples": samples, "border_value": 3, "index": [1, 0, 1]}
    _same_bits(xk.warp, src, _matrices(rng, 3, 2, True), **masking, **options)


@pytest.mark.parametrize(
    "shape, size, layout, samples",
    [
        ((2, 3, 9, 11), (23, 29), "NCHW", 1),
        ((2, 9, 11, 10), (7, 9), "NHWC", 2),
        ((2, 1, 5, 6, 7), (4, 9, 8), "NCDHW", 1),
    ],
)
@pytest.mark.parametrize("count", [1, 2])
def test_a_matrix_gradient_adds_up_across_blocks(rng, shape, size, layout, samples, count, cuda):
    src, matrices = random(rng, shape, "float64"), _matrices(rng, count, len(size), projective=samples > 1)
    options = {"layout": layout, "samples": samples}
    _same_bits(xk.warp_backward_matrix, src, matrices, xk.warp(src, matrices, size, **options), **options)


def test_a_matrix_gradient_of_more_blocks_than_one_block_adds(rng, cuda, tune):
    tune("remap.total_items", 1)
    src, matrix = random(rng, (9, 11, 5), "float64"), _matrices(rng, 1, 2)[0] / 10
    _same_bits(xk.warp_backward_matrix, src, matrix, random(rng, (91, 92, 5), "float64"), layout="HWC")


def test_an_index_on_the_gpu_that_is_out_of_range_gives_the_fill_and_no_gradient(rng, cuda):
    pytest.importorskip("cupy")
    src, upstream, matrices = random(rng, (2, 3, 6, 7)), random(rng, (4, 3, 6, 7)), _matrices(rng, 4, 2)
    there = [xk.to_device(each, cuda) for each in (src, matrices, upstream)]
    index, kept = xk.to_device(np.array([-1, 1, 2**40, 0]), cuda), [1, 3]

    result = xk.to_device(xk.warp(*there[:2], index=index, border_value=7), "cpu")
    assert_same_bits(result[kept], xk.warp(src, matrices[kept], index=[1, 0], border_value=7))
    assert (result[::2] == 7).all()
    result = xk.to_device(xk.warp_backward_matrix(*there, index=index), "cpu")
    assert_same_bits(result[kept], xk.warp_backward_matrix(src, matrices[kept], upstream[kept], index=[1, 0]))
    assert not result[::2].any()
    result = xk.to_device(xk.warp_backward_data(*there[1:], src.shape, index=index), "cpu")
    assert_same_bits(result, xk.warp_backward_data(matrices[kept], upstream[kept], src.shape, index=[1, 0]))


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
    assert traffic.sector_ratio <= 1.25
    assert not traffic.bank_conflicts
    assert layout == "NCHW" or traffic.wide_share > 0.8


def test_rgb_bytes_are_written_a_sector_at_a_time(rng):
    traffic = _traffic(rng, xk.remap, (1, 3, 32, 64), "uint8", "NHWC")
    assert traffic.sectors_written == 3 * 32 * 64 // 32
