"""Remap's conventions, its corner cases and its errors."""

import numpy as np
import pytest

import xkern as xk
from tests.remap.support import BORDERS, problem
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import bfloat16, disguises, random, random_bits, threads, writable_disguises

NAN, INF = np.nan, np.inf


def along_x(positions, dtype="float32"):
    return np.array([[(x, 0) for x in positions]], dtype)


def sample(row, positions, dtype="float32", **options):
    return xk.remap(np.array([row], dtype), along_x(positions), **options)[0]


def identity(*size):
    return np.moveaxis(np.indices(size, "float32")[::-1], 0, -1)


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_identity_and_zero_flow_are_exact(rng, interpolation, device):
    x = random(rng, (11, 19)) * 10.0 ** rng.integers(-30, 30, (11, 19)).astype("float32")
    x[0, :7] = 0, 1000, 0, 1000, 0, 1000, 0
    options = {"interpolation": interpolation, "device": device}
    assert_same_bits(xk.remap(x, identity(11, 19), **options), x)
    assert_same_bits(xk.remap(x, np.zeros((11, 19, 2), "float32"), coordinates="offset", **options), x)


@pytest.mark.parametrize(
    "border, expected",
    [
        ("replicate", [8, 8, 32, 32]),
        ("reflect", [16, 8, 32, 16]),
        ("reflect_101", [32, 16, 16, 8]),
        ("wrap", [16, 32, 8, 16]),
        ("constant", [0, 0, 0, 0]),
    ],
)
def test_what_each_border_means(border, expected, device):
    assert sample([8, 16, 32], [-2, -1, 3, 4], border=border, device=device).tolist() == expected


def test_constant_blends_toward_the_fill(device):
    assert sample([8, 16, 32], [-0.25, 2.25], border="constant", device=device).tolist() == [6, 24]
    assert sample([8, 16, 32], [-0.25, 2.25], border="constant", border_value=100, device=device).tolist() == [31, 49]


def test_a_sample_wholly_outside_is_exactly_the_fill(rng, device):
    points = rng.uniform(9, 99, (5, 9, 2)).astype("float32")
    got = xk.remap(
        random(rng, (4, 4)), points, interpolation="cubic", border="constant", border_value=0.7, device=device
    )
    assert_same_bits(got, np.full((5, 9), 0.7, "float32"))


@pytest.mark.parametrize("border", BORDERS)
def test_huge_coordinates_act_as_two_to_the_30(border, device):
    wild, tame = [INF, -INF, 3e38, -1e10], [2**30, -(2**30)] * 2
    x, ones, options = np.float32([[10, 20, 30]]), np.ones((1, 4), "float32"), {"border": border, "device": device}
    expected = {
        "replicate": [30, 10],
        "constant": [0, 0],
        "reflect": [20, 30],
        "reflect_101": [10, 10],
        "wrap": [20, 30],
    }
    assert sample(x[0], wild, **options).tolist() == expected[border] * 2
    assert_same_bits(*(xk.remap_backward_data(along_x(p), ones, x.shape, **options) for p in (wild, tame)))
    assert_same_bits(*(xk.remap_backward_map(x, along_x(p), ones, **options) for p in (wild, tame)))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
def test_a_nan_coordinate_gives_the_fill_and_no_gradient(interpolation, border, device):
    x, points = np.full((3, 3), INF, "float32"), np.float32([[[NAN, 1], [1, NAN]]])
    upstream = np.float32([[NAN, INF]])
    options = {"interpolation": interpolation, "border": border, "border_value": 7, "device": device}
    assert xk.remap(x, points, **options).tolist() == [[7, 7]]
    assert_same_bits(xk.remap_backward_data(points, upstream, x.shape, **options), np.zeros_like(x))
    assert_same_bits(xk.remap_backward_map(x, points, upstream, **options), np.zeros_like(points))


