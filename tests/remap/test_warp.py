"""Warp and its gradients: against the reference, and their rules and errors. Also `index`, which remap shares."""

import numpy as np
import pytest
import torch

import xkern as xk
from tests.remap import reference
from tests.remap.support import BLOCKS, BORDERS, in_layout, matrices, on, planar
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import disguises, random, threads
from tests.support.launches import forget_calls
from xkern.ops.sampling import Sampling

NAN, INF = np.nan, np.inf
IDENTITY = np.eye(2, 3)


def passes(device, x, matrix, upstream, layout, **options):
    """All three results, for (N, C, *spatial) arrays that are run in `layout`."""
    options = {**options, "layout": layout, "channels": x.shape[1] if layout in BLOCKS or layout == "NCHW" else None}
    src, grad_out = in_layout(x, layout), in_layout(upstream, layout)
    return (
        planar(on(device, xk.warp)(src, matrix, upstream.shape[2:], **options), layout, x.shape[1]),
        planar(on(device, xk.warp_backward_data)(matrix, grad_out, src.shape, **options), layout, x.shape[1]),
        on(device, xk.warp_backward_matrix)(src, matrix, grad_out, **options),
    )


def check(got, x, matrix, upstream, index=None, **options):
    """A position is good to 2⁻²² of a pixel, so float32's roundings decide the error."""
    index = np.arange(len(upstream)) % len(x) if index is None else index
    summed = np.zeros(x.shape)
    np.add.at(summed, index, reference.warp_backward_data(matrix, upstream, x[index].shape, **options))
    expected = (
        reference.warp(x[index], matrix, upstream.shape[2:], **options),
        summed,
        reference.warp_backward_matrix(x[index], matrix, upstream, **options),
    )
    for result, wanted in zip(got, expected, strict=True):
        assert_close(result, wanted, atol=32 * np.finfo(x.dtype).eps * max(4, abs(wanted).max()))


@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.parametrize("border", [*BORDERS, "fill"])
def test_sizes_around_vectors_and_tiles(rng, border, projective, device):
    for size, output_size in [((1, 1), (3, 2)), ((9, 1), (1, 17)), ((19, 23), (33, 16)), ((40, 70), (9, 131))]:
        x, upstream = random(rng, (2, 3, *size)), random(rng, (2, 3, *output_size))
        matrix, options = matrices(rng, 2, size, output_size, projective), {"border": border, "border_value": (1, 2, 3)}
        check(passes(device, x, matrix, upstream, "NHWC", **options), x, matrix, upstream, **options)


@pytest.mark.parametrize("interpolation, dtype", [("linear", "float32"), ("linear", "uint8"), ("nearest_up", "uint8")])
@pytest.mark.parametrize("degrees", [0, 3, 30, 185])
def test_tiles_inside_outside_and_across_the_edge(rng, interpolation, dtype, degrees, device):
    """Against a map of the documented positions, of whose tiles nothing is known."""
    x, cos, sin = random(rng, (150, 400), dtype), np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = np.array([[cos, -sin], [sin, cos]])
    matrix = np.column_stack([linear, (200.3, 75.2) - linear @ (330, 120)])
    rows, columns = np.indices((240, 660))[..., None]
    where = sum(np.rint(2**21 * term) / 2**21 for term in (columns * matrix[:, 0], rows * matrix[:, 1] + matrix[:, 2]))
    for border in ("constant", "reflect", "fill"):
        options = {"interpolation": interpolation, "border": border, "border_value": 9}
        assert_same_bits(xk.warp(x, matrix, (240, 660), **options, device=device), xk.remap(x, where, **options))


