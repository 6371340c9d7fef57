// The data gradient's view of the source: cells of CELL pixels a side, of which the last along an axis takes the rest.
//
// A sample is listed in the cell of its lowest folded tap or, if the border wraps, of its first. Its taps reach no
// further than the next cell, so a source pixel finds all of its terms in two lists along each axis.
// Samples are numbered by result, then by sample within the pixel, then by output pixel, as their terms are ordered.

#include "remap_positions.cuh"

INLINE Index cell_along(const Cells& cells, int axis, Index index) {
    return CELL == 1 ? index : min(Index(Unsigned(index) / CELL), cells.counts[axis] - 1);
}

struct Sample {
    Index result, within, pixel;
};

INLINE Sample sample_of(const Geometry& geometry, const Cells& cells, Index number) {
    const Index pixel = cells.output_pixels.take(number), within = SAMPLED ? geometry.pixel_samples.take(number) : 0;
    return {number, within, pixel};
}

// With KEPT, first taps and weights cost more to work out for each term than to store.
INLINE Index kept_weights(const Cells& cells, int axis, Index number) { return (axis * cells.samples + number) * SIDE; }

// Where the entries that are at least `number` begin, in a sorted stretch of a list.
INLINE Index first_from(const Index* entries, Index low, Index high, Index number) {
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (entries[middle] < number) low = middle + 1;
        else high = middle;
    }
    return low;
}
