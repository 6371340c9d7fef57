import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from tests.support.data import random

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")


def _calls(rng):
    """By name: a function of one array, the array, and its chunks."""
    images, pixels = random(rng, (5, 6, 9, 11)), random(rng, (5, 9, 11, 3), "uint8")
    blocked = random(rng, (3, 3, 7, 6, 8))
    maps = rng.uniform(-2, 12, (5, 7, 8, 2)).astype("float32")
    weight, bias = random(rng, (3, 7, 9, 2, 3, 3, 4)), random(rng, (12, 7, 9))
    per_image = random(rng, (5, 1, 1, 1))
    normalise = [xk.post.binary("sub", [[[1.0]], [[2.0]], [[3.0]]]), xk.post.binary("mul", per_image)]
    scaled = xk.fuse(lambda v, gain, offset: v * gain + offset)
    fill = {"border": "constant", "border_value": [10, 20, 30]}
    return {
        "elemwise": (lambda x: xk.elemwise("fuse_add_tanh", images[0, :, :1], x), images, (2, 4, 5, 3)),
        "binary": (lambda x: xk.binary.add(x, 200), pixels, (2, 4, 5, 3)),
        "both lazy": (lambda x: xk.binary.sub(x[:1, :, 2:3], x), images, (2, 4, 5, 3)),
        "remap": (lambda x: xk.remap(x, maps), images, (2, 4, -1, -1)),
        "shared map": (
            lambda x: xk.remap(x, (maps[0, ..., 0], maps[0, ..., 1]), layout="NHWC", **fill),
            pixels,
            (2, -1, -1, 2),
        ),
        "exact fills": (
            lambda x: xk.remap(x, maps, interpolation="nearest", border="constant", border_value=[2**62 + 1, 0.5] * 3),
            images.astype("int64"),
            (2, 4, -1, -1),
        ),
        "lazy operand": (
            lambda x: xk.resample(images, (3, 3), post_ops=[xk.post.prelu(x)]),
            per_image,
            (2, -1, -1, -1),
        ),
        "lazy map": (lambda x: xk.remap(images, x), maps, (2, -1, -1, -1)),
        "resample": (lambda x: xk.resample(x, (4, 20), interpolation="cubic"), images, (2, 4, -1, -1)),
        "normalise": (
            lambda x: xk.resample(
                x, scale=2, layout="NHWC", out_layout="NCHW", out_dtype="float16", post_ops=normalise
            ),
            pixels,
            (2, -1, -1, 2),
        ),
        "blocked": (lambda x: xk.resample(x, (5, 5), layout="nChw8c", channels=19), blocked, (2, 2, -1, -1, -1)),
        "lrn": (lambda x: xk.lrn(x, 3, alpha=1), images, (2, -1, -1, -1)),
        "lrn within": (lambda x: xk.lrn(x, 3, alpha=1, mode="within"), images, (2, 4, -1, -1)),
        "group_local": (lambda x: xk.group_local(x, weight, bias=bias), images, (2, 4, -1, -1)),
        "index": (lambda x: xk.remap(x, maps[:4], index=[4, 0, 0, 3]), images, (2, 4, -1, -1)),
        "lazy index": (lambda x: xk.remap(images, maps, index=x), np.array([4, 0, 0, 3, 1]), 2),
        "many maps": (lambda x: xk.remap(images[0], x, layout="CHW"), maps, (2, -1, -1, -1)),
        "warp": (lambda x: xk.warp(x, maps[:, :2, :3, 0] / 9, (4, 6)), images, (2, 4, -1, -1)),
        "lazy matrix": (lambda x: xk.warp(images, x), maps[:, :2, :3, 0] / 9, (2, 1, 2)),
        "fuse": (lambda x: scaled(x, per_image, 0.5, out_dtype="float16"), images, (2, 4, 5, 3)),
        "second result": (lambda x: xk.fuse(lambda a, b: (a + b, a > b))(x, images[0])[1], images, (2, 4, 5, 3)),
        "formula": (
            lambda x: xk.resample(x, (4, 5), post_ops=[xk.post.formula(scaled, per_image, 2)]),
            images,
            (2, 4, 5, 3),
        ),
        "one number": (lambda x: xk.binary.add(x[0, 0, 0, 0], x), images, (2, 4, 5, 3)),
        "reorder": (lambda x: xk.reorder(x, "NCHW", "nChw8c"), images, (2, -1, -1, -1)),
    }


@pytest.mark.parametrize("name", _calls(np.random.default_rng(0)))
def test_chunks_give_the_bits_of_the_whole(name, rng):
    function, array, chunks = _calls(rng)[name]
    lazy, expected = function(da.from_array(array, chunks)), function(array)
    assert isinstance(lazy, da.Array) and lazy.npartitions > 1
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert_same_bits(lazy.compute(), expected)
    last = (-1,) * lazy.ndim
    assert lazy.blocks[last].compute().shape == tuple(sizes[-1] for sizes in lazy.chunks)


