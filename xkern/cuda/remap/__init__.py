"""Remap and warp on CUDA."""

from xkern.cuda.remap import gather, sample, slopes
from xkern.plans.backend import Preparers
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

PREPARERS: Preparers = {Forward: sample.forward, DataGradient: gather.backward_data, MapGradient: slopes.backward_map}
