"""`python -m tests.support.digests` prints a hash of the result of some calls of each family, one to a line.

With `--demo` it adds the panels that the demo makes of its photograph.

Every processor must print the same. The inputs come from integers alone, and their sizes leave part of a vector over.
"""

import contextlib
import hashlib
import io
import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

import xkern as xk
from xkern.compat import pillow


def _data(*shape, dtype="float32", spread=8):
    whole = np.random.default_rng(shape).integers(0, 1 << 20, shape)
    return (whole if np.dtype(dtype).kind in "iu" else (whole / (1 << 20) - 0.25) * spread).astype(dtype)


def _calls():
    planes, pixels, photo = _data(2, 5, 19, 77), _data(2, 11, 13, 37), _data(41, 83, 3, dtype="uint8")
    halves, rows = np.arange(2**16, dtype="uint16").view("float16"), _data(9, 211)
    yield "elemwise pow", xk.binary.pow(rows, rows[::-1])
    yield "elemwise float16", xk.binary.mul(halves, halves[::-1])
    yield "elemwise bfloat16", xk.binary.silu_grad(rows.astype(bfloat16), rows[0].astype(bfloat16))
    yield "elemwise transposed", xk.binary.floor_div(_data(37, 45, dtype="int32"), _data(45, 37, dtype="int32").T >> 12)
    waves = xk.fuse(lambda x, a, b: xk.math.sin(x * a) * xk.math.gelu(x + b))
    arguments = planes, _data(5, 1, 1, spread=1e6), _data(77)
    yield "fuse", waves(*arguments)
    yield "fuse.backward", np.concatenate([each.ravel() for each in waves.backward(*arguments, grad_out=planes)])

    where = _data(17, 59, 2, spread=70)
    yield "remap pixels", xk.remap(photo, where, layout="HWC", border="reflect")
    yield "remap planes", xk.remap(planes, where, interpolation="cubic", border="constant")
    yield "remap channels", xk.remap(pixels, where / 4, layout="NHWC")
    yield "remap_backward_data", xk.remap_backward_data(where, _data(2, 5, 17, 59), planes.shape)
    yield "remap_backward_map", xk.remap_backward_map(pixels, where / 4, _data(2, 17, 59, 37), layout="NHWC")
    yield "warp", xk.warp(photo, [[0.8, 0.3, -4], [-0.2, 1.1, 6], [0.001, 0.002, 1]], (23, 67), layout="HWC")
    turn, doubled = [[0.8, 0.3, -4], [-0.2, 1.1, 6]], [xk.post.eltwise("linear", 2, 1)]
    yield "warp nodata", xk.warp(photo >> 4, turn, (23, 67), layout="HWC", nodata=3, post_ops=doubled)
    yield "warp labels", xk.warp(photo >> 6, turn, (23, 67), layout="HWC", out_layout="CHW", interpolation="label")

    yield "resample pixels", xk.resample(photo, (33, 101), layout="HWC")
    yield "resample halved", xk.resample(photo[:40, :82], (20, 41), layout="HWC", interpolation="area")
    finish = {"out_layout": "CHW", "out_dtype": "float16", "post_ops": [xk.post.eltwise("log")]}
    yield "resample antialiased", xk.resample(photo, (9, 21), layout="HWC", antialias=True, **finish)
    yield "resample channels", xk.resample(pixels, (22, 29), layout="NHWC")
    yield "resample_backward", xk.resample_backward(planes, (12, 50), interpolation="cubic")
    yield "resample labels", xk.resample(photo >> 6, (50, 61), layout="HWC", interpolation="label", border="wrap")
    yield "gaussian", xk.gaussian(photo, (1.3, 4.1), layout="HWC", out_dtype="float32")
    yield "preprocess", xk.vision.preprocess([photo, photo[:, :20, 0]], (23, 37), fit="pad", interpolation="lanczos")
    yield "pillow.resize", pillow.resize(photo[..., :2], (70, 17))

    yield "lrn planes", xk.lrn(planes, alpha=1)
    yield "lrn channels", xk.lrn(pixels, 7, alpha=1, beta=0.6, layout="NHWC")
    deep = np.resize(planes, (4, 24, 9, 11, 8))
    yield "lrn strips", xk.lrn(deep.reshape(4, 192, 99), alpha=1)
    yield "lrn_backward strips", xk.lrn_backward(deep, -deep, alpha=1, layout="nChw8c", channels=189)
    yield "lrn_backward slides", xk.lrn_backward(deep.reshape(-1, 99), -deep.reshape(-1, 99), alpha=1)
    yield "lrn_backward", xk.lrn_backward(planes, planes[::-1], 3, alpha=1, mode="within")

    x, weight, upstream = _data(19, 6, 5, 6), _data(2, 5, 6, 3, 3, 3, 21), _data(19, 42, 5, 6)
    yield "group_local images", xk.group_local(x, weight, padding=1)
    yield "group_local channels", xk.group_local(x[:1], weight, padding=1)
    yield "group_local_backward_data", xk.group_local_backward_data(weight, upstream, x.shape, padding=1)
    yield "group_local_backward_weight", xk.group_local_backward_weight(x, upstream, weight.shape, padding=1)


def _demo():
    from PIL import Image

    demo = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "demo.py"))
    with contextlib.redirect_stdout(io.StringIO()):
        panels = demo["process"](np.asarray(Image.open(demo["PHOTOGRAPH"])), repeats=1)
    return [(title, image) for title, _, image in panels]


def main():
    for name, result in itertools.chain(_calls(), _demo() if "--demo" in sys.argv else ()):
        is_nan = result != result  # whose sign and payload are the processor's
        content = is_nan.tobytes() + result[~is_nan].tobytes()
        print(f"{name}: {hashlib.sha256(content).hexdigest()[:16]}", flush=True)


if __name__ == "__main__":
    main()
