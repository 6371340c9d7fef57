import numpy as np

from tests.support.covering import Covering
from xkern import vision
from xkern.compat import pillow
from xkern.ops.apply import apply


def _resize(shape, name):
    """The adapter has Pillow's signature, and so no `device`."""
    options = pillow._options(name, None, False)
    return Covering(
        lambda: apply(pillow._Resize, options, (np.ones(shape, "uint8"),), ((50, 40), None, None), device="cuda"),
        doubles=True,
    )


def _preprocess(**options):
    images = [np.ones((90 + n, 160 - n, 3), "uint8") for n in range(3)]
    return Covering(lambda: vision.preprocess(images, 64, device="cuda", **options), doubles=True)


CALLS = {
    "lanczos-alpha": _resize((90, 120, 4), "lanczos"),
    "hamming": _resize((90, 120), "hamming"),
    "nearest": _resize((90, 120, 3), "nearest"),
    "batch": _preprocess(fit="crop", interpolation="bicubic"),
    "batch-float16": _preprocess(fit="pad", interpolation="nearest", out_dtype="float16"),
}
