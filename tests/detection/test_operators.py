import functools
import io

import numpy as np
import pytest

from tests.support.launches import forget_calls
from xkern.ops.apply import apply

torch = pytest.importorskip("torch")
xt = pytest.importorskip("xkern.torch")
reference = pytest.importorskip("tests.detection.reference")
attention_op = pytest.importorskip("xkern.torch.attention_op")

LEVELS = [(9, 11), (4, 5), (1, 1)]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def boxes_in(x, count, longest):
    """Some leave the image, and some are empty or inside out. Their corners are exact in float32, even if scaled."""
    images, _, height, width = x.shape
    first = torch.rand(count, 2) * torch.tensor([width + 4, height + 4]) - 4
    corners = torch.cat([first, first + torch.rand(count, 2) * (longest + 2) - 2], 1)
    return torch.cat([torch.randint(images, (count, 1)), (corners * 64).round() / 64], 1)


def attention_inputs(images=2, queries=19, heads=3, depth=24, points=4):
    value, shape = torch.randn(images, 120, heads, depth), (images, queries, heads, len(LEVELS), points)
    return value, torch.rand(*shape, 2) * 1.4 - 0.2, torch.rand(shape)


def attend(value, locations, weights, function=xt.ms_deform_attn):
    return function(value, LEVELS, locations, weights)


def with_gradients(function, *inputs, wanted=None):
    leaves = [x.detach().requires_grad_(wanted is None or i in wanted) for i, x in enumerate(inputs)]
    result = function(*leaves)
    upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result.dtype)
    return result, *torch.autograd.grad(result, [x for x in leaves if x.requires_grad], upstream)


def assert_close(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        atol = tolerance * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=atol, check_dtype=False)


def assert_same(found, expected):
    assert all(ours.equal(theirs) for ours, theirs in zip(found, expected, strict=True))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 2, 17])
@pytest.mark.parametrize(
    ("shape", "count", "longest", "size"),
    [((2, 3, 20, 30), 30, 25, (7, 5)), ((3, 41, 13, 9), 40, 12, (3, 18)), ((2, 24, 70, 90), 5, 60, (2, 1))],
    ids=["few channels", "many boxes", "large bins"],
)
def test_roi_align_follows_torchvisions_rule(shape, count, longest, size, ratio, aligned):
    x = torch.randn(shape)
    arguments = boxes_in(x, count, longest) * torch.tensor([1, 2, 2, 2, 2]), size, 0.5, ratio, aligned
    found = with_gradients(lambda x: xt.roi_align(x, *arguments), x)
    assert_close(found, with_gradients(lambda x: reference.roi_align(x, *arguments), x))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 3])
def test_roi_align_agrees_with_onnx_runtime(ratio, aligned):
    pytest.importorskip("onnxruntime")
    from benchmarks.peers import onnx_node

    x = torch.randn(2, 20, 25, 38)
    boxes = boxes_in(x, 60, 30)
    boxes[:, 3:] = torch.maximum(boxes[:, 3:], boxes[:, 1:3] + 1.25)  # it has no rule for a box that is inside out
    boxes[:, 1:] *= 4
    mode = "half_pixel" if aligned else "output_half_pixel"
    attributes = {"output_height": 6, "output_width": 7, "spatial_scale": 0.25, "coordinate_transformation_mode": mode}
    inputs = [x.numpy(), boxes[:, 1:].contiguous().numpy(), boxes[:, 0].long().numpy()]
    expected = onnx_node("RoiAlign", inputs, 3, sampling_ratio=ratio, **attributes)()
    assert_close([xt.roi_align(x, boxes, (6, 7), 0.25, ratio, aligned)], [torch.from_numpy(expected)])


def test_roi_align_clamps_positions_up_to_a_pixel_outside():
    x = torch.tensor([[[[2.0, 4.0]]]])
    centres = torch.tensor([-1.01, -1, -0.5, 0.5, 1.5, 2, 2.01])
    boxes = torch.stack([0 * centres, centres, 0 * centres, centres + 1, 1 + 0 * centres], 1)
    assert xt.roi_align(x, boxes, 1, aligned=True).flatten().tolist() == [0, 2, 2, 3, 4, 4, 0]


