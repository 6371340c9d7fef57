"""Times whole programs of other libraries with and without `xkern.accelerate`."""

import argparse
import io
import json
import os
import re
import statistics
from collections.abc import Callable
from pathlib import Path

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.__main__ import setting
from benchmarks.case import Run
from benchmarks.clocks import CpuClock
from examples.demo import PHOTOGRAPH

PROGRAMS: dict[str, Callable[[], Run]] = {}


def _program(label: str) -> Callable[[Callable[[], Run]], object]:
    return lambda build: PROGRAMS.setdefault(label, build)


def _photograph(width: int, height: int) -> np.ndarray:
    from PIL import Image

    return np.array(Image.open(PHOTOGRAPH).convert("RGB").resize((width, height)))


@_program("scikit-image: `rescale` of a 1600 × 1200 photograph by 0.4")
def _rescale() -> Run:
    from skimage import transform

    photograph = _photograph(1600, 1200)
    return lambda: transform.rescale(photograph, 0.4, channel_axis=-1)


@_program("scikit-image: `pyramid_gaussian` of it")
def _pyramid() -> Run:
    from skimage import transform

    photograph = _photograph(1600, 1200)
    return lambda: list(transform.pyramid_gaussian(photograph, channel_axis=-1))


@_program("scikit-image: `rotate` of it, which has loops of its own")
def _rotate() -> Run:
    from skimage import transform

    photograph = _photograph(1600, 1200)
    return lambda: transform.rotate(photograph, 20)


@_program("nibabel: `resample_to_output` of an oblique 128 × 128 × 60 scan")
def _resample_to_output() -> Run:
    import nibabel
    import nibabel.processing

    voxels = np.asfortranarray(np.random.default_rng(0).random((128, 128, 60), np.float32))  # as files hold them
    axes = nibabel.eulerangles.euler2mat(0.1, 0.05, 0.2) * [0.9, 0.9, 2]
    scan = nibabel.Nifti1Image(voxels, nibabel.affines.from_matvec(axes))
    return lambda: nibabel.processing.resample_to_output(scan, 1)


@_program("albumentations: crop, affine, perspective, blur and normalise, 20 times to 512 × 512")
def _augment() -> Run:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # its import would ask the network for a newer release
    import albumentations as A

    peers.opencv()
    steps = A.RandomResizedCrop((512, 512)), A.Affine(rotate=(-20, 20), p=1), A.Perspective(), A.GaussianBlur()
    pipeline, photograph = A.Compose([*steps, A.Normalize()]), _photograph(1600, 1200)

    def run() -> object:
        pipeline.set_random_seed(0)
        return [pipeline(image=photograph) for _ in range(20)]

    return run


def _thumbnailer(shrink: Callable[..., object]) -> Run:
    from PIL import Image

    Image.fromarray(_photograph(3000, 2000)).save(file := io.BytesIO(), "JPEG", quality=90)
    return lambda: shrink(Image.open(io.BytesIO(file.getvalue()))).save(io.BytesIO(), "JPEG")


@_program("Pillow: a 3000 × 2000 JPEG file to a `thumbnail` of 400, saved")
def _thumbnail() -> Run:
    return _thumbnailer(lambda image: image.thumbnail((400, 400)) or image)


@_program("Pillow: the same by `ImageOps.fit` with Lanczos")
def _fit() -> Run:
    from PIL import Image, ImageOps

    return _thumbnailer(lambda image: ImageOps.fit(image, (400, 400), Image.Resampling.LANCZOS))


def _segmentation_head(trains: bool) -> Run:
    """SegFormer's: four scales are projected, enlarged and fused, and the classes are enlarged to the image."""
    torch = peers.torch()
    nn, F = torch.nn, torch.nn.functional
    features = [torch.rand(2, 32 << level, 64 >> level, 64 >> level) for level in range(4)]
    projections = nn.ModuleList(nn.Conv2d(x.shape[1], 64, 1) for x in features)
    classifier = nn.Sequential(nn.Conv2d(256, 64, 1), nn.ReLU(), nn.Conv2d(64, 21, 1))
    labels = torch.randint(21, (2, 256, 256))

    def scores() -> object:
        scales = [F.interpolate(each(x), 64, mode="bilinear") for each, x in zip(projections, features, strict=True)]
        return F.interpolate(classifier(torch.cat(scales, 1)), 256, mode="bilinear")

    return (lambda: F.cross_entropy(scores(), labels).backward()) if trains else torch.inference_mode()(scores)


_program("torch: a segmentation head, on two images of 256 × 256")(lambda: _segmentation_head(False))
_program("torch: its training step")(lambda: _segmentation_head(True))


@_program("OpenCV: 1,000 resizings of 16 × 16")
def _tiny_opencv() -> Run:
    cv2, image = peers.opencv(), _photograph(16, 16)
    return lambda: [cv2.resize(image, (8, 8)) for _ in range(1000)]


@_program("torch: 1,000 resizings of 4 × 4")
def _tiny_torch() -> Run:
    torch = peers.torch()
    x = torch.rand(1, 3, 4, 4)
    return lambda: [torch.nn.functional.interpolate(x, 8, mode="bilinear") for _ in range(1000)]


def _measured(run: Run, rounds: int) -> tuple[float, float, int]:
    """Returns the seconds before and after, and the number of calls that are taken."""
    clock, before, after = CpuClock(0.1), [], []
    with xk.accelerate() as report:
        run()
    for _ in range(rounds):
        before.append(clock.seconds([run]))
        with xk.accelerate():
            after.append(clock.seconds([run]))
    return statistics.median(before), statistics.median(after), report.taken


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.programs", description=__doc__)
    parser.add_argument("-k", dest="pattern", default="", help="only programs whose label matches this expression")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    arguments, results = parser.parse_args(), {}
    for label, build in PROGRAMS.items():
        if re.search(arguments.pattern, label):
            old, new, taken = results[label] = _measured(build(), arguments.rounds)
            print(f"{old * 1e3:8.1f} ms to {new * 1e3:7.1f} {old / new:6.1f}x {taken:4} taken  {label}", flush=True)
    if arguments.save:
        arguments.save.write_text(json.dumps({**setting("cpu"), "programs": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
