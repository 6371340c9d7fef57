"""The kernel of remap and warp: for each tile of the result, find the taps once, then read them from every block."""

from typing import Any, NamedTuple

from xkern.core.dtypes import int32, uint8
from xkern.cpu.jit import Source, source, traced
from xkern.cpu.remap.finish import Blanks, Finisher, finish_block, staged_pitch
from xkern.cpu.remap.positions import picked
from xkern.cpu.remap.sample import FEW_LANES, Block, Part, sample_tile
from xkern.cpu.remap.taps import Locator, locate, samples_of
from xkern.cpu.remap.tiles import GROUP, Strided, Walk, groups_in, offset_of, plane_at, tile_at
from xkern.cpu.runtime import launch
from xkern.cpu.simd.control import counting
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.formulas.value import Value, quotient, where


class Planes(NamedTuple):
    """A plane is one block of channels in one of the images that share a map. A task has a share of a tile's planes."""

    number: int
    per_image: int
    shares: int
    together: int  # how many are staged at once


class Stage(NamedTuple):
    """Where things lie in a thread's scratch, after the table."""

    start: int
    step: int  # from one plane's fields to the next's
    spare: int
    flags: int  # those that all of a pixel's samples have


class SampleJob(NamedTuple):
    src: Strided
    out: Strided
    fill: int
    fill_step: int  # bytes from channel to channel
    sampler: int
    block: Block
    group_bytes: int  # in the table
    walk: Walk
    planes: Planes
    stage: Stage
    locator: Locator
    finisher: Finisher


def _plane(job: Any, plane: Value) -> tuple[Value, Value]:
    """Returns its image among those that share a map, and its first channel."""
    image = quotient(plane, job.planes.per_image)
    return image, (plane - image * job.planes.per_image) * job.finisher.lanes


@traced
def _sample_plane(table: Pointer, job: Any, number: Value, tile: Any, plane: Value, slot: Value, sample: Value) -> None:
    (image, channel), finisher = _plane(job, plane), job.finisher
    n, staged = picked(job.locator.picks, number) + image, finisher.routine != 0
    origin, last = plane_at(job.src, n, channel), finisher.channels - 1
    pitch = staged_pitch(tile.columns, finisher.lanes, finisher.real_size)
    step = where(finisher.lanes > FEW_LANES, finisher.lanes * finisher.real_size, pitch * tile.rows)
    part = Part(
        pitch=where(staged, pitch, job.out.y),  # type: ignore[arg-type]
        step=where(staged, step, job.out.x),  # type: ignore[arg-type]
        adds=sample,  # type: ignore[arg-type]
        to_alpha=plane_at(job.src, n, last) - origin,
        to_alpha_fill=(last - channel) * job.fill_step,
    )
    result = plane_at(job.out, number + image, channel) + offset_of(job.out, tile)
    target = where(staged, table.address() + job.stage.start + slot * job.stage.step, result)
    pointers = [pointer_at(each, uint8) for each in (origin, job.fill + channel * job.fill_step, target)]
    sample_tile(job.sampler, table, *pointers, tile, job.block, part)


@traced
def _finish_plane(table: Pointer, job: Any, number: Value, tile: Any, plane: Value, slot: Value) -> None:
    (image, channel), stage = _plane(job, plane), table + job.stage.start + slot * job.stage.step
    blanks = Blanks(table.address() + job.stage.flags, job.fill + channel * job.fill_step)
    spare, finisher = table + job.stage.spare, job.finisher._replace(samples=samples_of(job.locator, number))
    finish_block(finisher.routine, stage, spare, blanks, job.out, number + image, channel, tile, finisher)


@traced
def _keep_common_flags(table: Pointer, job: Any, tile: Any, sample: Value) -> None:
    for group in counting(0, tile.rows * groups_in(tile.columns)):
        flags = (table + group * job.group_bytes).view(int32).load(GROUP)
        common = (table + job.stage.flags).view(int32) + group * GROUP
        common.store(where(sample == 0, flags, flags & common.load(GROUP)))


@traced
def _task(job: Any, task: Value) -> Any:
    """Returns its map, its tile, and the range of its planes."""
    rest, planes = quotient(task, job.walk.tiles), job.planes
    number = quotient(rest, planes.shares)
    ends = [quotient((rest - number * planes.shares + i) * planes.number, planes.shares) for i in (0, 1)]
    return number, tile_at(job.walk, task - rest * job.walk.tiles), *ends


@launch.kernel
def sample_tiles() -> Source:
    def loop(first: int, last: int, table: Pointer, job: SampleJob) -> None:
        for task in range(first, last):
            number, tile, low, high = _task(job, task)
            start, samples = low, samples_of(job.locator, number)
            while start < high:
                count = min(job.planes.together, high - start)
                for sample in range(samples):
                    if samples > 1 or start == low:
                        locate(table, job.locator, number, tile, sample)
                    if job.finisher.restore:
                        _keep_common_flags(table, job, tile, sample)
                    for slot in range(count):
                        _sample_plane(table, job, number, tile, start + slot, slot, sample)
                for slot in range(count if job.finisher.routine else 0):
                    _finish_plane(table, job, number, tile, start + slot, slot)
                start += count

    return source(loop, table=uint8)
