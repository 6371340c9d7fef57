"""Resampling on the CPU."""

from xkern.cpu.resample import schedule
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize

PREPARERS: Preparers = {Resize: schedule.resize}
