"""A new shape in every call, as in a data loader. There are more shapes than any cache of xkern's holds."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case
from benchmarks.cases.jobs import Rival, as_tensors, case_of
from xkern.compat import cv2 as our_cv2

SHAPES = 4000
SIDE = 224


def _crops(image: np.ndarray, least: int, most: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    sizes = rng.integers(least, most, (SHAPES, 2))
    corners = rng.integers(0, np.array(image.shape[:2]) - sizes)
    return [image[y : y + h, x : x + w] for (y, x), (h, w) in zip(corners.tolist(), sizes.tolist(), strict=True)]


def _sizes(least: int, most: int) -> list[tuple[int, ...]]:
    return list(map(tuple, np.random.default_rng(1).integers(least, most, (SHAPES, 2)).tolist()))


def _photograph(*channels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (720, 1080, *channels), np.uint8)


def _prefixes(shapes: list[tuple[int, ...]], seed: int = 0) -> list[np.ndarray]:
    """Dense float32 arrays, which share their memory."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    memory = np.random.default_rng(seed).standard_normal(max(sizes), np.float32)
    return [memory[:size].reshape(shape) for size, shape in zip(sizes, shapes, strict=True)]


def _torch_on_crops(**options: Any) -> Rival:
    return Rival(
        functools.partial(peers.torch().nn.functional.interpolate, size=(SIDE, SIDE), mode="bilinear", **options),
        lambda crop: (peers.tensor(crop).permute(2, 0, 1)[None],),
        lambda result: result[0].permute(1, 2, 0),
    )


def _opencv_on_crops(flag: str) -> Rival:
    cv2 = peers.opencv()
    resize, interpolation = cv2.resize, getattr(cv2, flag)
    return Rival(lambda crop: resize(crop, (SIDE, SIDE), interpolation=interpolation))


def _kornia() -> Rival:
    resize = importlib.import_module("kornia_rs").imgproc.resize
    return Rival(lambda crop: resize(np.ascontiguousarray(crop), (SIDE, SIDE), "bilinear", False), back=None)


def _pillow() -> Rival:
    """It is given the photograph as an image already, and a box."""
    pillow = importlib.import_module("PIL.Image")
    whole = pillow.fromarray(_photograph(3))
    return Rival(lambda box: whole.resize((SIDE, SIDE), pillow.BILINEAR, box), _box, None)


def _fast_image_resize() -> Rival:
    library, photograph = importlib.import_module("cykooz_resizer"), _photograph(3)
    whole = library.ImageData(*photograph.shape[1::-1], library.PixelType.U8x3, photograph.tobytes())
    resizer, bilinear = library.Resizer(), library.ResizeAlg.convolution(library.FilterType.bilinear)
    pool = library.ResizerThreadPool(xk.get_num_threads())

    def resize(box: tuple[int, ...]) -> Any:
        crop = library.CropBox(*box[:2], box[2] - box[0], box[3] - box[1])
        result = library.ImageData(SIDE, SIDE, library.PixelType.U8x3)
        resizer.resize(whole, result, library.ResizeOptions(resize_alg=bilinear, crop_box=crop, thread_pool=pool))
        return result

    return Rival(resize, _box, None)


