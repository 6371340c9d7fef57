"""Turns a photograph into a classifier's input, in one call that writes its slot of a batch.

python examples/preprocess_photograph.py [IMAGE ...]
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import xkern as xk

PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "astronaut.jpg"
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in levels
NORMALISE = [xk.post.normalize(MEAN, STD)]


def preprocess(photograph: Any, slot: Any, interpolation: str = "linear", device: str | None = None) -> None:
    """Resizes a uint8 HWC image with antialiasing, normalises it, and rounds it once into the CHW array `slot`."""
    xk.resample(
        photograph,
        slot.shape[1:],
        interpolation=interpolation,
        antialias=True,
        layout="HWC",
        out_layout="CHW",
        post_ops=NORMALISE,
        out=slot,
        device=device,
    )


def main() -> None:
    paths = sys.argv[1:] or [str(PHOTOGRAPH)]
    batch = np.empty((len(paths), 3, 224, 224), np.float16)
    for path, slot in zip(paths, batch, strict=True):
        image = Image.open(path).convert("RGB")
        preprocess(image, slot)
        levels = slot.transpose(1, 2, 0) * np.array(STD) + MEAN
        gap = abs(levels - image.resize((224, 224), Image.Resampling.BILINEAR)).max()
        print(f"{Path(path).name}: {slot.dtype} {slot.shape}, {gap:.2f} levels from Pillow")


if __name__ == "__main__":
    main()
