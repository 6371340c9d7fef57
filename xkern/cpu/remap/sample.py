"""Remap's second stage: reads the taps of a table from one block of channels, and blends them.

A pixel of up to FEW_LANES channels is one lane of a vector of pixels. Pixels with more are vectors of channels.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xkern.core.dtypes import DType, bool_, int32, int64, is_float, uint8, unsigned
from xkern.cpu.jit import Signature, Source, inline, source, traced
from xkern.cpu.jit.helpers import moved
from xkern.cpu.remap import windows
from xkern.cpu.remap.table import ALL_BLANK, ANY_FILL, BLANK, WINDOWED, Table, group_flags, row_at, tap_bits
from xkern.cpu.remap.tiles import GROUP, Tile, groups_in
from xkern.cpu.simd import lanes
from xkern.cpu.simd.control import rolled
from xkern.cpu.simd.memory import Pointer, pointer_at
from xkern.cpu.simd.records import WORD, gather_fields, gathered, leading_bytes, padded_size, unpacked, write_fields
from xkern.formulas import remap as formulas
from xkern.formulas.convert import convert, convert_ties_away, nudged
from xkern.formulas.masking import weighed_by_alpha, weighed_by_presence
from xkern.formulas.remap import byte_swapped
from xkern.formulas.value import Value, clamp, where

CHANNELS = 8  # in a vector of channels, at least
FEW_LANES = CHANNELS - 1
WIDEST_MOVE = 32  # bytes
# The hardware's prefetchers lose track as the stages alternate, which costs up to half the time.
_LEAST_LEAD, _MOST_LEAD = 2 << 10, 64 << 10  # bytes. Within these, a pixel of many lanes prefetches the one below it
_PIXELS_PER_PREFETCH = 4  # a row that is turned meets a new line of the source this often, or more
# How samples are weighed, besides by the filter.
UNMASKED, BY_PRESENCE, BY_ALPHA = range(3)


class Pixel(NamedTuple):
    """How a source's pixels of a few lanes are read."""

    dtype: DType
    held: DType  # of the fields and the fill
    lanes: int
    skips_idle: bool
    packed: bool = True  # a row has no gaps
    flipped: bool = False  # the lanes run backwards, as when BGR is viewed as RGB
    swapped: bool = False
    masking: int = UNMASKED
    votes: bool = False
    fill_fits: bool = True  # the source's type
    gap: int = 0  # 1 if a packed row has an unused element after each pixel, as Pillow's RGB has

    @property
    def has_distant_alpha(self) -> bool:
        """Then it is read as a second lane."""
        return self.masking == BY_ALPHA and self.lanes == 1

    def has_windows(self, form: Table) -> bool:
        return self.packed and windows.window_for(form, (self.lanes + self.gap) * self.dtype.itemsize).width > 0


class Block(NamedTuple):
    """What every routine of this stage knows of a block of channels."""

    lanes: int
    strides: tuple[int, int, int]  # of the source, in bytes along x, y and z
    nodata: int  # its address
    lead: int  # from a pixel of the result, or of its gradient, to one that is worth prefetching


class Part(NamedTuple):
    """What differs from block to block, and from sample to sample. Distances are in bytes."""

    pitch: int  # from one row of the target to the next
    step: int  # in the target: between the planes of staged fields, or between copied pixels
    adds: int  # whether staged fields add to what is there
    to_alpha: int
    to_alpha_fill: int


@Signature
def sample_tile(
    table: Pointer, image: Pointer, fill: Pointer, out: Pointer, tile: Tile, block: Block, part: Part
) -> None:
    """Writes a tile's pixels: into the result, or `staged` as sums of the type in which they are blended."""


def slack_for(side: int, dtype: DType, count: int) -> int:
    """Returns how many pixels of `count` lanes are read beyond an interior row's taps."""
    pixel = count * dtype.itemsize
    return 1 if side == 1 and count > 1 else (padded_size(side * pixel) - 1) // pixel + 1 - side


def _prefetch(form: Table, group: Pointer, image: Pointer) -> None:
    ahead = moved(image, form.lead(group)[0])
    for member in range(0, GROUP, _PIXELS_PER_PREFETCH):
        moved(ahead, form.offsets(group)[member]).prefetch()


