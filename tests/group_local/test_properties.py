"""Every path of the CPU kernels against the reference, on whole numbers, so that results must be equal."""

from unittest import mock

import numpy as np
import pytest

from tests.group_local.layers import Layer, assert_all_same_bits, random_geometry
from tests.support.data import FLOATS, threads
from tests.support.launches import forget_calls
from xkern.cpu.group_local import launches as backend


@pytest.mark.parametrize("batch", [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 25, 33, 64, 65, 131])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (11, 16)])
def test_batches_around_every_block(rng, batch, inputs, outputs):
    layer = Layer(batch, inputs, outputs, size=(3, 11), padding=1, groups=2)
    layer.check(layer.whole_numbers(rng))


@pytest.mark.parametrize("outputs", [2, 3, 4, 5, 7, 8, 9, 17, 24, 25, 33])
@pytest.mark.parametrize("batch", [1, 16, 80])
def test_channels_around_every_block(rng, batch, outputs):
    layer = Layer(batch, outputs, outputs, size=(2, 9), taps=(2, 3), padding=(0, 1))
    layer.check(layer.whole_numbers(rng))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33])
def test_rows_around_every_vector(rng, width):
    for batch, inputs, outputs in (1, 1, 1), (2, 1, 1), (4, 1, 1), (1, 8, 8), (16, 11, 16):
        layer = Layer(batch, inputs, outputs, size=(2, width), padding=1)
        layer.check(layer.whole_numbers(rng))


def lanes_hold(layer, arrays):
    """What lies across the lanes in the forward pass and in the data gradient, which must both be right."""
    found, choose = {}, backend.choose_blocking

    def spy(plan, dtype, backward):
        blocking = choose(plan, dtype, backward)
        found[backward] = blocking.block_for(blocking.sizes[0]).across
        return blocking

    forget_calls()
    with mock.patch.object(backend, "choose_blocking", spy):
        layer.check(arrays)
    return found[False], found[True]


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "expected"),
    [
        (1, 3, 3, ("positions", "positions")),
        (1, 3, 4, ("channels", "positions")),
        (1, 4, 3, ("positions", "images")),
        (1, 4, 4, ("channels", "channels")),
        (1, 2, 9, ("channels", "positions")),
        (3, 9, 2, ("positions", "images")),
        (3, 1, 1, ("positions", "positions")),
        (4, 8, 8, ("channels", "channels")),
        (5, 8, 8, ("channels", "images")),
        (8, 1, 1, ("images", "images")),
    ],
)
def test_small_batches_on_both_sides_of_each_choice_of_lanes(rng, batch, inputs, outputs, expected):
    layer = Layer(batch, inputs, outputs, size=(4, 131), padding=1, groups=2)
    assert lanes_hold(layer, layer.whole_numbers(rng)) == expected


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 1, 1), (1, 2, 9), (1, 3, 3), (3, 9, 2), (2, 9, 7)])
def test_long_rows_of_a_small_batch_have_the_bits_of_a_large_one(seed, batch, inputs, outputs):
    rng = np.random.default_rng([seed, batch, inputs])
    for width in range(120 + seed, 144, 6):  # every remainder of a vector of positions
        taps, stride, padding, dilation = (
            tuple(rng.integers(*bounds, 2).tolist()) for bounds in ((1, 6), (1, 4), (0, 3), (1, 3))
        )
        shape = {"size": (9, width), "taps": taps, "stride": stride, "padding": padding, "dilation": dilation}
        large, small = Layer(16, inputs, outputs, **shape), Layer(batch, inputs, outputs, **shape)
        x, w, bias, dy = large.random(rng)
        whole = large.passes(x, w, bias, dy)[:2]
        with threads(1 + seed % 3 * 2):
            part = small.passes(x[:batch], w, bias, dy[:batch])[:2]
        assert_all_same_bits(part, [result[:batch] for result in whole])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_transposed_weights_of_other_types(rng, dtype):
    for inputs, outputs, expected in (1, 5, "positions"), (9, 1, "images"), (9, 5, "channels"):
        layer = Layer(1, inputs, outputs, size=(4, 131), padding=1, dtype=dtype)
        assert lanes_hold(layer, layer.whole_numbers(rng)) == ("positions" if outputs == 1 else "channels", expected)


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 2, 17), (70, 1, 1), (80, 5, 5)])
def test_other_types_sum_widely_and_round_once(rng, dtype, batch, inputs, outputs):
    layer = Layer(batch, inputs, outputs, size=(4, 11), padding=1, dtype=dtype)
    x, w, bias, dy = layer.whole_numbers(rng)
    layer.check([x * dtype.type(7), w, bias, dy * dtype.type(3)])  # the sums need more than 11 bits


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 1, 1), (1, 8, 8), (16, 11, 16), (80, 3, 3)])
def test_any_geometry_with_any_threads(seed, batch, inputs, outputs):
    rng = np.random.default_rng([seed, batch, inputs])
    for _ in range(4):
        layer = random_geometry(rng, Layer(batch, inputs, outputs, groups=1 + seed % 2))
        with threads(1 + seed % 3 * 2):
            layer.check(layer.whole_numbers(rng))


