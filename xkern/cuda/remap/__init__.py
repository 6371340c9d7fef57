"""Remap on CUDA."""

from xkern.cuda.remap import gather, sample
from xkern.plans.backend import Preparers
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

PREPARERS: Preparers = {Forward: sample.forward, DataGradient: gather.backward_data, MapGradient: sample.backward_map}