@pytest.mark.parametrize("ratio", [-1, 2])
def test_roi_align_of_boxes_that_are_not_finite_is_zero(ratio):
    boxes = torch.tensor([[0, 0, 0, np.inf, 3], [0, np.nan, 0, 2, 3], [0, 0, -np.inf, 2, 3], [0, 0, 0, 1e30, 3]])
    boxes = torch.cat([boxes, torch.tensor([[0, 0, 0, -np.inf, 3]])])
    for each in with_gradients(lambda x: xt.roi_align(x, boxes, 2, 1, ratio), torch.ones(1, 2, 4, 4)):
        assert not each.any()


def test_roi_align_takes_lists_and_any_strides():
    x = torch.randn(3, 24, 12, 15)
    boxes = boxes_in(x, 20, 10)
    boxes = boxes[boxes[:, 0] != 1][boxes[boxes[:, 0] != 1, 0].argsort()]
    expected = xt.roi_align(x, boxes, 4)
    assert xt.roi_align(x, [boxes[boxes[:, 0] == i, 1:] for i in range(3)], (np.int64(4), 4)).equal(expected)
    wider = torch.cat([x, x], 1).contiguous(memory_format=torch.channels_last)
    for strided in wider[:, :24], x.contiguous(memory_format=torch.channels_last), x.mT.contiguous().mT:
        found = xt.roi_align(strided, boxes.T.contiguous().T, 4)
        assert found.is_contiguous() and found.equal(expected)
    assert not xt.roi_align(x, boxes.requires_grad_(), 4).requires_grad


def test_empty_calls():
    result, gradient = with_gradients(lambda x: xt.roi_align(x, torch.zeros(0, 5), 3), torch.ones(1, 2, 4, 4))
    assert result.shape == (0, 2, 3, 3) and not gradient.any()
    for sizes in {"images": 0}, {"queries": 0}, {"points": 0}:
        value, locations, weights = inputs = attention_inputs(**sizes)
        found = with_gradients(attend, *inputs)
        assert [x.shape for x in found] == [(*weights.shape[:2], 72), value.shape, locations.shape, weights.shape]
        assert not any(x.any() for x in found)
    assert xt.splat(torch.ones(0, 2, 3, 4), torch.ones(0, 2, 3, 4)).shape == (0, 2, 3, 4)


@pytest.mark.parametrize("sizes", [{}, {"images": 1, "queries": 1, "heads": 1, "depth": 1, "points": 1}])
@pytest.mark.parametrize("wanted", [None, (0,), (1,), (2,)])
def test_attention_is_a_weighted_sum_of_grid_samples(sizes, wanted):
    inputs, theirs = attention_inputs(**sizes), functools.partial(attend, function=reference.ms_deform_attn)
    expected = with_gradients(theirs, *[x.double() for x in inputs], wanted=wanted)
    assert_close(with_gradients(attend, *inputs, wanted=wanted), expected)


def test_attention_has_the_same_bits_in_any_pieces_and_strides(monkeypatch):
    inputs = attention_inputs()
    expected = with_gradients(attend, *inputs)
    monkeypatch.setitem(attention_op._HELD_BYTES, "cpu", 16_000)
    assert_same(with_gradients(attend, *[x.transpose(0, 2).contiguous().transpose(0, 2) for x in inputs]), expected)


def test_splat_adds_each_pixel_at_its_flow():
    inputs = torch.randn(2, 3, 9, 21), 4 * torch.randn(2, 2, 9, 21)
    assert_close(with_gradients(xt.splat, *inputs), with_gradients(reference.splat, *[x.double() for x in inputs]))
    assert xt.splat(inputs[0], 0 * inputs[1]).equal(inputs[0])


def _problem(name):
    if name == "ms_deform_attn":
        shapes = torch.tensor(LEVELS)
        return lambda value, *others: xt.ms_deform_attn(value, shapes, *others), attention_inputs()
    x = torch.randn(2, 24, 11, 14)
    if name == "splat":
        return xt.splat, (x, 2 * torch.randn(2, 2, 11, 14))
    boxes = boxes_in(x, 6, 14)
    return lambda x: xt.roi_align(x, boxes, (2, 3), 0.9, 17 if name == "roi_align, 17" else -1, True), (x,)


each_operator = pytest.mark.parametrize("name", ["roi_align", "ms_deform_attn", "splat"])


