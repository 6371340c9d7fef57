"""`xt.fuse`, and the numbers and saved tensors of `xt.elemwise`. tests/adapters has torch's transforms."""

import contextlib
import itertools
import pickle

import numpy as np
import pytest

import xkern as xk
from tests.fuse import stepwise

torch = pytest.importorskip("torch")
xt = pytest.importorskip("xkern.torch")
Calls = pytest.importorskip("tests.adapters.torch_samples").Calls
m = xk.math


@xk.fuse
def swiglu(x, gate, bias):
    z = x + bias
    return z * m.sigmoid(z) * gate


def _inputs(*shapes, dtype=torch.float64):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def _assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", [65536, 65536.0, np.float32(65536), np.float64(65536), np.int32(65536)], ids=repr)
def test_a_number_is_not_rounded_to_16_bits(number, dtype):
    x = torch.tensor([0.25, 0], dtype=dtype, requires_grad=True)
    for y in (xt.elemwise("mul", x, number), xt.elemwise("mul", number, x), xt.fuse(lambda x, n: x * n)(x, number)):
        _assert_equal(y, torch.tensor([16384, 0], dtype=dtype))
        _assert_equal(torch.autograd.grad(y, x, x.detach())[0], y)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", [0.3, np.float64(0.3), torch.tensor(0.3)], ids=repr)
def test_a_comparison_gives_a_number_the_tensors_type(number, dtype):
    x = torch.tensor([0.25, 0.3, 0.35], dtype=dtype)
    for mode, compare in [("lt", torch.lt), ("leq", torch.le), ("eq", torch.eq)]:
        _assert_equal(xt.elemwise(mode, x, number), compare(x, 0.3).to(dtype))
    _assert_equal(xt.elemwise("lt", number, x), (x > 0.3).to(dtype))
    _assert_equal(xt.fuse(lambda x, n: (x == n, n < x))(x, number), (x == 0.3, x > 0.3))


_TORCH_TYPES = [np.dtype(each) for each in "? i1 u1 i2 i4 i8 f2 f4 f8".split()]


class _InTorchsWords:
    def __getattr__(self, name):
        renamed = {"equal": "eq", "power": "pow", "invert": "bitwise_not"}.get(name, name)
        function = getattr(torch, f"bitwise_{name}" if name.endswith("shift") else renamed)

        def call(*operands):
            if not any(isinstance(each, torch.Tensor) for each in operands[name == "where" :]) and name != "where":
                raise RuntimeError("a step between numbers is not torch's")
            if name == "where":
                return function(operands[0] != 0, *operands[1:])
            if name in ("minimum", "maximum"):  # they take no numbers
                return torch.add(*operands)
            return function(*operands)

        return call


def check_result_types(seed):
    """Tensors without values are enough, so nothing is compiled. Returns how many formulas torch took."""
    rng, count = np.random.default_rng(seed), 0
    arguments = [stepwise.random_argument(rng, 5, _TORCH_TYPES) for _ in range(6)]
    arguments = [
        torch.tensor(x) if isinstance(x, np.ndarray) else np.asarray(x).item() for x in [np.ones(5), *arguments]
    ]
    arguments = [x.bfloat16() if getattr(x, "dtype", 0) == torch.half and rng.random() < 0.5 else x for x in arguments]
    on_meta = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in arguments]
    for _ in range(40):
        tree = stepwise.random_tree(rng, len(arguments), rng.integers(1, 4))
        try:
            expected = stepwise.applied(tree, arguments, _InTorchsWords())
        except (RuntimeError, TypeError):
            continue
        try:
            got = xt.fuse(lambda *values, tree=tree: stepwise.applied(tree, values))(*on_meta)
        except ValueError as error:  # torch wraps a number that does not fit
            assert "must be from" in str(error)
            continue
        assert got.dtype == expected.dtype, (tree, arguments)
        count += 1
    return count


def test_random_formulas_have_torchs_types():
    assert sum(map(check_result_types, range(12))) > 150


def test_elemwise_has_torchs_types():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.half, torch.bfloat16, torch.float, torch.double]
    tensors = [torch.ones(shape, dtype=dtype, device="meta") for dtype in dtypes for shape in [(), (2,)]]
    for a, b in itertools.product(tensors, [*tensors, True, 2, 0.5]):
        assert xt.elemwise("mul", b, a).dtype == torch.result_type(a, b)
        assert xt.elemwise("true_div", a, b).dtype == (a / b).dtype


