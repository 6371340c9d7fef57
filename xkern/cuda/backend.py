"""CUDA's `Backend`."""

from xkern.cuda import elemwise, group_local, lrn, pillow, remap, resample
from xkern.plans.backend import dispatcher

prepare = dispatcher(
    elemwise.PREPARERS | remap.PREPARERS | resample.PREPARERS | pillow.PREPARERS | lrn.PREPARERS | group_local.PREPARERS
)