@pytest.mark.parametrize(
    "interpolation, dtype, channels",
    [
        *[("linear", "uint8", count) for count in (1, 2, 3, 4)],
        *[("linear", "float32", count) for count in (1, 3, 9)],
        *[("nearest_up", "uint8", count) for count in (1, 2, 3, 4, 40)],
        ("linear", "uint16", 1),
        ("linear", "float64", 1),
        ("cubic", "float32", 1),
    ],
)
def test_upright_and_level_rows_have_the_bits_of_their_map(rng, interpolation, dtype, channels):
    """Upright rows share their taps along x, and level ones are permuted from windows. All positions are exact."""
    x, (rows, columns) = random(rng, (45, 150, channels), dtype), np.indices((60, 181))[..., None]
    steps = [(1, 1, 0), (0.375, 0.5, 0), (1.875, 1.25, 0), (-1, -0.75, 0), (1.0625, 0, 0), (5, 3, 0), (1, 1, 0.25)]
    for across, down, shear in steps:
        linear = np.array([[across, shear], [0, down]])
        matrix = np.column_stack([linear, (75.25, 22.625) - linear @ (90, 30)])
        where = columns * matrix[:, 0] + rows * matrix[:, 1] + matrix[:, 2]
        for border in ("constant", "wrap", "fill"):
            options = {"interpolation": interpolation, "border": border, "border_value": 9, "layout": "HWC"}
            assert_same_bits(xk.warp(x, matrix, (60, 181), **options), xk.remap(x, where, **options))


@pytest.mark.parametrize("tilt", [0, 0.125])
def test_upright_rows_of_many_planes_of_a_volume(rng, tilt):
    x, upstream = random(rng, (2, 3, 6, 20, 40)), random(rng, (2, 3, 5, 25, 37))
    matrix = np.array([[1.125, 0, tilt, -2.25], [0, 0.875, tilt, -1.375], [tilt, 0, 1, -0.75]])[None].repeat(2, 0)
    check(passes("cpu", x, matrix, upstream, "NCDHW", border="reflect"), x, matrix, upstream, border="reflect")


@pytest.mark.parametrize("interpolation, samples", [("nearest", 1), ("linear", 1), ("linear", 2)])
@pytest.mark.parametrize("size", [(60, 300), (3, 24, 300)], ids=str)
def test_whole_tiles_with_an_index_samples_and_gradients(rng, size, interpolation, samples):
    """The results lie inside the source, across its edge, and outside it."""
    rank, layout = len(size), "NC" + "DHW"[-len(size) :]
    x, upstream = random(rng, (2, 1, *[n + 8 for n in size])), random(rng, (3, 1, *size))
    matrix = np.eye(rank, rank + 1) + rng.integers(-4, 5, (3, rank, rank + 1)) / 1024  # exact, and with ties
    matrix[:, :, -1] = 3.5
    matrix[:, :2, -1] += [(0, 0), (150, -12), (0, 200)]
    options = {"interpolation": interpolation, "samples": samples, "border": "constant", "border_value": 2}
    with threads(2):
        got = passes("cpu", x, matrix, upstream, layout, index=[1, 0, 1], **options)
    check(got, x, matrix, upstream, [1, 0, 1], **options)


