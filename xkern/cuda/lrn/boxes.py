"""Lays the threads of lrn_walk.cu over an array."""

import math
from typing import NamedTuple

from xkern.core.integers import ceil_div
from xkern.cuda.lrn.arguments import SIDES, Box, Shift, Side, WalkedAxis
from xkern.cuda.runtime.tuning import cached, tuned
from xkern.plans.lrn_operations import Geometry, WindowAxis

_REACHES = (1, 2, 4, 8)  # that the kernel is compiled for; the window itself is an argument
_WARP = 32
_LEAST_YIELD = 0.2  # below this share of threads that write, separate passes are quicker


class Shape(NamedTuple):
    """What the kernel is compiled for."""

    width: int
    rows: int
    reach: int
    ring: int
    shifts: int
    packs_along: bool
    blocked: bool
    threads: int


class Arrangement(NamedTuple):
    shape: Shape
    box: Box
    walk: WalkedAxis

    @property
    def threads(self) -> int:
        return math.prod(side.tile for side in self.box.sides) * self.walk.tile

    @property
    def blocks(self) -> int:
        return math.prod(side.tiles for side in self.box.sides) * self.walk.segments

    @property
    def has_halos(self) -> bool:
        return any(side.core < side.tile for side in self.box.sides) or bool(self.shape.ring and self.walk.segments > 1)