def across_pixels(form: Table, pixel: Pixel) -> tuple[Callable[..., Any], ...]:
    """Functions that give the blended fields of any group, of one without flags, in a window, and in a level one.

    The fields are the lanes; by presence, their terms and then their weights; by alpha, the colours' terms and alpha.
    """
    real, count, spacing = pixel.held, pixel.lanes, pixel.lanes + pixel.gap
    pixel_bytes = spacing * pixel.dtype.itemsize
    has_windows, has_blanks = pixel.has_windows(form), not form.sloped

    def weighed(channels: list[Value], block: Any) -> list[Value]:
        if pixel.masking == BY_PRESENCE:
            pairs = [weighed_by_presence(each, pointer_at(block.nodata, pixel.dtype)[0], real) for each in channels]
            return [term for term, _ in pairs] + [weight for _, weight in pairs]
        if pixel.masking == BY_ALPHA:
            pairs = [weighed_by_alpha(colour, channels[-1], real) for colour in channels[:-1]]
            return [term for term, _ in pairs] + [pairs[0][1]]
        return [convert(each, real) for each in channels]

    def read(image: Pointer, offsets: list[Pointer], taps: int, padded: bool, block: Any, part: Any) -> list[Value]:
        """Returns the fields of consecutive taps."""
        elements = taps * (spacing if padded else count)
        found = gather_fields(image - (count - 1) * pixel.flipped, offsets, GROUP, elements, padded)
        if pixel.has_distant_alpha:
            found += gather_fields(moved(image, part.to_alpha), offsets, GROUP, 1, padded=False)
        return fields_of(found, taps, block)

    def fields_of(found: list[Value], taps: int, block: Any) -> list[Value]:
        found = [byte_swapped(each) for each in found] if pixel.swapped else found
        starts, size = range(0, len(found), len(found) // taps), count + pixel.has_distant_alpha
        pixels = [found[start : start + size][:: -1 if pixel.flipped else 1] for start in starts]
        return [field for channels in pixels for field in weighed(channels, block)]

    def blend(group: Pointer, y_group: Pointer, read_row: formulas.ReadRow, reads_fill: bool = False) -> list[Value]:
        if pixel.votes:
            return formulas.vote_on_labels(read_row, form.weights(group, y_group)[0], count)
        fields = 2 * count if pixel.masking == BY_PRESENCE else count + pixel.has_distant_alpha
        skips_idle = pixel.skips_idle and (reads_fill or is_float(pixel.dtype))  # integers are finite
        return formulas.blend(read_row, *form.weights(group, y_group), fields, rolled, 1, skips_idle)

    @traced
    def interior(group: Pointer, y_group: Pointer, image: Pointer, block: Any, part: Any) -> list[Value]:
        offsets = [form.offsets(group)]
        _prefetch(form, group, image)

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            row = moved(image, sum(stride * tap for stride, tap in zip(block.strides[1:], outer, strict=False)))
            if pixel.packed:
                return read(row, offsets, form.side, True, block, part)
            taps = [moved(row, block.strides[0] * tap) for tap in range(form.side)]
            return [field for tap in taps for field in read(tap, offsets, 1, False, block, part)]

        return blend(group, y_group, read_row)

    def in_window(group: Pointer, y_group: Pointer, image: Pointer, block: Any, first_rows: int) -> list[Value]:
        rows = windows.read(form, group, image - (count - 1) * pixel.flipped, block.strides[1], pixel_bytes, first_rows)

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            words = rows[outer[0]]
            per_word = form.side * spacing // len(words)
            found = [each for word in words for each in unpacked(word, pixel.dtype)[:per_word]]
            return fields_of(found, form.side, block)

        return blend(group, y_group, read_row)

    windowed, level = (traced(in_window, first_rows=rows) for rows in (windows.FIRST_ROWS, 1))

    def fill_fields(fill: Pointer, block: Any, part: Any) -> list[Value]:
        alpha = [moved(fill, part.to_alpha_fill)[0]] if pixel.has_distant_alpha else []
        return weighed([fill[i] for i in range(count)] + alpha, block)

    @traced
    def edge(group: Pointer, y_group: Pointer, image: Pointer, fill: Pointer, block: Any, part: Any) -> list[Value]:
        flags, fills = form.flags(group).load(GROUP), fill_fields(fill, block, part)

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            row = []
            for tap in range(form.side):
                bits, found = (
                    tap_bits((tap, *outer)),
                    read(image, form.summands(group, (tap, *outer)), 1, False, block, part),
                )
                row += [where((flags & bits) == 0, *pair) for pair in zip(found, fills, strict=True)]
            return row

        blended = blend(group, y_group, read_row, reads_fill=True)
        return (
            blended
            if form.sloped
            else [where((flags & BLANK) == 0, *pair) for pair in zip(blended, fills, strict=True)]
        )

    @traced
    def blank(fill: Pointer, block: Any, part: Any) -> list[Value]:
        return [lanes.splat(each, GROUP) for each in fill_fields(fill, block, part)]

    @inline
    def blended(group: Pointer, y_group: Pointer, image: Pointer, fill: Pointer, block: Block, part: Any) -> Any:
        flags = group_flags(group)
        if has_windows and flags & WINDOWED:
            return windowed(group, y_group, image, block)
        if not flags:
            return interior(group, y_group, image, block, part)
        if has_blanks and flags & ALL_BLANK:
            return blank(fill, block, part)
        return edge(group, y_group, image, fill, block, part)

    return blended, interior, windowed, level


def _write(at: Pointer, fields: Sequence[Value], room: Value | None, form: Table, pixel: Pixel) -> None:
    """Writes a group's pixels, or as many as there is `room` for, by `convert_ties_away`.

    Blended bytes are finite, and linear ones in range, if the fill is a byte too.
    """
    if pixel.votes or pixel.dtype != uint8 or pixel.lanes > 4 or not pixel.fill_fits:
        write_fields(at, fields if pixel.votes else [convert_ties_away(each, pixel.dtype) for each in fields], room)
        return
    wholes = [nudged(field, uint8).astype(int32) for field in fields]
    wholes = [(clamp(each, 0, 255) if form.is_wide else each) << 8 * i for i, each in enumerate(wholes)]
    at.store(
        leading_bytes(functools.reduce(operator.or_, wholes), pixel.lanes), None if room is None else room * pixel.lanes
    )


@sample_tile.routine
def sample_few(form: Table, pixel: Pixel, staged: bool) -> Source:
    blended, interior, windowed, level = across_pixels(form, pixel)
    group_bytes, count = form.group_bytes, pixel.lanes
    # Small pixels are quick only in a loop without the other kinds of group, where all constants stay in registers.
    has_window_loop = pixel.has_windows(form) and not staged
    has_level_loop = has_window_loop and windows.FIRST_ROWS > 1  # for the rows that repeat another
    has_own_loop = has_window_loop or (pixel.dtype == uint8 and pixel.packed and not staged and len(form.taps) == 4)

    @traced
    def put(out: Pointer, column: Value, fields: tuple[Value, ...], room: Value | None, block: Any, part: Any) -> None:
        if staged:
            for i, field in enumerate(fields):
                at = moved(out, i * part.step) + column
                at.store(where(part.adds != 0, at.load(GROUP) + field, field))
        else:
            moved(out + column * count, block.lead).prefetch()
            _write(out + column * count, fields, room, form, pixel)

    def sample(
        table: Pointer, origin: Pointer, fill: Pointer, out: Pointer, tile: Tile, block: Block, part: Part
    ) -> None:
        for _ in range(tile.rows):
            (group, y_group, y_step, image), column = row_at(table, origin, group_bytes), 0
            is_level = has_level_loop and not y_step
            while column < tile.columns:
                while has_own_loop and column + GROUP <= tile.columns and not group_flags(group):
                    put(out, column, interior(group, y_group, image, block, part), None, block, part)
                    group, y_group, column = group + group_bytes, y_group + y_step, column + GROUP
                while is_level and column + GROUP <= tile.columns and group_flags(group) & WINDOWED:
                    put(out, column, level(group, y_group, image, block), None, block, part)
                    group, column = group + group_bytes, column + GROUP
                while has_window_loop and column + GROUP <= tile.columns and group_flags(group) & WINDOWED:
                    put(out, column, windowed(group, y_group, image, block), None, block, part)
                    group, y_group, column = group + group_bytes, y_group + y_step, column + GROUP
                if column < tile.columns:
                    fields = blended(group, y_group, image, fill, block, part)
                    put(out, column, fields, tile.columns - column, block, part)
                    group, y_group, column = group + group_bytes, y_group + y_step, column + GROUP
            table, out = table + groups_in(tile.columns) * group_bytes, moved(out, part.pitch)

    return source(sample, table=uint8, origin=pixel.dtype, fill=pixel.held, out=pixel.held if staged else pixel.dtype)


def across_channels(form: Table, dtype: DType, width: int, skips_idle: bool) -> tuple[Any, Any]:
    """Traced functions that find a pixel's taps, and that blend `width` of its channels.

    What is found starts with the flags, and whether the pixel is plain: all its taps are loaded alike, and none is to
    be skipped. The blend of a plain pixel is given no fill, and is quicker.
    """
    loads_fill = dtype == form.real  # then a tap may simply point at it

    def row_of(outer: Any, group: Pointer, member: Value, image: Pointer, fill: Pointer) -> list[Pointer]:
        flags, row = form.flags(group)[member], []
        for tap in range(form.side):
            offsets = [each[member].astype(int64) for each in form.summands(group, (tap, *outer))]
            at = functools.reduce(operator.add, offsets, image.address())
            at = where((flags & tap_bits((tap, *outer))) != 0, fill.address(), at) if loads_fill else at
            row.append(pointer_at(at, dtype))
        return row

    @traced
    def find(row: Any, column: Value, fill: Pointer, block: Any) -> tuple[Any, ...]:
        """The addresses of linear taps stay in registers. Those of wider filters are found row by row."""
        number, member = groups_in(column + 1) - 1, column & GROUP - 1
        group, y_group = row.groups + number * form.group_bytes, row.y_groups + number * row.y_step
        flags, (weights, slopes) = form.flags(group)[member], form.weights(group, y_group, member)
        is_plain = (flags & (BLANK if loads_fill else ANY_FILL)) == 0
        if skips_idle and is_float(dtype):
            factors = [x for axis in (*weights, *(slopes if slopes and form.is_wide else ())) for x in axis]
            is_plain &= functools.reduce(operator.mul, factors) != 0
        vectors = [[[lanes.splat(x, width) for x in axis] for axis in each] for each in (weights, slopes) if each]
        place: Any = group, member, row.image, fill
        if not form.is_wide:
            place = [row_of(taps[1:], *place) for taps in form.taps[:: form.side]]
        down = block.strides[1]
        return flags, is_plain, vectors, place, where((down > _LEAST_LEAD) & (down <= _MOST_LEAD), down, _LEAST_LEAD)

    def blend(pixel: tuple[Any, ...], start: Value, fill: Pointer | None = None) -> list[Value]:
        flags, _, factors, place, lead = pixel
        if not form.is_wide:
            moved(place[-1][-1] + start, lead).prefetch()

        def read_row(outer: tuple[Any, ...]) -> list[Value]:
            row = row_of(outer, *place) if form.is_wide else place[sum(x * form.side**i for i, x in enumerate(outer))]
            taps = [convert((tap + start).load(width), form.real) for tap in row]
            if fill is None or loads_fill:
                return taps
            beyond = (fill + start).load(width)
            return [where((flags & tap_bits((x, *outer))) == 0, tap, beyond) for x, tap in enumerate(taps)]

        slopes = factors[1] if form.sloped else None
        return formulas.blend(read_row, factors[0], slopes, 1, rolled, 1, skips_idle and fill is not None)

    return find, traced(blend)


@sample_tile.routine
def sample_many(form: Table, dtype: DType, width: int, skips_idle: bool, staged: bool) -> Source:
    """A pixel's last vector of channels overlaps the one before, so what it adds to is read beforehand."""
    find, blend = across_channels(form, dtype, width, skips_idle)
    group_bytes = form.group_bytes

    @traced
    def held(at: Pointer) -> Value:
        return at.load(width) if staged else at.address()

    @traced
    def put(out: Pointer, start: Value, sample: Value, last: Value, held_last: Value, part: Any) -> None:
        if staged:
            before = where(start == last, held_last, (out + start).load(width))
            (out + start).store(where(part.adds != 0, before + sample, sample))
        else:
            moved(out + start, _LEAST_LEAD).prefetch()
            (out + start).store(convert_ties_away(sample, dtype))

    @traced
    def loaded(fill: Pointer) -> Value:
        return fill.load(width)

    def sample(
        table: Pointer, image: Pointer, fill: Pointer, out: Pointer, tile: Tile, block: Block, part: Part
    ) -> None:
        last = block.lanes - width
        for _ in range(tile.rows):
            row = row_at(table, image, group_bytes)
            for column in range(tile.columns):
                pixel, target = find(row, column, fill, block), out + column * block.lanes
                held_last = held(target + last)
                if pixel[1]:
                    for start in range(0, block.lanes, width):
                        put(target, min(start, last), blend(pixel, min(start, last))[0], last, held_last, part)
                elif pixel[0] & BLANK:
                    for start in range(0, block.lanes, width):
                        put(target, min(start, last), loaded(fill + min(start, last)), last, held_last, part)
                else:
                    for start in range(0, block.lanes, width):
                        put(target, min(start, last), blend(pixel, min(start, last), fill)[0], last, held_last, part)
            table, out = table + groups_in(tile.columns) * group_bytes, moved(out, part.pitch)

    return source(sample, table=uint8, image=dtype, fill=form.real, out=form.real if staged else dtype)


@sample_tile.routine
def copy_nearest(form: Table, piece: int, pieces: int | None, swapped: bool, gap: int, is_packed: bool) -> Source:
    """Here a lane is a byte. A pixel moves in `pieces` (None: many) of `piece` bytes, of which the last two overlap.

    With two pieces, both rows must be packed, and it needs a slack of one pixel. A `swapped` pixel is one element.
    """
    group_bytes, unrolls, pixel_bytes = form.group_bytes, pieces is not None, piece + (pieces == 2)
    has_packed_rows = is_packed or pieces == 2
    has_windows = unrolls and not swapped and windows.window_for(form, pixel_bytes + gap).width > 0

    @traced
    def move_window(out: Pointer, group: Pointer, image: Pointer, block: Any, pixels: Value) -> None:
        ((words,),) = windows.read(form, group, image, block.strides[1], pixel_bytes + gap)
        (out + block.lead).prefetch()
        out.store(leading_bytes(words, pixel_bytes), pixels * pixel_bytes)

    @traced
    def move(target: Pointer, origin: Pointer, start: Value | int, is_fill: Value) -> None:
        if swapped:
            element = origin.view(unsigned(piece))[0]
            target.view(element.dtype).store(where(is_fill, element, byte_swapped(element)))
        else:
            (target + start).store((origin + start).load(piece))

    @traced
    def move_group(out: Pointer, group: Pointer, image: Pointer, block: Any, part: Any) -> None:
        _prefetch(form, group, image)
        (out + block.lead).prefetch()
        if pixel_bytes <= WORD and has_packed_rows and not swapped:  # the slack covers a fourth byte
            out.store(gathered([image + form.offsets(group)[i] for i in range(GROUP)], pixel_bytes))
            return
        for i in range(GROUP):
            pixel = image + form.offsets(group)[i]
            if pieces == 2 and i < GROUP - 1:  # both at once: the next pixel overwrites the excess
                out.store(pixel.load(2 * piece))
            else:
                for start in (0,) if pieces == 1 else (0, block.lanes - piece):
                    move(out, pixel, start, out.target.constant(False, bool_))
            out += part.step

    @traced
    def find(group: Pointer, i: Value, image: Pointer, fill: Pointer) -> tuple[Pointer, Value]:
        is_fill = (form.flags(group)[i] & BLANK) != 0
        return pointer_at(where(is_fill, fill.address(), (image + form.offsets(group)[i]).address()), uint8), is_fill

    @traced
    def move_edge(out: Pointer, group: Pointer, image: Pointer, fill: Pointer, block: Any, part: Any) -> None:
        (out + block.lead).prefetch()
        for i in range(GROUP):
            pixel, is_fill = find(group, i, image, fill)
            for start in (0,) if pieces == 1 else (0, block.lanes - piece):
                move(out, pixel, start, is_fill)
            out += part.step

    def copy(
        table: Pointer, origin: Pointer, fill: Pointer, out: Pointer, tile: Tile, block: Block, part: Part
    ) -> None:
        last = 0 if pieces == 1 else block.lanes - piece
        if is_packed:  # the stores then need no registers for their addresses
            part = Part(part.pitch, pixel_bytes, 0, 0, 0)
        for row in range(tile.rows):
            group, _, _, image = row_at(table + row * groups_in(tile.columns) * group_bytes, origin, group_bytes)
            target, left = out + row * part.pitch, tile.columns
            while left > 0:
                while unrolls and left >= GROUP and not group_flags(group):
                    move_group(target, group, image, block, part)
                    group, target, left = group + group_bytes, target + GROUP * part.step, left - GROUP
                while has_windows and left >= GROUP and group_flags(group) & WINDOWED:
                    move_window(target, group, image, block, GROUP)
                    group, target, left = group + group_bytes, target + GROUP * part.step, left - GROUP
                if left <= 0:
                    break
                if has_windows and group_flags(group) & WINDOWED:
                    move_window(target, group, image, block, left)
                elif unrolls and left >= GROUP:
                    move_edge(target, group, image, fill, block, part)
                else:
                    for i in range(min(left, GROUP)):
                        pixel, is_fill = find(group, i, image, fill)
                        for start in range(0, piece if pieces == 1 else block.lanes, piece):
                            move(target + i * part.step, pixel, min(start, last), is_fill)
                group, target, left = group + group_bytes, target + GROUP * part.step, left - GROUP

    return source(copy, table=uint8, origin=uint8, fill=uint8, out=uint8)
