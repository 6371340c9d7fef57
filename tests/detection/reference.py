"""The three operators, sample by sample or in torch's own functions."""

import math

import numpy as np
import torch
import torch.nn.functional as F


def _bin_weights(low, high, length, bins, scale, ratio, aligned):
    """Returns the (bins, length) matrix that pools one axis. A box is measured in its own type, as torchvision does."""
    real = type(low)
    start, end = (each * real(scale) - real(0.5 * aligned) for each in (low, high))
    size = (end - start if aligned else max(end - start, real(1))) / real(bins)
    count = ratio if ratio > 0 else math.ceil(size)
    weights = np.zeros((bins, length))
    for row in range(bins):
        for sample in range(count):
            at = float(start) + (row + (sample + 0.5) / count) * float(size)
            if -1 <= at <= length:
                at = min(max(at, 0), length - 1)
                before = int(at)
                weights[row, before] += (1 - (at - before)) / count
                weights[row, min(before + 1, length - 1)] += (at - before) / count
    return torch.from_numpy(weights)


def roi_align(x, boxes, size, scale=1.0, ratio=-1, aligned=False):
    pooled = []
    for image, left, top, right, bottom in boxes.numpy():
        down = _bin_weights(top, bottom, x.shape[2], size[0], scale, ratio, aligned)
        across = _bin_weights(left, right, x.shape[3], size[1], scale, ratio, aligned)
        pooled.append(down @ x[int(image)].double() @ across.T)
    return torch.stack(pooled)


def ms_deform_attn(value, shapes, locations, weights):
    batch, queries, heads, _, points = weights.shape
    total, start = 0, 0
    for level, (height, width) in enumerate(shapes):
        pixels = value[:, start : start + height * width].permute(0, 2, 3, 1).reshape(batch * heads, -1, height, width)
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = F.grid_sample(pixels, grid, align_corners=False).unflatten(0, (batch, heads))
        total = total + torch.einsum("nhdqp,nqhp->nqhd", samples, weights[:, :, :, level])
        start += height * width
    return total.flatten(2)


def splat(src, flow):
    batch, channels, height, width = src.shape
    x, y = flow[:, 0] + torch.arange(width), flow[:, 1] + torch.arange(height)[:, None]
    total = src.new_zeros(batch, channels, height * width)
    for row in y.detach().floor(), y.detach().floor() + 1:
        for column in x.detach().floor(), x.detach().floor() + 1:
            is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
            share = (1 - (x - column).abs()) * (1 - (y - row).abs()) * is_inside
            target = ((row * width + column) * is_inside).long().flatten(1)[:, None].expand(-1, channels, -1)
            total = total.scatter_add(2, target, (src * share[:, None]).flatten(2))
    return total.view(src.shape)
