"""Remap and warp on the CPU. Each pass has a driver, and all share the first stage, `taps`."""

from xkern.cpu.remap import forward_driver, scatter_driver, slopes_driver
from xkern.plans.backend import Preparers
from xkern.plans.remap_operations import DataGradient, Forward, MapGradient

PREPARERS: Preparers = {
    Forward: forward_driver.forward,
    DataGradient: scatter_driver.backward_data,
    MapGradient: slopes_driver.backward_positions,
}