def test_a_nan_coordinate_on_an_axis_of_one_pixel(device):
    options = {"interpolation": "nearest", "coordinates": "normalized_align_corners", "border_value": 7}
    assert sample([5], [NAN, INF, 0] + [0] * 5, device=device, **options).tolist() == [7] + [5] * 7


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic", "spline"])
def test_fill_ends_at_the_extent_and_blends_with_nothing(interpolation, device):
    x, options = np.float32([[8, 16, 32]]), {"interpolation": interpolation, "device": device}
    inside = [-0.5, -0.25, 1.25, np.nextafter(np.float32(2.5), 0)]
    points = along_x([*inside, 2.5, np.nextafter(np.float32(-0.5), -1), INF, NAN])
    filled, is_inside = {"border": "fill", "border_value": NAN, **options}, np.arange(8) < len(inside)
    assert_same_bits(xk.remap(x, points, **filled), np.where(is_inside, xk.remap(x, points, **options), NAN))
    upstream, kept = np.where(is_inside, np.float32([[2]]), INF), np.float32([2 * is_inside])
    got = xk.remap_backward_data(points, upstream, x.shape, **filled)
    assert_same_bits(got, xk.remap_backward_data(points, kept, x.shape, **options))
    assert_close(
        xk.remap_backward_map(x, points, upstream, **filled), xk.remap_backward_map(x, points, kept, **options)
    )


def test_nearest_up_takes_ties_up_and_nothing_else(device):
    options = {"interpolation": "nearest_up", "border": "wrap", "device": device}
    positions = [0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, -0.50000006, -1e-30]
    assert sample([10, 20, 30, 40], positions, **options).tolist() == [20, 30, 40, 10, 40, 10, 40, 10]
    assert sample([10, 20, 30, 40], [0.5, 0.5, -0.5], coordinates="offset", **options).tolist() == [20, 30, 30]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_long_integers_keep_their_digits(dtype, device):
    options = {"border": "constant", "border_value": 20270105, "device": device}
    got = sample([20270101, 20270102], [0, 0.5, 1.5, 9], dtype, **options)
    assert_same_bits(got, np.array([20270101, 20270102, 20270104, 20270105], dtype))


def test_nearest_ties_go_to_the_even_pixel(device):
    options = {"interpolation": "nearest", "device": device}
    assert sample([10, 20, 30, 40], [0.5, 1.5, 2.5], **options).tolist() == [10, 30, 30]
    assert sample([10, 20, 30, 40], [0.5, 0.5, 0.5, -1.5], coordinates="offset", **options).tolist() == [10, 30, 30, 30]
    assert sample([10, 20], [0, -0.49999997], coordinates="offset", **options).tolist() == [10, 20]


def test_integer_ties_go_away_from_zero(device):
    assert sample([2, 3, -2, -3, 0, 1], [0.5, 2.5, 4.5], "int8", device=device).tolist() == [3, -3, 1]
    assert sample([0, 1], [0.49999997], "uint8", device=device).tolist() == [0]


def test_float16_ties_go_to_even(device):
    assert sample([2048, 2050, 2052], [0.5, 1.5], "float16", device=device).tolist() == [2048, 2052]


def test_half_precision_keeps_a_small_offset(device):
    x, flow = np.zeros((1, 4096), "float16"), np.zeros((1, 4096, 2), "float16")
    x[0, 3001], flow[0, 3000, 0] = 8, 0.25
    assert xk.remap(x, along_x([3000.25]), device=device) == 2
    assert xk.remap(x, flow, coordinates="offset", device=device)[0, 3000] == 2


def test_a_tiny_flow_survives_far_from_the_origin(device):
    x, flow = np.zeros((1, 4096), "float32"), np.full((1, 4096, 2), 2.0**-40, "float32")
    x[0, 3001] = 1
    assert xk.remap(x, flow, coordinates="offset", device=device)[0, 3000] == 2.0**-40


