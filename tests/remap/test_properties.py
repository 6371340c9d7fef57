"""Seeded problems that reach every path of remap's kernels, against the reference and across devices."""

import numpy as np
import pytest

from tests.remap.support import BORDERS, problem
from tests.support.compare import assert_same_bits
from tests.support.data import bfloat16, threads
from xkern.plans import remap_operations

PASSES = ["forward", "backward_data", "backward_map"]
LAYOUTS = ["NCHW", "NHWC", "NHWCD4", "nChw8c", "nChw16c"]


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("border", [*BORDERS, "fill"])
def test_sizes_around_vectors_and_runs(rng, name, border, device):
    sources = [(1, 1), (1, 9), (9, 1), (2, 2), (3, 4), (19, 23), (5, 40), (21, 17)]
    outputs = [(1, 1), (1, 7), (8, 1), (3, 3), (7, 9), (3, 171), (1, 257), (41, 51)]
    for size, output_size in zip(sources, outputs, strict=True):
        problem(rng, (2, 1, *size), output_size, border=border).check_pass(name, "NCHW", device)
        problem(rng, (1, 3, *size), output_size[::-1], border=border).check_pass(name, "NHWC", device)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 70])
def test_every_layout_gives_the_same_bits(rng, name, channels, device):
    case = problem(rng, (2, channels, 13, 14), (7, 11), shared=channels % 2)
    case.check_pass(name, "NCHW", "cpu")
    for layout in LAYOUTS:
        assert_same_bits(getattr(case, name)(layout, device), getattr(case, name)("NCHW"))


@pytest.mark.parametrize(
    "dtype, channels",
    [
        *[("uint8", channels) for channels in (1, 2, 3, 4, 6, 20)],
        *[("int8", 3), ("int16", 1), ("int16", 9), ("uint16", 3), ("uint16", 4)],
        *[("int32", 1), ("uint32", 3), ("int64", 9), ("uint64", 2)],
    ],
)
def test_integer_images(rng, dtype, channels, device):
    problem(rng, (2, channels, 15, 16), (9, 13), dtype).check_pass("forward", "NHWC", device)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(
    "dtype, channels, layout",
    [
        ("float16", 3, "NHWC"),
        ("float16", 24, "NHWC"),
        (bfloat16, 9, "NCHW"),
        ("float64", 2, "NCHW"),
        ("float64", 11, "NHWC"),
    ],
)
def test_other_floats(rng, name, dtype, channels, layout, device):
    problem(rng, (2, channels, 15, 16), (9, 13), dtype).check_pass(name, layout, device)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(
    "interpolation, border, coordinates, shape",
    [
        ("nearest_up", "fill", "offset", (1, 2, 9, 12)),
        ("bspline", "fill", "normalized", (2, 9, 8, 16)),
        ("bspline", "constant", "pixel", (1, 1, 4, 5, 6)),
    ],
)
def test_ties_up_the_b_spline_and_the_fill_border(rng, name, interpolation, border, coordinates, shape, device):
    options = {"interpolation": interpolation, "border": border, "coordinates": coordinates}
    case = problem(rng, shape, (2, 9, 21)[-len(shape[2:]) :], **options)
    case.check_pass(name, "NHWC" if len(shape) == 4 else "NCDHW", device)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "int32", "float64"])
def test_nearest_for_pixels_of_every_size(rng, dtype, device):
    for channels, border in zip([1, 2, 3, 4, 5, 16, 67], BORDERS + ["constant"] * 2, strict=True):
        case = problem(rng, (2, channels, 15, 16), (9, 13), dtype, interpolation="nearest", border=border)
        for layout in ("NCHW", "NHWC"):
            case.check_pass("forward", layout, device)


@pytest.mark.parametrize(
    "interpolation, dtype, channels",
    [("nearest", "uint8", 3), ("nearest", "uint8", 5), ("linear", "uint8", 1), ("linear", "uint8", 3)]
    + [("linear", "uint8", 6), ("linear", "float32", 3), ("linear", "float32", 7), ("cubic", "uint8", 3)],
)
def test_whole_vectors_at_the_ends_of_the_source(rng, interpolation, dtype, channels):
    """Away from the edge, loads are wider than their taps. Checking bounds shows that they stay within the array."""
    case = problem(rng, (1, channels, 5, 9), (5 * 9, 8), dtype, interpolation=interpolation)
    case.map_xy[:] = np.moveaxis(np.indices((5, 9))[::-1], 0, -1).reshape(-1, 1, 2) + 0.25
    case.check_pass("forward", "NHWC", "cpu")


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(
    "interpolation, size, output_size, channels",
    [
        ("cubic", (17, 19), (9, 13), 3),
        ("cubic", (3, 2), (9, 13), 10),
        ("linear", (9, 10, 11), (3, 5, 9), 9),
        ("nearest", (9, 10, 11), (3, 5, 9), 2),
        ("cubic", (9, 10, 11), (3, 5, 9), 1),
    ],
)
def test_cubic_and_volumes(rng, name, interpolation, size, output_size, channels, device):
    axes = "DHW"[-len(size) :]
    for border in BORDERS:
        case = problem(rng, (2, channels, *size), output_size, interpolation=interpolation, border=border)
        case.check_pass(name, f"NC{axes}", device)
        assert_same_bits(getattr(case, name)(f"N{axes}C", device), getattr(case, name)(f"NC{axes}"))


