"""torchvision's `roi_align`: its boxes as the matrices of `ops.roi_align`."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from xkern import math
from xkern.core.errors import add_name
from xkern.formulas.expression import Term
from xkern.formulas.positions import FARTHEST
from xkern.ops.positions import X
from xkern.ops.primitive import Numbers
from xkern.ops.roi_align import ADAPTIVE, MOST_SAMPLES, RoiAlign, RoiAlignBackward
from xkern.ops.sampling import Options
from xkern.rules.operators import Arrays
from xkern.rules.sampling import Matrices
from xkern.torch import schemas
from xkern.torch.framework import TORCH
from xkern.torch.fuse_op import fuse
from xkern.torch.public import as_tuple, require_floats, traceable
from xkern.torch.sampling import BackwardData, Forward, SamplingOperator


class _Backward(BackwardData):
    def run(self, options: Options, arrays: Arrays, numbers: Numbers) -> Tensor:
        """The gradient keeps room for the most samples that any bin has, so it looks at the boxes first."""
        if options.samples == ADAPTIVE and arrays[X].numel():
            longest = arrays[X].detach().diagonal(0, -2, -1).max().ceil().item()
            options = options._replace(most_samples=int(min(max(longest, 1), MOST_SAMPLES)))
        return super().run(options, arrays, numbers)


_REGIONS = Matrices[SamplingOperator](TORCH)  # whose matrices have no derivatives
_REGIONS.forward, _REGIONS.backward_data = Forward(RoiAlign, _REGIONS), _Backward(RoiAlignBackward, _REGIONS)


@fuse
def _bins(left: Term, top: Term, right: Term, bottom: Term, *numbers: Term) -> tuple[Term, ...]:
    """Returns a bin's size and the first bin's centre, along x and then y. A centre of NaN makes the result 0.

    Each step is rounded as torchvision's is, so that a bin has as many samples as there.
    """
    rows, columns, scale, offset, least_side, sampled_above = numbers
    found: list[Term] = []
    for low, high, bins in (left, right, columns), (top, bottom, rows):
        start = low * scale - offset
        side = high * scale - offset - start
        size = math.maximum(side, least_side) / bins
        has_samples = math.isfinite(side) & (size > sampled_above) & (size < FARTHEST)
        found += math.where(has_samples, size, 0), math.where(has_samples, start + size / 2, float("nan"))
    return tuple(found)


def _indexed(boxes: Tensor | Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """Returns each box's image, and its corners."""
    is_list = isinstance(boxes, (list, tuple))
    parts, columns = cast(Sequence[Tensor], boxes if is_list else [boxes]), 4 if is_list else 5
    for each in parts:
        require_floats("roi_align", boxes=each)
    if not parts or any([each.shape[1:] != (columns,) for each in parts]):
        shapes = [tuple(each.shape) for each in parts]
        raise ValueError(
            "roi_align: boxes must be a tensor of shape (K, 5), or a list with one of shape (L, 4) for each image, "
            f"got {shapes if is_list else shapes[0]}"
        )
    parts = [each.detach() if each.element_size() >= 4 else each.detach().float() for each in parts]
    if not is_list:
        image, *corners = parts[0].unbind(1)
        return image.long(), corners
    images = [each.new_full(each.shape[:1], image, dtype=torch.int64) for image, each in enumerate(parts)]
    return torch.cat(images), torch.cat(parts).unbind(1)


@traceable
def roi_align(
    input: Tensor,
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """Takes the place of `torchvision.ops.roi_align`, with a deterministic gradient for `input`.

    `input` is (N, C, H, W). `boxes` is (K, 5), with rows of (image, x1, y1, x2, y2), or a list with an (L, 4) for each
    image. Each box, times `spatial_scale`, is cut into `output_size` bins. A bin is the mean of `sampling_ratio`
    bilinear samples along each axis or, if that is not positive, of one for each pixel. With `aligned`, whole numbers
    are the edges of pixels, and otherwise their centres. The result is (K, C, *output_size).
    """
    require_floats("roi_align", input=input)
    if input.ndim != 4:
        raise ValueError(f"roi_align: input must be (N, C, H, W), got shape {tuple(input.shape)}")
    try:
        size = tuple([schemas.integer("output_size", each) for each in as_tuple(output_size, 2)])
        scale, ratio = schemas.real("spatial_scale", spatial_scale), schemas.integer("sampling_ratio", sampling_ratio)
    except (TypeError, ValueError) as error:
        add_name("roi_align", error)
        raise
    if len(size) != 2 or size[0] < 1 or size[1] < 1:
        raise ValueError(f"roi_align: output_size must be one positive integer or two, got {output_size}")
    if ratio > MOST_SAMPLES:
        raise ValueError(f"roi_align: sampling_ratio must be at most {MOST_SAMPLES}, got {ratio}")
    index, corners = _indexed(boxes)
    offset, least_side = (0.5, -float("inf")) if aligned else (0.0, 1.0)
    across, x, down, y = _bins(*corners, *size, scale, offset, least_side, -FARTHEST if ratio > 0 else 0.0)
    zero = torch.zeros_like(x)
    matrices = torch.stack([across, zero, x, zero, down, y], 1).to(input.device, torch.float64).view(-1, 2, 3)
    options = Options(border="replicate", samples=ratio if ratio > 0 else ADAPTIVE, layout="NCHW")
    if not input.is_contiguous():  # torchvision's result always is
        options = options._replace(out_layout="NCHW")
    return _REGIONS.sample(options, input, matrices, index, 0, size)
