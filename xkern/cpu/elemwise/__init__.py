"""Elementwise formulas, copies, fills and sums on the CPU."""

from xkern.cpu.elemwise import driver, sum_driver
from xkern.plans.backend import Preparers
from xkern.plans.operations import Elementwise, Sum

PREPARERS: Preparers = {Elementwise: driver.elementwise, Sum: sum_driver.sum_up}
