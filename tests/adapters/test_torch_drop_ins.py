"""The drop-ins against torch's own functions, the modules, and the training example."""

import inspect
import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import xkern as xk
import xkern.torch as xt
from tests.adapters.torch_samples import Calls, assert_equal
from tests.support.data import threads
from tests.support.platforms import posix_only

NAMES = ("grid_sample", "interpolate", "local_response_norm")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def compare(name, inputs, tolerance=1e-11, **options):
    """Values and all gradients."""
    inputs = [each.requires_grad_() for each in inputs]
    ours, theirs = (getattr(module, name)(*inputs, **options) for module in (xt, functional))
    upstream = torch.randn_like(theirs)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (ours, theirs)]
    shapes = [tuple(each.shape) for each in inputs]
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance, msg=lambda text: f"{shapes} {options}: {text}")


@pytest.mark.parametrize("name", NAMES)
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (xt, functional))
    assert [(each.name, each.default) for each in ours] == [(each.name, each.default) for each in theirs]


@pytest.mark.parametrize("size", [1, 2, 4, 5, 12])
def test_local_response_norm(size):
    for shape in ((2, 7, 5), (2, 7, 3, 4), (1, 7, 2, 3, 2, 2)):
        compare("local_response_norm", [torch.randn(shape).double()], size=size, alpha=0.7, beta=0.6, k=2)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("bicubic", 2), ("bilinear", 3)])
