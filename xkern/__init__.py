"""Tensor kernels and their gradients, with the same bits on CPU and GPU."""

from xkern import binary, math, post, vision
from xkern.acceleration import accelerate
from xkern.core.errors import DeviceError
from xkern.core.threads import get_num_threads, set_num_threads
from xkern.ops.devices import devices, to_device
from xkern.ops.elemwise import elemwise
from xkern.ops.filters import (
    box_filter,
    box_filter_backward,
    correlate,
    correlate_backward,
    gaussian,
    gaussian_backward,
)
from xkern.ops.fuse import fuse
from xkern.ops.group_local import (
    group_local,
    group_local_backward_data,
    group_local_backward_weight,
    group_local_weight_shape,
)
from xkern.ops.lrn import lrn, lrn_backward
from xkern.ops.remap import remap, remap_backward_data, remap_backward_map
from xkern.ops.reorder import reorder
from xkern.ops.resample import resample, resample_backward
from xkern.ops.resample_many import resample_many
from xkern.ops.spline import spline_coefficients
from xkern.ops.warp import warp, warp_backward_data, warp_backward_matrix

__version__ = "0.1.0"

__all__ = [
    "DeviceError",
    "accelerate",
    "binary",
    "box_filter",
    "box_filter_backward",
    "correlate",
    "correlate_backward",
    "devices",
    "elemwise",
    "fuse",
    "gaussian",
    "gaussian_backward",
    "get_num_threads",
    "group_local",
    "group_local_backward_data",
    "group_local_backward_weight",
    "group_local_weight_shape",
    "lrn",
    "lrn_backward",
    "math",
    "post",
    "remap",
    "remap_backward_data",
    "remap_backward_map",
    "reorder",
    "resample",
    "resample_backward",
    "resample_many",
    "set_num_threads",
    "spline_coefficients",
    "to_device",
    "vision",
    "warp",
    "warp_backward_data",
    "warp_backward_matrix",
]
