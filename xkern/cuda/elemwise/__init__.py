"""Elementwise formulas, copies, fills and sums on CUDA."""

from xkern.cuda.elemwise import launches, sums
from xkern.plans.backend import Preparers
from xkern.plans.operations import Elementwise, Sum

PREPARERS: Preparers = {Elementwise: launches.elementwise, Sum: sums.sum_up}