def test_grid_sample(rng, mode, rank, padding_mode, align_corners):
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for _ in range(4):
        size, wanted = rng.integers(1, 8, (2, rank))
        compare("grid_sample", [torch.randn(2, 3, *size), 1.5 * torch.randn(2, *wanted, rank)], 1e-4, **options)
    # Quarter pixels, exactly: ties, edges and whole numbers, where the slope has a kink.
    image = torch.randn(2, 3, *[4 + align_corners] * rank)
    compare("grid_sample", [image, torch.randint(-40, 41, (2, *[9] * rank, rank)) / 8], 1e-4, **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize(
    ("mode", "rank", "antialias"),
    [
        *[(mode, rank, False) for mode in ("nearest", "nearest-exact", "area") for rank in (1, 2, 3)],
        *[(mode, 2, antialias) for mode in ("bilinear", "bicubic") for antialias in (False, True)],
        *[("linear", 1, False), ("trilinear", 3, False), ("lanczos", 2, True)],
    ],
)
def test_interpolate(rng, mode, rank, antialias, dtype, tolerance):
    """Without the sizes at which torch's gradient is not that of its own result; see the next test."""
    if mode == "lanczos" and not hasattr(torch._C._nn, "_upsample_lanczos2d_aa"):
        pytest.skip("this torch has no lanczos")
    dtype, tolerance = (torch.float32, 1e-5) if "nearest" in mode else (dtype, tolerance)
    for _ in range(12):
        options = {"mode": mode, "antialias": antialias}
        if "linear" in mode or "cubic" in mode:
            options["align_corners"] = bool(rng.integers(2))
        if rng.integers(2):
            options["size"] = rng.integers(2, 120 // rank**2, rank).tolist()
        else:
            options["scale_factor"] = rng.choice([0.4, 0.5, 0.7, 1, 1.3, 1.5, 2, 2.7], rank).tolist()
            options["recompute_scale_factor"] = bool(rng.integers(2))
        x = torch.randn(2, 3, *rng.integers(5, 120 // rank**2, rank), dtype=dtype)
        compare("interpolate", [x], tolerance, **options)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3,), {"scale_factor": 2.3}),
        ((3, 4), {"scale_factor": (2.3, 1.2)}),
        ((3, 59), {"scale_factor": (2.3, 2.3)}),
        ((2, 4), {"scale_factor": 1.2, "mode": "bicubic"}),
        ((4, 5), {"scale_factor": (1.2, 2), "mode": "bilinear", "antialias": True}),
    ],
)
def test_where_torch_contradicts_itself_the_result_is_torchs_and_the_gradient_exact(shape, options):
    x = torch.randn(1, 2, *shape, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(xt.interpolate(x, **options), functional.interpolate(x, **options))
    assert torch.autograd.gradcheck(lambda x: xt.interpolate(x, **options), [x], fast_mode=True)


def oddly_strided(rng, rank):
    """Tensors as programs hold them: permuted, channels-last, cropped or unsqueezed, often with axes of length 1."""
    shape = rng.choice([1, 2, 3, 5], rank).tolist()
    for order in rng.permutation(rank), range(rank), (0, *range(2, rank), 1):
        for spare in 0, 1:
            whole = torch.rand([shape[axis] + spare for axis in order]).permute(np.argsort(order).tolist())
            yield whole[tuple(map(slice, shape))]
        yield whole[0][None]


@pytest.mark.parametrize("rank", [3, 4, 5])
def test_results_have_torchs_strides(rng, rank):
    def steps(x):
        return [stride for stride, length in zip(x.stride(), x.shape, strict=True) if length > 1]

    for x in (each for _ in range(25) for each in oddly_strided(rng, rank)):
        size = rng.choice([1, 2, 5], rank - 2).tolist()
        has_levels = rank == 4 and min(size) > 1  # torch fails an assertion of its own on the others
        for given, mode in [(x, "nearest"), (x, "area"), *[((x * 255).byte(), "bicubic")] * has_levels]:
            ours, theirs = xt.interpolate(given, size, mode=mode), functional.interpolate(given, size, mode=mode)
            assert steps(ours) == steps(theirs) and (mode == "area" or ours.stride() == theirs.stride())
            assert ours.equal(xt.interpolate(given.clone(memory_format=torch.contiguous_format), size, mode=mode))
            with torch._subclasses.FakeTensorMode() as fake:
                assert steps(xt.interpolate(fake.from_tensor(given), size, mode=mode)) == steps(ours)
        if rank > 3:
            grid = torch.rand(len(x), *size, rank - 2)
            theirs = functional.grid_sample(x, grid, align_corners=False)
            torch.testing.assert_close(xt.grid_sample(x, grid), theirs, check_stride=True)
        if rank < 5:  # torch refuses some strides of volumes
            assert steps(xt.local_response_norm(x, 3)) == steps(functional.local_response_norm(x, 3))


def test_interpolate_keeps_integers_and_channels_last():
    x = torch.randint(256, (2, 3, 5, 7), dtype=torch.uint8).to(memory_format=torch.channels_last)
    torch.testing.assert_close(xt.interpolate(x, (9, 4)), functional.interpolate(x, (9, 4)), check_stride=True)


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True), ("lanczos", True)],
)
def test_interpolate_takes_uint8(rng, mode, antialias):
    if mode == "lanczos" and not hasattr(torch._C._nn, "_upsample_lanczos2d_aa"):
        pytest.skip("this torch has no lanczos")
    for trial in range(40):
        options = {"mode": mode, "antialias": antialias, "align_corners": mode != "lanczos" and bool(rng.integers(2))}
        if rng.integers(2):
            options["size"] = rng.integers(1, 60, 2).tolist()
        else:
            options["scale_factor"] = rng.choice([0.4, 0.5, 1, 1.01, 1.3, 2, 2.7], 2).tolist()
        x = torch.randint(256, (2, 3, *rng.integers(5, 40, 2)), dtype=torch.uint8)
        x = (x // 128 * 255 if trial % 2 else x).to(
            memory_format=torch.channels_last if trial % 3 else torch.contiguous_format
        )
        ours, theirs = (module.interpolate(x, **options) for module in (xt, functional))
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=1, msg=lambda text, at=(x.shape, options): f"{at}: {text}"
        )


@pytest.mark.parametrize(
    ("length", "factor", "expected"),
    [
        (200, np.uint8(2), 400),
        (100, np.int8(3), 300),
        (2049, np.float16(2), 4098),
        (200, np.array([2], np.uint8), 400),
        (200, np.array(2, np.uint8), 400),
        (200, torch.tensor(2, dtype=torch.uint8), 400),
        (257, torch.tensor(3, dtype=torch.bfloat16), 771),
    ],
)
def test_no_size_is_computed_in_an_arguments_type(length, factor, expected):
    x = torch.zeros(1, 1, length)
    assert xt.interpolate(x, scale_factor=factor).shape == (1, 1, expected)
    assert xt.interpolate(x, scale_factor=factor, recompute_scale_factor=True).shape == (1, 1, expected)
    assert xt.resample(x, scale=factor, layout="NCW").shape == (1, 1, expected)