@pytest.mark.parametrize("step", [0.5, -1.5, 8.5, 8.75, 40])
@pytest.mark.parametrize("interpolation", ["nearest", "linear"])
def test_ties_and_long_steps_inside_the_source(rng, step, interpolation):
    x, start = random(rng, (9, 11000)), 1001.5
    where = np.moveaxis(np.indices((6, 240))[::-1], 0, -1) * (step, 0.5) + (start, 2)
    got = xk.warp(x, [[step, 0, start], [0, 0.5, 2]], (6, 240), interpolation=interpolation)
    assert_same_bits(got, xk.remap(x, where, interpolation=interpolation.replace("nearest", "nearest_up")))


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
@pytest.mark.parametrize("matrix", [np.diag([0.5, 0.5, 0.5, 1])[:3], np.diag([1.5, 1.5, 1.5, 3])], ids=len)
def test_equal_lesions_stay_equal_on_a_finer_grid(dtype, matrix, device):
    labels = np.zeros((8, 8, 8), dtype)
    labels[2, 2, 2], labels[5, 5, 5] = 1, 2
    got = xk.warp(labels, matrix, (16, 16, 16), interpolation="nearest", device=device)
    assert (got == 1).sum() == (got == 2).sum() == 8


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tie_goes_up_though_the_matrix_holds_it_inexactly(dtype, device):
    x, options = np.arange(40, dtype=dtype)[None], {"interpolation": "nearest", "device": device}
    matrix, expected = [[0.7, 0, 0], [0, 1, 0]], (7 * np.arange(50) + 5) // 10
    assert xk.warp(x, matrix, (1, 50), **options)[0].tolist() == expected.tolist()
    gradient = xk.warp_backward_data(matrix, np.ones((1, 50), dtype), x.shape, **options)
    assert gradient[0].tolist() == np.bincount(expected, minlength=40).tolist()


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("channels", [3, 11])
def test_every_layout_and_thread_count_gives_the_same_bits(rng, channels, samples, device):
    x, upstream = random(rng, (2, channels, 13, 14)), random(rng, (2, channels, 17, 19))
    matrix, options = matrices(rng, 1, (13, 14), (17, 19)), {"border": "constant", "samples": samples}
    expected = passes(device, x, matrix, upstream, "NCHW", **options)
    check(expected, x, matrix, upstream, **options)
    for layout, count in [("NHWC", 1), ("NHWC", 5), ("NCHW", 3), ("NHWCD4", 2), ("nChw8c", 1)]:
        with threads(count):
            for pair in zip(passes(device, x, matrix, upstream, layout, **options), expected, strict=True):
                assert_same_bits(*pair)


@pytest.mark.parametrize("projective, samples, dtype", [(False, 2, "float32"), (True, 1, "float64")])
def test_volumes(rng, projective, samples, dtype, device):
    x, upstream = random(rng, (2, 1, 7, 8, 21), dtype), random(rng, (2, 1, 4, 5, 18), dtype)
    matrix, options = matrices(rng, 2, (7, 8, 21), (4, 5, 18), projective), {"border": "reflect", "samples": samples}
    check(passes(device, x, matrix, upstream, "NCDHW", **options), x, matrix, upstream, **options)


@pytest.mark.parametrize("images, index", [(1, None), (4, [2, 0, 2, 2, 3]), (1, [0]), (2, [1])])
def test_many_results_from_few_images(rng, images, index, device):
    count = 5 if index is None else len(index)
    x, upstream = random(rng, (images, 3, 12, 13)), random(rng, (count, 3, 7, 7))
    matrix, options = matrices(rng, count, (12, 13), (7, 7)), {"border": "constant", "samples": 2}
    for thread_count in (1, 7):
        with threads(thread_count):
            got = passes(device, x, matrix, upstream, "NCHW", index=index, **options)
        check(got, x, matrix, upstream, index, **options)


@pytest.mark.parametrize("images, index", [(1, None), (3, np.uint8([2, 0, 2, 2]))])
def test_many_maps_for_few_images(rng, images, index, device):
    x, upstream, points = random(rng, (images, 3, 6, 7)), random(rng, (4, 3, 5, 9)), 3 + 3 * random(rng, (4, 5, 9, 2))
    picks, summed = [0] * 4 if index is None else index, np.zeros(x.shape)
    assert_same_bits(xk.remap(x, points, index=index, device=device), xk.remap(x[picks], points))
    got = xk.remap_backward_map(x, points, upstream, index=index, device=device)
    assert_same_bits(got, xk.remap_backward_map(x[picks], points, upstream))
    np.add.at(summed, picks, reference.backward_data(points, upstream, x[picks].shape))
    assert_close(on(device, xk.remap_backward_data)(points, upstream, x.shape, index=index), summed, atol=1e-5)


