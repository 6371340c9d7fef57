"""Elementwise formulas, copies and fills on the CPU."""

from xkern.cpu.elemwise import loop
from xkern.plans.backend import Preparers
from xkern.plans.operations import Elementwise

PREPARERS: Preparers = {Elementwise: loop.elementwise}