def test_values_and_gradients_in_torchs_types():
    levels, times, rate = torch.tensor([0, 255], dtype=torch.uint8), torch.tensor([1_800_000_005]), torch.ones(1)
    _assert_equal(xt.fuse(lambda x: (x - 128) / 255)(levels), (levels.float() - 128) / 255)
    y = xt.fuse(lambda t1, t0, rate: (t1 - t0) * rate)(times, times - 5, rate.requires_grad_())
    _assert_equal((y, *torch.autograd.grad(y, rate)), (torch.tensor([5.0]),) * 2)
    _assert_equal(xt.elemwise("add", levels > 0, levels > 0), levels > 0)
    torch.set_default_dtype(torch.float64)
    try:
        _assert_equal((xt.fuse(lambda x: x / 7)(levels), xt.elemwise("true_div", levels, 7)), (levels / 7,) * 2)
    finally:
        torch.set_default_dtype(torch.float32)


def test_vmap_keeps_the_types_of_one_sample():
    x, gains = torch.ones(3), torch.tensor([[0.1, 0.2]], dtype=torch.float64)
    for product in (xt.fuse(lambda a, b: a * b), lambda a, b: xt.elemwise("mul", a, b)):
        got = torch.vmap(torch.vmap(product, (None, 0)), (None, 0))(x, gains)
        _assert_equal(got, gains.float()[..., None] * x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_autograd_has_the_bits_of_backward(dtype, memory_format):
    x, gate, bias, upstream = _inputs((2, 3, 4, 5), (2, 3, 4, 5), (3, 1, 1), (2, 3, 4, 5), dtype=dtype)
    x, gate, upstream = (each.contiguous(memory_format=memory_format) for each in (x, gate, upstream))
    y = xt.fuse(swiglu)(x, gate, bias)
    got = y, *torch.autograd.grad(y, (x, gate, bias), upstream)
    with torch.no_grad():
        _assert_equal(got, (swiglu(x, gate, bias), *swiglu.backward(x, gate, bias, grad_out=upstream)))
    assert all(each.is_contiguous(memory_format=memory_format) for each in got[:3])


def test_several_results_to_third_order():
    @xt.fuse
    def pair(a, n, b, index):
        return m.where(a > 0, m.log(a) * b, m.sin(n * b)), a > b, m.gelu(a * b) * (index & 3)

    def function(a, b):
        first, mask, second = pair(a, 0.7, b, torch.arange(4))
        assert mask.dtype == torch.bool
        return first, second

    def gradient(a, b):
        return torch.autograd.grad(function(a, b)[0].square().sum(), (a, b), create_graph=True)

    inputs = _inputs((3, 1), (4,))
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(gradient, inputs, fast_mode=True)


def test_the_branch_not_taken_stays_out_of_every_derivative():
    root, x = xt.fuse(lambda x: m.where(x > 0, m.sqrt(x), 0)), torch.tensor([-1.0, 0, 4])
    assert torch.func.jvp(root, (x,), (torch.ones(3),))[1].tolist() == [0, 0, 0.25]
    assert torch.func.vmap(torch.func.grad(torch.func.grad(root)))(x).tolist() == [0, 0, -1 / 32]


@pytest.mark.parametrize(
    ("mode", "saves"), [("add", ""), ("mul", "b"), ("fuse_add_relu", "y"), ("fuse_add_h_swish", "ab")]
)
def test_only_what_the_gradient_reads_is_saved(mode, saves):
    a, b = torch.ones(3, requires_grad=True), torch.ones(3)
    y = xt.elemwise(mode, a, b)
    assert [x.data_ptr() for x in y.grad_fn.saved_tensors] == [{"a": a, "b": b, "y": y}[x].data_ptr() for x in saves]


def test_compiled_with_changing_formulas_shapes_and_numbers():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def layer(fused, x, bias, scale):
        return xt.fuse(fused)(x, scale, bias) + xt.elemwise("mul", x, scale)

    for fused, rows, scale in [(swiglu, 3, 0.5), (xk.fuse(lambda x, s, b: x * s - b), 3, 0.5), (swiglu, 6, 2.5)]:
        x, bias = _inputs((rows, 5), (5,))
        got, expected = layer(fused, x, bias, scale), xt.fuse(fused)(x, scale, bias) + x * scale
        _assert_equal(got, expected)
        _assert_equal(*[torch.autograd.grad(each.sum(), (x, bias)) for each in (got, expected)])


@pytest.mark.parametrize(
    ("name", "dim", "keepdim"), [("mean", None, False), ("sum", (0, -1), False), ("mean", 1, True), ("sum", (), True)]
)
def test_sums_have_every_derivative(name, dim, keepdim):
    def ours(x, gate, bias):
        return getattr(xt.fuse(swiglu), name)(x, gate, bias, dim=dim, keepdim=keepdim)

    def theirs(x, gate, bias):
        return getattr(torch.nn.functional.silu(x + bias) * gate, name)(dim, keepdim)

    inputs, (samples,) = _inputs((2, 3, 4), (2, 1, 4), (3, 1)), _inputs((5, 3, 1))
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    assert torch.autograd.gradcheck(ours, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ours, inputs, check_fwd_over_rev=True, fast_mode=True)
    torch.testing.assert_close(*[torch.vmap(f, (None, None, 0))(*inputs[:2], samples) for f in (ours, theirs)])
    if not dim:  # samples of no axes
        torch.testing.assert_close(*[torch.vmap(f)(*[samples[:, 0, 0]] * 3) for f in (ours, theirs)])


def test_sums_have_torchs_types():
    levels, pair = torch.tensor([[200, 100], [7, 0]], dtype=torch.uint8), xt.fuse(lambda x: (x, x > 9))
    _assert_equal(pair.sum(levels, dim=1), (levels.sum(1), (levels > 9).sum(1)))
    _assert_equal(pair.mean(levels), (levels.float().mean(), torch.tensor(0.5)))
    with pytest.raises(ValueError, match="^fuse.sum: dim must be from -2 to 1"):
        pair.sum(levels, dim=2)


def test_a_loss_compiles_and_exports_with_dynamic_shapes():
    masked = xt.fuse(lambda x, bias: (m.where(x > 0, (x - bias) ** 2, 0), x > 0))

    class Loss(torch.nn.Module):
        def forward(self, x, bias):
            total, count = masked.sum(x, bias)
            return total / count + masked.mean(x, bias, dim=0)[0].max()

    compiled = torch.compile(Loss(), fullgraph=True, dynamic=True, backend="aot_eager")
    example, dynamic = tuple(_inputs((3, 5), (5,))), ({0: torch.export.Dim("rows")}, None)
    exported = torch.export.export(Loss(), example, dynamic_shapes=dynamic).module()
    for loss, rows in itertools.product([compiled, exported, torch.fx.symbolic_trace(Loss())], [3, 8]):
        inputs = _inputs((rows, 5), (5,))
        got, expected = loss(*inputs), Loss()(*inputs)
        _assert_equal((got, torch.autograd.grad(got, inputs)), (expected, torch.autograd.grad(expected, inputs)))


def test_it_pickles():
    assert pickle.loads(pickle.dumps(xt.fuse(lambda x: x * 2)))(torch.ones(1)).tolist() == [2]


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((np.ones(3), 1, 1), {}, "must be a torch tensor or a number, got ndarray"),
        ((1, 1, 1), {}, "at least one argument must be a torch tensor"),
        ((torch.ones(3, requires_grad=True), 1, 1), {"out_dtype": "uint8"}, "has no derivative"),
    ],
)
def test_refusals(arguments, settings, message):
    with pytest.raises(TypeError, match=f"^fuse: .*{message}"):
        xt.fuse(swiglu)(*arguments, **settings)