@pytest.mark.parametrize(
    "dtype, interpolation, given, expected",
    [
        ("uint8", "linear", [6.5, 300, -1, NAN, 6.4999999999], [7, 255, 0, 0, 7]),
        ("int8", "linear", [-2.5, 200, -INF, NAN, -(10**400)], [-3, 127, -128, 0, -128]),
        ("float16", "linear", [0.1, 1e6, NAN, 2049, -0.0], [0.1, INF, NAN, 2048, -0.0]),
        ("float64", "linear", [0.1, 1e300, 0, 0, 0], [0.1, 1e300, 0, 0, 0]),
        ("int64", "nearest", [2**53 + 1, 2**70, -2.5, NAN, -INF], [2**53 + 1, 2**63 - 1, -3, 0, -(2**63)]),
        ("uint64", "nearest", [2**64 - 2, np.uint64(2**63 + 1), -1, 1, 0], [2**64 - 2, 2**63 + 1, 0, 1, 0]),
        ("bool", "nearest", [0, 2, 0.25, NAN, True], [False, True, True, False, True]),
    ],
)
def test_how_the_fill_is_converted(dtype, interpolation, given, expected, device):
    options = {"interpolation": interpolation, "border": "constant", "border_value": given, "layout": "CHW"}
    got = xk.remap(np.ones((5, 1, 1), dtype), along_x([-9]), device=device, **options)
    assert_same_bits(got.ravel(), np.array(expected, dtype))


def test_the_map_gradient_uses_the_converted_fill(device):
    x = np.zeros((1, 1), bfloat16)
    gradient = xk.remap_backward_map(x, along_x([0.5]), x + 1, border="constant", border_value=257, device=device)
    assert gradient[0, 0, 0] == 256


def test_the_map_gradient_is_from_the_right(device):
    x, ones = np.float32([[1, 2, 4]]), np.ones((1, 4), "float32")
    assert xk.remap_backward_map(x, along_x([-1, 0, 1, 2]), ones, device=device)[0, :, 0].tolist() == [0, 1, 2, 0]


def test_the_map_gradient_sums_channels_in_its_documented_order(rng, device):
    x, upstream = np.zeros((3, 21, 1, 2), "float32"), random(rng, (3, 21, 1, 1))
    x[..., 1] = 1
    partials = [np.cumsum(upstream[:, first::8])[-1] for first in range(8)]
    assert xk.remap_backward_map(x, along_x([0.5]), upstream, device=device)[0, 0, 0] == np.cumsum(partials)[-1]


def test_the_data_gradient_is_summed_in_float32(device):
    ones = np.ones((1, 3000), "float16")
    assert xk.remap_backward_data(along_x([0] * 3000), ones, (1, 2), device=device).tolist() == [[3000, 0]]
    assert xk.remap_backward_data(along_x([0.5] * 3), ones[:, :3], (1, 3), device=device).tolist() == [[1.5, 1.5, 0]]


def test_a_pile_gives_the_same_bits_everywhere(device):
    upstream, points = np.tile(np.float32([1e8, 1, -1e8, 1]), (30, 20)), np.full((30, 80, 2), 1.25, "float32")
    expected = xk.remap_backward_data(points, upstream, (4, 4))
    for count in (1, 2, 5):
        with threads(count):
            assert_same_bits(xk.remap_backward_data(points, upstream, (4, 4), device=device), expected)


@pytest.mark.parametrize("dtype", ["int64", "uint32", "float32", "float64", bfloat16])
def test_nearest_copies_bits(rng, dtype, device):
    x = random_bits(rng, (40, 9), dtype)
    got = xk.remap(x, identity(40, 9)[::-1].copy(), interpolation="nearest", device=device)
    assert got.dtype == x.dtype and got.tobytes() == x[::-1].tobytes()


def test_wide_maps_keep_their_digits():
    x = np.zeros((1, 2**24 + 3), "uint8")
    x[0, -2] = 200
    assert xk.remap(x, along_x([2**24 + 1], "int32")) == 200
    assert xk.remap(x, along_x([2**24 + 0.25], "float64")) == 50


