"""Geometric jobs: warps of a frame, of faces and of a volume, a thumbnail, and a batch of crops."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Peer, Run, Unavailable

FRAME, FACE, VOLUME, THUMBNAIL, CROP = (1080, 1920), (112, 112), (128, 128, 128), (256, 384), (224, 224)
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
_GRAIN = 16  # pixels


def _picture(size: tuple[int, ...], channels: int, dtype: str = "uint8", seed: int = 0) -> np.ndarray:
    """Smooth, so that contenders whose positions differ by a rounding still agree."""
    coarse = np.random.default_rng(seed).uniform(0, 255, (*[length // _GRAIN + 1 for length in size], channels))
    fine = xk.resample(coarse.astype("float32"), size, layout="DHWC"[-len(size) - 1 :], out_dtype=dtype)
    return fine[..., 0].copy() if channels == 1 else fine


def _similarity(degrees: float, zoom: float, centre: Any, size: tuple[int, int]) -> np.ndarray:
    """The matrix that turns a result of `size` about its middle, and puts that on `centre`."""
    cos, sin = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
    linear = np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([linear, centre - linear @ (np.array(size[::-1]) - 1) / 2])


def _square(matrix: np.ndarray) -> np.ndarray:
    return np.vstack([matrix, np.eye(matrix.shape[1])[len(matrix) :]])


def _grid(matrices: np.ndarray, source: tuple[int, ...], size: tuple[int, ...]) -> Any:
    """For torch's `grid_sample`. Making it is not timed."""
    pixels = np.concatenate([np.indices(size)[::-1], np.ones((1, *size))])
    mapped = np.einsum("kij,j...->k...i", np.stack([_square(each) for each in matrices]), pixels)
    return peers.tensor(((2 * mapped[..., :-1] / mapped[..., -1:] + 1) / source[::-1] - 1).astype("float32"))


def _opencv_warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, ...], interpolation: str = "linear") -> Run:
    cv2 = peers.opencv()
    flags = getattr(cv2, f"INTER_{interpolation.upper()}") | cv2.WARP_INVERSE_MAP
    return functools.partial(
        cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective, image, matrix, size[::-1], flags=flags
    )


def _kornia_warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, ...]) -> Run:
    """It takes the matrix from the source to the result, and does not blend toward the fill."""
    library = importlib.import_module("kornia_rs").imgproc
    if image.dtype != np.uint8 or image.ndim != 3:
        raise Unavailable("it takes only uint8 RGB arrays")
    inverse = np.linalg.inv(_square(matrix))[: len(matrix)].ravel().tolist()
    return functools.partial(
        library.warp_affine if len(matrix) == 2 else library.warp_perspective, image, inverse, size, "bilinear"
    )


def _frame(matrix: np.ndarray, channels: int, dtype: str, interpolation: str = "linear") -> Case:
    image = _picture(FRAME, channels, dtype)

    def torch() -> Peer:
        if dtype != "float32":
            raise Unavailable("it samples only floats")
        sample, grid = peers.torch().nn.functional.grid_sample, _grid(matrix[None], FRAME, FRAME)
        run = functools.partial(sample, peers.tensor(image)[None, None], grid, align_corners=False)
        return Peer(run, lambda result: result[0, 0])

    rivals: dict[str, Any] = {"OpenCV": lambda: _opencv_warp(image, matrix, FRAME, interpolation)}
    if interpolation == "linear":
        rivals |= {"torch": torch, "kornia-rs": lambda: Peer(_kornia_warp(image, matrix, FRAME), None)}
    run = functools.partial(xk.warp, image, matrix, interpolation=interpolation, layout="HWC"[: image.ndim])
    return Case(run, rivals, 2 * image.nbytes, tolerance=1 if dtype == "uint8" else 1e-3)


