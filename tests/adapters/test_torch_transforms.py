"""Forward mode, higher derivatives and torch.func, eager and compiled. Against differences and loops."""

import itertools

import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck

import xkern.torch as xt
from tests.adapters.torch_samples import SAMPLES, Calls, assert_equal, sample

pytestmark = pytest.mark.more

DROP_INS = {
    "interpolate": (lambda m, x: m.interpolate(x, scale_factor=1.5, mode="bilinear"), [(2, 3, 4, 5)]),
    "local_response_norm": (lambda m, x: m.local_response_norm(x, 2, alpha=0.7), [(2, 6, 3)]),
    **{
        f"grid_sample-{mode}-{padding}": (
            lambda m, x, grid, options=(mode, padding, padding == "border"): m.grid_sample(x, grid, *options),
            [(2, 3, 4, 5), (2, 3, 2, 2)],
        )
        for mode, padding in [
            ("bilinear", "zeros"),
            ("bilinear", "border"),
            ("bilinear", "reflection"),
            ("bicubic", "zeros"),
        ]
    },
}
ALL = SAMPLES | DROP_INS
every_call = pytest.mark.parametrize("name", ALL)


def plain(name):
    """The function, float64 inputs, and a direction for each."""
    function, inputs = sample(name, torch.float64, among=ALL)
    return function, tuple(each.detach() for each in inputs), tuple(map(torch.randn_like, inputs))


def difference(function, inputs, directions, step=1e-6):
    after, before = (
        function(*[x + t * side for x, t in zip(inputs, directions, strict=True)]) for side in (step, -step)
    )
    return torch.utils._pytree.tree_map(lambda a, b: (a - b) / (2 * step), after, before)


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-6)


def gradient_of(function, count):
    return func.grad(lambda *inputs: function(*inputs).sin().sum(), tuple(range(count)))


@every_call
def test_both_modes_to_second_order(name):
    function, inputs = sample(name, torch.float64, among=ALL)
    batched = {"fast_mode": True, "check_batched_grad": True}
    assert gradcheck(function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **batched)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, **batched)


@every_call
def test_compositions(name):
    function, inputs, directions = plain(name)
    others, gradient = tuple(map(torch.randn_like, inputs)), gradient_of(function, len(inputs))

    def slope(*inputs):
        return func.jvp(function, inputs, others)[1]

    def penalty_gradient(*inputs):
        return gradient_of(lambda *x: torch.cat([each.flatten() for each in gradient(*x)]), len(inputs))(*inputs)

    for each in (function, slope, gradient, gradient_of(slope, len(inputs)), penalty_gradient):
        expected = difference(each, inputs, directions, 1e-7)
        torch.testing.assert_close(func.jvp(each, inputs, directions)[1], expected, rtol=1e-4, atol=1e-4)
    for_all = tuple(range(len(inputs)))
    assert_close(func.jacrev(function, for_all)(*inputs), func.jacfwd(function, for_all)(*inputs))


@every_call
def test_a_tangent_of_an_outer_level_alone(name):
    function, inputs, directions = plain(name)
    one = torch.ones((), dtype=torch.float64)

    def outer(*inputs):
        return func.jvp(lambda factor: factor * function(*inputs), (one,), (one,))[1]

    assert_close(func.jvp(outer, inputs, directions)[1], difference(function, inputs, directions))


@every_call
def test_vmap_folds_into_one_call(name):
    function, inputs, _ = plain(name)

    def with_gradients(*inputs):
        return function(*inputs), *gradient_of(function, len(inputs))(*inputs)

    with Calls() as single:
        with_gradients(*inputs)
    for dims in list(itertools.product((None, 1), repeat=len(inputs)))[1:]:
        samples = [
            [x if dim is None else torch.randn_like(x) for x, dim in zip(inputs, dims, strict=True)] for _ in range(3)
        ]
        stacked = [
            each[0] if dim is None else torch.stack(each, dim) for *each, dim in zip(*samples, dims, strict=True)
        ]
        with Calls() as calls:
            got = func.vmap(with_gradients, dims)(*stacked)
        assert_close(got, tuple(map(torch.stack, zip(*[with_gradients(*each) for each in samples], strict=True))))
        assert len(calls.made) == len(single.made)


@pytest.mark.parametrize("name", ["interpolate", "local_response_norm", "grid_sample-bilinear-border", "group_local"])
def test_compiled_transforms(name):
    function, inputs, directions = plain(name)
    gradient = gradient_of(function, len(inputs))

    def transformed(inputs, directions):
        stacked = [torch.stack(pair) for pair in zip(inputs, directions, strict=True)]
        return (
            func.jvp(function, inputs, directions),
            func.vmap(gradient)(*stacked),
            func.jvp(gradient, inputs, directions),
        )

    torch.compiler.reset()
    compiled = torch.compile(transformed, fullgraph=True, backend="aot_eager")
    assert_close(compiled(inputs, directions), transformed(inputs, directions))


@every_call
def test_functionalize_and_fake_tensors(name):
    function, inputs, _ = plain(name)
    expected = function(*inputs)
    assert_equal(func.functionalize(function)(*inputs), expected)
    with torch._subclasses.FakeTensorMode() as mode:
        fake = function(*map(mode.from_tensor, inputs))
    for each in (fake, function(*[x.to("meta") for x in inputs])):
        assert (each.shape, each.stride(), each.dtype) == (expected.shape, expected.stride(), expected.dtype)


def test_a_tangent_is_not_lost_in_an_integer_result():
    x = torch.ones(4, 4)
    with pytest.raises(TypeError, match="a result of torch.uint8 has no derivative"):
        func.jvp(lambda x: xt.resample(x, (2, 2), out_dtype="uint8"), (x,), (x,))


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
@pytest.mark.parametrize("name", ["lrn", "remap", "warp", "resample", "group_local", "elemwise", "fuse", "interpolate"])
def test_linearize(name):
    function, inputs, directions = plain(name)
    assert_close(func.linearize(function, *inputs)[1](*directions), difference(function, inputs, directions))
