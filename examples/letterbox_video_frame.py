"""Turns a video decoder's NV12 frame into a detector's letterboxed tensor, and times OpenCV's way beside it.

The planes are shrunk first, so colours are converted only for the pixels that are kept.
"""

import timeit
from pathlib import Path

import cv2
import numpy as np

import xkern as xk

PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "astronaut.jpg"
HEIGHT, WIDTH, SIDE, GREY = 1080, 1920, 640, 114


@xk.fuse
def to_rgb(y, u, v):
    """BT.601 with limited range, as OpenCV takes NV12, to colours from 0 to 1."""
    luma, blue, red = (y - 16) * (1 / 219), (u - 128) * (1 / 224), (v - 128) * (1 / 224)
    colours = luma + 1.402 * red, luma - 0.344136 * blue - 0.714136 * red, luma + 1.772 * blue
    return tuple(np.clip(each, 0, 1) for each in colours)


def letterbox(frame: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    """Writes the picture into the middle of `tensor`, whose margins stay as they are from frame to frame."""
    height, width, top, left = xk.vision.placement((HEIGHT, WIDTH), SIDE, fit="pad")
    luma, chroma = frame[:HEIGHT], frame[HEIGHT:].reshape(HEIGHT // 2, WIDTH // 2, 2)
    y = xk.resample(luma, (height, width), out_dtype="float32")
    u, v = xk.resample(chroma, (height, width), layout="HWC", out_layout="CHW", out_dtype="float32")
    to_rgb(y, u, v, out=tuple(tensor[:, top : top + height, left : left + width]))
    return tensor


def in_opencv(frame: np.ndarray, tensor: np.ndarray) -> np.ndarray:
    height, width, top, left = xk.vision.placement((HEIGHT, WIDTH), SIDE, fit="pad")
    small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (width, height))
    for plane, colour in zip(tensor[:, top : top + height, left : left + width], cv2.split(small), strict=True):
        np.multiply(colour, np.float32(1 / 255), out=plane)
    return tensor


def main() -> None:
    planar = cv2.cvtColor(cv2.resize(cv2.imread(str(PHOTOGRAPH)), (WIDTH, HEIGHT)), cv2.COLOR_BGR2YUV_I420)
    frame = np.concatenate([planar[:HEIGHT], planar[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)])
    ours, theirs = np.full((2, 3, SIDE, SIDE), GREY / 255, np.float32)
    gaps = 255 * np.abs(letterbox(frame, ours) - in_opencv(frame, theirs))
    print(f"The two differ by {gaps.mean():.2f} levels on average, since OpenCV repeats chroma and rounds twice.")
    for name, convert in ("xkern", letterbox), ("OpenCV", in_opencv):
        seconds = min(timeit.repeat(lambda convert=convert: convert(frame, ours), number=20, repeat=10)) / 20
        print(f"{name}: {seconds * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
