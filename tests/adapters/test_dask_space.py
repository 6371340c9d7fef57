"""Sources and maps that are chunked along their spatial axes."""

import functools
import itertools

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random
from tests.support.process import python

pytestmark = pytest.mark.more

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")

BORDERS = ["constant", "replicate", "reflect", "reflect_101", "wrap", "fill"]


@pytest.fixture(autouse=True)
def _on_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def _check(call, x, chunks):
    lazy, expected = call(da.from_array(x, chunks)), call(x)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(lazy.compute(), expected)
    return lazy


def _uneven(rng, length, most=4):
    edges = sorted({0, length, *rng.integers(1, length, rng.integers(0, most + 1)).tolist()})
    return tuple(np.diff(edges).tolist())


def _turn(degrees, centre, scale=1.0):
    cos, sin = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    return np.array([[cos, -sin, centre * (1 - cos + sin)], [sin, cos, centre * (1 - cos - sin)]])


def _sources_of(lazy, source, block):
    """The source's chunks on which a chunk of the result depends."""
    graph, _ = dask.optimization.cull(dict(lazy.__dask_graph__()), [(lazy.name, *block)])
    return {key[1:] for key in graph if key[0] == source.name}


@pytest.mark.parametrize(
    "options",
    [
        {"interpolation": "nearest"},
        {"interpolation": "linear", "coordinates": "align_corners"},
        {"interpolation": "cubic", "coordinates": "asymmetric"},
        {"interpolation": "lanczos", "antialias": True},
        {"interpolation": "area"},
        {"interpolation": "spline"},
        {"interpolation": "linear", "antialias": True, "nodata": np.nan},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_resample(options, rng):
    for rank in 1, 2, 2, 2, 2, 3, 3:
        x = random(rng, rng.integers(8, [0, 300, 70, 20][rank], rank))
        x.flat[5] = np.nan
        size, box = tuple(rng.integers(1, 2 * np.array(x.shape)).tolist()), None
        if "coordinates" not in options and rng.random() < 0.5:
            ends = np.array([[rng.uniform(-2, n / 2 - 1), rng.uniform(n / 2 + 1, n + 2)] for n in x.shape[::-1]])
            box = rng.permuted(ends, axis=1).T.ravel().tolist()
        chunks = [_uneven(rng, length) for length in x.shape]
        _check(lambda x, size=size, box=box: xk.resample(x, size, box=box, **options), x, chunks)


@pytest.mark.parametrize("border", BORDERS)
def test_resample_under_a_border(border, rng):
    for interpolation, rank in ("nearest", 2), ("label", 2), ("linear", 1), ("lanczos", 2), ("lanczos", 3):
        x = rng.integers(0, 4, rng.integers(8, 30, rank), "uint8")
        size, box = rng.integers(1, 50, rank).tolist(), (rng.uniform(-30, 50, 2 * rank) // 0.25 / 4).tolist()
        options = {"interpolation": interpolation, "border": border, "border_value": rank - 1}
        for own in None, box:
            _check(functools.partial(xk.resample, size=size, box=own, **options), x, [_uneven(rng, n) for n in x.shape])


@pytest.mark.parametrize("border", BORDERS[:-1])
def test_filters(border, rng):
    for layout, shape in ("WC", (90, 2)), ("HWC", (40, 50, 3)), ("HWC", (3, 50, 2)), ("DHWC", (14, 12, 20, 2)):
        x, options = random(rng, shape), {"border": border, "layout": layout, "border_value": range(shape[-1])}
        chunks, kernels = [_uneven(rng, length) for length in shape], [rng.random(4) for _ in shape[1:]]
        _check(functools.partial(xk.gaussian, sigma=1.6, order=1, **options), x, chunks)
        _check(functools.partial(xk.correlate, weights=kernels, **options), x, chunks)
        _check(functools.partial(xk.box_filter, size=3, nodata=x.flat[0], **options), x, chunks)
    source = da.zeros(100, chunks=10)
    lazy = xk.box_filter(source, 5, border=border)
    assert lazy.chunks == source.chunks
    assert _sources_of(lazy, source, (0,)) == {(0,), (1,), *[(9,)] * (border == "wrap")}


def test_a_resampled_chunk_is_the_sources_scaled_and_reads_only_its_neighbours():
    source = da.zeros((40, 60), chunks=((10, 30), 20))
    assert xk.resample(source, (20, 90)).chunks == ((5, 15), (30, 30, 30))
    assert xk.resample(source, (40, 30), box=(50, 0, 20, 40)).chunks == ((10, 30), (10, 20))
    assert _sources_of(xk.resample(source, (20, 30), interpolation="area"), source, (1, 2)) == {(1, 2)}
    assert _sources_of(xk.resample(source, (40, 120)), source, (0, 0)) <= {(0, 0), (0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear", "lanczos", "spline"])
def test_warp(interpolation, border, rng):
    x, options = random(rng, (90, 100)), {"interpolation": interpolation, "border": border, "border_value": 3}
    shifts = [[[1, 0, dx + 0.5], [0, 1, dy]] for dx, dy in rng.integers(-300, 300, (3, 2))]
    tilted = np.vstack([_turn(10, 40), [0.002, -0.001, 1]])
    for matrix in *shifts, _turn(30, 45), _turn(200, 50, 1.7), tilted:
        samples = 1 if interpolation == "nearest" else int(rng.integers(1, 3))
        lazy = _check(lambda x, m=matrix, n=samples: xk.warp(x, m, samples=n, **options), x, (19, 23))
        assert lazy.npartitions >= 25


@pytest.mark.parametrize("border", ["constant", "fill"])
def test_labels_control_grids_and_a_fill_of_the_results_type(border, rng):
    x, points = rng.integers(0, 4, (40, 50)), rng.uniform(-3, 53, (20, 30, 2))
    for options in {"interpolation": "label"}, {"interpolation": "bspline", "out_dtype": "float32"}:
        options |= {"border": border, "border_value": -1.5}
        _check(lambda x, options=options: xk.warp(x, _turn(30, 20), **options), x, (9, 13))
        _check(lambda at, options=options: xk.remap(x, at, **options), points, (9, 13, 2))


@pytest.mark.parametrize("border", BORDERS)
def test_every_way_of_lying_across_a_border(border):
    x = np.arange(2 * 17, dtype="f4").reshape(2, 17)
    matrices = [[[1, 0, shift / 2], [0, 1, 0]] for shift in range(-80, 80, 3)]
    _check(lambda x: xk.warp(x, matrices, (2, 3), border=border, interpolation="linear"), x, (2, 5))


@pytest.mark.parametrize("border", BORDERS)
def test_wild_matrices(border, rng):
    x = random(rng, (40, 50))
    for matrix in (
        [[1, 0, 0], [0, 1, 0], [0.05, 0, -1]],
        [[1, 0, -20], [0, 1, -20], [0.03, 0.02, -1]],
        np.zeros((3, 3)),
        np.zeros((2, 3)),
        [[1, 1, 0], [1, 1, 0]],
        [[1, 0, 1e15], [0, 1e300, 0]],
        [[1, 0, np.nan], [0, 1, np.inf]],
        [[9, 0, 0], [0, 9, 0]],
    ):
        _check(lambda x, matrix=matrix: xk.warp(x, matrix, border=border), x, 20)


def test_a_volume_in_float64(rng):
    matrix = np.eye(3, 4) + rng.uniform(-0.3, 0.3, (3, 4))
    for chunks in (5, 6, 7), (3, -1, -1):
        _check(lambda x: xk.warp(x, matrix, (17, 9, 20), border="reflect"), random(rng, (14, 15, 16), "f8"), chunks)


def test_batches_channels_and_post_ops(rng):
    pixels, per_pixel = random(rng, (3, 20, 24, 3), "u1"), random(rng, (11, 13))
    matrices = np.stack([_turn(degrees, 10) for degrees in (5, 50, 170)])
    post_ops = [xk.post.normalize([1, 2, 3], [4, 5, 6]), xk.post.binary("add", per_pixel), xk.post.prelu([0.5] * 13)]
    finish = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": post_ops}
    for call in (
        lambda x: xk.resample(x, (11, 13), layout="NHWC", **finish),
        lambda x: xk.warp(x, matrices, (11, 13), layout="NHWC", border_value=[7, 8, 9], **finish),
        lambda x: xk.warp(x, matrices, (11, 13), index=[2, 2, 0], layout="NHWC", **finish),
        lambda x: xk.warp(x, matrices[:1], (11, 13), index=[1], layout="NHWC", **finish),
        lambda x: xk.warp(x, matrices[:1], (11, 13), layout="NHWC", **finish),
        lambda x: xk.warp(x[0], matrices, (11, 13), layout="HWC", **finish),
        lambda x: xk.warp(x[:1], matrices, (11, 13), layout="NHWC", **finish),
        lambda x: xk.resample(x, (0, 13), layout="NHWC"),
    ):
        _check(call, pixels, (2, 7, (9, 0, 15), 2))
    for call in (
        lambda operand: xk.resample(pixels[0, ..., 0], (11, 13), post_ops=[xk.post.binary("add", operand)]),
        lambda operand: xk.warp(pixels[0, ..., 0], matrices[1], (11, 13), post_ops=[xk.post.binary("add", operand)]),
    ):
        assert _check(call, per_pixel, (4, 5)).numblocks == (3, 3)
    blocked = random(rng, (1, 2, 9, 10, 8))
    _check(lambda x: xk.resample(x, (5, 14), layout="nChw8c", channels=11), blocked, (1, 1, 4, 4, 8))


@pytest.mark.parametrize("coordinates", ["pixel", "offset", "normalized"])
def test_a_chunked_map(coordinates, rng):
    x, where = random(rng, (2, 3, 9, 11)), 3 * random(rng, (2, 12, 14, 2))
    options = {"coordinates": coordinates, "border": "reflect"}
    assert _check(lambda m: xk.remap(x, m, **options), where, (1, 5, 6, 1)).chunks == (
        (1, 1),
        (3,),
        (5, 5, 2),
        (6, 6, 2),
    )
    _check(lambda m: xk.remap(x, (m[..., 0], where[0, ..., 1]), interpolation="nearest", **options), where[0], 5)
    lazy = xk.remap(da.from_array(x, (1, 2, -1, -1)), da.from_array(where, 5), **options)
    assert_same_bits(lazy.compute(), xk.remap(x, where, **options))


def test_a_pillow_image_keeps_its_alpha(rng):
    image = pytest.importorskip("PIL.Image").fromarray(random(rng, (5, 6, 4), "u1"))
    _check(lambda where: xk.remap(image, where, layout="HWC"), rng.uniform(0, 4, (7, 8, 2)).astype("f4"), 3)


def test_a_warped_chunk_depends_on_what_it_reads():
    source = da.zeros((1200, 1200), "f4", chunks=100)
    numbers = np.kron(np.arange(144).reshape(12, 12), np.ones((100, 100))).astype("f4")
    horizon = [[1, 0, 0], [0, 1, 0], [0, -1 / 650, 1]]
    for matrix, most_extra in (_turn(45, 600), 2), (_turn(0, 600), 0), (_turn(90, 599.5, 3), 0), (horizon, 2):
        lazy = xk.warp(source, matrix, interpolation="nearest")
        read = xk.warp(numbers, matrix, interpolation="nearest", border_value=-1)
        rows, columns = (list(itertools.pairwise(np.cumsum((0, *each)))) for each in lazy.chunks)
        for i in range(len(rows)):
            j = (5 * i + 3) % len(columns)
            needed = {divmod(int(n), 12) for n in np.unique(read[slice(*rows[i]), slice(*columns[j])]) if n >= 0}
            found = _sources_of(lazy, source, (i, j))
            assert needed <= found and len(found) <= len(needed) * (1 + (matrix is horizon)) + most_extra


def test_the_graph_grows_with_the_chunks_and_not_the_samples():
    def explode(block):
        raise AssertionError("computed")

    for call in lambda x: xk.resample(x, scale=0.5, layout="DHW"), lambda x: xk.warp(x, np.eye(3, 4) + 1e-7):
        tasks = []
        for side in 2**5, 2**16:
            source = da.zeros((4 * side,) * 3, "u1", chunks=side).map_blocks(explode, meta=np.empty((0, 0, 0), "u1"))
            tasks.append(len(call(source).__dask_graph__()))
        assert tasks[0] == tasks[1] < 32 * 4**3
    assert xk.warp(da.zeros((10**5, 10**5), chunks=1000), np.eye(3), (500, 500)).npartitions == 1


def test_on_a_gpu(rng, cuda):
    x = random(rng, (20, 30))
    for call in (
        lambda x, **more: xk.resample(x, (7, 41), antialias=True, **more),
        lambda x, **more: xk.warp(x, _turn(30, 9), border="reflect", **more),
    ):
        assert_same_bits(call(da.from_array(x, 12), device=cuda).compute(), call(x))


def test_the_example_on_a_cluster():
    pytest.importorskip("distributed")
    from examples.larger_than_memory import process, scan

    assert_same_bits(process(scan(48, 16)).compute(), process(scan(48, 16).compute()))
    printed = python("-m", "examples.larger_than_memory", "--side=48", "--chunk=16", "--memory=2GiB")
    assert "27 chunks" in printed and "(12, 12, 12)" in printed
