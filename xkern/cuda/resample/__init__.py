"""Resampling on CUDA."""

from xkern.cuda.resample import launches
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize, ResizeMany
from xkern.plans.resample_tables import one_by_one

PREPARERS: Preparers = {Resize: launches.resize, ResizeMany: one_by_one}
