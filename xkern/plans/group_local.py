"""The shapes of a group-local convolution, checked against each other."""

from typing import NamedTuple

from xkern.core import checks
from xkern.core.checks import shown
from xkern.core.view import View
from xkern.plans.group_local_operations import FilterAxis, Plan

Shape = tuple[int, ...]


class Steps(NamedTuple):
    """Each has an entry for each spatial axis."""

    stride: Shape
    padding: Shape
    dilation: Shape

    @staticmethod
    def checked(rank: int, stride: object, padding: object, dilation: object) -> "Steps":
        return Steps(
            checks.integers("stride", stride, rank, least=1),
            checks.integers("padding", padding, rank, least=0),
            checks.integers("dilation", dilation, rank, least=1),
        )


def spatial_rank(name: str, shape: Shape) -> int:
    if not 3 <= len(shape) <= 5:
        raise ValueError(f"{name} must be (N, G·C, *size) with 1 to 3 spatial axes, got shape {shown(shape)}")
    return len(shape) - 2


def output_size(src_name: str, size: Shape, filter_name: str, taps: Shape, steps: Steps) -> Shape:
    output = []
    for source, count, stride, padding, dilation in zip(size, taps, *steps, strict=True):
        slack = source + 2 * padding - ((count - 1) * dilation + 1)
        if slack < 0:
            raise ValueError(
                f"the filter of {filter_name} must fit in the padded {src_name}, got filter {shown(taps)} at "
                f"dilation {shown(steps.dilation)} for size {shown(size)} with padding {shown(steps.padding)}"
            )
        output.append(slack // stride + 1)
    return tuple(output)


def result_shape(src_name: str, src: Shape, weight_name: str, weight: Shape, steps: Steps) -> Shape:
    """Returns the shape of the forward pass's result, having checked those of its source and its weight."""
    rank = len(src) - 2
    if len(weight) != 2 * rank + 3:
        raise ValueError(
            f"{weight_name} must be (G, *output, C, *filter, K), which is {2 * rank + 3} axes for the {rank} spatial "
            f"ones of {src_name}, got shape {shown(weight)}"
        )
    groups, output, channels, taps = weight[0], weight[1 : rank + 1], weight[rank + 1], weight[rank + 2 : -1]
    if 0 in taps:
        raise ValueError(f"the filter of {weight_name} must be at least 1 along each axis, got {shown(taps)}")
    if src[1] != groups * channels:
        raise ValueError(
            f"{src_name} must have G·C = {shown(groups)}·{shown(channels)} channels to match {weight_name}, "
            f"got {shown(src[1])}"
        )
    if output != (wanted := output_size(src_name, src[2:], weight_name, taps, steps)):
        raise ValueError(
            f"{weight_name} must have a filter for each of the {shown(wanted)} output positions that {src_name}, "
            f"stride, padding and dilation give, got {shown(output)}; see group_local_weight_shape()"
        )
    return src[0], groups * weight[-1], *output


def plan_of(src: Shape, weight: Shape, steps: Steps) -> Plan:
    rank = len(src) - 2
    axes = list(map(FilterAxis, src[2:], weight[1 : rank + 1], weight[rank + 2 : -1], *steps))
    kept = tuple(
        [i for i, axis in enumerate(axes) if (axis.source, axis.output, axis.taps) != (1, 1, 1) or axis.padding]
    )
    padded = (*[FilterAxis()] * (3 - len(kept)), *[axes[i] for i in kept])
    return Plan(src[0], weight[0], weight[rank + 1], weight[-1], padded, kept)


def as_image(plan: Plan, view: View) -> View:
    """Returns the view with five axes: N, C and those of the plan."""
    absent, axes = 3 - len(plan.kept), [2 + i for i in plan.kept]
    shape, strides = ([numbers[axis] for axis in axes] for numbers in (view.shape, view.strides))
    return view.restride((*view.shape[:2], *[1] * absent, *shape), (*view.strides[:2], *[0] * absent, *strides))