def test_offsets_beyond_32_bits(tmp_path):
    x = np.memmap(tmp_path / "sparse", "uint8", "w+", shape=(3, 2**31 + 5))
    x[2, -2:] = 100, 200
    assert xk.remap(x, np.float32([[[-1.5, 2], [-1, -1]]]), border="wrap").tolist() == [[150, 200]]


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_gradients_by_adjoint_and_finite_differences(rng, interpolation):
    x, upstream = random(rng, (2, 2, 6, 7), "float64"), random(rng, (2, 2, 5, 4), "float64")
    points, step = rng.uniform(-3, 9, (5, 4, 2)), 1e-6 * random(rng, (5, 4, 2), "float64")
    for border in BORDERS:
        options = {"interpolation": interpolation, "border": border}
        loss = lambda at: (xk.remap(x, at, **options) * upstream).sum()  # noqa: E731, B023
        assert_close((xk.remap_backward_data(points, upstream, x.shape, **options) * x).sum(), loss(points), atol=1e-12)
        change = (xk.remap_backward_map(x, points, upstream, **options) * step).sum()
        assert_close(change, (loss(points + step) - loss(points - step)) / 2, atol=1e-13)


def _passes(case):
    """Each function with its arrays."""
    data = lambda *arrays, **options: xk.remap_backward_data(*arrays, case.src.shape, **options)  # noqa: E731
    yield xk.remap, [case.src, case.map_xy]
    yield data, [case.map_xy, case.grad_out]
    yield xk.remap_backward_map, [case.src, case.map_xy, case.grad_out]


def test_odd_arrays_act_as_their_clean_copies(rng, device):
    case = problem(rng, (2, 3, 6, 7), (5, 9))
    for function, arrays in _passes(case):
        expected = function(*arrays, **case.options)
        for i, array in enumerate(arrays):
            for odd in [*disguises(array).values(), np.moveaxis(np.moveaxis(array, -1, 1).copy(), 1, -1)]:
                assert_same_bits(function(*arrays[:i], odd, *arrays[i + 1 :], **case.options, device=device), expected)
        for out in writable_disguises(np.zeros_like(expected)).values():
            assert function(*arrays, **case.options, out=out, device=device) is out
            assert_same_bits(out, expected)


def test_broadcast_arrays(rng, device):
    case = problem(rng, (2, 3, 6, 7), (5, 9))
    for function, arrays in _passes(case):
        for part in (np.s_[:1], np.s_[:, :1], np.s_[:, :, :1], np.s_[..., :1]):
            repeated = [np.broadcast_to(array[part], array.shape) for array in arrays]
            assert_same_bits(function(*repeated, device=device), function(*map(np.ascontiguousarray, repeated)))


def test_out_may_overlap_an_input(rng, device):
    case = problem(rng, (2, 2, 9, 2), (9, 2))  # all arrays then have as many elements
    for function, arrays in _passes(case):
        expected = function(*arrays)
        for i in range(len(arrays)):
            copies = [array.copy() for array in arrays]
            assert_same_bits(function(*copies, out=copies[i].reshape(expected.shape), device=device), expected)


def test_forms_of_map_agree(rng, device):
    case = problem(rng, (3, 3, 6, 7), (5, 9), shared=True)
    x, points, upstream = case.src, case.map_xy, case.grad_out
    expected, gradient = xk.remap(x, np.repeat(points, 3, axis=0)), xk.remap_backward_map(x, points, upstream)
    parts = (points[0, ..., 0], points[0, ..., 1])
    for given in (points, points[0], parts, tuple(part[None] for part in parts)):
        assert_same_bits(xk.remap(x, given, device=device), expected)
    assert_same_bits(xk.remap_backward_map(x, points[0], upstream, device=device), gradient[0])
    both = np.zeros_like(points[0])
    out = (both[..., 0], both[..., 1])
    got = xk.remap_backward_map(x, parts, upstream, out=out, device=device)
    assert type(got) is tuple and got[0] is out[0] and got[1] is out[1]
    assert_same_bits(both, gradient[0])


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_repeated_call_follows_its_new_arrays(rng, as_tuple):
    for _ in range(4):
        case = problem(rng, (2, 3, 6, 7), (5, 9), as_tuple=as_tuple)
        case.options["border_value"] = (1, 2, 3)
        for name in ("forward", "backward_data", "backward_map"):
            case.check_pass(name, "NHWC", "cpu")


