"""A video frame resized in the commonest ways. Every contender allocates its result."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.case import Case, Peer, Run, Unavailable
from benchmarks.cases.resample import MEAN, STD

HEIGHT, WIDTH = 1080, 1920
FRAMES = {
    "grey": (1, "uint8"),
    "RGB": (3, "uint8"),
    "RGBA": (4, "uint8"),
    "uint16 grey": (1, "uint16"),
    "float32 RGB": (3, "float32"),
}


class Job(NamedTuple):
    size: tuple[int, int]
    interpolation: str = "linear"
    antialias: bool = False
    frames: tuple[str, ...] = tuple(FRAMES)


JOBS = {
    "halved by area": Job((540, 960), "area"),
    "quartered by area": Job((270, 480), "area", frames=("grey", "RGB", "float32 RGB")),
    "doubled": Job((2160, 3840), frames=("grey", "RGB")),
    "to 256²": Job((256, 256), frames=("grey", "RGB", "float32 RGB")),
    "to 640 wide": Job((360, 640), frames=("RGB", "RGBA", "uint16 grey")),
    "to 640 wide, antialiased": Job((360, 640), antialias=True, frames=("grey", "RGB")),
    "to a thumbnail, antialiased cubic": Job((144, 256), "cubic", True, ("RGB", "RGBA")),
}


def _frame(name: str) -> np.ndarray:
    """Away from the ends of its range, since some peers clip between their two passes."""
    channels, dtype = FRAMES[name]
    levels = np.random.default_rng(0).integers(64, 192, (HEIGHT, WIDTH, channels), np.uint8)
    return levels.astype(dtype) * np.dtype(dtype).type(257 if dtype == "uint16" else 1)


def _opencv(x: np.ndarray, job: Job) -> Peer:
    if job.antialias:
        raise Unavailable("it does not antialias")
    cv2 = peers.opencv()
    flag = cv2.INTER_AREA if job.interpolation == "area" else cv2.INTER_LINEAR
    return Peer(functools.partial(cv2.resize, x, job.size[::-1], interpolation=flag), np.atleast_3d)


def _torch(x: np.ndarray, job: Job) -> Peer:
    if x.dtype == "uint16" or (job.interpolation == "area" and x.dtype == "uint8"):
        raise Unavailable("it has no such kernel")
    mode = "area" if job.interpolation == "area" else "bi" + job.interpolation
    tensor, interpolate = peers.tensor(x[None]).permute(0, 3, 1, 2), peers.torch().nn.functional.interpolate
    run = functools.partial(interpolate, tensor, job.size, mode=mode, antialias=job.antialias)
    return Peer(run, lambda result: result[0].permute(1, 2, 0))


def _kornia(x: np.ndarray, job: Job) -> Peer:
    is_halved = job.size == (HEIGHT // 2, WIDTH // 2)  # where linear is area
    is_alike = job.antialias == (job.interpolation == "cubic") and (job.interpolation != "area" or is_halved)
    if x.dtype != "uint8" or x.shape[2] != 3 or not is_alike:
        raise Unavailable("it has no such kernel")
    resize = importlib.import_module("kornia_rs").imgproc.resize
    return Peer(functools.partial(resize, x, job.size, "bicubic" if job.antialias else "bilinear", job.antialias), None)


def _fast_image_resize(x: np.ndarray, job: Job) -> Peer:
    if job.interpolation == "linear" and not job.antialias and job.size[0] < HEIGHT:
        raise Unavailable("it always antialiases")
    library, channels = importlib.import_module("cykooz_resizer"), x.shape[2]
    kind = getattr(library.PixelType, f"{x.dtype.kind.upper()}{8 * x.itemsize}" + f"x{channels}" * (channels > 1))
    name = {"area": "box", "linear": "bilinear", "cubic": "catmull_rom"}[job.interpolation]
    options = library.ResizeOptions(
        resize_alg=library.ResizeAlg.convolution(getattr(library.FilterType, name)),
        use_alpha=False,
        thread_pool=library.ResizerThreadPool(xk.get_num_threads()),
    )
    image, resizer = library.ImageData(WIDTH, HEIGHT, kind, x.tobytes()), library.Resizer()

    def run() -> Any:
        result = library.ImageData(*job.size[::-1], kind)
        resizer.resize(image, result, options)
        return result

    return Peer(run, lambda result: np.frombuffer(result.get_buffer(), x.dtype).reshape(*job.size, channels))


def _resized(frame: str, job: Job) -> Case:
    x = _frame(frame)
    options = {"interpolation": job.interpolation, "antialias": job.antialias, "layout": "HWC"}
    ours = functools.partial(xk.resample, x, job.size, **options)
    rivals = {"OpenCV": _opencv, "torch": _torch, "kornia-rs": _kornia, "fast_image_resize": _fast_image_resize}
    read = min(1, 2 * job.size[0] / HEIGHT) if job.interpolation == "linear" and not job.antialias else 1
    if HEIGHT / job.size[0] % 2 == 1 and read < 1:  # each output lies on a sample
        read /= 2
    setups: dict[str, Any] = {name: functools.partial(setup, x, job) for name, setup in rivals.items()}
    return Case(ours, setups, int(read * x.nbytes) + ours().nbytes, tolerance=1e-5 if x.dtype.kind == "f" else 1)


def _normalised(size: tuple[int, int]) -> Case:
    x, scale = _frame("RGB"), 1 / STD
    options = {"layout": "HWC", "out_layout": "CHW", "out_dtype": "float32", "post_ops": [xk.post.normalize(MEAN, STD)]}
    ours = functools.partial(xk.resample, x, size, **options)

    def opencv() -> Run:
        cv2 = peers.opencv()
        blob = cv2.dnn.Image2BlobParams(scale.tolist(), size[::-1], MEAN.tolist())
        return lambda: cv2.dnn.blobFromImageWithParams(x, blob)[0]

    def torch() -> Run:
        resize = _torch(x, Job(size)).run
        mean, std = (peers.tensor(each)[:, None, None] for each in (MEAN, STD))
        return lambda: resize()[0].contiguous().float().sub_(mean).div_(std)

    traffic = int(min(1, 2 * size[0] / HEIGHT) * x.nbytes) + ours().nbytes
    return Case(ours, {"OpenCV": opencv, "torch": torch}, traffic, tolerance=3e-2)  # the peers round to levels


def cpu_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    for name, job in JOBS.items():
        for frame in job.frames:
            yield f"1080p {frame} {name}", functools.partial(_resized, frame, job)
    for side in (224, 640):
        yield f"1080p RGB to normalised CHW, {side}²", functools.partial(_normalised, (side, side))