def _box(crop: np.ndarray) -> tuple[tuple[int, ...]]:
    top, left = divmod((crop.ctypes.data - crop.base.ctypes.data) // 3, crop.base.shape[1])
    return ((left, top, left + crop.shape[1], top + crop.shape[0]),)


def _crop_case(ours: Callable[..., Any], least: int, rivals: dict[str, Callable[[], Rival]]) -> Case:
    return case_of(ours, [(crop,) for crop in _crops(_photograph(3), least, 600)], rivals, tolerance=1)


def _linear(ours: Callable[..., Any]) -> Case:
    rivals = {"OpenCV": lambda: _opencv_on_crops("INTER_LINEAR"), "torch": _torch_on_crops, "kornia-rs": _kornia}
    return _crop_case(ours, 100, rivals)


def _area() -> Case:
    rivals = {"OpenCV": lambda: _opencv_on_crops("INTER_AREA")}
    return _crop_case(lambda crop: xk.resample(crop, (SIDE, SIDE), interpolation="area", layout="HWC"), SIDE, rivals)


def _antialiased() -> Case:
    rivals = {
        "torch": lambda: _torch_on_crops(antialias=True),
        "Pillow": _pillow,
        "fast_image_resize": _fast_image_resize,
    }
    return _crop_case(lambda crop: xk.resample(crop, (SIDE, SIDE), antialias=True, layout="HWC"), 100, rivals)


def _mask() -> Case:
    def opencv() -> Rival:
        cv2 = peers.opencv()
        return Rival(lambda mask, size: cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST))

    jobs = list(zip(_crops(_photograph(), 100, 600), _sizes(100, 600), strict=True))
    return case_of(
        lambda x, size: our_cv2.resize(x, size, interpolation=our_cv2.INTER_NEAREST), jobs, {"OpenCV": opencv}, 0
    )


def _features() -> Case:
    functional, xt = peers.torch().nn.functional, importlib.import_module("xkern.torch")
    maps = _prefixes([(1, 8, *size) for size in _sizes(16, 120)[::-1]])
    jobs = [(peers.tensor(x), size) for x, size in zip(maps, _sizes(32, 240), strict=True)]
    theirs = functools.partial(functional.interpolate, mode="bilinear")
    return case_of(functools.partial(xt.interpolate, mode="bilinear"), jobs, {"torch": lambda: Rival(theirs)}, 1e-4)


def _patches() -> Case:
    def opencv() -> Rival:
        cv2 = peers.opencv()
        return Rival(lambda x, where: cv2.remap(x, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))

    rows, columns = np.mgrid[:300, :300].astype(np.float32)
    turned = np.stack([60 + 0.9 * columns + 0.3 * rows, 100 + 0.9 * rows - 0.3 * columns], axis=-1)
    jobs = [(x, turned[:h, :w]) for x, (h, w) in zip(_crops(_photograph(3), 300, 600), _sizes(32, 300), strict=True)]
    return case_of(lambda x, where: xk.remap(x, where, border="replicate", layout="HWC"), jobs, {"OpenCV": opencv}, 1)


def _rows() -> Case:
    shapes = [(rows, 2 * length) for rows, length in _sizes(16, 400)]
    jobs = list(zip(_prefixes(shapes), _prefixes([shape[1:] for shape in shapes], 1), strict=True))
    rivals = {"NumPy": lambda: Rival(np.add), "torch": lambda: Rival(peers.torch().add, as_tensors)}
    return case_of(xk.binary.add, jobs, rivals)


def _lrn() -> Case:
    def torch() -> Rival:
        return Rival(functools.partial(peers.torch().nn.functional.local_response_norm, size=5, alpha=0.1), as_tensors)

    jobs = [(x,) for x in _prefixes([(1, 16, *size) for size in _sizes(8, 100)])]
    return case_of(lambda x: xk.lrn(x, alpha=0.1), jobs, {"torch": torch})


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    yield (
        "resample: uint8 RGB crop to 224²",
        lambda: _linear(lambda crop: xk.resample(crop, (SIDE, SIDE), layout="HWC")),
    )
    yield (
        "resample: uint8 RGB crop to 224², compat.cv2",
        lambda: _linear(lambda crop: our_cv2.resize(crop, (SIDE, SIDE))),
    )
    yield "resample: uint8 RGB crop to 224², area", _area
    yield "resample: uint8 RGB crop to 224², antialiased", _antialiased
    yield "resample: a mask, both sizes random, nearest, compat.cv2", _mask
    yield "resample: 8 feature maps, xt.interpolate", _features
    yield "remap: a uint8 RGB patch", _patches
    yield "elemwise: rows of a changing length plus a bias", _rows
    yield "lrn: 16 feature maps", _lrn
