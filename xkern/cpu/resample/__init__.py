"""Resampling on the CPU."""

from xkern.cpu.resample import schedule
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize, ResizeMany
from xkern.plans.resample_tables import one_by_one

PREPARERS: Preparers = {Resize: schedule.resize, ResizeMany: one_by_one}