def _faces(normalised: bool) -> Case:
    rng, image = np.random.default_rng(1), _picture(FRAME, 3)
    poses = zip(
        rng.uniform(-25, 25, 40), rng.uniform(0.5, 1.2, 40), rng.uniform(200, (1720, 880), (40, 2)), strict=True
    )
    matrices = np.stack([_similarity(*pose, FACE) for pose in poses])

    def one_by_one(warp: Callable[..., Run]) -> Run:
        runs = [warp(image, matrix, FACE) for matrix in matrices]
        if not normalised:
            return lambda: [run() for run in runs]
        dnn = peers.opencv().dnn
        settings = dnn.Image2BlobParams(scalefactor=(1 / STD).tolist(), mean=MEAN.tolist())
        return lambda: dnn.blobFromImagesWithParams([run() for run in runs], settings)

    rivals = {
        "OpenCV": lambda: Peer(one_by_one(_opencv_warp), np.stack),
        "kornia-rs": lambda: Peer(one_by_one(_kornia_warp), None),
    }
    finish = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(MEAN, STD)]}
    run = functools.partial(xk.warp, image, matrices, FACE, layout="HWC", **(finish if normalised else {}))
    return Case(run, rivals, 2 * run().nbytes, tolerance=1e-2 if normalised else 1)


def _volume(interpolation: str) -> Case:
    volume, centre = _picture(VOLUME, 1, "float32"), (np.array(VOLUME) - 1) / 2
    about_z = _square(_similarity(20, 1, np.zeros(2), (1, 1)))
    linear = about_z @ np.roll(_square(_similarity(10, 1, np.zeros(2), (1, 1))), 1, (0, 1))
    matrix = np.column_stack([linear, centre - linear @ centre])

    def scipy() -> Run:
        transform, order = (
            importlib.import_module("scipy.ndimage").affine_transform,
            1 if interpolation == "linear" else 3,
        )
        return functools.partial(
            transform, volume, linear[::-1, ::-1], matrix[::-1, 3], order=order, mode="grid-constant"
        )

    def torch() -> Peer:
        sample, grid = peers.torch().nn.functional.grid_sample, _grid(matrix[None], VOLUME, VOLUME)
        run = functools.partial(sample, peers.tensor(volume)[None, None], grid, align_corners=False)
        return Peer(run, lambda result: result[0, 0])

    rivals = {"SciPy": scipy, "torch": torch} if interpolation == "linear" else {"SciPy": scipy}
    return Case(
        functools.partial(xk.warp, volume, matrix, interpolation=interpolation),
        rivals,
        2 * volume.nbytes,
        tolerance=1e-4,
    )


def _fast_image_resize(image: np.ndarray, size: tuple[int, int], filter: str, box: Any = None) -> Run:
    """The image is in its own form already."""
    library = importlib.import_module("cykooz_resizer")
    whole, resizer = library.ImageData(*image.shape[1::-1], library.PixelType.U8x3, image.tobytes()), library.Resizer()
    options = library.ResizeOptions(
        resize_alg=library.ResizeAlg.convolution(getattr(library.FilterType, filter)),
        crop_box=box and library.CropBox(*box[:2], box[2] - box[0], box[3] - box[1]),
        thread_pool=_rust_threads(xk.get_num_threads()),
    )

    def run() -> np.ndarray:
        result = library.ImageData(*size[::-1], library.PixelType.U8x3)
        resizer.resize(whole, result, options)
        return np.frombuffer(result.get_buffer(), np.uint8).reshape(*size, 3)

    return run


@functools.cache
def _rust_threads(count: int) -> Any:
    return importlib.import_module("cykooz_resizer").ResizerThreadPool(count)


