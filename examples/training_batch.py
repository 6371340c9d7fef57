"""Makes a training batch in one call: random crops and flips of photographs of any size, resized and normalised.

python examples/training_batch.py [IMAGE ...]
"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import xkern as xk

PHOTOGRAPH = Path(__file__).parents[1] / "tests" / "data" / "astronaut.jpg"
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, in levels


def random_box(rng: np.random.Generator, height: int, width: int) -> tuple[int, int, int, int]:
    """From 8% to all of the area, at an aspect of 3:4 to 4:3. Half of the boxes run from right to left, which flips."""
    area, aspect = rng.uniform(0.08, 1) * height * width, math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
    across, down = min(math.ceil(math.sqrt(area * aspect)), width), min(math.ceil(math.sqrt(area / aspect)), height)
    left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
    sides = (left, left + across) if rng.random() < 0.5 else (left + across, left)
    return sides[0], top, sides[1], top + down


def training_batch(images: Sequence[Any], boxes: Any, index: Any, size: int = 224, device: str | None = None) -> Any:
    """From uint8 HWC images to float16 NCHW. Result k is box k of image `index[k]`."""
    return xk.resample_many(
        images,
        size,
        boxes=boxes,
        index=index,
        antialias=True,
        layout="HWC",
        out_layout="NCHW",
        out_dtype="float16",
        post_ops=[xk.post.normalize(MEAN, STD)],
        device=device,
    )


def main() -> None:
    photographs = [Image.open(path).convert("RGB") for path in sys.argv[1:] or [PHOTOGRAPH]]
    images, rng = [np.asarray(each) for each in photographs], np.random.default_rng(0)
    index = np.arange(32) % len(images)
    boxes = [random_box(rng, *images[i].shape[:2]) for i in index]
    batch = training_batch(images, boxes, index)

    gap = 0.0
    for result, i, (left, top, right, bottom) in zip(batch, index, boxes, strict=True):
        box = min(left, right), top, max(left, right), bottom
        theirs = np.asarray(photographs[i].resize((224, 224), Image.Resampling.BILINEAR, box))
        theirs = theirs if left < right else theirs[:, ::-1]
        gap = max(gap, abs(result.transpose(1, 2, 0) * np.array(STD) + MEAN - theirs).max())
    print(f"{batch.dtype} {batch.shape}, at most {gap:.2f} levels from Pillow")


if __name__ == "__main__":
    main()
