"""Resampling on the CPU."""

from xkern.cpu.resample import recipes
from xkern.plans.backend import Preparers
from xkern.plans.resample_operations import Resize, ResizeMany

PREPARERS: Preparers = {Resize: recipes.resize, ResizeMany: recipes.resize_many}
