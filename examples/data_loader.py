"""A torch DataLoader of random crops, resized and normalised by xkern or by OpenCV, and the time that each takes."""

import time
from collections.abc import Callable

import cv2
import numpy as np
import torch

import xkern as xk

SIDE = 224
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
NORMALISE = (xk.post.normalize(MEAN.tolist(), STD.tolist()),)


def with_xkern(crop: np.ndarray) -> np.ndarray:
    return xk.resample(crop, (SIDE, SIDE), layout="HWC", out_layout="CHW", out_dtype="float32", post_ops=NORMALISE)


def with_opencv(crop: np.ndarray) -> np.ndarray:
    planes = cv2.resize(crop, (SIDE, SIDE)).transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= MEAN[:, None, None]
    planes *= 1 / STD[:, None, None]
    return planes


class RandomCrops(torch.utils.data.Dataset):
    """Nearly every crop has a shape of its own."""

    def __init__(self, prepare: Callable[[np.ndarray], np.ndarray], count: int) -> None:
        rng = np.random.default_rng(0)
        self.prepare, self.photograph = prepare, rng.integers(0, 256, (720, 1080, 3), np.uint8)
        sizes = rng.integers(100, 600, (count, 2))
        self.boxes = np.hstack([rng.integers(0, (720, 1080) - sizes), sizes]).tolist()

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, index: int) -> torch.Tensor:
        top, left, height, width = self.boxes[index]
        return torch.from_numpy(self.prepare(self.photograph[top : top + height, left : left + width]))


def one_thread(worker: int) -> None:
    """The workers fill the cores already."""
    xk.set_num_threads(1)


def microseconds_alone(prepare: Callable[[np.ndarray], np.ndarray], count: int = 2048) -> float:
    """For one image, without the loader's stacking and copying between processes."""
    crops, start = RandomCrops(prepare, count), time.perf_counter()
    for index in range(count):
        crops[index]
    return (time.perf_counter() - start) / count * 1e6


def images_per_second(prepare: Callable[[np.ndarray], np.ndarray], workers: int, count: int = 2048) -> float:
    cv2.setNumThreads(1 if workers else -1)  # not in a forked worker, where it waits for its parent's threads
    loader = torch.utils.data.DataLoader(
        RandomCrops(prepare, count), 16, num_workers=workers, worker_init_fn=one_thread
    )
    start = time.perf_counter()
    return sum(len(batch) for batch in loader) / (time.perf_counter() - start)


if __name__ == "__main__":
    images_per_second(with_xkern, 0, 256)  # compiles, the first time
    times = (f"{each.__name__[5:]} {microseconds_alone(each):.0f}" for each in (with_xkern, with_opencv))
    print("µs to prepare an image:", ", ".join(times))
    for workers in (0, 2):
        rates = (f"{each.__name__[5:]} {images_per_second(each, workers):,.0f}" for each in (with_xkern, with_opencv))
        print(f"images a second with {workers} workers:", ", ".join(rates))
