"""The data gradient on CUDA: its lists and piles give the CPU's bits, in few launches and little memory."""

import math

import numpy as np
import pytest

import xkern as xk
from tests.emulator import emulated_cuda
from tests.remap.support import BORDERS, problem
from tests.support.compare import assert_same_bits
from tests.support.data import random
from xkern.cuda.remap import gather


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize(
    "interpolation, sizes",
    [
        ("linear", [(1, 2), (2, 1), (9, 12), (4, 5, 6)]),
        ("cubic", [(1, 2), (5, 6), (10, 11)]),
        ("lanczos", [(4, 10), (11, 19), (3, 10, 6)]),
        ("lanczos4", [(7, 13), (14, 22)]),
    ],
)
def test_sides_around_the_cells(rng, border, interpolation, sizes, cuda):
    for size in sizes:
        case = problem(rng, (2, 2, *size), (*[2] * (len(size) - 2), 7, 9), interpolation=interpolation, border=border)
        case.check_pass("backward_data", "NCDHW" if len(size) == 3 else "NCHW", cuda)


@pytest.mark.parametrize("shared", [False, True])
def test_lists_of_every_length(rng, shared, cuda):
    """From one term to the thousands that take two rounds of the sort, interleaved in the map."""
    case = problem(rng, (2, 2, 3, 6), (1, 17000), interpolation="nearest", shared=shared)
    lists = np.minimum(rng.geometric(0.5, case.map_xy.shape[:-1]) - 1, 17)
    case.map_xy[:] = np.stack([lists % 6, lists // 6], axis=-1)
    assert np.bincount(lists[0, 0]).max() > 8192
    case.check_pass("backward_data", "NCHW", cuda)


@pytest.mark.parametrize("most_candidates", [16, 10**6], ids=["as piles", "by single threads"])
@pytest.mark.parametrize(
    "interpolation, size, layout",
    [("linear", (6, 7), "NHWCD4"), ("cubic", (6, 7), "NCHW"), ("linear", (4, 4, 5), "NDHWC")],
)
def test_pixels_with_several_chains(rng, most_candidates, interpolation, size, layout, cuda, tune):
    """A corner takes every tap of many samples, which are candidates with few terms for its neighbours."""
    tune("remap.most_candidates", most_candidates)
    tune("remap.piece", 16)
    output_size = (*[1] * (len(size) - 2), 32, 80)
    case = problem(rng, (2, 5, *size), output_size, interpolation=interpolation, border="replicate", shared=True)
    case.map_xy[..., ::2, :] = rng.uniform(2.1, 2.9, case.map_xy[..., ::2, :].shape)
    case.map_xy[..., 1::4, :] = -9
    case.check_pass("backward_data", layout, cuda)


@pytest.mark.parametrize("terms", [1023, 1024, 2048])
def test_a_pile_that_ends_with_its_chain(rng, terms, cuda):
    case = problem(rng, (1, 2, 3, 6), (1, terms), interpolation="nearest")
    case.map_xy[:] = 1
    case.check_pass("backward_data", "NCHW", cuda)


def test_blocks_that_go_round_several_times(rng, cuda, monkeypatch):
    monkeypatch.setattr(gather, "MULTIPROCESSORS", 1)
    problem(rng, (2, 2, 70, 90), (40, 41), border="replicate").check_pass("backward_data", "NCHW", cuda)


@pytest.mark.parametrize("images, index", [(3, [2, 0, 2, 2]), (1, None), (4, None)])
def test_many_results_and_samples_add_to_one_image(rng, images, index, cuda):
    matrices, upstream = rng.uniform(0, 0.3, (4, 2, 3)), random(rng, (4, 2, 9, 8))
    arguments, options = (matrices, upstream, (images, 2, 5, 6)), {"index": index, "samples": 3}
    assert_same_bits(
        xk.warp_backward_data(*arguments, device=cuda, **options), xk.warp_backward_data(*arguments, **options)
    )


def test_cropped_arrays_and_a_batch_in_parts(rng, cuda, monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.setattr(gather, "MOST_TERMS", 2 * 4 * 40)
    upstream, shape = random(rng, (5, 3, 7, 10)), (5, 3, 6, 7)
    cropped, out = (xk.to_device(x, cuda)[..., 1:-1, 1:-1] for x in (upstream, np.zeros((5, 3, 8, 9), "float32")))
    maps, matrices = problem(rng, shape, (5, 8)).map_xy, rng.uniform(0, 1, (5, 2, 3))
    for function, given, there in (
        (xk.remap_backward_data, maps, xk.to_device(maps, cuda)),
        (xk.warp_backward_data, matrices, matrices),
    ):
        function(there, cropped, shape, out=out)
        assert_same_bits(xk.to_device(out, "cpu"), function(given, upstream[..., 1:-1, 1:-1], shape))


@pytest.mark.hardware
def test_a_pile_of_millions(rng):
    case = problem(rng, (1, 2, 1500, 1500), (1500, 1500))
    case.map_xy[:, :1000] = 0.5
    case.check_pass("backward_data", "NCHW", "cuda")


@pytest.mark.hardware
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_phases_stay_in_order_among_many_blocks(rng, interpolation):
    """A missing fence would show only now and then. Much of the result lies outside, and piles up along the edges."""
    arguments = np.array([[1.2, -0.7, 100], [0.7, 1.2, -400]]), random(rng, (1, 3, 900, 1000)), (1, 3, 800, 700)
    options = {"interpolation": interpolation, "border": "replicate"}
    expected = xk.warp_backward_data(*arguments, **options)
    for _ in range(30):
        assert_same_bits(xk.warp_backward_data(*arguments, device="cuda", **options), expected)


@pytest.mark.parametrize(
    "interpolation, size, most_bytes",
    [
        ("nearest", (256, 256), 17),
        ("linear", (256, 256), 18),
        ("linear", (40, 40, 40), 20),
        ("cubic", (256, 256), 66),
        ("cubic", (40, 40, 40), 130),
        ("lanczos4", (256, 256), 126),
        ("lanczos4", (40, 40, 40), 186),
    ],
)
def test_launches_and_temporary_bytes_for_each_pixel(interpolation, size, most_bytes):
    pytest.importorskip("cupy")
    with emulated_cuda() as driver:
        driver.dry_run = True
        given, x = (xk.to_device(np.zeros(shape, "float32"), "cuda") for shape in ((*size, len(size)), (1, 3, *size)))
        out = xk.to_device(np.zeros(x.shape, "float32"), "cuda")
        before, driver.launched = driver.pool.lent_bytes, []
        xk.remap_backward_data(given, x, x.shape, interpolation=interpolation, out=out)
        assert len(driver.launched) == 4
        assert driver.pool.lent_bytes - before <= most_bytes * math.prod(size)