@pytest.mark.parametrize("layout", ["HWC", "CHW", "HW"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_source_without_n_gains_one(rng, layout, count, device):
    x, matrix = random(rng, [{"H": 6, "W": 7, "C": 3}[axis] for axis in layout]), matrices(rng, count, (6, 7), (6, 7))
    got = xk.warp(x, matrix, layout=layout, device=device)
    assert_same_bits(got, np.stack([xk.warp(x, each, layout=layout) for each in matrix]))
    batched = {"layout": "N" + layout}
    for_data = xk.warp_backward_data(matrix, got, x.shape, layout=layout, device=device)
    assert_same_bits(for_data, xk.warp_backward_data(matrix, got, (1, *x.shape), **batched)[0])
    for_matrix = xk.warp_backward_matrix(x, matrix, got, layout=layout, device=device)
    assert_same_bits(for_matrix, xk.warp_backward_matrix(x[None], matrix, got, **batched))


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic", "catmull_rom", "lanczos", "lanczos4"])
def test_whole_positions_are_exact(rng, interpolation, device):
    x = random(rng, (11, 19)) * 10.0 ** rng.integers(-20, 20, (11, 19)).astype("float32")
    cos, sin = np.cos(np.pi / 2), np.sin(np.pi / 2)  # the first is not quite 0
    for matrix, expected in [
        (IDENTITY, x),
        (0.1 * np.eye(3), x),
        ([[1, 0, 3], [0, 1, 2]], x[2:, 3:]),
        ([[-1, 0, 18], [0, 1, 0]], x[:, ::-1]),
        ([[cos, -sin, 18], [sin, cos, 0]], np.rot90(x)),
    ]:
        options = {"interpolation": interpolation, "border_value": NAN, "device": device}
        assert_same_bits(xk.warp(x, matrix, expected.shape, **options), expected)


def test_positions_are_exact_beyond_float32():
    x = np.zeros((1, 2**25), "uint8")
    x[0, -4:] = 0, 40, 0, 200
    assert xk.warp(x, [[1, 0, 2**25 - 3], [0, 1, 0]], (1, 3)).tolist() == [[40, 0, 200]]
    assert xk.warp(x, [[2**25 - 1.25, 0, 0], [0, 1, 0]], (1, 2)).tolist() == [[0, 150]]


def test_positions_keep_their_digits_in_a_wide_image(rng, device):
    """A sawtooth shows the fraction of each position."""
    x, matrix = np.tile(np.float32([0, 1]), (2, 4096)), np.array([[[4.3, 0.01, 11.1], [0, 0, 0.5], [2e-5, 0, 1.01]]])
    at = next(reference.maps_of(matrix, (2, 1900)))[0][0, ..., 0]
    assert_close(xk.warp(x, matrix[0], (2, 1900), device=device), 1 - abs(at % 2 - 1), atol=2.0**-21)


@pytest.mark.parametrize("border", ["constant", "wrap"])
def test_a_horizon_and_nan_give_the_fill_and_no_gradient(border, device):
    x, upstream = np.ones((3, 3), "float32"), np.float32([[0, 5, 0]])
    options = {"border": border, "border_value": 7, "device": device}
    horizon = [[0, 0, 0], [0, 0, 0], [1, 0, -1]]
    assert xk.warp(x, horizon, (1, 3), **options).tolist() == [[1, 7, 1]]
    for matrix in (horizon, np.zeros((3, 3)), [[1, 0, NAN], [0, 1, 0]]):
        assert xk.warp(x, matrix, (1, 3), **options)[0, 1] == 7
        assert not xk.warp_backward_data(matrix, upstream, x.shape, **options).any()
        assert not xk.warp_backward_matrix(x, matrix, upstream, **options).any()


def test_infinite_positions_act_as_in_remap(device):
    x, options = np.float32([[10, 20, 30]]), {"border": "replicate", "device": device}
    for shift, expected in [(INF, 30), (-INF, 10), (1e300, 30)]:
        assert xk.warp(x, [[1, 0, shift], [0, 1, 0]], **options).tolist() == [[expected] * 3]
        assert not xk.warp_backward_matrix(x, [[1, 0, shift], [0, 1, 0], [0, 0, 1]], x, **options).any()


def test_samples_are_added_in_order_and_rounded_once(rng, device):
    x, shrink = random(rng, (9, 51)), [[3, 0, 1], [0, 3, 1]]
    blocks = x.reshape(3, 3, 17, 3).transpose(0, 2, 1, 3).reshape(3, 17, 9)
    assert_same_bits(xk.warp(x, shrink, (3, 17), samples=3, device=device), np.cumsum(blocks, axis=-1)[..., -1] / 9)
    halve = [[2, 0, 0.5], [0, 2, 0.5]]
    assert xk.warp(np.int8([[1, 0, -1, -1], [1, 0, 0, 0]]), halve, (1, 2), samples=2, device=device).tolist() == [
        [1, -1]
    ]


def test_the_matrix_gradient_adds_pixels_pairwise(rng, device):
    x, upstream = np.tile(np.arange(700, dtype="float64"), (3, 1)), random(rng, (2, 650), "float64")
    terms = np.pad(upstream.ravel(), (0, 2048 - upstream.size))
    while terms.size > 1:
        terms = terms[::2] + terms[1::2]
    assert xk.warp_backward_matrix(x, IDENTITY, upstream, device=device)[0, 2] == terms[0]


@pytest.mark.parametrize("interpolation", ["linear", "spline"])
@pytest.mark.parametrize("projective", [False, True])
def test_gradients_by_adjoint_and_finite_differences(rng, interpolation, projective):
    x, upstream = random(rng, (2, 1, 6, 7), "float64"), random(rng, (3, 1, 5, 4), "float64")
    matrix = matrices(rng, 3, (6, 7), (5, 4), projective)
    step, options = 1e-7 * random(rng, matrix.shape, "float64"), {"interpolation": interpolation, "index": [1, 0, 1]}

    def loss(at):
        return (xk.warp(x, at, (5, 4), samples=2, **options) * upstream).sum()

    assert_close(
        (xk.warp_backward_data(matrix, upstream, x.shape, samples=2, **options) * x).sum(), loss(matrix), atol=1e-12
    )
    change = (xk.warp_backward_matrix(x, matrix, upstream, samples=2, **options) * step).sum()
    assert_close(change, (loss(matrix + step) - loss(matrix - step)) / 2, atol=1e-13)


def test_any_real_matrix_will_do(rng, device):
    x, matrix = random(rng, (6, 7)), np.array([[2, -1, 1], [1, 1, -2]])
    expected, gradient = xk.warp(x, matrix / 1), xk.warp_backward_matrix(x, matrix / 1, x)
    forms = [matrix, matrix.tolist(), tuple(map(tuple, matrix)), matrix.astype("float16"), torch.tensor(matrix).float()]
    for given in [*forms, *disguises(matrix.astype("float32")).values()]:
        assert_same_bits(xk.warp(x, given, device=device), expected)
        assert_same_bits(xk.warp_backward_matrix(x, given, x, device=device), gradient.astype("float32"))
    assert gradient.dtype == np.float64
    assert type(xk.warp_backward_data(matrix, torch.tensor(x), x.shape)) is torch.Tensor


def test_an_index_is_checked_in_every_call(rng, device):
    x, matrix, upstream = random(rng, (2, 1, 4, 4)), np.stack([IDENTITY] * 2), random(rng, (2, 1, 4, 4))
    for index in (np.array([1, 0]), torch.tensor([1, 0]), torch.tensor([1, 0], dtype=torch.int32)):
        calls = [
            lambda: xk.warp(x, matrix, index=index, device=device),  # noqa: B023
            lambda: xk.warp_backward_data(matrix, upstream, x.shape, index=index, device=device),  # noqa: B023
        ]
        for order in ([1, 0], [0, 1]):
            index[0], index[1] = order
            for call, expected in zip(calls, (x[order], upstream[order]), strict=True):
                assert_same_bits(call(), expected)
        index[1] = 2
        for call in calls:
            with pytest.raises(ValueError, match=r"below 2, the number of images, got index\[1\] = 2"):
                call()


@pytest.mark.parametrize("work", ["cuda", "cpu"])
def test_a_stray_index_on_a_gpu_gives_the_fill_and_no_gradient(rng, cuda, work):
    x, matrix, upstream = random(rng, (2, 1, 4, 20)), np.stack([IDENTITY] * 3), random(rng, (3, 1, 4, 20))
    options = {"index": xk.to_device(np.int32([-1, 1, 2]), cuda), "border": "wrap", "border_value": 7, "device": work}
    assert_same_bits(xk.warp(x, matrix, **options), np.stack([0 * x[0] + 7, x[1], 0 * x[0] + 7]))
    assert_same_bits(
        xk.warp_backward_data(matrix, upstream, x.shape, **options), np.stack([abs(0 * x[0]), upstream[1]])
    )
    assert xk.warp_backward_matrix(x, matrix, upstream, **options).any(axis=(1, 2)).tolist() == [False, True, False]


def test_a_matrix_and_an_index_on_the_host_go_with_a_source_on_a_gpu(rng, cuda):
    x, matrix = random(rng, (2, 1, 6, 7)), matrices(rng, 3, (6, 7), (6, 7))
    expected, there = xk.warp(x, matrix, index=[1, 1, 0]), xk.to_device(x, cuda)
    for given in (matrix, matrix.tolist(), xk.to_device(matrix, cuda)):
        got = xk.warp(there, given, index=np.array([1, 1, 0]))
        assert type(got) is type(there) is type(xk.warp_backward_data(given, got, x.shape, index=[1, 1, 0]))
        assert_same_bits(xk.to_device(got, "cpu"), expected)


def _without_driver(self, *arguments, bind=Sampling.__init__):
    bind(self, *arguments)
    self._is_one_step = False


def test_new_sizes_matrices_and_fills_need_no_planning_in_python(rng, only_directly, monkeypatch):
    normalize = {"post_ops": [xk.post.normalize((1, 2, 3), 2)], "out_dtype": "float32", "out_layout": "NCHW"}
    for length in (1, 5, 40):
        x, matrix = random(rng, (2, length, 9, 3), "uint8"), matrices(rng, 3, (length, 9), (4, length))
        points, tensor = 3 * random(rng, (2, length, 3, 2)), torch.tensor(random(rng, (2, 3, length, 9)))
        calls = [
            (xk.warp, (x, matrix, (4, length)), {"index": [1, 0, 1], "layout": "NHWC", **normalize}),
            (xk.warp, (x[0, :, :, ::-1], matrix[0].tolist()), {"layout": "HWC", "border_value": (length, 0, 1.5)}),
            (xk.warp, (np.asfortranarray(tensor[0, 0], ">f4"), matrix), {"nodata": NAN, "border_value": -length}),
            (xk.remap, (x, tuple(np.moveaxis(points, -1, 0).copy())), {"layout": "NHWC", "interpolation": "nearest"}),
            (xk.remap, (tensor.to(memory_format=torch.channels_last), torch.tensor(points)[:, :, :2]), {}),
        ]
        last = tensor.to(memory_format=torch.channels_last)
        grid = torch.tensor(random(rng, (2, length, 9, 2)))
        calls += [
            (xk.remap_backward_data, (grid, last, (2, 3, 4, length)), {}),
            (xk.remap_backward_map, (last, grid, last), {"border": "constant", "border_value": length}),
            (xk.warp_backward_data, (matrix[:2], tensor, [5, 3, length, 2]), {"index": [4, 0]}),
            (xk.warp_backward_matrix, (tensor, matrix[0].astype("float32"), tensor), {"samples": 2}),
        ]
        for function, arguments, options in calls:
            with only_directly():
                got = function(*arguments, **options)
            with monkeypatch.context() as patch:
                patch.setattr(Sampling, "__init__", _without_driver)
                forget_calls()
                expected = function(*arguments, **options)
            forget_calls()
            assert_same_bits(got, expected)
            assert np.asarray(got).strides == np.asarray(expected).strides


def test_empty_results(device):
    x, none = np.ones((2, 3, 4, 5), "float32"), np.zeros((0, 2, 3))
    assert xk.warp(x, none, index=[], device=device).shape == (0, 3, 4, 5)
    assert xk.warp(x, IDENTITY, (0, 9), device=device).shape == (2, 3, 0, 9)
    assert_same_bits(xk.warp_backward_data(none, x[:0], x.shape, index=[], device=device), 0 * x)
    assert_same_bits(xk.warp_backward_matrix(x, IDENTITY, x[:, :, :0], device=device), 0 * IDENTITY)


X, TWO = np.ones((2, 3, 4, 5), "float32"), np.stack([IDENTITY] * 2)
GOOD = {
    xk.warp: {"src": X, "matrix": TWO},
    xk.warp_backward_data: {"matrix": TWO, "grad_out": X, "src_shape": X.shape},
    xk.warp_backward_matrix: {"src": X, "matrix": TWO, "grad_out": X},
}
OWN = {"src", "grad_out", "src_shape"}
FORWARD = {"size", "out_layout", "out_dtype", "post_ops", "nodata", "min_valid", "alpha"}


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"matrix": np.eye(2)}, ValueError, r"matrix must have shape \(2, 3\) or \(3, 3\)"),
        ({"matrix": TWO[None]}, ValueError, "matrix must have shape"),
        ({"matrix": [[1, 0, 0], [0, 1]]}, ValueError, "rectangular"),
        ({"matrix": TWO > 0}, TypeError, "integers or floats"),
        ({"matrix": TWO[[0, 0, 0]]}, ValueError, "the N of matrix must be 1 or that of src.* pass index="),
        ({"matrix": np.eye(4)}, ValueError, "ambiguous"),
        ({"matrix": IDENTITY, "index": [0, 1]}, ValueError, "with index, matrix must have a leading axis"),
        ({"index": [0]}, ValueError, r"index must have shape \(2,\)"),
        ({"index": [[0, 1]]}, ValueError, "index must have shape"),
        ({"index": [0, -1]}, ValueError, "index must be at least 0"),
        ({"index": np.uint64([0, 2**63])}, ValueError, "index must be at least 0"),
        ({"index": [0.0, 1.0]}, TypeError, "index must hold integers"),
        ({"index": [True, False]}, TypeError, "index must hold integers"),
        ({"samples": 0}, ValueError, "samples must be from 1 to 16"),
        ({"samples": 17}, ValueError, "samples must be from 1 to 16"),
        ({"samples": True}, TypeError, "samples must be an integer"),
        ({"samples": 2, "interpolation": "nearest"}, ValueError, "samples must be 1"),
        ({"interpolation": "spline", "border_value": INF}, ValueError, "border_value must be finite"),
        ({"border_value": [1]}, ValueError, "one for each of 3 channels"),
        ({"size": (4, 5, 6)}, ValueError, "size must be one integer or 2"),
        ({"size": (4, -5)}, ValueError, "at least 0"),
        ({"size": (4, 5.0)}, TypeError, "integer"),
        ({"src": X[0, 0], "matrix": TWO[:1], "out_layout": "HW"}, ValueError, "out_layout must start with N"),
        ({"out_layout": "NHW"}, ValueError, "must have a C"),
        ({"out_dtype": "bool"}, TypeError, "out_dtype must be one of"),
        ({"post_ops": [xk.post.binary("add", np.ones(7))]}, ValueError, "must broadcast"),
        ({"post_ops": [xk.post.normalize((1, 2), 1)]}, ValueError, "one for each of 3 channels"),
        ({"nodata": 1e300}, ValueError, "nodata must fit"),
        ({"nodata": 0, "interpolation": "spline"}, ValueError, "takes no nodata"),
        ({"min_valid": 2}, ValueError, "min_valid"),
        ({"alpha": "yes"}, TypeError, "alpha"),
        ({"grad_out": X[:1]}, ValueError, "grad_out must have the result's shape"),
        ({"grad_out": X[0]}, ValueError, "grad_out must have the result's shape"),
        ({"src": X[:, :, :0], "size": (4, 5)}, ValueError, "at least one pixel"),
    ],
)
def test_errors_leave_out_untouched(change, error, message):
    for function, good in GOOD.items():
        if OWN & set(change) <= set(good) and (function is xk.warp or not FORWARD & set(change)):
            out = np.full_like(function(**good), 7)
            for given in (out, None):
                with pytest.raises(error, match=f"^{function.__name__}: .*{message}"):
                    function(**{**good, **change}, out=given)
            assert (out == 7).all()


