"""Resampling where a tap is a run of consecutive elements: a row for D and H, or a pixel of many channels for W."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int64, uint8
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.packing import rounded
from xkern.cpu.simd.streaming import fence, write
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, where

BILINEAR_BYTES = 128  # the least that a pixel must have, in the working type, for `bilinear`


class Rows(NamedTuple):
    at: Pointer
    pitch: int  # in bytes


class Chains(NamedTuple):
    """A `TapTable` from some output on. Positions count rows, pixels or slices of whatever is being read."""

    starts: Pointer
    positions: Pointer
    weights: Pointer


@Signature
def blend_runs(out: Rows, origin: Rows, slice_pitch: int, rows: int, run: int, down: Chains, deep: Chains) -> None:
    """Makes `rows` runs of `run` elements, each from the runs at its taps."""


@Signature
def blend_pixels(out: Rows, origin: Rows, rows: int, pixels: int, channels: int, down: Chains, across: Chains) -> None:
    """Makes rows of pixels from their taps along both H and W."""


_fence = traced(fence)


def _blender(origin_type: DType, work: DType, out_type: DType, lanes: int, counted: bool) -> Callable[..., Any]:
    """The code for `lanes` elements of one output run, or for the first `count` of them."""

    @traced
    def begin(is_empty: Value) -> Value:
        return splat(where(is_empty, 0, is_empty.target.constant(-0.0, work)), lanes)  # -0 + x is x, for every x

    @traced
    def add(total: Value, weight: Value, at: Pointer, count: Value) -> Value:
        return fma(weight, convert(at.view(origin_type).load(lanes, count if counted else None), work), total)

    @traced
    def store(at: Pointer, total: Value, count: Value) -> None:
        at.view(out_type).store(rounded(total, out_type), count if counted else None)

    origin_size, out_size = origin_type.itemsize, out_type.itemsize

    @inline
    def blend_lanes(
        out: Pointer, origin: Rows, slice_pitch: int, taps: Any, down: Chains, deep: Chains, i: int, count: int
    ) -> None:
        first, last, front, back = taps
        total = begin((first == last) | (front == back))
        while front < back:
            plane, scale = origin.at + i * origin_size + deep.positions[front] * slice_pitch, deep.weights[front]
            k = first
            while k < last:
                total = add(total, scale * down.weights[k], plane + down.positions[k] * origin.pitch, count)
                k += 1
            front += 1
        store(out + i * out_size, total, count)

    return blend_lanes


def _chain(weights: Sequence[Value], terms: Sequence[Value]) -> Value:
    total = weights[0] * terms[0]
    for weight, term in zip(weights[1:], terms[1:], strict=True):
        total = fma(weight, term, total)
    return total


def _few_taps(
    origin_type: DType, work: DType, out_type: DType, lanes: int, count: int, streams: bool
) -> Callable[..., Any]:
    """The code for a whole run of `count` taps, which stay in registers. The run is at least `lanes` long."""

    @traced
    def find(origin: Rows, slice_pitch: Value, taps: Any, down: Chains, deep: Chains) -> tuple[Any, Any]:
        first, last, front, _ = taps
        k, runs, weights = first, [], []
        for _ in range(count):
            at = origin.at + (deep.positions[front] * slice_pitch + down.positions[k] * origin.pitch)
            runs.append(at.view(origin_type))
            weights.append(deep.weights[front] * down.weights[k])
            front, k = where(k + 1 == last, front + 1, front), where(k + 1 == last, first, k + 1)
        return runs, weights

    @traced
    def blend_lanes(out: Pointer, runs: list[Pointer], weights: list[Value], i: Value) -> None:
        write(
            out.view(out_type) + i,
            rounded(_chain(weights, [convert((run + i).load(lanes), work) for run in runs]), out_type),
            streams,
        )

    @inline
    def blend_run(
        out: Pointer, origin: Rows, slice_pitch: int, taps: Any, down: Chains, deep: Chains, run: int
    ) -> None:
        runs, weights = find(origin, slice_pitch, taps, down, deep)
        done, last = 0, run - lanes
        while done < run:  # the last vector overlaps the one before
            blend_lanes(out, runs, weights, min(done, last))
            done += lanes

    return blend_run


@blend_runs.routine
def blend(origin_type: DType, work: DType, out_type: DType, streams: bool) -> Source:
    """Makes each of `rows` runs as a chain over the first output of `deep` and its own output of `down`.

    With `streams`, short chains are written past the caches.
    """
    wide, narrow = 256 // work.itemsize, 64 // work.itemsize
    blend_wide, blend_narrow = (_blender(origin_type, work, out_type, lanes, False) for lanes in (wide, narrow))
    middle = 128 // work.itemsize
    one, two, four = (_few_taps(origin_type, work, out_type, middle, count, streams) for count in (1, 2, 4))
    blend_short = _blender(origin_type, work, out_type, narrow, True)

    def run_rows(out: Rows, origin: Rows, slice_pitch: int, rows: int, run: int, down: Chains, deep: Chains) -> None:
        front, back = deep.starts[0], deep.starts[1]
        for row in range(rows):
            at, taps = out.at + row * out.pitch, (down.starts[row], down.starts[row + 1], front, back)
            count = (taps[1] - taps[0]) * (back - front) if run >= middle else 0
            if count == 2:
                two(at, origin, slice_pitch, taps, down, deep, run)
            elif count == 4:
                four(at, origin, slice_pitch, taps, down, deep, run)
            elif count == 1:
                one(at, origin, slice_pitch, taps, down, deep, run)
            elif run < narrow:
                blend_short(at, origin, slice_pitch, taps, down, deep, 0, run)
            else:
                done = 0
                while done + wide <= run:
                    blend_wide(at, origin, slice_pitch, taps, down, deep, done, 0)
                    done += wide
                while done < run:
                    blend_narrow(at, origin, slice_pitch, taps, down, deep, min(done, run - narrow), 0)
                    done += narrow
        if streams:
            _fence(out.at)

    return source(run_rows, at=uint8, starts=int64, positions=int64, weights=work)


def _pixel_blender(types: tuple[DType, DType, DType], tall: int, made: int) -> Callable[..., Any]:
    """The code for `made` rows of pixels that all read the same `tall` rows."""
    origin_type, work, out_type = types
    lanes = BILINEAR_BYTES // work.itemsize

    @traced
    def read_taps(origin: Rows, down: Chains) -> tuple[list[Pointer], list[Value]]:
        rows = [(origin.at + down.positions[j] * origin.pitch).view(origin_type) for j in range(tall)]
        return rows, [down.weights[j] for j in range(made * tall)]

    def blend_lanes(out: Rows, taps: Any, across: Chains, pixel: Value, channels: Value, i: Value, broad: int) -> None:
        rows, row_weights = taps
        offsets = [across.positions[k] * channels + i for k in range(broad)]
        weights = [across.weights[k] for k in range(broad)]
        resized = [_chain(weights, [convert((row + each).load(lanes), work) for each in offsets]) for row in rows]
        for j in range(made):
            at = (out.at + out.pitch * j).view(out_type) + (pixel * channels + i)
            at.store(rounded(_chain(row_weights[j * tall : (j + 1) * tall], resized), out_type))

    single, double = traced(blend_lanes, broad=1), traced(blend_lanes, broad=2)

    @inline
    def blend_rows(out: Rows, origin: Rows, pixels: int, channels: int, down: Chains, across: Chains) -> None:
        taps = read_taps(origin, down)
        for pixel in range(pixels):
            first = across.starts[pixel]
            own, is_single = _at_tap(across, first), across.starts[pixel + 1] == first + 1
            done = 0
            while done < channels:  # the last vector overlaps the one before
                if is_single:
                    single(out, taps, own, pixel, channels, min(done, channels - lanes))
                else:
                    double(out, taps, own, pixel, channels, min(done, channels - lanes))
                done += lanes

    return blend_rows


@traced
def _at_tap(chains: Chains, tap: Value) -> Chains:
    return Chains(chains.starts, chains.positions + tap, chains.weights + tap)


@blend_pixels.routine
def bilinear(origin_type: DType, work: DType, out_type: DType) -> Source:
    """Both stages at once, for pixels of many channels with one or two taps along each of H and W.

    It computes more than the stages apart, but does so while waiting for memory. Streaming stores only slow it down.
    """
    types = origin_type, work, out_type
    from_one, from_two, twins = (_pixel_blender(types, *shape) for shape in ((1, 1), (2, 1), (2, 2)))

    def run_rows(out: Rows, origin: Rows, rows: int, pixels: int, channels: int, down: Chains, across: Chains) -> None:
        row = 0
        while row < rows:
            made, first = Rows(out.at + row * out.pitch, out.pitch), down.starts[row]
            taps = _at_tap(down, first)
            read = taps.positions
            if down.starts[row + 1] == first + 1:
                from_one(made, origin, pixels, channels, taps, across)
            elif row + 1 < rows and down.starts[row + 2] == first + 4 and read[0] == read[2] and read[1] == read[3]:
                twins(made, origin, pixels, channels, taps, across)
                row += 1
            else:
                from_two(made, origin, pixels, channels, taps, across)
            row += 1

    return source(run_rows, at=uint8, starts=int64, positions=int64, weights=work)


@blend_runs.routine
def pick(streams: bool) -> Source:
    """`blend` for tables of one tap each, which copies `run` bytes."""
    width = 32

    @traced
    def move_short(out: Pointer, origin: Pointer, count: Value) -> None:
        out.store(origin.load(width, count), count)

    @traced
    def move(out: Pointer, origin: Pointer) -> None:
        write(out, origin.load(width), streams)

    def run_rows(out: Rows, origin: Rows, slice_pitch: int, rows: int, run: int, down: Chains, deep: Chains) -> None:
        plane, positions = origin.at + deep.positions[deep.starts[0]] * slice_pitch, down.positions + down.starts[0]
        for row in range(rows):
            at, picked = out.at + row * out.pitch, plane + positions[row] * origin.pitch
            if run < width:
                move_short(at, picked, run)
                continue
            for i in range(0, run - width, width):
                move(at + i, picked + i)
            move(at + (run - width), picked + (run - width))
        if streams:
            _fence(out.at)

    return source(run_rows, at=uint8, starts=int64, positions=int64, weights=uint8)
