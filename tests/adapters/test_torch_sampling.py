"""What is particular to the derivatives of remap and warp."""

import math

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional

import xkern as xk
import xkern.torch as xt
from tests.adapters.torch_samples import assert_equal, step


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def check_to_second_order(function, inputs):
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, rtol=1e-6, atol=1e-7)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("interpolation", ["nearest", "catmull_rom", "lanczos", "spline", "bspline", "nearest_up"])
def test_filters(interpolation):
    options = {"interpolation": interpolation, "border": "constant", "border_value": 3}
    check_to_second_order(lambda x, at: xt.remap(x, 2 * at + 2, **options), leaves((4, 5), (3, 4, 2)))


@pytest.mark.parametrize("interpolation", ["linear", "cubic", "spline"])
def test_the_fill_border(interpolation):
    """Some positions lie beyond the extent, and some between it and the outer pixels' centres."""
    options = {"interpolation": interpolation, "border": "fill", "border_value": 3}
    near = torch.tensor([[[-0.3, 1.2], [4.4, 3.3], [-0.7, 1.5], [2.2, 3.6], [2.6, 1.4]]], dtype=torch.float64)
    check_to_second_order(lambda x, at: xt.remap(x, near + at / 50, **options), leaves((4, 5), (1, 5, 2)))
    check_to_second_order(lambda x, m: xt.warp(x, torch.eye(2, 3) + m / 4, **options), leaves((4, 5), (2, 3)))


@pytest.mark.parametrize("interpolation, columns", [("linear", [4, 5]), ("cubic", [4, 6]), ("lanczos", [3, 4, 6, 7])])
def test_no_derivative_reads_a_tap_of_weight_zero(interpolation, columns):
    x, flow = torch.randn(4, 11), torch.zeros(4, 11, 2)
    x[2, 5], direction = math.nan, torch.tensor([1.0, 0]).expand(4, 11, 2)

    def function(flow):
        return xt.remap(x, flow, coordinates="offset", interpolation=interpolation)

    tangent, gradient = func.jvp(function, (flow,), (direction,))[1], func.grad(lambda at: function(at).sum())(flow)
    for slopes in (tangent, gradient[..., 0]):
        assert slopes.isnan().nonzero().tolist() == [[2, column] for column in columns]


def test_labels_and_long_integers_pass_through():
    labels, (matrix,) = torch.randint(5, (2, 1, 6, 7)) + 2**40, leaves((2, 2, 3))
    for interpolation in ("label", "linear"):
        got = xt.warp(labels, matrix.detach(), interpolation=interpolation, border="fill")
        assert_equal(got, xk.warp(labels, matrix.detach(), interpolation=interpolation, border="fill"))
    with pytest.raises(ValueError, match="'label' has no gradient"):
        xt.warp(labels, matrix, interpolation="label", out_dtype="float64").sum().backward()


def test_a_volume():
    check_to_second_order(lambda x, m: xt.warp(x, torch.eye(4) + m / 16), leaves((2, 2, 3, 4, 5), (2, 4, 4)))


def test_a_blocked_layout():
    def function(x, at):
        return xt.remap(x, at + 1, layout="nChw8c", channels=3, out_layout="NHWC")

    check_to_second_order(function, leaves((2, 1, 3, 4, 8), (2, 3, 2)))


def test_warp_is_a_spatial_transformer():
    """torch's theta takes normalized coordinates to normalized ones."""

    def ours(x, theta):
        from_pixels = torch.tensor([[2 / 6, 0, 1 / 6 - 1], [0, 2 / 4, 1 / 4 - 1], [0, 0, 1]], dtype=x.dtype)
        to_pixels = torch.tensor([[7 / 2, 0, 3], [0, 5 / 2, 2]], dtype=x.dtype)
        return xt.warp(x, to_pixels @ torch.cat([theta, from_pixels[2:].expand(2, 1, 3)], 1) @ from_pixels, (4, 6))

    def theirs(x, theta):
        return functional.grid_sample(x, functional.affine_grid(theta, (2, 3, 4, 6), False), align_corners=False)

    inputs = leaves((2, 3, 5, 7), (2, 2, 3))
    torch.testing.assert_close(step(ours, inputs), step(theirs, inputs))


@pytest.mark.parametrize("form", [list, np.array, lambda rows: np.array(rows[::-1], ">f4")[::-1]])
def test_a_matrix_and_an_index_need_not_be_tensors(form):
    (x,), rows = leaves((2, 3, 4, 5)), [[[1, 0.25, 0], [0, 1, -0.5]], [[0, 1, 0], [1, 0, 1]], [[1, 0, 0], [0, 1, 0]]]
    got = xt.warp(x, form(rows), index=np.uint8([1, 1, 0]))
    assert_equal(got, xk.warp(x.detach(), rows, index=[1, 1, 0]))
    assert got.requires_grad


