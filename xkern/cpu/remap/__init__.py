"""Remap on the CPU."""

from xkern.cpu.remap import gather, scatter
from xkern.plans.backend import Preparers
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

PREPARERS: Preparers = {Forward: gather.forward, DataGradient: scatter.backward_data, MapGradient: gather.backward_map}
