"""Remap and warp on the CPU."""

from xkern.cpu.remap import driver, positions_gradient, scatter
from xkern.plans.backend import Preparers
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

PREPARERS: Preparers = {
    Forward: driver.forward,
    DataGradient: scatter.backward_data,
    MapGradient: positions_gradient.backward_positions,
}