@pytest.mark.parametrize(
    "layer",
    [
        Layer(1, 8, 8, size=(40, 70), dilation=(17, 30), padding=(3, 9)),
        Layer(16, 1, 1, size=(90, 60), stride=(11, 13), padding=1),
        Layer(16, 1, 1, size=(5, 90), stride=(1, 3), dilation=(1, 31), padding=(0, 40)),
        Layer(16, 11, 16, size=(21, 3, 4), taps=2, dilation=(19, 1, 1), padding=(1, 0, 0)),
        Layer(1, 8, 8, size=(300,), taps=300),
        Layer(16, 11, 16, size=(1, 1), taps=1),
        Layer(16, 1, 1, size=(30, 1, 1), taps=(3, 1, 1), stride=(1, 3, 1), padding=(0, 1, 0)),
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [1, 7])
def test_taps_that_lie_far_apart(rng, layer, count):
    with threads(count):
        layer.check(layer.whole_numbers(rng))


@pytest.mark.parametrize(
    "layer",
    [
        Layer(1, 33, 33, size=(5, 6), padding=1),
        Layer(16, 1, 1, size=(13, 37), padding=1, stride=(1, 2), groups=2),
        Layer(80, 17, 17, size=(3, 4, 5), taps=2, padding=1),
    ],
    ids=str,
)
def test_bits_do_not_depend_on_the_threads_or_their_tiles(rng, layer):
    arrays = layer.random(rng)
    with threads(1):
        alone = layer.passes(*arrays)
    for count in (2, 3, 16):
        with threads(count):
            assert_all_same_bits(layer.passes(*arrays), alone)


def test_an_image_has_the_same_bits_in_any_batch(rng):
    layer = Layer(33, 11, 16, size=(5, 9), padding=1)
    x, w, bias, dy = layer.random(rng)
    whole = layer.passes(x, w, bias, dy)[:2]
    for count in (1, 2, 3, 5, 8, 17):
        part = layer.passes(x[-count:], w, bias, dy[-count:])[:2]
        assert_all_same_bits(part, [result[-count:] for result in whole])


@pytest.mark.parametrize("layer", [Layer(1, 16, 16, (25, 25), 5), Layer(1, 512, 512, (1, 1), 1)], ids=str)
def test_one_image_has_work_for_many_cores(rng, layer, monkeypatch):
    tasks = []
    monkeypatch.setattr(backend.launch.CpuLaunch, "run", lambda launch, *given: tasks.append(launch.tasks))
    with threads(16):
        layer.passes(*layer.random(rng))
    assert len(tasks) == 3 and min(tasks) >= (64 if layer.taps > 1 else 16)
