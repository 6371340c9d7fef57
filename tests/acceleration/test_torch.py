"""torch's kernels are replaced, and all that lies above them works as before."""

import io
import threading
import types

import numpy as np
import pytest

import xkern as xk
from benchmarks.thresholds.calls import LIBRARIES
from tests.support.process import python

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("at_any_size")


def assert_alike(got, expected):
    assert got.stride() == expected.stride()
    atol = {torch.uint8: 1, torch.bfloat16: 0.02 * expected.max().item()}.get(got.dtype, 1e-4)
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=atol)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.grid = torch.nn.LocalResponseNorm(3), torch.nn.Parameter(torch.rand(2, 9, 10, 2) * 2 - 1)

    def forward(self, x):
        x = F.interpolate(self.norm(x), scale_factor=1.5, mode="bilinear")
        return F.grid_sample(x, self.grid, align_corners=False).view(2, -1)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Model()


@pytest.fixture
def x():
    return torch.rand(2, 4, 12, 14, generator=torch.Generator().manual_seed(1))


def test_calls_of_the_kinds_that_are_measured():
    for number, draw in enumerate(list(LIBRARIES["torch"].draws())[::13]):
        call = draw(np.random.default_rng(number), 3000)
        expected = call.bound()()
        with xk.accelerate("torch") as report:
            got = call.bound()()
        assert report.taken == 1, call.path
        if isinstance(got, tuple):
            for own, other, is_wanted in zip(got, expected, call.arguments[-1], strict=True):
                if is_wanted:
                    assert_alike(own, other)
        else:
            assert_alike(got, expected)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("shape", [(2, 4, 12, 14), (1, 1, 12, 14), (1, 3, 1, 14)])
def test_strides_are_torchs_with_channels_last(mode, shape):
    x = torch.rand(shape).to(memory_format=torch.channels_last).requires_grad_()

    def passes():
        y = F.interpolate(x, (17, 19), mode=mode)
        return y, *torch.autograd.grad(y, x, y.detach())

    expected = passes()
    with xk.accelerate("torch") as report:
        for pair in zip(passes(), expected, strict=True):
            assert_alike(*pair)
    assert report.taken == 2


def test_a_model_trains_as_before(model, x):
    def step():
        y = model(x.requires_grad_())
        return y, *torch.autograd.grad(y.square().sum(), (x, model.grid))

    expected = step()
    with xk.accelerate("torch") as report:
        got = step()
    assert report.taken == 5 and type(got[0].grad_fn.next_functions[0][0]).__name__ == "GridSampler2DBackward0"
    for pair in zip(got, expected, strict=True):
        assert_alike(*pair)


def scripted(model, x):
    torch.jit.save(torch.jit.script(model), saved := io.BytesIO())
    return torch.jit.load(io.BytesIO(saved.getvalue()))(x)


def exported(model, x, strict):
    program = torch.export.export(model, (x,), strict=strict)
    assert "xkern" not in program.graph_module.code
    return program.module()(x)


def resized(model, x):
    return F.interpolate(model.norm(x), 20, mode="bilinear")