def test_an_integer_image_gives_a_matrix_its_gradient():
    image = torch.randint(256, (5, 6, 3), dtype=torch.uint8)
    (matrix,), options = leaves((2, 3), dtype=torch.float32), {"layout": "HWC", "out_layout": "CHW"}

    def of_levels(matrix):
        return xt.warp(image, matrix, border_value=299.5, out_dtype="float32", **options)

    def of_floats(matrix):
        return xt.warp(image.float(), matrix, border_value=299.5, **options)

    torch.testing.assert_close(step(of_levels, [matrix]), step(of_floats, [matrix]))
    torch.testing.assert_close(*[func.jacfwd(each)(matrix) for each in (of_levels, of_floats)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_forward_mode_takes_the_kernels_side_of_a_whole_position(dtype):
    x = torch.randn(1, 2, 7, 11).to(dtype)
    grid = functional.affine_grid(torch.eye(2, 3)[None], x.shape, align_corners=False)
    for padding in ("zeros", "border", "reflection"):
        forward, backward = (
            jacobian(lambda at, padding=padding: xt.grid_sample(x, at, padding_mode=padding).sum(1))(grid).float()
            for jacobian in (func.jacfwd, func.jacrev)
        )
        torch.testing.assert_close(forward, backward, rtol=0.02, atol=0.2)


def test_positions_that_are_not_finite_have_no_slope():
    x, at = torch.randn(4, 5), torch.tensor([[[math.nan, 1], [math.inf, 1], [1, -3e38]]])
    slopes = func.jvp(lambda at: xt.remap(x, at, border="constant"), (at,), (torch.ones_like(at),))[1]
    assert_equal(slopes, torch.zeros(1, 3))
    horizon = torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, -2]])
    assert func.hessian(lambda matrix: xt.warp(x, matrix).sum())(horizon).isfinite().all()


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 2), ("bicubic", 2), ("bilinear", 3)])
def test_a_nan_in_a_grid_shows(mode, rank, padding):
    x, grid = torch.randn(1, 2, *[4] * rank), torch.zeros(1, *[1] * (rank - 1), rank + 1, rank)
    grid.view(-1, rank).diagonal().fill_(math.nan)
    assert xt.grid_sample(x, grid, mode, padding).isnan().flatten().tolist() == ([True] * rank + [False]) * 2


def test_vmap_keeps_an_index_within_its_sample():
    images, at = torch.randn(3, 2, 1, 4, 4), torch.rand(1, 2, 2, 2)
    got = func.vmap(lambda x, index: xt.remap(x, at, index=index))(images, torch.tensor([[1], [0], [1]]))
    assert_equal(got, torch.stack([xt.remap(x[i : i + 1], at) for x, i in zip(images, (1, 0, 1), strict=True)]))
    with pytest.raises(ValueError, match="index must be"):
        func.vmap(lambda x, index: xt.remap(x, at, index=index))(images, torch.tensor([[2], [0], [1]]))


class TestAnExpandedImage:
    @staticmethod
    def gradients(module, wanted):
        torch.manual_seed(0)
        image, grid = leaves((3, 5, 6), (7, 2, 2, 2))
        copies = image.expand(7, 3, 5, 6)
        return wanted(module.grid_sample(copies, grid, align_corners=False).square().sum(), image, copies)

    def test_gets_the_gradient_of_the_grid_as_it_was(self):
        def descend(grid):
            grid.data += 0.5

        def step(module):
            torch.manual_seed(0)
            image, grid = leaves((3, 5, 6), (7, 2, 2, 2))
            grid.register_post_accumulate_grad_hook(descend)
            module.grid_sample(image.expand(7, -1, -1, -1), grid, align_corners=False).square().sum().backward()
            return image.grad

        torch.testing.assert_close(step(xt), step(functional))

    @pytest.mark.parametrize(
        "wanted",
        [
            lambda y, image, copies: [each.numpy() for each in torch.autograd.grad(y, (image, copies))],
            lambda y, image, copies: (copies.retain_grad(), y.backward(), copies.grad, image.grad)[2:],
            lambda y, image, copies: (copies.register_hook(lambda g: g.clamp_(0, 1)), y.backward(), image.grad)[2:],
            lambda y, image, copies: torch.autograd.grad(y + copies.sin().sum(), image),
            lambda y, image, _: torch.autograd.grad(torch.autograd.grad(y, image, create_graph=True)[0].sum(), image),
        ],
        ids=["asked", "retained", "hooked", "used twice", "derived again"],
    )
    def test_still_gives_each_copy_its_own_gradient(self, wanted):
        class Copying:
            @staticmethod
            def grid_sample(copies, grid, **options):
                return xt.grid_sample(copies.clone(), grid, **options)

        torch.testing.assert_close(self.gradients(xt, wanted), self.gradients(Copying, wanted))


@pytest.mark.parametrize(
    ("name", "second"),
    [("remap", torch.full((3, 3, 2), 1.5)), ("warp", [[1, 0, 0.5], [0, 1, 0]]), ("resample", (3, 3))],
)
def test_missing_data_has_no_derivative(name, second):
    def call(x, module=xt, **options):
        return getattr(module, name)(x, second, layout="HWC", **options)

    x = torch.rand(4, 4, 2)
    assert_equal(call(x, alpha=True), call(x, xk, alpha=True))
    x[1, 1] = -1
    assert_equal(call(x, nodata=-1, min_valid=0.6), call(x, xk, nodata=-1, min_valid=0.6))
    for options in ({"nodata": math.nan}, {"alpha": True}):
        for transform in (func.jacrev, func.jacfwd):
            with pytest.raises(NotImplementedError, match="nodata and alpha have no derivative"):
                transform(lambda x, options=options: call(x, **options))(x)
    with pytest.raises(ValueError, match="post_ops have no derivative"):
        call(x, post_ops=[xk.post.eltwise("relu")])


def test_a_list_of_tensors_is_no_matrix():
    (angle,) = leaves(())
    with pytest.raises(TypeError, match="gradients would be lost"):
        xt.warp(torch.ones(3, 3), [[angle.cos(), angle.sin(), 0], [0, 1, 0]])