def test_worker_processes_that_start_from_an_empty_cache(rng, tmp_path):
    calls = [_calls(rng)[name] for name in ("elemwise", "remap", "formula", "lrn", "group_local")]
    settings = {"env": {"XKERN_CACHE_DIR": str(tmp_path)}, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, processes=True, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        results = client.gather(client.compute([call(da.from_array(x, chunks)) for call, x, chunks in calls]))
    assert list(tmp_path.glob("cpu.*"))
    for result, (call, x, _) in zip(results, calls, strict=True):
        assert_same_bits(result, call(x))


def test_nothing_is_computed_until_asked():
    def explode(block):
        raise RuntimeError("computed")

    huge = da.zeros((10**5, 64, 512, 512), dtype="float32", chunks=(100, -1, -1, -1)).map_blocks(
        explode, dtype="f4", meta=np.empty((0,) * 4, "f4")
    )
    assert xk.resample(huge, (1024, 1024)).shape == (10**5, 64, 1024, 1024)


@pytest.mark.parametrize(
    ("call", "chunks", "advice"),
    [
        (lambda x: xk.lrn(x), (2, 3, -1, -1), {1: -1}),
        (lambda x: xk.resample(x, (3, 3), alpha=True), (2, 3, 4, 4), {1: -1}),
        (lambda x: xk.warp(x, np.eye(3), alpha=True), (2, 3, -1, -1), {1: -1}),
        (lambda x: xk.lrn(x, mode="within"), (2, 3, 4, 4), {2: -1, 3: -1}),
        (lambda x: xk.remap(x, np.zeros((3, 3, 2))), (2, 3, -1, 4), {3: -1}),
        (lambda x: xk.group_local(x, np.zeros((3, 8, 8, 2, 1, 1, 1))), (2, 3, -1, -1), {1: 2}),
    ],
)
def test_dependent_chunks_are_refused_with_advice_that_works(call, chunks, advice):
    x = da.zeros((4, 6, 8, 8), chunks=chunks)
    with pytest.raises(ValueError) as refusal:
        call(x)
    assert f"src.rechunk({advice})" in str(refusal.value)
    assert not call(x.rechunk(advice)).compute().any()


def test_bad_calls_are_refused_at_once():
    x = da.zeros((4, 6, 8, 8), chunks=2)
    with pytest.raises(ValueError, match="lrn: size must be at least 1"):
        xk.lrn(x, 0)
    with pytest.raises(TypeError, match="forward operators"):
        xk.lrn_backward(x, x)
    with pytest.raises(TypeError, match="dask.array.store"):
        xk.binary.add(x, x, out=np.zeros(x.shape))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xk.binary.add(x[x > 0], 1)
    with pytest.raises(TypeError, match="each chunk is a masked array"):
        xk.resample(da.ma.masked_array(x), (3, 3))
    with pytest.raises(TypeError, match="an option is a Dask array"):
        xk.remap(x.rechunk({2: -1, 3: -1}), np.zeros((2, 2, 2)), channels=6, border_value=x[0, :, 0, 0])
    with pytest.raises(TypeError, match="matrix must not be lazy"):
        xk.warp(x, da.eye(3))
    for call in lambda: xk.resample_many([x[0], x[1]], (3, 3), layout="CHW"), lambda: xk.binary.add([x], 1):
        with pytest.raises(TypeError, match="compute"):
            call()


def test_xarray_stays_lazy(rng):
    xarray, x = pytest.importorskip("xarray"), random(rng, (6, 8))
    labelled = xarray.DataArray(da.from_array(x, 3), dims=("y", "x"))

    def explode(*_, **__):
        raise AssertionError("computed")

    calls = [lambda v: xk.resample(v, (4, 5)), lambda v: xk.binary.add(v, v), lambda v: xk.remap(x, (v, v))]
    with dask.config.set(scheduler=explode):
        results = [call(labelled) for call in calls] + [calls[0](labelled.variable)]
        with pytest.raises(TypeError, match="compute"):
            xk.to_device(labelled, "cpu")
        with pytest.raises(ValueError, match="different labels"):
            xk.binary.add(labelled[:, :6], labelled[:, :6].T)
    for result, call in zip(results, [*calls, calls[0]], strict=True):
        assert_same_bits(result.compute(), call(x))


def test_xarray_with_lazy_coordinates_or_no_axes(rng):
    xarray, x = pytest.importorskip("xarray"), random(rng, (6, 8))
    labels = {"dims": ("y", "x"), "coords": {"latitude": (("y", "x"), da.ones((6, 8), chunks=3))}}
    lazy, loaded = (xarray.DataArray(each, **labels) for each in (da.from_array(x, 3), x))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert_same_bits(xk.binary.add(loaded, loaded), x + x)
        doubled, shifted = xk.binary.add(lazy, loaded), xk.binary.sub(lazy, lazy.max())
    assert_same_bits(doubled.compute(), x + x)
    assert_same_bits(shifted.compute(), x - x.max())


def test_a_lazy_size_is_refused_and_not_taken_for_zero():
    x, size = da.ones((2, 3, 4, 6)), da.from_array(np.array([2, 2]))
    for call in lambda: xk.resample(x, size), lambda: xk.resample(x, (2, size[0])), lambda: xk.warp(x, np.eye(3), size):
        with pytest.raises(TypeError, match="an option is a Dask array"):
            call()
    none, post_ops = da.ones((0, 5)), [xk.post.binary("add", x[0, :, :1, :1])]
    assert xk.resample(x, (0, 2), post_ops=post_ops).compute().shape == (2, 3, 0, 2)
    assert xk.remap(x, (none, none)).compute().shape == (2, 3, 0, 5)
    assert xk.warp(x, da.eye(3), (0, 2)).compute().shape == (2, 3, 0, 2)
    assert xk.binary.lt(none, x[0, 0, 0, :5]).compute().shape == (0, 5)
