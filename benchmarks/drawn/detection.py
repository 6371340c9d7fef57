"""RoIAlign against ONNX Runtime's, and deformable attention and splatting against what is written in torch for them."""

import functools
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.case import Case
from benchmarks.drawn import one_of, spread
from benchmarks.drawn.positions import clear_of_ties, smooth_flow, step


def _picture(rng: np.random.Generator) -> np.ndarray:
    """Returns the (H, W) of a detector's input."""
    return np.round(spread(rng, 224, 900) * np.array([1, rng.uniform(1, 1.7)]))


def _roi_align(rng: np.random.Generator, xt: Any) -> tuple[str, Case]:
    picture, stride, images = _picture(rng), int(rng.choice([4, 8, 16, 32])), int(rng.choice([1, 1, 2, 4]))
    channels = int(rng.choice([64, 256, 256, 256, 512, 1024] if stride > 8 else [32, 64, 128, 256, 256, 256]))
    x = rng.random((images, channels, *(-(-picture // stride)).astype(int)), np.float32)
    count, bins, ratio = round(spread(rng, 4, 1000)), int(rng.choice([7, 7, 14])), int(rng.choice([0, 2]))
    # A pyramid gives each level the boxes of 10 to 28 of its pixels. A single map gets those of any size.
    least, most = (10 * stride, 28 * stride) if rng.random() < 0.6 else (16, picture[0])
    sides = np.exp(rng.uniform(np.log(least), np.log(most), (count, 1)) + rng.uniform(-0.4, 0.4, (count, 2)))
    centres = rng.random((count, 2)) * picture[::-1]
    corners = np.hstack([(centres + sign * sides / 2).clip(0, picture[::-1]) for sign in (-1, 1)]).astype(np.float32)
    index = np.sort(rng.integers(images, size=count))
    tensors = map(peers.tensor, (x, np.hstack([index[:, None].astype(np.float32), corners])))
    attributes = {"output_height": bins, "output_width": bins, "sampling_ratio": ratio, "spatial_scale": 1 / stride}
    ours = functools.partial(xt.roi_align, *tensors, bins, 1 / stride, ratio, True)
    rivals = {"ORT": lambda: peers.onnx_node("RoiAlign", [x, corners, index], 3, **attributes)}
    label = f"roi_align {'x'.join(map(str, x.shape))}, {count} boxes to {bins}², ratio {ratio}"
    return label, Case(ours, rivals, x.nbytes, tolerance=1e-4)


def _attention_by_grid_sample(value: Any, shapes: list[list[int]], locations: Any, weights: Any) -> Any:
    torch, (images, _, heads, depth) = peers.torch(), value.shape
    grids, samples = (2 * locations - 1).transpose(1, 2).flatten(0, 1), []
    for level, (pixels, size) in enumerate(zip(value.split([h * w for h, w in shapes], 1), shapes, strict=True)):
        planes = pixels.flatten(2).transpose(1, 2).reshape(images * heads, depth, *size)
        samples.append(torch.nn.functional.grid_sample(planes, grids[:, :, level], align_corners=False))
    terms = torch.stack(samples, -2).flatten(-2) * weights.transpose(1, 2).flatten(0, 1).flatten(-2)[:, None]
    return terms.sum(-1).view(images, heads * depth, -1).transpose(1, 2).contiguous()


def _attention(rng: np.random.Generator, xt: Any) -> tuple[str, Case]:
    picture, images, is_encoder = _picture(rng), int(rng.choice([1, 1, 2, 4])), rng.random() < 0.35
    sizes = np.array([-(-picture // (8 << level)) for level in range(rng.choice([3, 4, 4]))], int)
    heads, depth, points = 8, int(rng.choice([16, 32, 32, 32, 64])), int(rng.choice([2, 4, 4, 4, 8]))
    if is_encoder:  # each pixel is a query, and looks at places near its own
        centres = np.vstack([(np.indices(size).reshape(2, -1).T[:, ::-1] + 0.5) / size[::-1] for size in sizes])
        images = 1 if len(centres) * depth * points > 1 << 19 else min(images, 2)
    else:
        centres = rng.random((round(spread(rng, 50, 900)), 2))
    shape, lengths = (images, len(centres), heads, len(sizes), points), sizes[:, None, ::-1]
    pixels = centres[:, None, None, None] * lengths + 3 * rng.standard_normal((*shape, 2), np.float32)
    value = rng.random((images, sizes.prod(1).sum(), heads, depth), np.float32)
    arrays = value, sizes, (clear_of_ties(pixels) / lengths).astype(np.float32), rng.random(shape, np.float32)
    inputs, trained = [*map(peers.tensor, arrays)], (0, 2, 3) if rng.random() < 0.5 else ()
    rivals = {"torch": lambda: step(_attention_by_grid_sample, [inputs[0], sizes.tolist(), *inputs[2:]], trained)}
    label = f"ms_deform_attn {'x'.join(map(str, value.shape))}, {shape[1]} queries of {len(sizes)}x{points} points"
    ours = step(xt.ms_deform_attn, inputs, trained)
    return label + ", training" * bool(trained), Case(ours, rivals, value.nbytes, tolerance=1e-4)


def _splat_by_scatter(src: Any, flow: Any) -> Any:
    torch, (height, width) = peers.torch(), src.shape[2:]
    x, y = flow[:, 0] + torch.arange(width), flow[:, 1] + torch.arange(height)[:, None]
    left, top, total = x.detach().floor(), y.detach().floor(), src.new_zeros(*src.shape[:2], height * width)
    for row, down in (top, top + 1 - y), (top + 1, y - top):
        for column, across in (left, left + 1 - x), (left + 1, x - left):
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            targets = ((row * width + column) * is_inside).long().flatten(1)[:, None].expand_as(total)
            total.scatter_add_(2, targets, (src * (down * across * is_inside)[:, None]).flatten(2))
    return total.view_as(src)


def _splat(rng: np.random.Generator, xt: Any) -> tuple[str, Case]:
    channels, images = int(rng.choice([1, 3, 4, 32, 64])), int(rng.choice([1, 1, 2, 4]))
    size = (_picture(rng) // (rng.choice([2, 4, 8]) if channels > 4 else 1)).astype(int)
    src, flow = rng.random((images, channels, *size), np.float32), [smooth_flow(rng, size) for _ in range(images)]
    inputs = peers.tensor(src), peers.tensor(np.moveaxis(clear_of_ties(np.stack(flow)), -1, 1).copy())
    trained = (0, 1) if rng.random() < 0.5 else ()
    label = f"splat {'x'.join(map(str, src.shape))}{', training' * bool(trained)}"
    rivals = {"torch": lambda: step(_splat_by_scatter, inputs, trained)}
    return label, Case(step(xt.splat, inputs, trained), rivals, 2 * src.nbytes, tolerance=1e-4)


def case(rng: np.random.Generator) -> tuple[str, Case]:
    import xkern.torch as xt

    kinds = {"roi_align": _roi_align, "attention": _attention, "splat": _splat}
    return kinds[one_of(rng, {"roi_align": 0.5, "attention": 0.35, "splat": 0.15})](rng, xt)
