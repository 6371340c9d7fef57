"""Calls of every differentiable operator, for the tests of torch's features."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import xkern as xk
import xkern.torch as xt

STEPPED = {"stride": (1, 2), "padding": 1, "dilation": (2, 1)}
SWIGLU = xk.fuse(lambda x, gate, scale, bias: xk.math.silu(x * scale + bias) * gate)

# By name: a function of a module (xkern or xkern.torch) and of tensors, and the tensors' shapes.
SAMPLES = {
    "lrn": (lambda m, x: m.lrn(x, 4, alpha=0.7, even_window="after"), [(2, 6, 3, 4)]),
    "lrn-within": (lambda m, x: m.lrn(x, 3, alpha=0.7, mode="within", layout="HWC"), [(4, 5, 3)]),
    "remap": (lambda m, x, at: m.remap(x, at, coordinates="offset", border="wrap"), [(2, 3, 4, 5), (2, 3, 4, 2)]),
    "remap-tuple": (
        lambda m, x, u, v: m.remap(x, (u, v), layout="NHWC", border="constant", border_value=(1, 2.5, 3)),
        [(2, 4, 5, 3), (3, 4), (3, 4)],
    ),
    "remap-index": (
        lambda m, x, at: m.remap(x, at, index=[1, 0, 1], coordinates="normalized", layout="NHWC", out_layout="NCHW"),
        [(2, 4, 5, 3), (3, 2, 3, 2)],
    ),
    "warp": (lambda m, x, matrix: m.warp(x, 1 + matrix / 2, (3, 4), samples=2, border_value=2), [(2, 3, 4, 5), (2, 3)]),
    "warp-projective": (
        lambda m, x, matrix: m.warp(x, torch.eye(3, device=x.device) + matrix / 16, layout="HWC", border="reflect"),
        [(4, 5, 3), (2, 3, 3)],
    ),
    "resample": (lambda m, x: m.resample(x, (7, 3)), [(2, 3, 4, 5)]),
    "resample-scale": (lambda m, x: m.resample(x, scale=1.5, layout="HWC", out_layout="NCHW"), [(4, 5, 3)]),
    "resample-blocked": (lambda m, x: m.resample(x, 3, layout="NCHW", out_layout="nChw8c"), [(2, 3, 4, 5)]),
    "resample-box": (
        lambda m, x: m.resample(x, (3, 5), box=(4.5, 0.25, 0.5, 3), interpolation=("lanczos", "catmull_rom")),
        [(4, 6)],
    ),
    "resample-border": (
        lambda m, x: m.resample(x, (5, 4), box=(-2, -1, 7, 5.5), border="constant", border_value=(1, 2), layout="CHW"),
        [(2, 4, 5)],
    ),
    "gaussian": (lambda m, x: m.gaussian(x, (0.8, 1.1), order=(0, 1)), [(2, 3, 4, 5)]),
    "box_filter": (lambda m, x: m.box_filter(x, 3, layout="DHW", border="constant", border_value=2), [(3, 4, 5)]),
    "correlate": (
        lambda m, x: m.correlate(x, [None, [1, -2, 0.5, 3]], border="reflect_101", layout="HWC", out_layout="CHW"),
        [(4, 5, 3)],
    ),
    "group_local": (
        lambda m, x, w, b: m.group_local(x, w, bias=b, **STEPPED),
        [(3, 4, 4, 5), xk.group_local_weight_shape((3, 4, 4, 5), 6, 2, groups=2, **STEPPED), (6, 4, 3)],
    ),
    "elemwise": (lambda m, a, b: m.elemwise("fuse_add_tanh", a, b), [(3, 2, 5, 3), (2, 1, 1)]),
    "fuse": (lambda m, x, gate, bias: m.fuse(SWIGLU)(x, gate, 0.5, bias), [(2, 3, 4, 5), (4, 5), (3, 1, 1)]),
    "elemwise-number": (lambda m, b: m.elemwise("TRUE_DIV", 3, b), [(3, 4)]),
}
every_sample = pytest.mark.parametrize("name", SAMPLES)


def sample(name, dtype=torch.float32, place="cpu", among=SAMPLES):
    function, shapes = among[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=dtype).to(place).requires_grad_() for shape in shapes]
    return (lambda *tensors: function(xt, *tensors)), inputs


def step(function, inputs):
    """The result and all gradients."""
    y = function(*inputs)
    upstream = (torch.arange(y.numel(), device=y.device) % 7 - 3).to(y.dtype).view(y.shape)
    return y, *torch.autograd.grad(y, inputs, upstream)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


class Calls(TorchDispatchMode):
    """Notes each call of one of xkern's operators."""

    def __enter__(self):
        self.made = []
        return super().__enter__()

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "xkern":
            self.made.append((operator, arguments))
        return operator(*arguments, **(keywords or {}))
