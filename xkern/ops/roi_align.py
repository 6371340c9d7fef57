"""RoIAlign by torchvision's rule: a warp with a float64 matrix for each box, whose pixels are the box's bins."""

from xkern.core import dtypes
from xkern.formulas.positions import Domain
from xkern.ops.positions import GivenMatrices, X
from xkern.ops.primitive import Types
from xkern.ops.sampling import Options
from xkern.ops.warp import Warp, WarpBackwardData

ADAPTIVE = 0  # as `samples`: a bin has one for each pixel that it spans, up to `most_samples` if that is given
MOST_SAMPLES = 4096  # along an axis of a bin, so that a float32 holds the number of all its samples


def _for_warp(options: Options, types: Types) -> Options:
    dtypes.require("the dtype of matrix", types.arrays[X].dtype, (dtypes.float64,))
    least = int(options.samples)
    most = least or options.most_samples or MOST_SAMPLES
    return options._replace(samples=least or 1, most_samples=most, domain=Domain(-1, 0))


class _GivenBoxes(GivenMatrices):
    index_name, index_entry = "the image of each box", "the image of box {}"


class RoiAlign(Warp):
    name = "roi_align"
    positions_type = _GivenBoxes
    source_name = "input"

    def __init__(self, options: Options, types: Types) -> None:
        super().__init__(_for_warp(options, types), types)


class RoiAlignBackward(WarpBackwardData):
    name = "roi_align_backward"

    def __init__(self, options: Options, types: Types) -> None:
        super().__init__(_for_warp(options, types), types)
