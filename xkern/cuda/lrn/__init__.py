"""Local response normalization on CUDA."""

from xkern.cuda.lrn import launches
from xkern.plans.backend import Preparers
from xkern.plans.lrn_operations import AddTaps, ApplyStep, Normalise

PREPARERS: Preparers = {Normalise: launches.normalise, AddTaps: launches.add_taps, ApplyStep: launches.apply_step}
