"""Resampling on the CPU."""

from xkern.cpu.resample import operators
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize, ResizeMany

PREPARERS: Preparers = {Resize: operators.resize, ResizeMany: operators.resize_many}