def test_cubic_saturates_integers(rng, device):
    case = problem(rng, (1, 3, 17, 19), (19, 13), "uint8", interpolation="cubic")
    case.src[:] = np.where(case.src < 128, 0, 255)
    case.check_pass("forward", "NHWC", device)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(
    "coordinates, interpolation, map_type, as_tuple",
    [
        ("offset", "linear", "float16", False),
        ("offset", "nearest", "float32", True),
        ("normalized", "linear", "float64", False),
        ("normalized_align_corners", "linear", bfloat16, True),
        ("pixel", "linear", "int32", False),
    ],
)
def test_forms_of_map(rng, name, coordinates, interpolation, map_type, as_tuple, device):
    settings = {"coordinates": coordinates, "interpolation": interpolation, "map_type": map_type, "as_tuple": as_tuple}
    for output_size, shared in [((40, 1), True), ((13, 3), False), ((9, 61), True)]:
        problem(rng, (3, 2, 15, 16), output_size, shared=shared, **settings).check_pass(name, "NCHW", device)


@pytest.mark.parametrize("output_size", [(40, 1, 1), (9, 2, 3), (3, 4, 50)])
def test_flow_in_a_volume(rng, output_size, device):
    problem(rng, (2, 1, 9, 10, 11), output_size, coordinates="offset").check_pass("forward", "NCDHW", device)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "NHWCD4"])
@pytest.mark.parametrize("shape", [(1, 1, 37, 41), (3, 10, 12, 9)])
def test_threads_give_the_same_bits(rng, name, layout, shape):
    run = getattr(problem(rng, shape, (33, 47), border="reflect", shared=True), name)
    with threads(1):
        expected = run(layout)
    for count in (2, 7):
        with threads(count):
            assert_same_bits(run(layout), expected)


def test_data_gradient_in_bands(rng):
    case = problem(rng, (2, 3, 40, 50), (40, 50))
    case.map_xy[:, :30] = np.moveaxis(np.indices((30, 50))[::-1], 0, -1) + 0.25  # bands then skip most runs
    expected = case.backward_data("NHWC")
    case.check_backward_data(expected)
    with threads(16):  # each image then has eight
        assert_same_bits(case.backward_data("NHWC"), expected)


@pytest.mark.parametrize("terms", [15, 16, 17, 256, 257, 1023, 1024, 1025, 2048, 4100])
def test_data_gradient_sums_in_chains_of_1024(rng, terms, device):
    case = problem(rng, (2, 3, 4, 5), (2, terms), interpolation="nearest")
    case.map_xy[:, 0], case.map_xy[:, 1] = (3, 1), (0, 2)
    chains = [np.cumsum(case.grad_out[..., i : i + 1024], axis=-1)[..., -1] for i in range(0, terms, 1024)]
    expected = np.zeros_like(case.src)
    expected[..., [1, 2], [3, 0]] = np.cumsum(chains, axis=0)[-1]
    for layout in ("NCHW", "NHWC"):
        assert_same_bits(case.backward_data(layout, device), expected)


@pytest.mark.parametrize("name", PASSES)
def test_64_bit_offsets(rng, name, monkeypatch, device):
    cases = [
        (problem(rng, (2, 9, 15, 16), (9, 13), border=border, coordinates="offset"), layout)
        for border, layout in [("reflect", "NCHW"), ("constant", "NHWC")]
    ]
    expected = [getattr(case, name)(layout) for case, layout in cases]
    monkeypatch.setattr(remap_operations, "SHORT_SIDE", 0)
    for (case, layout), bits in zip(cases, expected, strict=True):
        with threads(3):
            assert_same_bits(getattr(case, name)(layout, device), bits)


@pytest.mark.parametrize(
    "interpolation, dtype, channels",
    [("linear", "uint8", channels) for channels in (1, 2, 3, 4)]
    + [("linear", "float32", 1), ("linear", "float16", 1), ("nearest", "uint8", 3), ("nearest", "float32", 1)],
)
def test_smooth_maps(rng, interpolation, dtype, channels, device):
    """Their taps may lie in small windows that reach the source's ends. Rows have scales and slopes near the limits."""
    steps = [(across, down) for across in (-1, 0.3, 1, 1.25, 1.3, 2, 2.1, 4.1, 4.3) for down in (-0.15, 0, 0.1, 0.2)]
    for size in [(4, 22), (4, 32), (9, 70)]:
        case = problem(rng, (1, channels, *size), (3 * len(steps), 37), dtype, interpolation=interpolation)
        starts = rng.uniform(0, size[::-1], (3, len(steps), 1, 2)) * np.array([0.05, 0.5, 1])[:, None, None, None]
        case.map_xy[0] = (starts + np.arange(37)[:, None] * np.array(steps)[:, None]).reshape(-1, 37, 2)
        case.map_xy[:] = np.round(case.map_xy * 16) / 16
        for name in ["forward", "backward_map"] if dtype == "float32" else ["forward"]:
            case.check_pass(name, "NHWC", device)
