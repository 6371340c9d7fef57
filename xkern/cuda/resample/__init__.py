"""Resampling on CUDA."""

from xkern.cuda.resample import launches
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize, ResizeMany

PREPARERS: Preparers = {Resize: launches.resize, ResizeMany: launches.resize_many}
