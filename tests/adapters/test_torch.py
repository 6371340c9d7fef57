"""The differentiable operators under autograd, the compiler, autocast and deterministic mode."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import xkern as xk
import xkern.torch as xt
from tests.adapters.torch_samples import SAMPLES, Calls, assert_equal, every_sample, sample, step
from tests.support.data import threads
from xkern.formulas.binary import MODES

STEPS = ("lt", "leq", "eq", "floor_div")
SMOOTH = [mode for mode in MODES if MODES[mode].on_floats and mode not in STEPS]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@every_sample
def test_values_and_gradcheck(name):
    function, inputs = sample(name, torch.float64)
    assert_equal(function(*inputs), SAMPLES[name][0](xk, *[each.detach() for each in inputs]))
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@every_sample
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.more
def test_opcheck(name, channels_last):
    """Of every operator that a training step calls."""
    function, inputs = sample(name)
    if channels_last:
        inputs[0] = inputs[0].detach().movedim(1, -1).contiguous().movedim(-1, 1).requires_grad_()
    with Calls() as calls:
        step(function, inputs)
    for i, (operator, arguments) in enumerate(calls.made):
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda x, i=i: x.detach().requires_grad_(not i and x.is_floating_point()), arguments
        )
        torch.library.opcheck(operator, leaves)


@every_sample
@pytest.mark.more
def test_compiles_to_one_graph(name):
    function, inputs = sample(name)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_equal(step(compiled, inputs), step(function, inputs))


def test_inductor_accepts_the_promised_strides():
    layer = xt.LocallyConnected2d(3, 2, 6, 3)

    def function(x, grid):
        x = xt.interpolate(xt.grid_sample(xt.local_response_norm(x, 3), grid), scale_factor=1.5, mode="bicubic")
        return xt.resample(layer(xt.elemwise("fuse_add_relu", x, 0.5)), (3, 3), out_dtype="float64")

    inputs = [torch.randn(2, 3, 5, 5).to(memory_format=torch.channels_last), torch.randn(2, 4, 4, 2)]
    inputs = [each.requires_grad_() for each in inputs]
    assert_equal(step(torch.compile(function, fullgraph=True), inputs), step(function, inputs))


@every_sample
def test_deterministic_mode_and_threads(name):
    function, inputs = sample(name)
    expected = step(function, inputs)
    torch.use_deterministic_algorithms(True)
    try:
        with threads(3):
            assert_equal(step(function, inputs), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.hardware
@every_sample
def test_a_gpu_gives_the_same_bits(name):
    if not torch.cuda.is_available():
        pytest.skip("this torch was built without CUDA")
    function, inputs = sample(name)
    on_gpu = [each.detach().cuda().requires_grad_() for each in inputs]
    expected = step(function, inputs)
    for each in (function, torch.compile(function, fullgraph=True, backend="aot_eager")):
        assert_equal([result.cpu() for result in step(each, on_gpu)], list(expected))


@pytest.mark.parametrize(
    ("name", "wanted", "operator"),
    [
        ("remap", 0, "remap_backward_data"),
        ("remap", 1, "remap_backward_map"),
        ("group_local", 0, "group_local_backward_data"),
        ("group_local", 1, "group_local_backward_weight"),
        ("group_local", 2, "sums"),
        ("elemwise", 0, "sums"),
    ],
)
def test_only_the_gradients_asked_for(name, wanted, operator):
    function, inputs = sample(name)
    y = function(*[each.detach().requires_grad_(i == wanted) for i, each in enumerate(inputs)])
    with Calls() as calls:
        y.sum().backward()
    assert [each.name() for each, _ in calls.made] == [f"xkern::{operator}"]


@pytest.mark.parametrize("mode", SMOOTH)
def test_every_derivative(mode):
    a, b = (2 * torch.randn(shape, dtype=torch.float64) for shape in ((3, 1, 5), (7, 1)))
    inputs = (a.abs() + 0.1 if mode == "pow" else a).requires_grad_(), b.requires_grad_()
    assert gradcheck(lambda a, b: xt.elemwise(mode, a, b), inputs)
    assert gradgradcheck(lambda a, b: xt.elemwise(mode, a, b), inputs)
    assert gradcheck(lambda a: xt.elemwise(mode, a, 1.3), inputs[:1])


@pytest.mark.parametrize(
    ("mode", "peer"),
    [
        ("max", torch.maximum),
        ("min", torch.minimum),
        ("pow", torch.pow),
        ("fuse_add_relu", lambda a, b: (a + b).relu()),
    ],
)
def test_corners_are_torchs(mode, peer):
    inputs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([0, 0, 2, 1], [0, 2, 0, 1])]
    torch.testing.assert_close(step(lambda a, b: xt.elemwise(mode, a, b), inputs), step(peer, inputs))


@pytest.mark.parametrize(("shape", "other"), [((), (4099,)), ((3, 1), (5, 3, 7)), ((1, 2), (0, 2))])
def test_broadcast_gradients_are_summed_in_float32(shape, other):
    a = torch.zeros(shape, dtype=torch.bfloat16, requires_grad=True)
    upstream = torch.randint(4, other).bfloat16()
    xt.elemwise("add", a, upstream).backward(upstream)
    assert_equal(a.grad, upstream.double().sum_to_size(shape).bfloat16())


def test_mixed_types_give_each_operand_a_gradient_of_its_own_type():
    a = torch.full((3,), 2, dtype=torch.float16, requires_grad=True)
    y = xt.elemwise("mul", a, torch.arange(3, dtype=torch.int32))
    y.sum().backward()
    assert y.dtype == torch.float16
    assert_equal(a.grad, torch.arange(3, dtype=torch.float16))


def test_autocast():
    (local, inputs), (remap, (image, flow)) = sample("group_local"), sample("remap")
    with torch.autocast("cpu", torch.bfloat16):
        y, *gradients = step(local, inputs)
        warped = remap(image.bfloat16(), flow)
    assert_equal(y, local(*[each.bfloat16() for each in inputs]))
    assert all(each.dtype == torch.float32 for each in gradients)
    assert_equal(warped, remap(image.bfloat16(), flow))  # the map keeps its precision


@pytest.mark.parametrize("mode", STEPS)
def test_a_step_function_has_no_derivative(mode):
    y = xt.elemwise(mode, torch.ones(3, requires_grad=True), 2)
    with pytest.raises(NotImplementedError, match=f"'{mode}' is a step function and has no derivative"):
        y.sum().backward()


X, MAP = torch.ones(1, 2, 3, 3, requires_grad=True), torch.ones(1, 3, 3, 2, requires_grad=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: xk.lrn(X), ValueError, "lrn: src requires grad.*xkern.torch"),
        (lambda: xt.lrn(X, 0), ValueError, "lrn: size must be at least 1"),
        (lambda: xt.lrn(X, 10**30), ValueError, "lrn: size must fit in 64 bits"),
        (lambda: xt.lrn(X, alpha="1"), TypeError, "lrn: alpha must be a real number"),
        (lambda: xt.lrn(X.detach().numpy()), TypeError, "lrn: src must be a torch tensor"),
        (lambda: xt.remap(X, MAP, border=0), TypeError, "remap: border must be a string"),
        (lambda: xt.remap(X, MAP, border_value=X), TypeError, "remap: border_value must be a real number"),
        (lambda: xt.remap(X.byte(), MAP), TypeError, "remap: an input requires grad, but a result of torch.uint8"),
        (lambda: xt.resample(X, (2, 2), out_dtype="uint8"), TypeError, "resample: an input requires grad"),
        (lambda: xt.resample(X, (2, 2), post_ops=[xk.post.eltwise("relu")]), ValueError, "resample: post_ops have no"),
        (lambda: xt.resample(X, 2), ValueError, "resample: a single number for size needs layout"),
        (lambda: xt.resample(X, (2, 2.5)), TypeError, "resample: size must be an integer"),
        (lambda: xt.group_local(X, X), ValueError, "group_local: weight must be"),
        (lambda: xt.elemwise("plus", X, X), ValueError, "elemwise: mode must be one of"),
        (lambda: xt.elemwise("add", 1, 2), TypeError, "elemwise: a and b must be torch tensors"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()


def test_a_parameter_that_requires_grad_is_refused():
    with pytest.raises(TypeError, match="alpha has no derivative"):
        xt.lrn(torch.ones(1, 3, 2), alpha=torch.ones((), requires_grad=True))


@every_sample
@pytest.mark.parametrize(
    "held",
    [
        torch.Tensor.to_sparse,
        lambda x: x.to_sparse(1),
        torch._neg_view,
        lambda x: torch._efficientzerotensor(x.shape),
    ],
    ids=["sparse", "sparse rows", "negated lazily", "zero without memory"],
)
def test_any_incoming_gradient_is_taken(name, held):
    function, inputs = sample(name)
    upstream = held(torch.randn(function(*inputs).shape))
    plain = torch.zeros(upstream.shape) + upstream
    assert_equal(*[torch.autograd.grad(function(*inputs), inputs, each) for each in (upstream, plain)])


def test_a_sparse_embedding_of_a_result():
    w = torch.arange(6.0).view(3, 2).requires_grad_()
    torch.nn.functional.embedding(torch.tensor([2, 2]), xt.elemwise("mul", w, w), sparse=True).sum().backward()
    assert w.grad.tolist() == [[0, 0], [0, 0], [16, 20]]
