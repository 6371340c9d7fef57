"""Models under torch's tracers and exporters, and xkern's plain functions under its compiler."""

import io

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.nn import functional

import xkern as xk
import xkern.torch as xt
from tests.adapters import saved_model
from tests.adapters.torch_samples import Calls, assert_equal, every_sample, sample
from tests.support.process import ROOT
from xkern.compat import cv2
from xkern.torch import recording

pytestmark = [
    pytest.mark.more,
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


class DropIns(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = xt.LocalResponseNorm(3, alpha=0.5)

    def forward(self, x, grid):
        y = xt.grid_sample(self.norm(x), grid, padding_mode="border", align_corners=False)
        y = xt.interpolate(xt.local_response_norm(y, 2), scale_factor=2.0, mode="bilinear")
        y = xt.interpolate(xt.interpolate(y, (7, 9), mode="bicubic"), scale_factor=(2.0, 3.0))
        return xt.interpolate(y, size=x.shape[2:], mode="bilinear", align_corners=True) + x


def by_torch(x, grid):
    y = functional.grid_sample(functional.local_response_norm(x, 3, 0.5), grid, "bilinear", "border", False)
    y = functional.interpolate(functional.local_response_norm(y, 2), scale_factor=2.0, mode="bilinear")
    y = functional.interpolate(functional.interpolate(y, (7, 9), mode="bicubic"), scale_factor=(2.0, 3.0))
    return functional.interpolate(y, size=x.shape[2:], mode="bilinear", align_corners=True) + x


def inputs(batch=2, side=6):
    torch.manual_seed(side)
    return torch.randn(batch, 4, side, 7), torch.randn(batch, 4, 5, 2)


def local_layer():
    torch.manual_seed(0)
    return xt.LocallyConnected2d(4, 6, (6, 7), (2, 3), stride=(1, 2), padding=(1, 0), dilation=(2, 1), groups=2)


def reloaded(module):
    stored = io.BytesIO()
    torch.jit.save(module, stored)
    stored.seek(0)
    return torch.jit.load(stored)


def exported(model, example, decomposes=False, **settings):
    program, stored = torch.export.export(model, example, **settings), io.BytesIO()
    torch.export.save(program.run_decompositions() if decomposes else program, stored)
    stored.seek(0)
    return torch.export.load(stored).module()


RECORDERS = {
    "trace": lambda model, example: reloaded(torch.jit.trace(model, example)),
    "script": lambda model, example: reloaded(torch.jit.script(model)),
    "fx": lambda model, example: fx.symbolic_trace(model),
}


@pytest.mark.parametrize("how", RECORDERS)
def test_recorded_drop_ins_take_other_sizes(how):
    recorded = RECORDERS[how](DropIns(), inputs())
    torch.testing.assert_close(recorded(*inputs(3, 9)), by_torch(*inputs(3, 9)), rtol=1e-5, atol=1e-5)
    assert how == "fx" or "xkern::" not in str(recorded.inlined_graph)


@pytest.mark.parametrize("how", RECORDERS)
def test_a_recorded_locally_connected_layer_trains(how):
    layer, x = local_layer(), inputs(3)[0].requires_grad_()
    recorded = RECORDERS[how](layer, inputs()[:1])
    assert_equal(*[(y := each(x), *torch.autograd.grad(y.square().sum(), x)) for each in (recorded, layer)])


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, tensors):
        return self.function(tensors[0], *[tensors[i] for i in range(1, self.count)])


@every_sample
@pytest.mark.parametrize("how", ["trace", "fx", "export"])
def test_every_operator_is_recorded(name, how):
    function, given = sample(name)
    model, others = Call(function), [torch.randn_like(each) for each in given]
    model.count = len(given)
    recorded = exported(model, (given,)) if how == "export" else RECORDERS[how](model, (given,))
    assert_equal(recorded(others), function(*others))


class Formula(nn.Module):
    def __init__(self, numbers):
        super().__init__()
        self.numbers, self.fused = numbers, xt.fuse(lambda x, *others: sum(others, x) * x)

    def forward(self, x):
        return self.fused(x, *[x.shape[0] if each == "rows" else each for each in self.numbers])


@pytest.mark.parametrize("settings", [{}, {"strict": True}, {"decomposes": True}], ids=str)
@pytest.mark.parametrize("numbers", [(), (2,), (2, 0.5, True), (-float("inf"), 2**63), (0.5, "rows")], ids=str)
def test_a_formula_is_saved_with_any_numbers(numbers, settings):
    model, rows = Formula(numbers), {"x": {0: torch.export.Dim("rows")}}
    loaded, x = exported(model, (torch.ones(3, 2),), dynamic_shapes=rows, **settings), torch.randn(5, 2)
    assert_equal(loaded(x), model(x))


def test_every_operator_is_saved_and_loaded(tmp_path):
    saved_model.save(tmp_path)
    _assert_loads(tmp_path)
    held = {str(node.target) for node in torch.export.load(tmp_path / "exported.pt2").graph.nodes}
    registered = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("xkern::")}
    assert {name.replace("::", ".") + ".default" for name in registered} - held == {"xkern.traced_fuse.default"}