USES = {
    "script": scripted,
    "trace": lambda model, x: torch.jit.trace(model, x)(x),
    "export": lambda model, x: exported(model, x, False),
    "strict export": lambda model, x: exported(model, x, True),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager")(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "inference": lambda model, x: torch.inference_mode()(model)(x),
    "autocast": lambda model, x: torch.autocast("cpu")(model)(x),
    "vmap": lambda model, x: torch.vmap(model)(torch.stack([x, -x])),
    "jvp": lambda model, x: torch.func.jvp(lambda x: resized(model, x), (x,), (x,))[1],
    "second order": lambda model, x: torch.autograd.functional.hvp(lambda x: resized(model, x).pow(3).sum(), x, x)[1],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
def test_tracers_and_transforms(use, model, x):
    with xk.accelerate("torch") as report:
        got = USES[use](model, x)
    assert report.taken
    assert_alike(got, USES[use](model, x))


def test_the_drop_ins_work_inside(x):
    import xkern.torch as xt

    expected = xt.interpolate(xt.local_response_norm(x, 3), 20, mode="bilinear")
    with xk.accelerate("torch") as report:
        assert xt.interpolate(xt.local_response_norm(x, 3), 20, mode="bilinear").equal(expected)
        assert not report.taken
        assert F.interpolate(F.local_response_norm(x, 3), 20, mode="bilinear").equal(expected)


@pytest.mark.parametrize(
    "text",
    [
        "F.interpolate(x, (0, 20))",
        "F.interpolate(x.long(), 20, mode='bilinear')",
        "F.interpolate(x[:, :0], 20)",
        "torch.ops.aten.upsample_nearest2d(x[0], (20, 20))",
        "torch.ops.aten.upsample_nearest2d_backward(x, (20, 20), (2, 4, 9, 9))",
        "F.grid_sample(x, torch.zeros(2, 9, 9, 2).double(), align_corners=False)",
        "F.grid_sample(x, torch.zeros(1, 9, 9, 2), align_corners=False)",
        "F.grid_sample(x.byte(), torch.zeros(2, 9, 9, 2).byte(), align_corners=False)",
        "F.local_response_norm(x[0, 0], 3)",
        "F.local_response_norm(x, 0)",
    ],
)
def test_errors_are_torchs(text, x):
    with pytest.raises(Exception) as expected:
        eval(text)
    with xk.accelerate("torch"), pytest.raises(expected.type) as got:
        eval(text)
    assert str(got.value) == str(expected.value)


def test_a_grid_with_a_nan_is_left_to_torch(x):
    grid = torch.zeros(2, 9, 9, 2)
    grid[1, 4, 4, 0] = torch.nan
    with xk.accelerate("torch") as report:
        assert F.grid_sample(x, grid, padding_mode="border", align_corners=False).isfinite().all()
        F.grid_sample(x, grid.nan_to_num(), padding_mode="border", align_corners=False)
    assert str(report).startswith("xkern took 1 of 2 calls")


def test_a_factor_that_torchs_kernels_disagree_on_is_passed_on(x):
    with xk.accelerate("torch") as report:
        F.interpolate(x, scale_factor=(1.01, 1.5), mode="bilinear", antialias=True)
    assert "1: the result could differ" in str(report)


@pytest.mark.parametrize(
    ("cuda", "is_deterministic", "has_atomics", "has_gpu", "reason"),
    [
        (False, False, True, True, "without cuda=True"),
        (False, True, False, True, "without cuda=True"),
        (False, True, True, True, None),
        (True, False, False, True, None),
        (True, False, False, False, "cannot use the GPU"),
    ],
)
def test_which_calls_on_a_gpu_are_taken(cuda, is_deterministic, has_atomics, has_gpu, reason, monkeypatch):
    from xkern.acceleration import _torch

    tensor = types.SimpleNamespace(dtype=torch.float32, is_cuda=True, numel=lambda: 1, is_floating_point=lambda: True)
    monkeypatch.setattr(_torch, "_PLAIN", [types.SimpleNamespace])
    monkeypatch.setattr(_torch, "_has_gpu", lambda: has_gpu)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: is_deterministic)
    with xk.accelerate("torch", cuda=cuda):
        verdict = _torch._weighed((), tensor, 1, has_atomics)
    assert verdict is None if reason is None else reason in verdict


@pytest.mark.hardware
def test_deterministic_training_on_a_gpu(model, x):
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    (expected,) = torch.autograd.grad(model(x.requires_grad_()).sum(), model.grid)
    torch.use_deterministic_algorithms(True)
    try:
        with xk.accelerate("torch"):
            (got,) = torch.autograd.grad(model.cuda()(x.cuda()).sum(), model.grid)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_alike(got.cpu(), expected)


def test_another_thread_may_be_in_a_kernel_at_the_end(x):
    results, done = [], threading.Event()

    def work():
        while not done.is_set():
            results.append(F.interpolate(x, 200, mode="bilinear").sum().item())

    (thread := threading.Thread(target=work)).start()
    for _ in range(20):
        with xk.accelerate("torch"):
            done.wait(0.002)
    done.set()
    thread.join()
    assert results == pytest.approx([F.interpolate(x, 200, mode="bilinear").sum().item()] * len(results), 1e-5)


def test_a_first_call_loads_the_adapter_without_torchs_compiler():
    script = """
import sys, warnings, torch, xkern as xk
warnings.simplefilter("error")
x = torch.rand(1, 4, 200, 200)
with xk.accelerate() as report, torch.inference_mode():
    assert "xkern.torch" not in sys.modules
    torch.nn.functional.interpolate(x, 400, mode="bicubic")
print(report.taken, "torch._dynamo" in sys.modules)
"""
    assert python(script) == "1 False"
