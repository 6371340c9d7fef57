"""Input that could mean two things gets a message that names both, in every operator but the drop-ins."""

import numpy as np
import pytest

import xkern as xk
from tests.support.compare import assert_same_bits
from xkern.compat import cv2, onnx

PHOTOGRAPHS = np.random.default_rng(0).random((2, 16, 16, 3), "float32")
MAP, MATRIX = np.zeros((2, 16, 3, 2), "float32"), np.eye(3)
CALLS = {
    "resample": lambda m, x, **more: m.resample(x, (8, 8), **more),
    "remap": lambda m, x, **more: m.remap(x, MAP if m is xk else x.new_tensor(MAP), **more),
    "warp": lambda m, x, **more: m.warp(x, MATRIX, **more),
    "lrn": lambda m, x, **more: m.lrn(x, **more),
}
GRADIENTS = {
    "resample_backward": lambda m, x, **more: xk.resample_backward(x, (8, 8), **more),
    "remap_backward_data": lambda m, x, **more: xk.remap_backward_data(MAP, x, x.shape, **more),
    "remap_backward_map": lambda m, x, **more: xk.remap_backward_map(x, MAP, x, **more),
    "warp_backward_data": lambda m, x, **more: xk.warp_backward_data(MATRIX, x, x.shape, **more),
    "warp_backward_matrix": lambda m, x, **more: xk.warp_backward_matrix(x, MATRIX, x, **more),
    "lrn_backward": lambda m, x, **more: xk.lrn_backward(x, x, **more),
}
BOTH = r"of shape \(2, 16, 16, 3\) is ambiguous; pass layout='NHWC' .* layout='NCHW'"


@pytest.mark.parametrize("name", CALLS | GRADIENTS)
def test_channels_that_may_be_last_need_a_layout(name, device):
    call = (CALLS | GRADIENTS)[name]
    with pytest.raises(ValueError, match=f"^{name}: .* {BOTH}"):
        call(xk, PHOTOGRAPHS, device=device)
    call(xk, PHOTOGRAPHS, layout="NCHW", device=device)


@pytest.mark.parametrize("name", CALLS)
def test_so_they_do_in_torch_and_dask(name):
    torch, xt, da = map(pytest.importorskip, ("torch", "xkern.torch", "dask.array"))
    for module, x in (xt, torch.tensor(PHOTOGRAPHS)), (xk, da.from_array(PHOTOGRAPHS, (1, 16, 16, 3))):
        with pytest.raises(ValueError, match=f"^{name}: .* {BOTH}"):
            CALLS[name](module, x)


@pytest.mark.parametrize(
    ("shape", "is_ambiguous"),
    [
        *[(shape, True) for shape in [(1, 16, 16, 4), (1, 16, 16, 1), (1, 16, 2), (1, 16, 2, 16, 3)]],
        *[(shape, False) for shape in [(1, 15, 16, 3), (1, 16, 15, 3), (1, 16, 16, 5), (1, 512, 4, 4)]],
    ],
)
def test_the_one_rule(shape, is_ambiguous):
    x, size = np.zeros(shape, "float32"), (2,) * (len(shape) - 2)
    if is_ambiguous:
        with pytest.raises(ValueError, match="is ambiguous"):
            xk.resample(x, size)
    else:
        assert xk.resample(x, size).shape == (*shape[:2], *size)


@pytest.mark.parametrize("name", ["resample", "remap", "warp"])
def test_a_result_of_such_a_shape_has_its_derivatives(name):
    torch, xt = map(pytest.importorskip, ("torch", "xkern.torch"))

    def derivatives(**more):
        x = torch.tensor(PHOTOGRAPHS.reshape(2, 16, 8, 6), requires_grad=True)
        where = torch.tensor(MAP + 0.25 if name == "remap" else MATRIX[:2] * 0.75, requires_grad=True)
        arguments = {"resample": [(16, 3)], "remap": [where], "warp": [where, (16, 3)]}[name]
        result, inputs = getattr(xt, name)(x, *arguments, **more), [x] if name == "resample" else [x, where]
        assert result.shape == PHOTOGRAPHS.shape
        first = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
        return *first, *torch.autograd.grad(sum(each.square().sum() for each in first), inputs)

    for got, expected in zip(derivatives(), derivatives(layout="NCHW"), strict=True):
        assert_same_bits(got.detach().numpy(), expected.detach().numpy())


@pytest.mark.parametrize("name", ["resample", "warp"])  # the others take no chunks along W
def test_a_chunk_may_have_such_a_shape(name):
    x = np.tile(PHOTOGRAPHS, 4)
    chunked = pytest.importorskip("dask.array").from_array(x, PHOTOGRAPHS.shape)
    assert_same_bits(CALLS[name](xk, chunked).compute(), CALLS[name](xk, x))


def test_drop_ins_and_older_saved_models_keep_their_layout():
    torch, xt = map(pytest.importorskip, ("torch", "xkern.torch"))
    x, grid, expected = torch.tensor(PHOTOGRAPHS), torch.tensor(MAP), xk.lrn(PHOTOGRAPHS, 3, layout="NCHW")
    assert_same_bits(xt.local_response_norm(x, 3).numpy(), expected)
    assert_same_bits(onnx.lrn(PHOTOGRAPHS, size=3), expected)
    assert_same_bits(torch.ops.xkern.lrn(x, 3, 1e-4, 0.75, 1.0, "across", "shrink", None, None).numpy(), expected)
    assert xt.interpolate(x, (4, 5)).shape == (2, 16, 4, 5)
    assert xt.grid_sample(x, grid).shape == onnx.grid_sample(PHOTOGRAPHS, MAP).shape == (2, 16, 16, 3)


@pytest.mark.parametrize("options", [{"interpolation": "spline"}, {"nodata": 0}], ids=str)
def test_an_images_alpha_is_not_ignored(options):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 6, 4), "uint8")
    image = pytest.importorskip("PIL.Image").fromarray(pixels)
    for function, where in (xk.resample, (3, 3)), (xk.warp, MATRIX):
        with pytest.raises(ValueError, match="alpha.*pass alpha=False"):
            function(image, where, layout="HWC", **options)
        expected = function(pixels, where, layout="HWC", **options)
        assert_same_bits(function(image, where, layout="HWC", alpha=False, **options), expected)


def test_a_maps_parts_must_have_the_same_labels():
    xarray, src, ramp = pytest.importorskip("xarray"), PHOTOGRAPHS[0, :, :, 0], np.arange(9.0).reshape(3, 3)
    x, y = xarray.DataArray(ramp, dims=("row", "column")), xarray.DataArray(ramp, dims=("column", "row"))
    with pytest.raises(ValueError, match=r"^remap: map_xy\[0\] and map_xy\[1\] have different labels"):
        xk.remap(src, (x, y))
    with pytest.raises(ValueError, match=r"^cv2.remap: map1 and map2 have different labels"):
        cv2.remap(src, x, y, cv2.INTER_LINEAR)
    assert_same_bits(xk.remap(src, (x, y.transpose(*x.dims))), xk.remap(src, (ramp, ramp.T)))