def test_a_slice_of_a_volume_is_told_to_add_an_axis():
    volume, points = np.ones((4, 5, 6), "float32"), np.zeros((8, 8, 3), "float32")
    with pytest.raises(ValueError, match=r"add leading axes of length 1: map_xy\[None\]"):
        xk.remap(volume, points)
    with pytest.raises(ValueError, match=r"add leading axes of length 1: x\[None\], and so on"):
        xk.remap(volume, tuple(np.moveaxis(points, -1, 0)))
    with pytest.raises(ValueError, match=r"points of an image, .*: map_xy\[None\]"):
        xk.remap(volume[0], points[0, :, :2])
    assert xk.remap(volume, points[None]).tolist() == np.ones((1, 8, 8)).tolist()


def test_layouts_without_n_or_c(rng):
    x, points = random(rng, (3, 6, 7)), random(rng, (5, 4, 2)) + 3
    expected = xk.remap(x[None], points)[0]
    assert_same_bits(xk.remap(x, points, layout="chw", interpolation="BiLinear", border="REPLICATE"), expected)
    assert_same_bits(xk.remap(x, points, layout="NHW"), expected)
    assert_same_bits(xk.remap(x.transpose(1, 2, 0), points, layout="HWC"), expected.transpose(1, 2, 0))
    assert_same_bits(xk.remap(x[0], points), expected[0])


def test_lists_and_pillow_images():
    assert xk.remap([[1.0, 3.0]], [[[0.5, 0]]]).tolist() == [[2.0]]
    image = pytest.importorskip("PIL.Image").new("RGB", (4, 3), (1, 2, 3))
    assert xk.remap(image, along_x([1.5]), layout="HWC").tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize(
    "shape, size", [((0, 2, 3, 3), (2, 2)), ((2, 0, 3, 3), (2, 2)), ((2, 2, 3, 3), (0, 2)), ((2, 2, 0, 3), (2, 0))]
)
def test_empty_arrays(shape, size, device):
    x, points, upstream = (np.ones(each, "float32") for each in (shape, (*size, 2), (*shape[:2], *size)))
    assert xk.remap(x, points, device=device).shape == upstream.shape
    assert_same_bits(xk.remap_backward_data(points, upstream, shape, device=device), 0 * x)
    assert_same_bits(xk.remap_backward_map(x, points, upstream, device=device), 0 * points)