@pytest.mark.parametrize("formula", [lambda x: x > 0, lambda x: m.where(x > 0, 1, 0)])
def test_a_mask_is_a_constant_in_both_modes(formula):
    positive, x = xt.fuse(formula), torch.tensor([-1.0, 2])
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        assert jacobian(lambda x: positive(x) * x)(x).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("watcher", [contextlib.nullcontext, Calls])
def test_a_number_may_need_all_64_bits(watcher):
    odd, words = 0x9E3779B97F4A7C15, torch.tensor([3], dtype=torch.uint64)
    with watcher():
        got = xt.elemwise("mul", words, odd), xt.fuse(lambda x, n: x * n)(words, odd)
        assert xt.elemwise("mul", torch.ones(1), 2**63).tolist() == [2.0**63]
    assert [each.tolist() for each in got] == [[3 * odd % 2**64]] * 2


@pytest.mark.parametrize("shape", [(2, 3), (3,), (2, 1), ()])
def test_contiguous_tensors_take_the_short_way(shape, monkeypatch):
    monkeypatch.setattr("xkern.ops.prepared.launch", lambda *_: pytest.fail("it took the long way"))
    product = xt.fuse(lambda a, b: a * b)
    for x, y in [_inputs((2, 3), shape), [each.detach() for each in _inputs((2, 3), shape, dtype=torch.float32)]]:
        for a, b in [(x, y), (y, x), (x, 0.5), (3, x)]:
            _assert_equal((xt.elemwise("mul", a, b), product(a, b)), (a * b, a * b))


@pytest.mark.parametrize("shapes", [((3,), (1, 1)), ((2, 1), (3,)), ((), (1,)), ((1, 3), (0, 1))])
def test_a_result_may_have_another_shape_than_the_largest_tensor(shapes):
    a, b = _inputs(*shapes)
    _assert_equal((xt.elemwise("mul", a, b), xt.fuse(lambda a, b: a * b)(b, a)), (a * b, a * b))
