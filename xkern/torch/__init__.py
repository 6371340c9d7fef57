"""xkern's operators for torch's autograd and compiler, with drop-ins for torch's own functions and some modules."""

from xkern.torch import replay as _replay
from xkern.torch.attention_op import ms_deform_attn
from xkern.torch.drop_ins import grid_sample, interpolate, local_response_norm
from xkern.torch.elemwise_op import elemwise
from xkern.torch.filter_ops import box_filter, correlate, gaussian
from xkern.torch.fuse_op import fuse
from xkern.torch.group_local_op import group_local
from xkern.torch.lrn_op import lrn
from xkern.torch.modules import LocallyConnected1d, LocallyConnected2d, LocallyConnected3d, LocalResponseNorm
from xkern.torch.remap_op import remap, splat
from xkern.torch.resample_op import resample
from xkern.torch.roi_align_op import roi_align
from xkern.torch.warp_op import warp

_replay.enable()

__all__ = [
    "LocalResponseNorm",
    "LocallyConnected1d",
    "LocallyConnected2d",
    "LocallyConnected3d",
    "box_filter",
    "correlate",
    "elemwise",
    "fuse",
    "gaussian",
    "grid_sample",
    "group_local",
    "interpolate",
    "local_response_norm",
    "lrn",
    "ms_deform_attn",
    "remap",
    "resample",
    "roi_align",
    "splat",
    "warp",
]
