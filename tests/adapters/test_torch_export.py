"""Models under torch's tracers and exporters, and xkern's plain functions under its compiler."""

import io

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.nn import functional

import xkern as xk
import xkern.torch as xt
from tests.adapters.torch_samples import assert_equal, every_sample, sample
from xkern.compat import cv2

pytestmark = [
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
    recorded = torch.export.export(model, (given,)).module() if how == "export" else RECORDERS[how](model, (given,))
    assert_equal(recorded(others), function(*others))


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_model_runs_in_onnx_runtime(dynamo, tmp_path):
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