def _all_axes(geometry: Geometry) -> list[WindowAxis]:
    """The window's axes and those between them, fastest first. A blocked layout's channels count as the fastest."""
    if geometry.block:
        (axis,), block, rows = geometry.axes, geometry.block, geometry.rows
        pixels, images = axis.stride // block, geometry.size // (rows * axis.stride)
        channels = axis._replace(length=rows * block, stride=1)
        return [channels, WindowAxis(pixels, block, 0, 0), WindowAxis(images, rows * axis.stride, 0, 0)]
    axes, stride = [], 1
    for axis in geometry.axes:
        axes += [WindowAxis(axis.stride // stride, stride, 0, 0), axis]
        stride = axis.period
    return [axis for axis in (*axes, WindowAxis(geometry.size // stride, stride, 0, 0)) if axis.length > 1]


def _take_walked(axes: list[WindowAxis], geometry: Geometry, threads: int) -> WindowAxis:
    """The window's last axis if its rows are long enough to coalesce, or else an axis without a window."""
    last = geometry.axes[-1]
    if not geometry.block and last.taps > 1 and (last.stride >= _WARP or len(geometry.axes) > 2):
        return axes.pop(axes.index(last))
    if geometry.block and axes[1].length >= threads:
        return axes.pop(1)
    return axes.pop() if len(axes) > 1 and axes[-1].taps == 1 else WindowAxis(1, 0, 0, 0)


def _side(length: int, stride: int, most: int, halos: tuple[int, int], unit: int) -> Side | None:
    """Equal tiles of at most `most` threads; where there is no halo, a multiple of `unit`."""
    if length <= most:
        return Side(length, 1, length, stride, 0, length)
    if most <= sum(halos):
        return None
    core = ceil_div(length, ceil_div(length, most - sum(halos)))
    core = core if any(halos) else min(ceil_div(core, unit) * unit, most)
    return Side(core + sum(halos), ceil_div(length, core), length, stride, halos[0], core)


def _sides(axes: list[WindowAxis], width: int, backward: bool, threads: int, pack_bytes: int) -> list[Side] | None:
    sides: list[Side] = []
    for index, axis in enumerate(axes):
        run = 1 if index else width
        behind, ahead = ceil_div(axis.before, run), ceil_div(axis.after, run)
        later = [each.length for each in axes[index + 1 :] if each.taps > 1]
        most = threads
        if later and math.prod(later) * axis.length // run > threads:  # leaves room for the window's other sides
            if axis.taps > 1:
                most = max(math.isqrt(threads) * (1 if index else 2) // run, threads // math.prod(later))
            else:
                most = 1 if index else max((128 if len(later) == 1 else 32) // pack_bytes, threads // math.prod(later))
        halos = (behind + ahead,) * 2 if backward else (behind, ahead)
        side = _side(axis.length // run, axis.stride * run, min(most, threads), halos, 1 if index else _WARP)
        if side is None:
            return None
        sides.append(side)
        threads //= side.tile
    return sides


def _width(axes: list[WindowAxis], itemsize: int, reach: int, ring: int, shifts: int) -> int:
    """Elements of a pack: 16 bytes, unless the rows that a thread keeps would not fit its registers."""
    most = (8 if shifts > 1 else 16) // (max(itemsize, 4) if ring or shifts > 1 else itemsize)
    fits = reach <= (2 if ring else 4) and axes[0].stride == 1 and axes[0].length % most == 0
    return most if fits else 1


@cached(256)
def lay_out(geometry: Geometry, itemsize: int, backward: bool, aligned: bool) -> Arrangement | None:
    """None if the window is too wide for one pass."""
    needed = max(max(axis.before, axis.after) for axis in geometry.axes)
    reach = next((each for each in _REACHES if each >= needed), None)
    axes = _all_axes(geometry) or [WindowAxis(1, 1, 0, 0)]
    walked = _take_walked(axes, geometry, 256)
    windowed = [index for index, axis in enumerate(axes) if axis.taps > 1]
    if reach is None or reach > (2 if len(windowed) > 1 else 4 if itemsize == 8 else 8):
        return None
    ring, threads = reach if walked.taps > 1 else 0, 512 if len(windowed) > 1 else 256
    width = min(_width(axes, itemsize, reach, ring, len(windowed)) if aligned else 1, geometry.block or 8)
    sides = _sides(axes, width, backward, threads, width * itemsize)
    if sides is None or math.prod(side.core / side.tile for side in sides) < _LEAST_YIELD:
        return None
    sides = _with_whole_warps(sides, threads) if ring else sides
    sides += [Side(1, 1, 1, 0, 0, 1)] * (SIDES - len(sides))
    shifts = [Shift(i, math.prod(side.tile for side in sides[:i]), axes[i].before, axes[i].after) for i in windowed]

    tile = 1 if ring else min(walked.length, threads // math.prod(side.tile for side in sides))
    at_once = tuned("lrn.rows_at_once") * (1 if width > 1 or itemsize == 8 else 2 if backward or len(shifts) > 1 else 4)
    rows = ceil_div(walked.length, tile)
    segments = ceil_div(tuned("lrn.blocks"), math.prod(side.tiles for side in sides))
    segment = max(ceil_div(rows, segments), 8 * ring) if ring else at_once * min(4, ceil_div(rows, segments * at_once))
    segment = min(segment, rows)
    walk = WalkedAxis(
        ceil_div(rows, segment), segment, rows, walked.length, walked.stride, tile, walked.before, walked.after
    )
    last, block = geometry.axes[-1], geometry.block
    box = Box(tuple(sides), tuple(shifts), max(1, block // width), last.stride, last.length)
    return Arrangement(
        Shape(width, at_once, reach, ring, len(shifts), windowed[:1] == [0], bool(block), threads), box, walk
    )


def _with_whole_warps(sides: list[Side], threads: int) -> list[Side]:
    """Spends a few idle threads so that no warp straddles two images' rows, which would touch more sectors."""
    padded = ceil_div(sides[0].tile, _WARP) * _WARP
    if len(sides) != 2 or sides[0].tiles > 1 or sides[1].core < sides[1].tile or 4 * padded > 5 * sides[0].tile:
        return sides
    tile = min(sides[1].tile, threads // padded)
    if tile < sides[1].tile and sides[1].stride == sides[0].length * sides[0].stride:
        return sides
    outer = sides[1]._replace(tile=tile, core=tile, tiles=ceil_div(sides[1].length, tile))
    return [sides[0]._replace(tile=padded, core=padded), outer]
