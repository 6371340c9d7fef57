"""Resampling where a tap is a run of consecutive elements: a row for D and H, or a pixel of many channels for W."""

from collections.abc import Callable
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, int64, uint8
from xkern.cpu.jit import Source, inline, routine, source, traced
from xkern.cpu.simd.lanes import splat
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.convert import convert
from xkern.formulas.value import Value, fma, where


class Rows(NamedTuple):
    at: Pointer
    pitch: int  # in bytes


class Chains(NamedTuple):
    """An `Axis` from some output on. Positions count rows, pixels or slices of whatever is being read."""

    starts: Pointer
    positions: Pointer
    weights: Pointer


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
        at.view(out_type).store(convert(total, out_type), count if counted else None)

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


@routine
def blend(origin_type: DType, work: DType, out_type: DType) -> Source:
    """Makes each of `rows` runs as a chain over the first output of `deep` and its own output of `down`."""
    wide, narrow = 256 // work.itemsize, 64 // work.itemsize
    blend_wide, blend_narrow = (_blender(origin_type, work, out_type, lanes, False) for lanes in (wide, narrow))
    blend_short = _blender(origin_type, work, out_type, narrow, True)

    def run_rows(out: Rows, origin: Rows, slice_pitch: int, rows: int, run: int, down: Chains, deep: Chains) -> None:
        front, back = deep.starts[0], deep.starts[1]
        for row in range(rows):
            at, taps = out.at + row * out.pitch, (down.starts[row], down.starts[row + 1], front, back)
            if run < narrow:
                blend_short(at, origin, slice_pitch, taps, down, deep, 0, run)
                continue
            done = 0
            while done + wide <= run:
                blend_wide(at, origin, slice_pitch, taps, down, deep, done, 0)
                done += wide
            while done < run:  # the last vector overlaps the one before
                blend_narrow(at, origin, slice_pitch, taps, down, deep, min(done, run - narrow), 0)
                done += narrow

    return source(run_rows, at=uint8, starts=int64, positions=int64, weights=work)


@routine
def pick() -> Source:
    """`blend` for tables of one tap each, which copies `run` bytes."""
    width = 32

    @traced
    def move(out: Pointer, origin: Pointer, count: Value | None) -> None:
        out.store(origin.load(width, count), count)

    def run_rows(out: Rows, origin: Rows, slice_pitch: int, rows: int, run: int, down: Chains, deep: Chains) -> None:
        plane, positions = origin.at + deep.positions[deep.starts[0]] * slice_pitch, down.positions + down.starts[0]
        for row in range(rows):
            at, picked = out.at + row * out.pitch, plane + positions[row] * origin.pitch
            if run < width:
                move(at, picked, run)
                continue
            for i in range(0, run - width, width):
                move(at + i, picked + i, None)
            move(at + (run - width), picked + (run - width), None)

    return source(run_rows, at=uint8, starts=int64, positions=int64, weights=uint8)