def _thumbnail() -> Case:
    image = _picture((2000, 3000), 3)

    def pillow() -> Peer:
        library = importlib.import_module("PIL.Image")
        return Peer(functools.partial(library.fromarray(image).resize, THUMBNAIL[::-1], library.LANCZOS), np.asarray)

    def kornia() -> Peer:
        return Peer(
            functools.partial(importlib.import_module("kornia_rs").imgproc.resize, image, THUMBNAIL, "lanczos"), None
        )

    rivals = {
        "Pillow": pillow,
        "kornia-rs": kornia,
        "fast_image_resize": lambda: _fast_image_resize(image, THUMBNAIL, "lanczos3"),
    }
    run = functools.partial(xk.resample, image, THUMBNAIL, interpolation="lanczos", antialias=True, layout="HWC")
    return Case(run, rivals, image.nbytes, tolerance=1)


def _batch() -> Case:
    """Antialiased, as torchvision's transforms are. OpenCV cannot do that."""
    rng = np.random.default_rng(2)
    sizes = rng.integers(300, 700, (32, 2))
    images = [_picture(tuple(size), 3, seed=seed) for seed, size in enumerate(sizes.tolist())]
    extents = (sizes[:, ::-1] * rng.uniform(0.5, 1, (32, 2))).astype(int)
    corners = rng.integers(0, sizes[:, ::-1] - extents, endpoint=True)
    boxes = np.hstack([corners, corners + extents])
    crops = [image[top:bottom, left:right] for image, (left, top, right, bottom) in zip(images, boxes, strict=True)]

    def normalised(resizes: list[Run]) -> Run:
        dnn = peers.opencv().dnn
        settings = dnn.Image2BlobParams(scalefactor=(1 / STD).tolist(), mean=MEAN.tolist())
        return lambda: dnn.blobFromImagesWithParams([np.asarray(resize()) for resize in resizes], settings)

    def torch() -> Run:
        library, tensors = peers.torch(), [peers.tensor(crop).permute(2, 0, 1)[None] for crop in crops]
        resize = functools.partial(library.nn.functional.interpolate, size=CROP, mode="bilinear", antialias=True)
        mean, std = (peers.tensor(each)[:, None, None] for each in (MEAN, STD))
        return lambda: library.cat([resize(each) for each in tensors]).contiguous().float().sub_(mean).div_(std)

    def pillow() -> Run:
        library = importlib.import_module("PIL.Image")
        return normalised([functools.partial(library.fromarray(crop).resize, CROP, library.BILINEAR) for crop in crops])

    rivals = {
        "torch": torch,
        "Pillow": pillow,
        "fast_image_resize": lambda: normalised([_fast_image_resize(crop, CROP, "bilinear") for crop in crops]),
    }
    finish = {"out_layout": "NCHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(MEAN, STD)]}
    run = functools.partial(xk.resample_many, crops, CROP, antialias=True, layout="HWC", **finish)
    return Case(run, rivals, sum(crop.nbytes for crop in crops) + run().nbytes, tolerance=1e-2)


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    rotation = _similarity(30, 1, (np.array(FRAME[::-1]) - 1) / 2, FRAME)
    homography = np.array([[0.9, 0.12, 20], [-0.05, 1.0, 60], [-4e-5, 9e-5, 1]])
    yield "rotate 1080p, uint8 RGB", functools.partial(_frame, rotation, 3, "uint8")
    yield "rotate 1080p, uint8 RGB, cubic", functools.partial(_frame, rotation, 3, "uint8", "cubic")
    yield "rotate 1080p, uint8 grey", functools.partial(_frame, rotation, 1, "uint8")
    yield "rotate 1080p, float32 grey", functools.partial(_frame, rotation, 1, "float32")
    yield "homography 1080p, uint8 RGB", functools.partial(_frame, homography, 3, "uint8")
    yield "40 faces from a frame", functools.partial(_faces, False)
    yield "40 faces from a frame, normalised CHW", functools.partial(_faces, True)
    yield "rotate a volume of 128³, linear", functools.partial(_volume, "linear")
    yield "rotate a volume of 128³, spline", functools.partial(_volume, "spline")
    yield "Lanczos thumbnail of 6 megapixels", _thumbnail
    yield "32 photographs cropped into a normalised batch", _batch