@pytest.mark.parametrize("name", ["roi_align", "roi_align, 17", "ms_deform_attn", "splat"])
def test_a_gpu_gives_the_same_bits(name, cuda, monkeypatch):
    function, inputs = _problem(name)
    expected = with_gradients(function, *inputs)
    for module in "operators", "sums", "attention_op":
        monkeypatch.setattr(f"xkern.torch.{module}.apply", functools.partial(apply, device=cuda))
    forget_calls()
    assert_same(with_gradients(function, *inputs), expected)


@each_operator
def test_compiled_and_exported(name):
    function, inputs = _problem(name)
    expected = with_gradients(function, *inputs)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_same(with_gradients(compiled, *inputs), expected)

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return function(*tensors)

    torch.export.save(torch.export.export(Model(), inputs), saved := io.BytesIO())
    assert_same(with_gradients(torch.export.load(saved).module(), *inputs), expected)


@each_operator
def test_vmap_of_gradients(name):
    function, (first, *others) = _problem(name)
    gradient, batch = (
        torch.func.grad(lambda x: function(x, *others).square().sum()),
        torch.stack([first, first.flip(1)]),
    )
    assert_same(torch.vmap(gradient)(batch), [*map(gradient, batch)])


@each_operator
def test_autocast_keeps_types_and_rounds_once(name):
    function, (first, *others) = _problem(name)
    with torch.autocast("cpu", torch.bfloat16):
        found = function(first.bfloat16(), *others)
        assert function(first, *others).dtype == torch.float32
    assert found.dtype == torch.bfloat16 and found.equal(function(first.bfloat16().float(), *others).bfloat16())


def test_higher_derivatives():
    x = torch.randn(2, 1, 4, 5, dtype=torch.float64, requires_grad=True)
    boxes = boxes_in(x, 3, 5).double()
    assert torch.autograd.gradgradcheck(lambda x: xt.roi_align(x, boxes, 2), x, check_fwd_over_rev=True)
    value, *others = attention_inputs()
    (gradient,) = torch.autograd.grad(attend(value.requires_grad_(), *others).square().sum(), value, create_graph=True)
    with pytest.raises(NotImplementedError, match="ms_deform_attn_backward"):
        gradient.sum().backward()
    with pytest.raises(NotImplementedError, match="ms_deform_attn"):
        torch.func.jvp(lambda x: attend(x, *others), (value,), (value,))


X, BOX = torch.ones(1, 2, 4, 4), torch.ones(1, 5)
VALUE, AT, WEIGHTS = torch.ones(1, 6, 2, 8), torch.ones(1, 3, 2, 1, 4, 2), torch.ones(1, 3, 2, 1, 4)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "words"),
    [
        ("roi_align", (X[0], BOX, 2), ValueError, "input must be"),
        ("roi_align", (X.long(), BOX, 2), TypeError, "input must hold floats"),
        ("roi_align", (X, BOX[:, 1:], 2), ValueError, r"got \(1, 4\)"),
        ("roi_align", (X, [BOX], 2), ValueError, r"got \[\(1, 5\)\]"),
        ("roi_align", (X, [], 2), ValueError, "boxes must be"),
        ("roi_align", (X, BOX.numpy(), 2), TypeError, "boxes must be a torch tensor"),
        ("roi_align", (X, BOX, 2), ValueError, "below 1, the number of images, got the image of box 0 = 1"),
        ("roi_align", (X, BOX, (2, 0)), ValueError, "output_size"),
        ("roi_align", (X, BOX, 2.5), TypeError, "output_size"),
        ("roi_align", (X, BOX, 2, 1, 5000), ValueError, "sampling_ratio"),
        ("ms_deform_attn", (VALUE, [(2, 2)], AT, WEIGHTS), ValueError, "add up to the S"),
        ("ms_deform_attn", (VALUE, [(-2, -3)], AT, WEIGHTS), ValueError, "must be positive"),
        ("ms_deform_attn", (VALUE, [(2.0, 3.0)], AT, WEIGHTS), TypeError, "must hold integers"),
        ("ms_deform_attn", (VALUE, [(1, 3), (1, 3)], AT, WEIGHTS), ValueError, "got shapes"),
        ("ms_deform_attn", (VALUE, [(2, 3)], AT, WEIGHTS.flatten(-2)), ValueError, "got shapes"),
        ("splat", (X, X[..., :2]), ValueError, "src and flow must be"),
    ],
)
def test_wrong_arguments(name, arguments, error, words):
    with pytest.raises(error, match=f"{name}: .*{words}"):
        getattr(xt, name)(*arguments)
