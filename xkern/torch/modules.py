"""Layers over the differentiable operators."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from xkern.core import checks
from xkern.core.errors import named
from xkern.core.hints import Integers
from xkern.ops.group_local import group_local_weight_shape
from xkern.torch.drop_ins import local_response_norm
from xkern.torch.group_local_op import group_local
from xkern.torch.public import traceable


class LocalResponseNorm(nn.LocalResponseNorm):
    """As `torch.nn.LocalResponseNorm`."""

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)


@traceable
def _locally_connected(name: str, image: tuple[int, ...], input: Tensor, weight: Tensor, **others: Any) -> Tensor:
    is_single = input.ndim == len(image)
    # A trace keeps no checks, and warns of each.
    if not torch.jit.is_tracing() and tuple(input.shape[0 if is_single else 1 :]) != image:
        raise ValueError(f"{name}: input must have shape {image}, or a batch of those, got {tuple(input.shape)}")
    return (
        group_local(input.unsqueeze(0), weight, **others).squeeze(0)
        if is_single
        else group_local(input, weight, **others)
    )


class _LocallyConnected(nn.Module):
    rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        input_size: Integers,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Integers = 0,
        dilation: Integers = 1,
        groups: int = 1,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        with named(type(self).__name__):
            self.in_channels = checks.integer("in_channels", in_channels, least=1)
            self.out_channels = checks.integer("out_channels", out_channels, least=1)
            self.input_size = checks.integers("input_size", input_size, self.rank, least=1)
            self.kernel_size = checks.integers("kernel_size", kernel_size, self.rank, least=1)
            self.stride = checks.integers("stride", stride, self.rank, least=1)
            self.padding = checks.integers("padding", padding, self.rank, least=0)
            self.dilation = checks.integers("dilation", dilation, self.rank, least=1)
            self.groups = checks.integer("groups", groups, least=1)
        steps = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        src_shape = (1, self.in_channels, *self.input_size)
        shape = group_local_weight_shape(src_shape, out_channels, self.kernel_size, groups=groups, **steps)
        self.output_size = shape[1 : 1 + self.rank]
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        bias_shape = (self.out_channels, *self.output_size)
        self.register_parameter("bias", nn.Parameter(self.weight.new_empty(bias_shape)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws them as torch's convolutions do. `nn.init` would misread the fan-in from this weight's shape."""
        bound = 1 / math.sqrt(self.in_channels // self.groups * math.prod(self.kernel_size))
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -bound, bound)

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            is_single = input.dim() == len(self.input_size) + 1
            images = input.unsqueeze(0) if is_single else input
            result = torch.ops.xkern.group_local(
                images, self.weight, self.bias, self.stride, self.padding, self.dilation
            )
            return result.squeeze(0) if is_single else result
        return self._eager_forward(input)

    @torch.jit.unused
    def _eager_forward(self, input: Tensor) -> Tensor:
        steps = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        image = (self.in_channels, *self.input_size)
        return _locally_connected(type(self).__name__, image, input, self.weight, bias=self.bias, **steps)

    def extra_repr(self) -> str:
        names = ("input_size", "kernel_size", "stride", "padding", "dilation", "groups")
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in names)
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"


class LocallyConnected1d(_LocallyConnected):
    """A `Conv1d` with its own filter and bias at each output position. `weight` is (G, OW, C, FW, K)."""

    rank = 1


class LocallyConnected2d(_LocallyConnected):
    """A `Conv2d` with its own filter and bias at each output position. `weight` is (G, OH, OW, C, FH, FW, K)."""

    rank = 2


class LocallyConnected3d(_LocallyConnected):
    """A `Conv3d` with its own filter and bias at each output position. `weight` is (G, *output, C, *filter, K)."""

    rank = 3