@pytest.mark.parametrize("folder", sorted((ROOT / "tests" / "data").glob("saved-*")), ids=lambda folder: folder.name)
def test_what_a_release_saved_still_loads(folder):
    _assert_loads(folder)


def _assert_loads(folder):
    kept, model = torch.load(folder / "tensors.pt"), saved_model.Model()
    given, expected = kept["inputs"], kept["results"]
    model.load_state_dict(kept["state"])
    assert_equal(model(*given), expected[:3])
    assert_equal(torch.export.load(folder / "exported.pt2").module()(*given), expected)
    # A trace holds torch's own operators for the drop-ins.
    floats, levels, halved = torch.jit.load(folder / "traced.pt")(*given)
    torch.testing.assert_close((floats, halved), (expected[0], expected[2]), rtol=1e-5, atol=1e-5)
    assert_equal(levels, functional.interpolate(given[3], (5, 4), mode="bicubic"))
    assert_equal(torch.jit.load(folder / "scripted.pt")(given[0]), model.local(given[0]))


@pytest.fixture(params=[False, True], ids=["unpatched", "patched"])
def may_be_patched(request, monkeypatch):
    """A program may put the drop-ins in the place of torch's functions."""
    for name in ("interpolate", "grid_sample", "local_response_norm") if request.param else ():
        monkeypatch.setattr(functional, name, getattr(xt, name))


@pytest.mark.parametrize("how", RECORDERS)
def test_drop_ins_in_the_place_of_torchs_functions_are_recorded(how, may_be_patched):
    recorded = RECORDERS[how](DropIns(), inputs())
    torch.testing.assert_close(recorded(*inputs()), by_torch(*inputs()), rtol=1e-5, atol=1e-5)


def test_drop_ins_hand_other_devices_to_torch(monkeypatch):
    """Meta tensors stand in for those of a device such as MPS."""
    monkeypatch.setattr(recording, "_SERVED_DEVICES", ("cpu", "cuda"))
    with Calls() as calls:
        x, grid = (each.to("meta") for each in inputs())
        results = xt.interpolate(x, 9), xt.grid_sample(x, grid, align_corners=False), xt.local_response_norm(x, 3)
    assert not calls.made and [each.shape[2] for each in results] == [9, 4, 6]


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_model_runs_in_onnx_runtime(dynamo, tmp_path, may_be_patched):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.drop_ins, self.local = DropIns(), local_layer()

        def forward(self, x, grid):
            return self.local(self.drop_ins(x, grid))

    model, path = Model().eval(), tmp_path / "model.onnx"
    torch.onnx.export(model, inputs(), path, input_names=["x", "grid"], dynamo=dynamo, verbose=False)
    x, grid = (torch.randn_like(each) for each in inputs())
    (got,) = runtime.InferenceSession(path).run(None, {"x": x.numpy(), "grid": grid.numpy()})
    torch.testing.assert_close(torch.from_numpy(got), model(x, grid), rtol=1e-4, atol=1e-4)


def test_a_subclass_comes_back_as_itself():
    class Image(torch.Tensor):
        pass

    got = xt.interpolate(inputs()[0].as_subclass(Image), 3)
    assert type(got) is Image
    assert_equal(got.as_subclass(torch.Tensor), functional.interpolate(inputs()[0], 3))


def test_dynamo_does_not_trace_the_plain_functions():
    def function(x, grid):
        y = xk.remap(xk.resample(x.sin(), (5, 5)), grid)
        z = torch.from_numpy(cv2.resize(np.ones((4, 4), np.float32), (5, 4)))
        return xk.binary.add(xk.lrn(y, 3), z).cos()

    files = set()

    torch.compiler.reset()
    with torch._dynamo.convert_frame.register_bytecode_hook(lambda code, compiled: files.add(code.co_filename)):
        got = torch.compile(function, backend="eager")(*inputs())
    assert_equal(got, function(*inputs()))
    assert files == {__file__}
    torch.compiler.reset()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="xkern.torch"):
        torch.compile(lambda x: xk.lrn(x), fullgraph=True, backend="eager")(inputs()[0])
