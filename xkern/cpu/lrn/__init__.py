"""Local response normalization on the CPU."""

from xkern.cpu.lrn import driver, passes
from xkern.plans.backend import Preparers
from xkern.plans.lrn_operations import AddTaps, ApplyStep, Normalise

PREPARERS: Preparers = {Normalise: driver.normalise, AddTaps: passes.add_taps, ApplyStep: passes.apply_step}
