"""Calls on tensors are replayed only while nothing of torch's must see them."""

import pytest

from tests.support.launches import forget_calls
from tests.support.replays import replayed_result, until_recorded

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import xkern.torch as xt  # noqa: E402

_BATCH, _GRID = (2, 3, 6, 7), (2, 4, 5, 2)
_FUSED = xt.fuse(lambda a, b: a * b - a)
_PAIR = xt.fuse(lambda a, b: (a * a, a * b))

CALLS = {
    "grid_sample": (lambda x, g: xt.grid_sample(x, g, align_corners=True), _BATCH, _GRID),
    "two steps": (lambda x, g: xt.grid_sample(x, 3 * g - 1.5, padding_mode="reflection"), _BATCH, _GRID),
    "nearest": (lambda x, g: xt.grid_sample(x, g, "nearest"), _BATCH, _GRID),
    "interpolate": (lambda x: xt.interpolate(x, (4, 9), mode="bilinear"), _BATCH),
    "channels last": (lambda x: xt.interpolate(x.permute(0, 3, 1, 2), scale_factor=2), _BATCH),
    "a slice": (lambda x: xt.lrn(x[1:], 3), _BATCH),
    "elemwise": (lambda a, b: xt.elemwise("mul", a, b), _BATCH, (7,)),
    "no axes": (lambda a, b: xt.elemwise("mul", a, b), (), ()),
    "fuse": (_FUSED, _BATCH, (6, 1)),
    "a number and two results": (lambda a: sum(_PAIR(a, 0.5)), _BATCH),
    "a mean": (_FUSED.mean, _BATCH, (6, 1)),
    "gaussian": (lambda x: xt.gaussian(x, (0.6, 0.7)), _BATCH),
}


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_a_replay_gives_the_usual_result_for_new_values(name, is_training):
    (function, *shapes), generator = CALLS[name], torch.Generator().manual_seed(0)

    def drawn():
        return [torch.rand(shape, generator=generator).requires_grad_(is_training) for shape in shapes]

    def step(tensors):
        result = function(*tensors)
        return [result, *(torch.autograd.grad(result, tensors, result.detach()) if is_training else ())]

    until_recorded(lambda: step(drawn()))
    tensors = drawn()
    found = replayed_result(lambda: step(tensors))
    forget_calls()
    for ours, usual in zip(found, step(tensors), strict=True):
        torch.testing.assert_close(ours, usual, rtol=0, atol=0, check_stride=True)
        assert ours.requires_grad == usual.requires_grad


@pytest.fixture
def doubled():
    """A function that is being replayed for float32 tensors of four elements."""

    def doubled(x):
        return xt.elemwise("mul", x, 2.0)

    until_recorded(lambda: doubled(torch.ones(4)))
    replayed_result(lambda: doubled(torch.ones(4)))
    return doubled


def test_gradients_tangents_and_transforms_still_work(doubled):
    x = torch.ones(4, requires_grad=True)
    assert torch.autograd.grad(doubled(x).sum(), x)[0].tolist() == [2] * 4
    with torch.autograd.forward_ad.dual_level():
        dual = doubled(torch.autograd.forward_ad.make_dual(torch.ones(4), torch.full([4], 3.0)))
        assert torch.autograd.forward_ad.unpack_dual(dual).tangent.tolist() == [6] * 4
    assert torch.vmap(doubled)(torch.ones(3, 4)).tolist() == [[2] * 4] * 3
    assert torch.jit.trace(doubled, torch.ones(4))(torch.zeros(4)).tolist() == [0] * 4
    with torch.inference_mode():
        assert doubled(torch.ones(4)).is_inference()


def test_steps_that_differ_only_in_what_they_ask_for_are_told_apart():
    def gradients(wanted, create_graph=False):
        a, b = (torch.full([3], value, requires_grad=name in wanted) for name, value in (("a", 2.0), ("b", 5.0)))
        leaves = [each for each in (a, b) if each.requires_grad]
        return torch.autograd.grad(_FUSED(a, b), leaves, torch.ones(3), create_graph=create_graph)

    for wanted, expected in ("a", [4]), ("b", [2]), ("ab", [4, 2]):
        until_recorded(lambda: gradients(wanted))  # noqa: B023
        assert [each[0] for each in gradients(wanted)] == expected
    assert all(each.requires_grad for each in gradients("ab", create_graph=True))


def test_modes_and_the_profiler_see_the_call(doubled):
    x, seen = torch.ones(4), []

    class Dispatches(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            seen.append(str(function))
            return function(*arguments, **keywords or {})

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen.append(function)
            return function(*arguments, **keywords or {})

    for mode in Dispatches(), Functions():
        with mode:
            doubled(x)
    assert "xkern.elemwise.default" in seen and xt.elemwise in seen
    with torch.profiler.profile() as profile:
        doubled(x)
    assert "xkern::elemwise" in [event.name for event in profile.events()]


def test_tensors_that_only_look_alike_are_told_apart(doubled):
    assert doubled(torch._neg_view(torch.ones(4))).tolist() == [-2] * 4
    assert doubled(torch.ones(4, dtype=torch.int32)).tolist() == [2] * 4
    assert doubled(torch.ones(4, device="meta")).is_meta
    until_recorded(lambda: doubled(torch.ones(4, dtype=torch.uint8)))
    shrunk = torch.ones(8)[4:]
    shrunk.untyped_storage().resize_(28)
    for unfit in shrunk, torch.ones(4).to_sparse(), torch.ones(4, dtype=torch.uint8).view(torch.uint4):
        with pytest.raises((TypeError, NotImplementedError)):
            doubled(unfit)


def test_the_default_dtype_and_autocast_count():
    whole, x, grid = torch.ones(4, dtype=torch.int32), torch.ones(_BATCH).bfloat16(), torch.zeros(_GRID)
    until_recorded(lambda: (xt.elemwise("mul", whole, 0.5), xt.grid_sample(x, grid)))
    with torch.autocast("cpu"):
        assert xt.grid_sample(x, grid).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert xt.elemwise("mul", whole, 0.5).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
