"""The CPU's one-pass shortcut for narrow pixels has the bits of the separate stages. It is tested on any processor."""

import numpy as np
import pytest

import xkern as xk
from tests.resample import reference
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import random, threads
from tests.support.guarded import guarded
from tests.support.launches import forget_calls
from xkern.cpu.jit import source
from xkern.cpu.resample import driver, recipes
from xkern.cpu.resample.blend import blend_rows
from xkern.cpu.resample.tables import Table
from xkern.cpu.resample.tile import Block


def _idle(out: Block, origin: Block, d: Table, h: Table, planes: int, run: int) -> None:
    pass


@blend_rows.routine
def _no_blend():
    return source(_idle)


def _forget():
    recipes.bind.cache_clear()
    forget_calls()


@pytest.fixture
def resample(monkeypatch):
    """`xk.resample`, with the shortcut or without. If it must take `all` tiles, the stage along H does nothing."""

    def run(walks, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(recipes, "has_registers_to_walk", lambda form: walks != "none")
            if walks == "all":
                patch.setattr(recipes, "_down", lambda *variant: _no_blend())
            _forget()
            return xk.resample(*arguments, **options)

    yield run
    _forget()


@pytest.mark.parametrize(
    ("shape", "size", "dtype", "options"),
    [
        ((2, 3, 45, 131), (37, 117), "uint8", {}),
        ((1, 1, 20, 700), (301, 4001), "uint8", {}),
        ((1, 2, 21, 90), (61, 179), "int16", {"coordinates": "align_corners"}),
        ((3, 2, 30, 50), (90, 125), "bfloat16", {"box": (1, 29, 49, 2.5)}),
        ((5, 1, 33, 35), (70, 127), "float32", {}),
        ((1, 1, 40, 90), (93, 192), "uint8", {"interpolation": "cubic"}),
        ((1, 1, 19, 40), (57, 128), "float16", {"interpolation": "cubic"}),
    ],
    ids=str,
)
def test_whole_results(rng, resample, shape, size, dtype, options):
    x = random(rng, shape, dtype)
    expected = resample("none", x, size, out_dtype="float32", **options)
    assert_close(expected, reference.forward(x, size, **options), atol=1e-5 * np.abs(expected).max())
    for count, at_end, out_dtype in ((1, True, "float32"), (3, False, dtype)):
        expected = resample("none", x, size, out_dtype=out_dtype, **options)
        out = guarded(np.zeros_like(expected), at_end)
        with threads(count):
            assert_same_bits(resample("all", guarded(x, at_end), size, out=out, **options), expected)


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_any_sizes_and_later_stages(rng, resample, dtype, interpolation):
    later = [{}, {"out_layout": "CHW"}, {"post_ops": [xk.post.eltwise("linear", 0.5, 3)]}, {"out_dtype": "float32"}]
    for options in later * 8:
        height, width, channels = rng.integers(1, 60), rng.integers(20, 300), rng.integers(1, 5)
        x = random(rng, (height, width, channels), dtype)
        if dtype == "float16":
            x.flat[rng.choice(x.size, 6)] = np.nan, np.inf, -np.inf, -0.0, 0, 65504
        size = int(rng.choice([height, 3 * height, rng.integers(8, 150)])), int(width * rng.uniform(0.3, 3))
        options = {"layout": "HWC", "interpolation": interpolation, **options}
        assert_same_bits(resample("some", guarded(x, True), size, **options), resample("none", x, size, **options))


@pytest.mark.parametrize("offset", [0, 4], ids=["streamed", "not aligned"])
def test_large_results(rng, resample, offset):
    x = random(rng, (130, 1, 101, 90))
    expected = resample("none", x, (203, 240))
    assert expected.nbytes >= driver.STREAMED_BYTES
    out = guarded(np.zeros(expected.size + offset, "float32"), False)[offset:].reshape(expected.shape)
    assert resample("all", x, (203, 240), out=out).tobytes() == expected.tobytes()