@pytest.mark.parametrize(("length", "factor", "whole"), [(10, np.float32(0.7), 7), (100, 0.29, 29)])
def test_only_the_drop_in_falls_short_of_a_whole_size_as_torch_does(length, factor, whole):
    x = torch.zeros(1, 1, length)
    assert xt.interpolate(x, scale_factor=factor).shape == (1, 1, whole - 1)
    assert xt.interpolate(x, scale_factor=factor, recompute_scale_factor=True).shape == (1, 1, whole - 1)
    assert xt.resample(x, scale=factor, layout="NCW").shape == (1, 1, whole)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.uint8], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_nearest_exact_breaks_ties_as_torch_does(dtype, rank):
    for length in (2, 6, 14, 26):
        x = torch.arange(length, dtype=dtype).reshape(1, *[1] * rank, length)
        for width in range(1, 330, 2):
            size = (*[1] * (rank - 1), width)
            assert_equal(*(each.interpolate(x, size, mode="nearest-exact") for each in (xt, functional)))


def _freed(x):
    view = x.repeat(2, 1, 1, 1)[2:]
    view.untyped_storage().resize_(0)
    return view


@pytest.mark.parametrize(
    "held",
    [
        lambda x: x.to(memory_format=torch.channels_last),
        lambda x: x.mT.contiguous().mT,
        lambda x: x.repeat_interleave(2, -1)[..., ::2],
        lambda x: torch._neg_view(-x),
        torch.nn.Parameter,
    ],
    ids=["channels last", "transposed", "strided", "negated", "parameter"],
)
def test_the_short_ways_give_what_the_dispatcher_gives(held):
    def results(x, grid):
        leaves = [each.detach().requires_grad_() for each in (x, grid)]
        found = [xt.interpolate(x, scale_factor=1.7), xt.interpolate(x, (3, 9), mode="bilinear")]
        found += [xt.grid_sample(x, grid, padding_mode=each) for each in ("zeros", "border", "reflection")]
        for y in (xt.grid_sample(*leaves, padding_mode="reflection"), xt.interpolate(leaves[0], 5, mode="bilinear")):
            for upstream in (held(y.detach()), y.new_ones(()).expand_as(y)):
                found += torch.autograd.grad(y, leaves, upstream, retain_graph=True, materialize_grads=True)
        return found

    x, grid = torch.randn(2, 3, 5, 7), torch.randn(2, 4, 6, 2)
    with Calls() as calls:
        expected = results(x, grid)
    assert calls.made
    assert_equal(results(held(x), held(grid)), expected)


def test_a_tensor_without_memory_is_refused():
    x, grid = torch.randn(2, 3, 5, 7), torch.randn(2, 4, 6, 2)
    for call in (lambda: xt.interpolate(_freed(x), 3), lambda: xt.grid_sample(x, _freed(grid))):
        with pytest.raises(TypeError, match="without memory"):
            call()


def test_the_profiler_sees_an_eager_call():
    with torch.profiler.profile() as profile:
        xt.interpolate(torch.ones(1, 1, 2, 2), 3)
    assert "xkern::interpolate" in {event.name for event in profile.events()}


def test_opcheck_of_interpolate():
    x = torch.randn(2, 3, 5, 7, requires_grad=True)
    torch.library.opcheck(
        torch.ops.xkern.interpolate.default, (x, [7, 10], [1.5, 1.5], "bilinear", False, False, False)
    )


def _all_three(module, x, grid):
    return (
        module.grid_sample(x, grid, padding_mode="reflection", align_corners=False),
        module.grid_sample(x, grid, padding_mode="border", align_corners=False),
        module.interpolate(x, scale_factor=1.5, mode="bilinear"),
        module.local_response_norm(x, 3),
    )


