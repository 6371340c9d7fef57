"""Elementwise operators and strided copies: one loop over tiles, which calls a small routine for each formula."""

from xkern.core.axes import merge_axes
from xkern.core.dtypes import int64, is_float, uint8
from xkern.core.view import View
from xkern.cpu.elemwise.staging import stage_tile
from xkern.cpu.elemwise.tiling import Access, Grid, tile
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import address, ceil_div, moved
from xkern.cpu.runtime import launch
from xkern.cpu.simd.memory import Pointer
from xkern.formulas.graph import Graph
from xkern.formulas.value import Value
from xkern.plans.backend import Steps

_NANOSECONDS_PER_BYTE = 0.04  # of an addition's result, on one core


@Signature
def _apply_formula(
    out: Pointer, a: Pointer, b: Pointer, pitches: tuple[int, int, int], advances: tuple[int, int], rows: int, run: int
) -> None:
    """On rows of consecutive elements. An input that does not advance holds a vector of one number."""


@_apply_formula.routine
def _formula(formula: Graph) -> Source:
    dtype = formula.nodes[formula.outputs[0]].dtype
    # Two or more registers at a time, whose chains of dependent operations overlap.
    lanes = 8 if dtype.itemsize == 8 else 16 if is_float(dtype) or dtype.itemsize == 4 else 32

    @traced
    def step(out: Pointer, a: Pointer, b: Pointer, count: Value | None) -> None:
        out.store(formula(*(each.load(lanes, count) for each in (a, b)[: len(formula.inputs)]))[0], count)

    def apply(
        out: Pointer,
        a: Pointer,
        b: Pointer,
        pitches: tuple[int, int, int],
        advances: tuple[int, int],
        rows: int,
        run: int,
    ) -> None:
        for row in range(rows):
            z, x, y = moved(out, row * pitches[0]), moved(a, row * pitches[1]), moved(b, row * pitches[2])
            x_step, y_step, rest = lanes * advances[0], lanes * advances[1], run % lanes
            in_place = address(z) == address(x) or address(z) == address(y)
            for _ in range(run // lanes):
                step(z, x, y, None)
                z, x, y = z + lanes, x + x_step, y + y_step
            if rest:
                # If it can, a row ends with a whole vector that overlaps the one before.
                back = 0 if in_place or run < lanes else lanes - rest
                step(z - back, x - back * advances[0], y - back * advances[1], rest + back)

    return source(apply, out=dtype, a=formula.inputs[0], b=formula.inputs[-1])


@inline
def _stage(access: Access, array: Pointer, scratch: Pointer, rows: int, run: int, whole: bool) -> None:
    routine, detail = (access.stage, access.detail) if whole else (access.stage_short, access.detail_short)
    rows = rows if access.row_stride else 1
    stage_tile(routine, scratch + access.buffer, access.buffer_pitch, array, access.row_stride, rows, run, detail)


@inline
def _locate(access: Access, array: Pointer, scratch: Pointer) -> tuple[Pointer, int]:
    return (scratch + access.buffer, access.buffer_pitch) if access.stage else (array, access.row_stride)


@launch.kernel
def _tiles() -> Source:
    def loop(
        first: int,
        last: int,
        scratch: Pointer,
        out: Pointer,
        a: Pointer,
        b: Pointer,
        formula: int,
        outer: Pointer,
        grid: Grid,
        to_out: Access,
        to_a: Access,
        to_b: Access,
    ) -> None:
        across, down = ceil_div(grid.run, grid.tile_run), ceil_div(grid.rows, grid.tile_rows)
        staged_a = staged_b = 0  # a tile that repeats is staged once
        for task in range(first, last):
            column, row, rest = task % across, task // across % down * grid.tile_rows, task // across // down
            z = out + row * to_out.row_stride + column * to_out.run_stride
            x = a + row * to_a.row_stride + column * to_a.run_stride
            y = b + row * to_b.row_stride + column * to_b.run_stride
            for axis in range(grid.outer_rank):
                entry = outer + 4 * axis
                index, rest = rest % entry[0], rest // entry[0]
                z, x, y = z + index * entry[1], x + index * entry[2], y + index * entry[3]
            rows, run = min(grid.tile_rows, grid.rows - row), min(grid.tile_run, grid.run - column * grid.tile_run)
            whole = run == grid.tile_run
            reusable = whole and rows == grid.tile_rows
            if to_a.stage and staged_a != address(x):
                _stage(to_a, x, scratch, rows, run, whole)
                staged_a = address(x) if reusable else 0
            if to_b.stage and staged_b != address(y):
                _stage(to_b, y, scratch, rows, run, whole)
                staged_b = address(y) if reusable else 0
            z_at, z_pitch = _locate(to_out, z, scratch)
            x_at, x_pitch = _locate(to_a, x, scratch)
            y_at, y_pitch = _locate(to_b, y, scratch)
            if grid.joins_rows:
                _apply_formula(formula, z_at, x_at, y_at, 0, 0, 0, to_a.advances, to_b.advances, 1, rows * run)
            else:
                _apply_formula(
                    formula, z_at, x_at, y_at, z_pitch, x_pitch, y_pitch, to_a.advances, to_b.advances, rows, run
                )
            if to_out.stage:
                _stage(to_out, z, scratch, rows, run, whole)

    return source(loop, scratch=uint8, out=uint8, a=uint8, b=uint8, outer=int64)


def elementwise(formula: Graph, out: View, inputs: tuple[View, ...]) -> Steps:
    a, b = inputs if len(inputs) == 2 else (inputs[0], inputs[0].restride(out.shape, (0,) * out.ndim))  # it is not read
    nest = merge_axes(out.shape, out.strides, a.strides, b.strides)
    tiling = tile(nest, (out.dtype.itemsize, a.dtype.itemsize, b.dtype.itemsize))
    nanoseconds = out.size * out.dtype.itemsize * _NANOSECONDS_PER_BYTE * formula.cost
    arguments = _formula(formula).address, tiling.outer, tiling.grid, *tiling.accesses
    yield _tiles().launch(tiling.tasks, nanoseconds, out, a, b, *arguments, scratch=tiling.scratch, also=tiling.tables)
