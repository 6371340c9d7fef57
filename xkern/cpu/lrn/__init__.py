"""Local response normalization on the CPU."""

from xkern.cpu.lrn import loops
from xkern.plans.backend import Preparers
from xkern.plans.lrn_operations import AddTaps, ApplyStep, Normalise

PREPARERS: Preparers = {Normalise: loops.normalise, AddTaps: loops.add_taps, ApplyStep: loops.apply_step}
