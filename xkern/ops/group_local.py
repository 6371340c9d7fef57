"""Group-local convolution, whose filters differ at every output position, and its gradients."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex

from xkern.core import checks, dtypes
from xkern.core.arrays import Order
from xkern.core.checks import shown
from xkern.core.errors import named
from xkern.core.hints import ArrayLike, ArrayT, Device, Integers, Plain
from xkern.core.view import View
from xkern.ops.apply import apply
from xkern.ops.primitive import Inputs, Numbers, Primitive, Result, Shape, Types
from xkern.plans.backend import Fetch, Operation
from xkern.plans.group_local import Steps, as_image, output_size, plan_of, result_shape, spatial_rank
from xkern.plans.group_local_operations import DataGradient, Forward, WeightGradient
from xkern.plans.operations import copy, fill


class Options(NamedTuple):
    stride: Integers
    padding: Integers
    dilation: Integers


class GradientNumbers(NamedTuple):
    shape: Integers  # of the result


class _Pass(Primitive[Options, None]):
    """What the three passes share. Each is bilinear in its first two inputs."""

    options_type = Options

    def __init__(self, options: Options, types: Types) -> None:
        first = self.inputs[0]
        self._dtype = dtypes.require(first, types.arrays[0].dtype, dtypes.FLOATS)
        for position, each in types.arrays.items():
            if each.dtype != self._dtype:
                name = self.inputs[position]
                raise TypeError(f"{name} must have the dtype of {first}, {self._dtype}, got {each.dtype}")
        self._steps = Steps.checked(self._rank(types), *options)

    def _rank(self, types: Types) -> int:
        return spatial_rank("src", types.arrays[0].shape)

    def can_write(self, out: View, order: Order, sizes: Hashable) -> bool:
        return True


class GroupLocal(_Pass):
    name = "group_local"
    inputs = ("src", "weight", "bias")
    optional = (2,)
    takes_chunks = True

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], None]:
        src, weight, bias = inputs
        shape = result_shape("src", src.shape, "weight", weight.shape, self._steps)
        if bias is not None and bias.shape != shape[1:]:
            raise ValueError(f"bias must have the shape of one image of the result, {shape[1:]}, got {bias.shape}")
        return ((shape, self._dtype, None),), None

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: None) -> Iterator[Operation]:
        (out,), (src, weight, bias) = outs, inputs
        if not src.size:
            yield fill(out) if bias is None else copy(bias.broadcast_to(out.shape), out)
            return
        plan = plan_of(src.shape, weight.shape, self._steps)
        added = None if bias is None else as_image(plan, fetch(bias).broadcast_to(out.shape))
        yield Forward(plan, as_image(plan, src), fetch(weight), added, as_image(plan, out))


class GroupLocalBackwardData(_Pass):
    name = "group_local_backward_data"
    inputs = ("weight", "grad_out")
    numbers_type = GradientNumbers

    @classmethod
    def form(cls, inputs: Inputs, numbers: Numbers) -> Hashable:
        return spatial_rank("src_shape", checks.integers("src_shape", numbers[0], least=0))

    def _rank(self, types: Types) -> int:
        assert isinstance(types.form, int)
        return types.form

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], None]:
        (weight, grad_out), shape = inputs, checks.integers("src_shape", numbers[0])
        _check_gradient(grad_out.shape, result_shape("src_shape", shape, "weight", weight.shape, self._steps))
        return ((shape, self._dtype, None),), None

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: None) -> Iterator[Operation]:
        (out,), (weight, grad_out) = outs, inputs
        plan = plan_of(out.shape, weight.shape, self._steps)
        if grad_out.size:
            yield DataGradient(plan, fetch(weight), as_image(plan, grad_out), as_image(plan, out))
        else:
            yield fill(out)


class GroupLocalBackwardWeight(_Pass):
    name = "group_local_backward_weight"
    inputs = ("src", "grad_out")
    numbers_type = GradientNumbers

    def measure(self, inputs: Inputs, numbers: Numbers) -> tuple[Sequence[Result], None]:
        (src, grad_out), shape = inputs, checks.integers("weight_shape", numbers[0], least=0)
        _check_gradient(grad_out.shape, result_shape("src", src.shape, "weight_shape", shape, self._steps))
        return ((shape, self._dtype, None),), None

    def operations(self, fetch: Fetch, outs: Sequence[View], inputs: Inputs, sizes: None) -> Iterator[Operation]:
        (out,), (src, grad_out) = outs, inputs
        plan = plan_of(src.shape, out.shape, self._steps)
        yield WeightGradient(plan, as_image(plan, src), as_image(plan, grad_out), out) if src.size else fill(out)

    def can_write(self, out: View, order: Order, sizes: Hashable) -> bool:
        return out.is_dense()


def _check_gradient(given: Shape, wanted: Shape) -> None:
    if given != wanted:
        raise ValueError(f"grad_out must have the shape of the forward result, {shown(wanted)}, got {given}")


def group_local(
    src: ArrayT | Plain,
    weight: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """A grouped convolution with a filter of its own at every output position: a locally connected layer.

    `src` is (N, G·C, *size) with 1 to 3 spatial axes, `weight` is (G, *output, C, *filter, K), and the result is
    (N, G·K, *output). `bias` is (G·K, *output). `stride`, `padding` and `dilation` are one integer or one per axis.
    """
    return apply(GroupLocal, Options(stride, padding, dilation), (src, weight, bias), (), out, device)


def group_local_backward_data(
    weight: ArrayT | Plain,
    grad_out: ArrayLike,
    src_shape: Integers,
    *,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `group_local` with respect to its `src`, which had the shape `src_shape`."""
    options = Options(stride, padding, dilation)
    return apply(GroupLocalBackwardData, options, (weight, grad_out), (src_shape,), out, device)


def group_local_backward_weight(
    src: ArrayT | Plain,
    grad_out: ArrayLike,
    weight_shape: Integers,
    *,
    stride: Integers = 1,
    padding: Integers = 0,
    dilation: Integers = 1,
    out: object = None,
    device: Device = None,
) -> ArrayT:
    """Returns the gradient of `group_local` with respect to its `weight`, which had the shape `weight_shape`."""
    options = Options(stride, padding, dilation)
    return apply(GroupLocalBackwardWeight, options, (src, grad_out), (weight_shape,), out, device)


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
    """Returns the shape (G, *output, C, *filter, K) of the weight for `src_shape`, with G·K = `out_channels`."""
    with named("group_local_weight_shape"):
        shape = checks.integers("src_shape", src_shape, least=0)
        rank = spatial_rank("src_shape", shape)
        results, count = checks.integer("out_channels", out_channels, 0), checks.integer("groups", groups, 1)
        taps = checks.integers("kernel_size", kernel_size, rank, least=1)
        for name, channels in (("the channels of src_shape", shape[1]), ("out_channels", results)):
            if channels % count:
                raise ValueError(f"groups must divide {name}, {shown(channels)}, got {shown(count)}")
        output = output_size(
            "src_shape", shape[2:], "kernel_size", taps, Steps.checked(rank, stride, padding, dilation)
        )
    return count, *output, shape[1] // count, *taps, results // count
