"""Group-local convolution, whose filters differ at every output position, and its gradients."""

from typing import Any, SupportsIndex

from xkern.core.errors import named
from xkern.core.hints import ArrayLike, ArrayT, Device, Integers, Plain
from xkern.ops.entry import run
from xkern.plans import group_local as plans


def group_local(
    src: ArrayT | Plain,
    weight: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """A grouped convolution with a filter of its own at every output position: a locally connected layer.

    `src` is (N, G·C, *size) with 1 to 3 spatial axes, `weight` is (G, *output, C, *filter, K), and the result is
    (N, G·K, *output). `bias` is (G·K, *output). `stride`, `padding` and `dilation` are one integer or one per axis.
    """
    arguments = src, weight, bias, stride, padding, dilation
    return run("group_local", plans.describe, arguments, out, device)


def group_local_backward_data(
    weight: ArrayT | Plain,
    grad_out: ArrayLike,
    src_shape: Integers,
    *,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `group_local` with respect to its `src`, which had the shape `src_shape`."""
    arguments = weight, grad_out, src_shape, stride, padding, dilation
    return run("group_local_backward_data", plans.describe_data_gradient, arguments, out, device)


def group_local_backward_weight(
    src: ArrayT | Plain,
    grad_out: ArrayLike,
    weight_shape: Integers,
    *,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: Any = None,
    device: Device = None,
) -> ArrayT:
    """The gradient of `group_local` with respect to its `weight`, which had the shape `weight_shape`."""
    arguments = src, grad_out, weight_shape, stride, padding, dilation
    return run("group_local_backward_weight", plans.describe_weight_gradient, arguments, out, device)


def group_local_weight_shape(
    src_shape: Integers,
    out_channels: SupportsIndex,
    kernel_size: Integers,
    *,
    groups: SupportsIndex = 1,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
) -> tuple[int, ...]:
    """The shape (G, *output, C, *filter, K) of the weight for a `src` of `src_shape`, with G·K = `out_channels`."""
    with named("group_local_weight_shape"):
        return plans.weight_shape_for(src_shape, out_channels, kernel_size, groups, stride, padding, dilation)
