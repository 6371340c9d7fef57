"""Pillow's resizing of bytes on CUDA."""

from xkern.cuda.pillow import launches
from xkern.plans.backend import Preparers
from xkern.plans.pillow_operations import ResizePixels

PREPARERS: Preparers = {ResizePixels: launches.resize}
