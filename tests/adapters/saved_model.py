"""A model with every operator that a saved model can hold. `python -m tests.adapters.saved_model FOLDER` saves it.

tests/data has a folder that each stored format's first release wrote. Those are never written again.
"""

import sys
from pathlib import Path

import torch
from torch import nn

import xkern as xk
import xkern.torch as xt

_gated = xt.fuse(lambda x, scale, gate: (xk.math.silu(x * scale) * gate, x > gate))


class Model(nn.Module):
    def __init__(self, with_gradients=False):
        super().__init__()
        self.local = xt.LocallyConnected2d(2, 2, (4, 5), 2, padding=(1, 0))
        self.with_gradients = with_gradients

    def differentiable(self, x, grid, matrix):
        y = xt.lrn(self.local(x), 2, alpha=0.5, even_window="after")
        y = xt.remap(y, grid * 2, border="constant", border_value=(1, 2.5), interpolation="cubic")
        y = xt.warp(y, matrix, (4, 3), samples=2, border_value=3)
        y = xt.resample(y, (3, 5), box=(0.5, 0, 3, 3.5), interpolation=("linear", "lanczos"))
        y = xt.interpolate(xt.grid_sample(y, grid, padding_mode="border"), scale_factor=1.5, mode="bilinear")
        y = xt.elemwise("mul", xt.elemwise("fuse_add_tanh", xt.local_response_norm(y, 3), y[:, :1]), 3)
        return _gated(y, 0.5, y.flip(-1))[0]

    def forward(self, x, grid, matrix, levels):
        results = [self.differentiable(x, grid, matrix), xt.interpolate(levels, (5, 4), mode="bicubic")]
        results.append(xt.resample(levels, scale=0.5, layout="NCHW", out_layout="NHWC", out_dtype="float32", nodata=7))
        if self.with_gradients:
            results += _gradients(x, grid, matrix, self.local.weight)
            results += [xt.gaussian(x, (1, 0.5)), xt.box_filter(x, (2, 3)), xt.correlate(x, [None, [1, -2]])]
            results += [_gated.sum(x, 0.5, -x)[0], _gated.mean(x, 2, -x, dim=(1, -1), keepdim=True)[1]]
            results += _detection(x, matrix)
        return tuple(results)


def _gradients(x, grid, matrix, weight):
    """The operators of the backward passes, as a joint graph holds them."""
    ops, settings, steps = torch.ops.xkern, ("linear", "replicate", [], [0], None, None), ([1, 1], [1, 0], [1, 1])
    sampled, filtered = x[:, :, :3, :4], torch.cat([x[..., 1:], x[:, :, :1, 1:]], 2)
    formula = '[[["argument",[],"x"],["argument",[],"y"],["mul",[0,1],""]],[2],true]'
    return [
        ops.lrn_backward(x, -x, 3, 0.5, 0.75, 1.0, "across", "shrink", None, None),
        ops.remap_backward_data(sampled, grid, None, [1, 2, 4, 5], *settings, "normalized", True),
        ops.remap_backward_map(x, grid, None, sampled, *settings, "normalized", True),
        ops.warp_backward_data(x, matrix, None, [1, 2, 4, 5], *settings, 1, None),
        ops.warp_backward_matrix(x, matrix, None, x, *settings, 1, None),
        ops.group_local_backward_data(weight, filtered, [1, 2, 4, 5], *steps),
        ops.group_local_backward_weight(x, filtered, list(weight.shape), *steps),
        ops.sums(formula, [x], [1.5], [1], "float32 float32", [1, 2, 4, 5, 2, 1, 1], [4, 3])[0],
    ]


def _detection(x, matrix):
    ops, boxes, index = torch.ops.xkern, torch.tensor([[0, 0.5, 0, 4, 3]]), torch.tensor([0])
    locations = x.sigmoid().reshape(1, 10, 1, 1, 2, 2)
    given = x.reshape(1, 20, 1, 2), torch.tensor([[4, 5]]), locations, locations[..., 0]
    pooled, attended = xt.roi_align(x, boxes, 2), xt.ms_deform_attn(*given)
    settings = "linear", "replicate", [], [0], "NCHW", None, 2, None
    for_input = ops.roi_align_backward(pooled, matrix.double()[None], index, [1, 2, 4, 5], *settings)
    return [pooled, attended, for_input, *ops.ms_deform_attn_backward(*given, attended.view(1, 10, 1, 2), True)]


def save(folder):
    torch.manual_seed(0)
    levels = torch.randint(0, 256, (1, 1, 4, 6), dtype=torch.uint8)
    inputs = torch.randn(1, 2, 4, 5), torch.randn(1, 3, 4, 2), torch.eye(2, 3) + torch.rand(2, 3) / 4, levels
    model = Model(with_gradients=True).requires_grad_(False)
    program = torch.export.export(model, inputs)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "exported.pt2")
    results = model(*inputs)
    model.with_gradients = False
    torch.jit.save(torch.jit.trace(model, inputs), folder / "traced.pt")
    torch.jit.save(torch.jit.script(model.local), folder / "scripted.pt")
    torch.save({"state": model.state_dict(), "inputs": inputs, "results": results}, folder / "tensors.pt")


if __name__ == "__main__":
    save(Path(sys.argv[1]))
