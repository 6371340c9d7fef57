"""`python -m xkern` describes this installation, and has the commands `check`, `warm` and `run`."""

import argparse
import functools
import importlib.metadata
import platform
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np

import xkern as xk
from xkern import _warm
from xkern.acceleration import running
from xkern.core import cache, hints
from xkern.core.dtypes import bfloat16, float16, float32, int8, int32, uint8
from xkern.formulas.binary import MODES

_PACKAGES = ("numpy", "numba", "ml_dtypes", "cupy", "cupy-cuda12x", "cupy-cuda13x", "torch", "dask")
_RUN_USAGE = "python -m xkern run [--report] (script.py | -m module) [arguments]"


def _describe() -> None:
    from xkern.cpu import machine
    from xkern.cuda.jit import compile
    from xkern.cuda.runtime import session

    print(f"xkern {xk.__version__} on Python {platform.python_version()}")
    for package in _PACKAGES:
        try:
            print(f"{package} {importlib.metadata.version(package)}")
        except importlib.metadata.PackageNotFoundError:
            continue
    print(f"cpu: {machine.NAME}, {xk.get_num_threads()} threads")
    try:
        driver = session.platform().driver
        print("NVRTC {}.{}".format(*compile.nvrtc().getVersion()))
        for device in range(driver.device_count):
            print(f"cuda:{device}: {driver.describe(device)}", flush=True)
            xk.binary.add([1], [2], device=f"cuda:{device}")  # compiles, loads and launches
    except Exception as error:
        print(f"cuda: not usable: {error if isinstance(error, xk.DeviceError) else repr(error)}")
    print(f"kernel cache: {cache.directory() or 'off'}")


def samples() -> Iterator[tuple[str, Callable[..., Any]]]:
    """A named call of every operator, each waiting for its device."""
    rng, call = np.random.default_rng(0), functools.partial

    def random(*shape: int, dtype: Any = float32) -> np.ndarray:
        values = rng.integers(-100, 100, shape) if dtype.kind in "iu" else rng.standard_normal(shape)
        return values.astype(dtype)

    for name in get_args(hints.Mode):
        mode = MODES[name]
        for dtype in [float32] * bool(mode.on_floats) + [int32] * bool(mode.on_integers):
            yield (
                f"elemwise {name}, {dtype}",
                call(xk.elemwise, name, random(300, 1000, dtype=dtype), random(1000, dtype=dtype)),
            )
    for dtype in (float16, bfloat16, int8):
        yield f"elemwise mul, {dtype}", call(xk.binary.mul, random(99, 77, dtype=dtype), random(77, 99, dtype=dtype).T)

    x, photo = random(2, 12, 60, 70), random(2, 60, 70, 3, dtype=uint8)
    where, upstream = rng.uniform(-5, 75, (2, 50, 90, 2)).astype(float32), random(2, 12, 50, 90)
    yield "reorder", call(xk.reorder, x, "NCHW", "nChw8c")
    for border in get_args(hints.SamplingBorder):
        yield f"remap, {border}, uint8", call(xk.remap, photo, where, border=border, layout="NHWC")
    for interpolation in ("nearest", "linear", "cubic"):
        chosen: dict[str, Any] = {"interpolation": interpolation}
        yield f"remap, {interpolation}", call(xk.remap, x, where, **chosen)
        yield f"remap_backward_data, {interpolation}", call(xk.remap_backward_data, where, upstream, x.shape, **chosen)
        yield f"remap_backward_map, {interpolation}", call(xk.remap_backward_map, x, where, upstream, **chosen)
        yield f"resample, {interpolation}", call(xk.resample, x, (50, 90), **chosen)
        yield f"resample_backward, {interpolation}", call(xk.resample_backward, upstream, (60, 70), **chosen)
    matrices = np.array([[[0.8, 0.3, -4], [-0.2, 1.1, 6]], [[1.3, 0, 2], [0.1, 0.7, -3]]], float32)
    yield "warp, uint8", call(xk.warp, photo, matrices, (50, 90), layout="NHWC")
    yield "warp, labels", call(xk.warp, photo >> 6, matrices, (50, 90), interpolation="label", layout="NHWC")
    yield "warp_backward_data", call(xk.warp_backward_data, matrices, upstream, x.shape)
    yield "warp_backward_matrix", call(xk.warp_backward_matrix, x, matrices, upstream)
    formula = xk.fuse(lambda a, b, c: xk.math.tanh(a * b + c) - a)
    yield "fuse, three inputs", call(formula, x, x[::-1], random(12, 1, 1))
    fused: dict[str, Any] = {"out_dtype": float16, "post_ops": [xk.post.eltwise("log"), xk.post.prelu(0.5)]}
    yield "resample, antialiased", call(xk.resample, photo, 17, layout="NHWC", antialias=True, **fused)
    yield "resample, labels", call(xk.resample, photo >> 6, 99, layout="NHWC", interpolation="label")
    for border in get_args(hints.Border):
        yield f"gaussian, {border}", call(xk.gaussian, x, (1, 2, 3), layout="CDHW", border=border)
        yield f"gaussian_backward, {border}", call(xk.gaussian_backward, x, (2, 1), order=1, border=border)
    yield "box_filter, uint8", call(xk.box_filter, photo, 4, layout="NHWC")
    yield "box_filter_backward", call(xk.box_filter_backward, x, (4, 5))
    yield "correlate", call(xk.correlate, x, [None, [-1, 0, 2]])
    yield "correlate_backward", call(xk.correlate_backward, x, [[1, 3], [-1, 0, 2]])
    for along in ("across", "within"):
        yield f"lrn, {along}", call(xk.lrn, x, alpha=1, mode=along)
        yield f"lrn_backward, {along}", call(xk.lrn_backward, x, x[::-1], 4, alpha=1, beta=0.6, mode=along)
    x, weight, upstream = random(9, 12, 14, 15), random(2, 14, 15, 6, 3, 3, 8), random(9, 16, 14, 15)
    yield "group_local", call(xk.group_local, x, weight, padding=1)
    yield "group_local_backward_data", call(xk.group_local_backward_data, weight, upstream, x.shape, padding=1)
    yield "group_local_backward_weight", call(xk.group_local_backward_weight, x, upstream, weight.shape, padding=1)


