import numpy as np

import xkern as xk
from tests.support.covering import Covering
from tests.support.data import bfloat16
from xkern.formulas.positions import UNIT
from xkern.ops import remap, roi_align
from xkern.ops.apply import apply
from xkern.ops.sampling import Options


def _call(name, dtype, layout, channels, map_type="float32", as_tuple=False, side=16, **options):
    rank = 3 if "D" in layout else 2
    x = np.moveaxis(np.ones((2, channels, *(side,) * rank), dtype), 1, layout.index("C")).copy()
    given = np.zeros((2, *(side,) * rank, rank), map_type)
    given = tuple(np.moveaxis(given, -1, 0).copy()) if as_tuple else given
    arguments = {"remap": (x, given), "remap_backward_data": (given, x, x.shape), "remap_backward_map": (x, given, x)}
    return lambda: getattr(xk, name)(*arguments[name], layout=layout, device="cuda", **options)


def _warp(name, dtype, layout, channels, count=2, projective=False, **options):
    rank = 3 if "D" in layout else 2
    x = np.moveaxis(np.ones((2, channels, *(16,) * rank), dtype), 1, layout.index("C")).copy()
    given = np.zeros((count, rank + projective, rank + 1))
    arguments = {"warp": (x, given), "warp_backward_data": (given, x, x.shape), "warp_backward_matrix": (x, given, x)}
    return lambda: getattr(xk, name)(*arguments[name], layout=layout, device="cuda", **options)


def _pooled(is_backward):
    x, boxes, index = np.ones((2, 32, 16, 16), np.float32), np.zeros((2, 2, 3)), np.array([1, 1])
    options = Options(samples=roi_align.ADAPTIVE, most_samples=5)
    operator, numbers = (
        (roi_align.RoiAlignBackward, (0, x.shape)) if is_backward else (roi_align.RoiAlign, (0, None, None))
    )
    return lambda: apply(operator, options, (x, boxes, None, None, index), numbers, device="cuda")


def _attended():
    x, points = np.ones((2, 16, 16, 32), np.float32), np.zeros((2, 4, 2, 50), np.float32).swapaxes(2, 3)
    options = Options("linear", "constant", UNIT, layout="NHWC", as_torch=True)
    return lambda: apply(remap.Remap, options, (x, points, None, None, None), (0, None, None), device="cuda")


_TO_PLANES = {"out_layout": "NCHW", "out_dtype": "float16", "post_ops": [xk.post.normalize([1, 2, 3], [4, 5, 6])]}

CALLS = {
    "planar": Covering(_call("remap", "float32", "NCHW", 8, side=512, coordinates="normalized")),
    "packs": Covering(_call("remap", "float16", "NHWC", 32, "float16", coordinates="offset"), wide=True),
    "rgb": Covering(_call("remap", "uint8", "NHWC", 3, as_tuple=True, border="constant"), wide_indices=True),
    "nearest": Covering(_call("remap", "int64", "NHWC", 2, "int32", interpolation="nearest"), wide=True, doubles=True),
    "bytes-volume": Covering(_call("remap", "int8", "NDHWC", 16, border="constant"), wide=True),
    "cubic-volume": Covering(_call("remap", "float32", "NDHWC", 4, interpolation="cubic"), wide=True),
    "rgb-words": Covering(_call("remap", "uint8", "NHWC", 3, side=1024)),
    "rgb-to-planes": Covering(_call("remap", "uint8", "NHWC", 3, index=[1, 0], **_TO_PLANES)),
    "lanczos-alpha": Covering(
        _call("remap", "uint8", "NHWC", 4, interpolation="lanczos", border="constant", alpha=True)
    ),
    "nodata": Covering(_call("remap", "float32", "NHWC", 8, interpolation="catmull_rom", nodata=np.nan), wide=True),
    "fill-b-spline": Covering(_call("remap", "int16", "NCHW", 2, interpolation="bspline", border="fill")),
    "nearest-up": Covering(_call("remap", "uint8", "NHWC", 3, interpolation="nearest_up", coordinates="offset")),
    "long-integers": Covering(_call("remap", "uint64", "NHWC", 2, border="constant", nodata=0), doubles=True),
    "labels": Covering(_call("remap", "bool", "NHWC", 4, interpolation="label", out_layout="NCHW")),
    "warp-labels": Covering(_warp("warp", "int64", "NDHWC", 4, interpolation="label"), doubles=True),
    "warp-fill-data": Covering(_warp("warp_backward_data", "float32", "NCHW", 3, border="fill"), doubles=True),
    "map-fill": Covering(_call("remap_backward_map", "float32", "NCHW", 3, border="fill")),
    "warp-one-matrix": Covering(_warp("warp", "uint8", "NHWC", 3, count=1, **_TO_PLANES), doubles=True),
    "warp-samples": Covering(
        _warp("warp", "float16", "NCHW", 8, projective=True, samples=2, index=[1, 1]), doubles=True
    ),
    "warp-lanczos4-volume": Covering(
        _warp("warp", "float64", "NDHWC", 4, interpolation="lanczos4"), wide=True, doubles=True, wide_indices=True
    ),
    "warp-data": Covering(_warp("warp_backward_data", "float32", "NHWC", 32, samples=2, index=[1, 1]), doubles=True),
    "roi-align": Covering(_pooled(False), doubles=True),
    "roi-align-data": Covering(_pooled(True), doubles=True),
    "attention": Covering(_attended(), wide=True),
    "warp-matrix": Covering(_warp("warp_backward_matrix", "float32", "NCHW", 3, count=1), doubles=True),
    "warp-matrix-volume": Covering(
        _warp("warp_backward_matrix", "float32", "NDHWC", 8, projective=True, interpolation="lanczos4"), doubles=True
    ),
    "data-rgb": Covering(_call("remap_backward_data", "float32", "NCHW", 3, side=32, coordinates="normalized")),
    "data-lanczos": Covering(_call("remap_backward_data", "float16", "NCDHW", 2, interpolation="lanczos4", side=32)),
    "map-rgb": Covering(_call("remap_backward_map", "float32", "NCHW", 3, coordinates="offset")),
    "data-planar": Covering(_call("remap_backward_data", "float32", "NCHW", 32)),
    "data-cubic": Covering(
        _call("remap_backward_data", bfloat16, "NDHWC", 8, interpolation="cubic"), wide=True, wide_indices=True
    ),
    "map-planar": Covering(_call("remap_backward_map", "float32", "NCHW", 8)),
    "map-packs": Covering(_call("remap_backward_map", bfloat16, "NDHWC", 16, as_tuple=True), wide_loads=True),
    "map-cubic": Covering(
        _call("remap_backward_map", "float64", "NDHWC", 6, "float64", interpolation="cubic"),
        wide_loads=True,
        doubles=True,
        wide_indices=True,
    ),
}