def test_a_huge_result_is_refused_at_once():
    with pytest.raises(MemoryError):
        xk.warp(X, IDENTITY, (10**7, 10**7))
    with pytest.raises(ValueError, match="too big"):
        xk.warp(X, IDENTITY, (10**30, 1))


@pytest.mark.parametrize("nodata", [-9999, NAN])
def test_beyond_a_source_with_nodata_is_missing(nodata, device):
    flat, shift = np.full((3, 4), 500, "float32"), [[1, 0, 1.5], [0, 1, 0]]
    positions = np.float32([[[x + 1.5, 0] for x in range(4)]])
    warped = xk.warp(flat, shift, nodata=nodata, device=device)
    remapped = xk.remap(flat, positions, border="constant", nodata=nodata, device=device)
    for row in (*warped, *remapped):
        np.testing.assert_array_equal(row, [500, 500, 500, nodata])
    assert xk.warp(flat, shift, nodata=nodata, border_value=0, device=device)[0].tolist() == [500, 500, 250, 0]


@pytest.mark.parametrize(
    ("border", "dtype", "channels", "nodata"),
    [("fill", "f4", 1, None), ("constant", "f8", 3, None), ("fill", "f4", 19, None), ("constant", "f4", 3, -1)],
)
def test_samples_that_all_read_the_fill_give_it_exactly(rng, device, border, dtype, channels, nodata):
    image, fill = rng.random((2, 9, 11, channels)).astype(dtype), rng.random(channels).astype(dtype)
    fill[0] = 0.1
    shift, options = [[1, 0, -19.25], [0, 1, -3]], {"border": border, "layout": "NHWC", "nodata": nodata}
    is_outside = np.ones((15, 37), bool)
    is_outside[2:13, 18:31] = False
    for samples in (2, 3, 5, 7):
        found = xk.warp(image, shift, (15, 37), samples=samples, border_value=fill, device=device, **options)
        assert (found[:, is_outside] == fill).all()
        assert_same_bits(found, xk.warp(image, shift, (15, 37), samples=samples, border_value=fill, **options))
        assert (found[:, 3:12, 19:30] != fill).all()  # the pixels at the edge have samples of both kinds


def test_the_greatest_fill_does_not_overflow_in_a_sum_of_samples(device):
    lowest, beyond = np.finfo(np.float32).min, [[1, 0, 9], [0, 1, 0]]
    assert (xk.warp(np.ones((3, 3), np.float32), beyond, samples=2, border_value=lowest, device=device) == lowest).all()
