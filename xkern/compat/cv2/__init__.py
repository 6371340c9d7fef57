"""OpenCV's `resize`, `remap`, warps and blurs, on any kind of array: `from xkern.compat import cv2`."""

from xkern.compat.cv2._constants import *  # noqa: F403
from xkern.compat.cv2._filters import GaussianBlur as GaussianBlur
from xkern.compat.cv2._filters import blur as blur
from xkern.compat.cv2._filters import boxFilter as boxFilter
from xkern.compat.cv2._filters import sepFilter2D as sepFilter2D
from xkern.compat.cv2._matrices import getRotationMatrix2D as getRotationMatrix2D
from xkern.compat.cv2._remap import remap as remap
from xkern.compat.cv2._resize import resize as resize
from xkern.compat.cv2._warp import warpAffine as warpAffine
from xkern.compat.cv2._warp import warpPerspective as warpPerspective
