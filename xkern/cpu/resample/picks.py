"""The shortcut for "nearest", which copies each pixel straight from the source.

It needs no program and no second pass, so it suits wide pixels, sparse ones, and tiles of a few rows. A call that only
copies gives every output exactly one tap, also where the fill replaces it later, so this makes every tile.
"""

from typing import Any

from xkern.cpu.jit import Source, source, traced
from xkern.cpu.resample.stages import run_stage
from xkern.cpu.resample.tile import Block, ResizeJob, Tile, finish_streaming, stack
from xkern.cpu.simd.memory import Pointer
from xkern.cpu.simd.streaming import write
from xkern.formulas.value import Value, minimum

_NARROW_ROWS = 4  # that share the load of a position


@run_stage.routine
def pick_pixels(piece: int, pieces: int, streams: bool) -> Source:
    """A pixel moves in `pieces` of `piece` bytes, or in any number if that is 0. The last two may overlap."""
    together = _NARROW_ROWS if pieces else 1

    @traced
    def find_rows(tile: Any, out: Any, plane: Value, index: Value, first: Value) -> list[tuple[Pointer, Pointer]]:
        """Returns each row's place in the result, and where its pixel 0 is. The tile's last row may be repeated."""
        d, h, origin, found = tile.d, tile.h, tile.source, []
        corner = origin.at + (plane * origin.plane + _sample(d, index) * origin.slice - tile.w.low * origin.pixel)
        for row in (minimum(first + i, h.count - 1) for i in range(together)):
            at = out.at + (plane * out.plane + index * out.slice + row * out.row)
            found.append((at, corner + _sample(h, row) * origin.row))
        return found

    @traced
    def move(rows: Any, to: Value, of: Value) -> None:
        for out, origin in rows:
            write(out + to, (origin + of).load(piece), streams)

    def run(job: ResizeJob, tile: Tile) -> None:
        d, h, positions, count = tile.d, tile.h, tile.w.positions, tile.w.count
        out, size = Block(tile.values if job.stages.round else tile.result), piece if pieces == 1 else job.units
        stack(tile.values, d.count, h.count)
        tile.is_made = True
        for plane in range(tile.planes):
            for index in range(d.count):
                for row in range(0, h.count, together):
                    rows = find_rows(tile, out, plane, index, row)
                    for pixel in range(count):
                        to, of = pixel * size, positions[pixel] * size
                        for done in range(0, (pieces - 1) * piece if pieces else size - piece, piece):
                            move(rows, to + done, of + done)
                        move(rows, to + size - piece, of + size - piece)
        if streams:
            finish_streaming(out.at)

    return source(run)


def _sample(table: Any, output: Value) -> Value:
    """Returns the source's index for an output of D or H, whose tables list their samples."""
    return table.listed[table.positions[output]]
