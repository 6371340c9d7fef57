"""Group-local convolution on the CPU: the choice of microkernels for the forward pass and the data gradient."""

from collections.abc import Callable
from typing import NamedTuple

from xkern.core.dtypes import DType
from xkern.core.integers import ceil_div
from xkern.cpu import machine
from xkern.cpu.group_local.microkernels import Block, weighted_sums
from xkern.cpu.group_local.packing import full_lanes, transposed_lanes
from xkern.cpu.group_local.transposed import square_side, sums_across_positions
from xkern.cpu.jit import Routine
from xkern.plans.group_local_operations import Plan, links

# By the number of vectors: what the registers hold, beside the factors.
_MOST_ROWS = {1: 8, 2: 8, 3: 8, 4: 6} if machine.VECTOR_REGISTERS == 32 else {1: 8, 2: 6, 3: 4, 4: 2}
FEW_CHANNELS = 4  # fewer do not repay lying across the lanes
_MOST_SINGLE_IMAGES = 4  # of a microkernel that transposes its weights
_MOST_CHANNELS = 32  # of a block across channels, so that a layer of few positions still has tasks for many cores
CHAINS = 8  # independent multiply-adds that keep a core busy
# The costs here are cycles of a core that does two multiply-adds or two loads in each. They only rank the microkernels,
# and `make sweeps FAMILY=group_local` shows a wrong choice as a cliff.
_LOOP_CYCLES, _FMA_LATENCY = 0.3, 4
_SHUFFLE_CYCLES, _LANE_LOAD_CYCLES = 0.6, 0.5
_WIDE_PENALTY = 1.1  # three or four vectors load more from the level 2 cache than two do


def lanes_for(count: int, dtype: DType) -> int:
    """The narrowest vector that holds `count` elements, or the widest that there is."""
    return min(1 << (count - 1).bit_length(), full_lanes(dtype))


def lanes_within(count: int, dtype: DType) -> int:
    return min(1 << count.bit_length() - 1, full_lanes(dtype))


def divide(channels: int, most: int, unit: int = 1) -> list[int]:
    """The sizes of few and nearly equal blocks. All but the last are multiples of `unit`, and none is less."""
    units = ceil_div(channels, unit)
    count = ceil_div(units, most)
    sizes = [(units + i) // count * unit for i in range(count)]
    sizes[-1] -= units * unit - channels
    return sizes


def _together(rows: int, vectors: int) -> int:
    """How many positions a small block takes at once, to have enough chains."""
    return max(1, CHAINS // max(2, 1 << (rows * vectors - 1).bit_length()))


def _block_cycles(rows: int, vectors: int) -> float:
    """For one step of the sums at one position: two multiply-adds or two loads go in a cycle."""
    return max(rows * vectors, rows + vectors + 1, CHAINS / _together(rows, vectors)) / 2 + _LOOP_CYCLES


class Blocking(NamedTuple):
    cycles: float
    images: int
    sizes: list[int]
    block_for: Callable[[int], Block]


def _across_images(batch: int, channels: int, dtype: DType, vectors: int) -> Blocking:
    lanes, sizes = lanes_for(batch, dtype), divide(channels, _MOST_ROWS[vectors])
    # A 16-bit weight is converted each time that it is repeated.
    cycles = sum(_block_cycles(rows, vectors) + rows / 2 * (dtype.itemsize == 2) for rows in sizes)
    images = lanes * vectors
    return Blocking(
        cycles * ceil_div(batch, images),
        images,
        sizes,
        lambda rows: Block("images", lanes, rows, vectors, _together(rows, vectors)),
    )


def _across_channels(batch: int, channels: int, dtype: DType) -> Blocking:
    lanes, rows = lanes_within(channels, dtype), ceil_div(batch, ceil_div(batch, _MOST_ROWS[2]))
    fitting = max(vectors for vectors, most in _MOST_ROWS.items() if most >= rows)
    sizes = divide(channels, min(fitting, _MOST_CHANNELS // lanes), lanes)

    def block_for(size: int) -> Block:
        return Block("channels", lanes, rows, ceil_div(size, lanes), _together(rows, ceil_div(size, lanes)))

    cycles = sum(_block_cycles(rows, ceil_div(size, lanes)) for size in sizes)
    return Blocking(cycles * ceil_div(batch, rows), rows, sizes, block_for)


def _transposing_cycles(count: int, dtype: DType, lanes: int) -> float:
    """For each of `count` vectors of weights. Those that fill no square are loaded lane by lane."""
    single = count % square_side(dtype, lanes)
    return ((count - single) * (_SHUFFLE_CYCLES + lanes / 8) + single * (1 + lanes) * _LANE_LOAD_CYCLES) / count


def _scattering(plan: Plan, dtype: DType) -> Blocking:
    lanes, rows = min(lanes_for(plan.in_channels, dtype), transposed_lanes(dtype)), plan.batch
    each = _transposing_cycles(plan.out_channels, dtype, lanes) + rows / 2
    block = Block("channels", lanes, rows, 1, 2 if rows <= 2 else 1)
    cycles = each * ceil_div(plan.in_channels, lanes)
    return Blocking(cycles, rows, [lanes], lambda _: block)


def _across_positions(plan: Plan, channels: int, dtype: DType, backward: bool) -> Blocking:
    lanes, axis = transposed_lanes(dtype), links(plan.axes[2], backward)
    images = ceil_div(plan.batch, ceil_div(plan.batch, min(_MOST_SINGLE_IMAGES, CHAINS // channels)))
    each = _transposing_cycles(plan.out_channels if backward else plan.taps, dtype, lanes) + images / 2
    # A target that lacks some of its taps has a vector to itself.
    width, origins = ceil_div(axis.targets, axis.period), axis.origins[1:-1].tolist() or [0]
    inner = min(width, ceil_div(axis.partners - max(origins), axis.step)) - max(0, -(min(origins) // axis.step))
    vectors = width - max(inner, 0) + ceil_div(max(inner, 0), lanes)
    cycles = max(_FMA_LATENCY, each * channels) * vectors / width * ceil_div(plan.batch, images)
    return Blocking(cycles, images, [channels], lambda rows: Block("positions", lanes, rows, images))


def choose_blocking(plan: Plan, dtype: DType, backward: bool) -> Blocking:
    batch, channels = plan.batch, plan.in_channels if backward else plan.out_channels
    widths = tuple(_MOST_ROWS) if batch > full_lanes(dtype) else (1,)
    options = [_across_images(batch, channels, dtype, vectors) for vectors in widths]
    if not backward and channels > 1 and batch < 2 * full_lanes(dtype):
        options.append(_across_channels(batch, channels, dtype))
    if backward and min(channels, plan.out_channels) >= FEW_CHANNELS and batch <= _MOST_SINGLE_IMAGES:
        options.append(_scattering(plan, dtype))
    if channels < FEW_CHANNELS and batch < transposed_lanes(dtype):
        options.append(_across_positions(plan, channels, dtype, backward))
    return min(options, key=lambda each: each.cycles * (_WIDE_PENALTY if each.images > 2 * full_lanes(dtype) else 1))


def sum_routine(dtype: DType, backward: bool, block: Block) -> Routine:
    if block.across == "positions":
        return sums_across_positions(dtype, backward, block)
    return weighted_sums(dtype, backward, block)
