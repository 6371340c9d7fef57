"""Pillow's resizing of bytes on the CPU."""

from xkern.cpu.pillow import driver
from xkern.plans.backend import Preparers
from xkern.plans.pillow_operations import ResizePixels

PREPARERS: Preparers = {ResizePixels: driver.resize}