X, MAP, UPSTREAM = np.ones((2, 3, 4, 5), "float32"), np.ones((2, 6, 7, 2), "float32"), np.ones((2, 3, 6, 7), "float32")
PLANE = MAP[..., 0]
GOOD = {
    xk.remap: {"src": X, "map_xy": MAP},
    xk.remap_backward_data: {"map_xy": MAP, "grad_out": UPSTREAM, "src_shape": X.shape},
    xk.remap_backward_map: {"src": X, "map_xy": MAP, "grad_out": UPSTREAM},
}
BAD = [
    ({"interpolation": "area"}, ValueError, "interpolation must be one of 'nearest', 'linear', 'cubic'"),
    ({"interpolation": 1}, TypeError, "interpolation"),
    ({"border": "transparent"}, ValueError, "border must be one of"),
    ({"border": "isolated"}, ValueError, "border must be one of"),
    ({"coordinates": "relative"}, ValueError, "coordinates must be one of"),
    ({"border_value": (1, 2)}, ValueError, "one for each of 3 channels"),
    ({"border_value": range(10**30)}, ValueError, "border_value"),
    ({"border_value": "white"}, TypeError, "border_value must be a real number"),
    ({"border_value": [1, 2, 3j]}, TypeError, "each entry of border_value"),
    ({"layout": "NCW"}, ValueError, "layout must have the call's 2 spatial axes"),
    ({"layout": "HWC"}, ValueError, "must have 3 axes"),
    ({"channels": 4}, ValueError, "channels must be 3"),
    ({"src": X[0]}, ValueError, "ambiguous"),
    ({"src": X[:, :, :0]}, ValueError, "at least one pixel"),
    ({"src": X.astype("bool")}, TypeError, "the dtype of src"),
    ({"src": X.astype("complex64")}, TypeError, "src must hold"),
    ({"map_xy": MAP[..., :1]}, ValueError, r"map_xy must have shape \(N, OH, OW, 2\)"),
    ({"map_xy": MAP[0, 0]}, ValueError, "map_xy must have shape"),
    ({"map_xy": np.ones((8, 8, 3))}, ValueError, r"for a slice or points of a volume, add .*: map_xy\[None\]"),
    ({"map_xy": 3}, ValueError, "map_xy must have shape"),
    ({"map_xy": [PLANE, PLANE]}, ValueError, "map_xy must have shape"),
    ({"map_xy": MAP[[0, 0, 0]]}, ValueError, "the N of map_xy must be 1 or that of src"),
    ({"map_xy": MAP > 0}, TypeError, "integers or floats"),
    ({"map_xy": np.ma.array(MAP)}, TypeError, "masked"),
    ({"map_xy": (PLANE,)}, ValueError, "got 1 entries"),
    ({"map_xy": (PLANE, PLANE[:1])}, ValueError, "one shape"),
    ({"map_xy": (PLANE, PLANE.astype("float64"))}, TypeError, "one dtype"),
    ({"map_xy": (PLANE[0, 0],) * 2}, ValueError, "2 or 3 axes"),
    ({"grad_out": UPSTREAM[:, :2]}, ValueError, "grad_out must have the result's shape"),
    ({"grad_out": UPSTREAM.astype("uint8")}, TypeError, "grad_out"),
    ({"src_shape": (2, 3, 0, 5)}, ValueError, "at least one pixel"),
    ({"src_shape": (2, 3, -4, 5)}, ValueError, "at least 0"),
    ({"src_shape": 4}, TypeError, "sequence"),
    ({"src_shape": (2, 3, 4.0, 5)}, TypeError, "integer"),
    ({"src_shape": (2, 10**30, 4, 5)}, ValueError, "grad_out must have"),
    ({"device": "tpu"}, ValueError, "device"),
]


@pytest.mark.parametrize("change, error, message", BAD)
def test_errors_leave_out_untouched(change, error, message):
    arrays = {"src", "grad_out", "src_shape"}
    for function, good in GOOD.items():
        if arrays & set(change) <= set(good):
            out = np.full_like(function(**good), 7)
            with pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
                function(**{**good, **change}, out=out)
            assert (out == 7).all()


@pytest.mark.parametrize(
    "out, error",
    [(PLANE.copy(), TypeError), ([PLANE.copy()] * 2, TypeError), ((PLANE.copy(), None), TypeError)]
    + [((PLANE.copy(),), ValueError), ((PLANE.copy(),) * 2, ValueError)],
)
def test_a_tuple_map_needs_a_tuple_of_distinct_outs(out, error):
    with pytest.raises(error, match="^remap_backward_map: out"):
        xk.remap_backward_map(X, (PLANE, PLANE), UPSTREAM, out=out)


def test_huge_results_are_refused_at_once():
    with pytest.raises(MemoryError):
        xk.remap(X, np.broadcast_to(np.float32(0), (10**7, 10**7, 2)))
    with pytest.raises(ValueError, match="too big"):
        xk.remap_backward_data(MAP, UPSTREAM, (2, 3, 10**30, 5))