def test_compiled_for_any_size():
    compiled = torch.compile(_all_three, fullgraph=True, dynamic=True, backend="aot_eager")
    for side, stance in ((6, "default"), (9, "fail_on_recompile")):
        x, grid = torch.randn(2, 3, side, 7), torch.randn(2, 4, 5, 2, requires_grad=True)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(xt, x, grid), _all_three(functional, x, grid))


def test_autocast_gives_torchs_types():
    x, grid = torch.randn(2, 3, 6, 7).bfloat16(), torch.randn(2, 4, 5, 2)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(_all_three(xt, x, grid), _all_three(functional, x, grid), rtol=2e-2, atol=2e-2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_torchs_types_at_every_rank(dtype):
    """Only types are compared, on tensors without memory."""
    with torch._subclasses.FakeTensorMode(), torch.autocast("cpu", torch.bfloat16):
        for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
            x = torch.empty(2, 3, *[4] * rank, dtype=dtype)
            for mode in ("nearest", "nearest-exact", "area", linear, *["bicubic"] * (rank == 2)):
                assert xt.interpolate(x, 3, mode=mode).dtype == functional.interpolate(x, 3, mode=mode).dtype, mode
            assert xt.local_response_norm(x, 3).dtype == functional.local_response_norm(x, 3).dtype
            for grid in [torch.empty(2, *[3] * rank, rank, dtype=each) for each in (dtype, torch.float32) if rank > 1]:
                assert xt.grid_sample(x, grid).dtype == functional.grid_sample(x, grid, align_corners=False).dtype


X, GRID = torch.ones(2, 3, 4, 4), torch.ones(2, 4, 4, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xt.interpolate(X.short(), 2, mode="bilinear"), NotImplementedError, "needs floats or uint8"),
        (lambda: xt.interpolate(X, 2, mode="linear"), NotImplementedError, "needs 3 axes"),
        (lambda: xt.interpolate(X, 2, mode="cubic"), ValueError, "mode must be one of"),
        (lambda: xt.interpolate(X, 2, align_corners=False), ValueError, "align_corners must be None"),
        (lambda: xt.interpolate(X, 2, antialias=True), ValueError, "antialias needs"),
        (lambda: xt.interpolate(X, 2, mode="lanczos"), ValueError, "needs antialias=True"),
        (lambda: xt.interpolate(X, 2, 2), ValueError, "exactly one of"),
        (lambda: xt.interpolate(X, 2, recompute_scale_factor=True), ValueError, "needs scale_factor"),
        (lambda: xt.interpolate(X, (2, 2, 2)), ValueError, "size must be one positive number or 2"),
        (lambda: xt.interpolate(X, (True, 2)), TypeError, "size must be an integer"),
        (lambda: xt.interpolate(X, (0, 2)), ValueError, "size must be one positive number"),
        (lambda: xt.interpolate(X, scale_factor=-2), ValueError, "scale_factor must be one positive"),
        (lambda: xt.interpolate(X, 2.5), TypeError, "size must be an integer"),
        (lambda: xt.interpolate(X, scale_factor=math.nan), ValueError, "scale_factor must be one positive"),
        (lambda: xt.interpolate(X, scale_factor=1e30), ValueError, "size must fit in 64 bits"),
        (lambda: xt.interpolate(X, 10**7), MemoryError, "too big"),
        (lambda: xt.grid_sample(X, GRID, padding_mode="wrap"), ValueError, "padding_mode must be one of"),
        (lambda: xt.grid_sample(X, GRID[:1]), ValueError, "input and grid must be"),
        (lambda: xt.grid_sample(X.byte(), GRID), TypeError, "input must hold floats"),
        (lambda: xt.grid_sample(X, GRID.to("meta")), ValueError, "on one device, got cpu and meta"),
        (lambda: xt.grid_sample(X.to("meta"), GRID), ValueError, "on one device, got meta and cpu"),
        (lambda: xt.LocallyConnected2d(3, 2, 4, 3, device="meta")(X), ValueError, "on one device"),
        (lambda: xt.interpolate(X, scale_factor=torch.ones((), requires_grad=True)), TypeError, "has no derivative"),
        (lambda: xt.local_response_norm(X[0, 0], 3), ValueError, "3 or more axes"),
        (lambda: xt.LocallyConnected2d(3, 2, 5, 3)(X), ValueError, r"input must have shape \(3, 5, 5\)"),
        (lambda: xt.LocallyConnected2d(3, 2, (5, 5, 5), 3), ValueError, "LocallyConnected2d: input_size must be"),
        (lambda: xt.LocallyConnected2d(3, 2, 5, 3, groups=2), ValueError, "groups must divide"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_local_response_norm_module():
    x = 10 * torch.randn(2, 7, 3, 4)
    torch.testing.assert_close(xt.LocalResponseNorm(4, 0.5, k=2)(x), torch.nn.LocalResponseNorm(4, 0.5, k=2)(x))


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_locally_connected_layer_with_equal_filters_is_a_convolution(rank):
    options = {"kernel_size": 2, "stride": 2, "padding": 1, "dilation": 2, "groups": 2}
    layer = getattr(xt, f"LocallyConnected{rank}d")(4, 6, 5, **options)
    convolution = getattr(torch.nn, f"Conv{rank}d")(4, 6, **options)
    with torch.no_grad():
        filters = convolution.weight.unflatten(0, (2, 3)).movedim(1, -1)
        layer.weight.copy_(filters[(slice(None), *[None] * rank)])
        layer.bias.copy_(convolution.bias.view(6, *[1] * rank))
    for x in (torch.randn(3, 4, *[5] * rank), torch.randn(4, *[5] * rank)):
        torch.testing.assert_close(layer(x), convolution(x))


def test_initialisation_follows_the_true_fan_in():
    layer = xt.LocallyConnected2d(8, 6, 20, (3, 2), groups=2, bias=False, dtype=torch.float64)
    assert list(layer.state_dict()) == ["weight"] and layer.weight.dtype == torch.float64
    assert layer.weight.abs().max().item() == pytest.approx(1 / math.sqrt(4 * 3 * 2), rel=1e-3)


class Thumbnails(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        image = np.random.default_rng(index).random((1, 3, 300, 300), np.float32)
        return xt.lrn(xk.resample(torch.from_numpy(image), (200, 200)))


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_data_loader_workers():
    with threads(2):
        expected = [Thumbnails()[i] for i in range(4)]  # so that the parent's threads are running at the fork
        loader = torch.utils.data.DataLoader(
            Thumbnails(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
        )
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def test_the_digits_example_learns_and_repeats():
    pytest.importorskip("sklearn")
    from examples.train_digits import train

    assert train()[1] > 0.95
    first = train(epochs=1)[0].state_dict()
    with threads(3):
        torch.testing.assert_close(train(epochs=1)[0].state_dict(), first, rtol=0, atol=0)


@pytest.mark.parametrize(("mode", "dtype"), [("bilinear", "float32"), ("area", "float32"), ("bilinear", "uint8")])
@pytest.mark.parametrize("given", [{"scale_factor": 0.5}, {"size": (9, 70)}], ids=str)
def test_halving_has_the_bits_of_the_general_path(mode, dtype, given):
    """A last column more, which no output reads, keeps the factor and rules out the shortcut."""
    x = (torch.rand(2, 3, 18, 141) * 255).to(getattr(torch, dtype))
    halved = xt.interpolate(x[..., :140], mode=mode, **given)
    if mode == "area":
        torch.testing.assert_close(halved, torch.nn.functional.avg_pool2d(x, 2))
    else:
        assert halved.equal(xt.interpolate(x, scale_factor=0.5, mode=mode))


@pytest.mark.parametrize("mode", ["nearest", "area", "bilinear", "bicubic"])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_resizing_to_the_same_size_gives_a_copy_with_torchs_strides(mode, order):
    x = torch.rand(2, 3, 5, 14).contiguous(memory_format=order)[..., ::2].requires_grad_()
    result, upstream = xt.interpolate(x, (5, 7), mode=mode), torch.rand(2, 3, 5, 7)
    assert torch.equal(result, x) and result.data_ptr() != x.data_ptr()
    assert result.stride() == functional.interpolate(x, (5, 7), mode=mode).stride()
    assert torch.equal(torch.autograd.grad(result, x, upstream)[0], upstream)
