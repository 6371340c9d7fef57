"""Elementwise formulas, copies and fills on CUDA."""

from xkern.cuda.elemwise import launches
from xkern.plans.backend import Preparers
from xkern.plans.operations import Elementwise

PREPARERS: Preparers = {Elementwise: launches.elementwise}