def differing(first: np.ndarray, second: np.ndarray) -> int:
    bits = f"u{first.itemsize}"
    return int(np.sum((first.view(bits) != second.view(bits)) & ~((first != first) & (second != second))))


def _check() -> int:
    threads, devices = xk.get_num_threads(), xk.devices()
    print(f"Comparing one CPU thread with {max(2, threads)}", *devices[1:], sep=", and with ")
    if len(devices) == 1:
        print("No GPU is usable, so none is compared; `python -m xkern` says why.")
    failures = 0
    for name, sample in samples():
        xk.set_num_threads(1)
        expected = sample(device="cpu")
        xk.set_num_threads(max(2, threads))
        wrong = {device: count for device in devices if (count := differing(sample(device=device), expected))}
        verdict = ", ".join(f"{count} of {expected.size} DIFFER on {device}" for device, count in wrong.items())
        print(f"  {name:40}{verdict or 'same bits'}", flush=True)
        failures += bool(wrong)
    xk.set_num_threads(threads)
    print(f"{failures} operators differ" if failures else "All results are equal.")
    return int(failures > 0)


def _fill_cache() -> int:
    folder = cache.directory()
    try:
        if folder is None:
            raise OSError("it is turned off")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        print(f"The kernel cache cannot be filled: {error}. Set XKERN_CACHE_DIR to a folder.", file=sys.stderr)
        return 1
    threads, steps = xk.get_num_threads(), [(device, *step) for device in xk.devices() for step in _warm.steps(device)]
    xk.set_num_threads(max(2, threads))  # the cache may be used on a larger machine
    print(f"Filling {folder}")
    for number, (device, name, step) in enumerate(steps, 1):
        print(f"  {number:2}/{len(steps)}  {device}  {name:52}", end="", flush=True)
        start = time.perf_counter()
        step()
        print(f"{time.perf_counter() - start:5.1f} s", flush=True)
    xk.set_num_threads(threads)
    return 0


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m xkern", description="Prints versions, devices and threads.")
    parser.set_defaults(run=_describe)
    commands = parser.add_subparsers(title="commands")
    commands.add_parser("check", help="compare every operator across the devices").set_defaults(run=_check)
    commands.add_parser("warm", help="compile the common kernels into the cache").set_defaults(run=_fill_cache)
    run = commands.add_parser("run", help="run a program under xkern.accelerate", usage=_RUN_USAGE)
    run.add_argument("--report", action="store_true", help="say at the end which calls were taken, on stderr")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    run.add_argument("script", nargs=argparse.REMAINDER, help="a script to run, and its arguments")
    run.set_defaults(run=None)
    given = parser.parse_args(arguments)
    if given.run:
        return given.run() or 0
    if not (given.module or given.script):
        run.error("name a script, or a module after -m")
    return running.run(["-m", *given.module, *given.script] if given.module else given.script, given.report)


if __name__ == "__main__":
    sys.exit(main())
