"""The launch of each pass."""

import math
from typing import Any

from xkern.core.view import View
from xkern.cpu.group_local.blocking import choose_blocking
from xkern.cpu.group_local.loops import Image, outer_tiles, weighted_tiles
from xkern.cpu.group_local.outer_schedule import OuterScheduler
from xkern.cpu.group_local.packing import Box
from xkern.cpu.group_local.scatter import scattered_tiles
from xkern.cpu.group_local.scatter_schedule import ScatterScheduler
from xkern.cpu.group_local.sum_schedule import SumScheduler
from xkern.cpu.group_local.tiling import Schedule
from xkern.cpu.runtime import launch
from xkern.plans.backend import Steps
from xkern.plans.group_local_operations import Plan

# Rough nanoseconds on one AVX2 core, which only decide how many threads pay.
_PER_WEIGHT, _PER_PRODUCT, _PER_ELEMENT, _PER_CYCLE = 0.1, 0.03, 0.2, 0.35


def _threads(plan: Plan) -> int:
    weights = plan.groups * plan.positions * plan.weights_per_position
    pixels = plan.groups * plan.in_channels * math.prod(axis.source for axis in plan.axes)
    return launch.threads_for(weights * (_PER_WEIGHT + plan.batch * _PER_PRODUCT) + pixels * plan.batch * _PER_ELEMENT)


def _image(view: View, channels_in_lanes: bool) -> Image:
    n, c, d, h, w = (stride * view.dtype.itemsize for stride in view.strides)
    return Image(n, c, d, Box(n, c, h, w) if channels_in_lanes else Box(c, n, h, w))


def _launch(kernel: launch.Kernel, schedule: Schedule, *arrays: Any) -> Steps:
    nanoseconds = schedule.cycles * _PER_CYCLE
    return [kernel.launch(schedule.tasks, nanoseconds, *arrays, *schedule.arguments, scratch=schedule.scratch)]


def _weighted(scheduler: SumScheduler, array: View, weight: View, bias: View | None, out: View) -> Steps:
    schedule = scheduler.schedule(bias is not None, _threads(scheduler.plan))
    images = _image(out, schedule.by_channel), _image(array, False), _image(bias or out, schedule.by_channel)
    return _launch(weighted_tiles(), schedule, out, array, weight, bias, images)


def forward(plan: Plan, src: View, weight: View, bias: View | None, out: View) -> Steps:
    return _weighted(
        SumScheduler(plan, out.dtype, False, choose_blocking(plan, out.dtype, False)), src, weight, bias, out
    )


def backward_data(plan: Plan, weight: View, grad_out: View, out: View) -> Steps:
    blocking = choose_blocking(plan, out.dtype, True)
    if blocking.block_for(blocking.sizes[0]).across != "channels":
        return _weighted(SumScheduler(plan, out.dtype, True, blocking), grad_out, weight, None, out)
    schedule = ScatterScheduler(plan, out.dtype, blocking).schedule(_threads(plan))
    return _launch(scattered_tiles(), schedule, out, grad_out, weight, (_image(out, True), _image(grad_out, True)))


def backward_weight(plan: Plan, src: View, grad_out: View, out: View) -> Steps:
    schedule = OuterScheduler(plan, out.dtype).schedule(_threads(plan))
    return _launch(outer_tiles(), schedule, out, src, grad_out, (_image(src, False), _image(grad_out, True)))
