// Blends a pack of channels along x, then y, then z. With SLOPED it also differentiates.
// Only with FILLS may a tap read the fill. Its nearest pixel is loaded all the same: a branch would make loads queue.

#include "remap_grid.cuh"
#include "remap_taps.cuh"

// Term 0 is the sample along the axes up to AXIS, and term 1 + i its derivative along axis i.
template <int AXIS>
using Terms = List<List<Real, WIDTH>, SLOPED ? AXIS + 2 : 1>;

// `offset` and `filled` come from the taps along the axes beyond AXIS.
template <int AXIS>
INLINE Terms<AXIS> blend(const Taps& taps, const Data* __restrict__ image, const List<Real, WIDTH>& fill,
                         Index offset, bool filled) {
    Terms<AXIS> sums;
    if constexpr (AXIS < 0) {
        const List<Real, WIDTH> pixel = read_widened(image + offset);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) sums[0][i] = FILLS && filled ? fill[i] : pixel[i];
    } else {
        constexpr int INNER_TERMS = SLOPED ? AXIS + 1 : 1, UNROLLED = SIDE > 2 && AXIS == 2 ? 1 : SIDE;
#pragma unroll
        for (int term = 0; term < INNER_TERMS + SLOPED; ++term)
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) sums[term][i] = -Real(0);  // adding to -0 changes nothing
        const List<Real, SIDE> all_weights = weights(taps.fractions[AXIS]), all_slopes = slopes(taps.fractions[AXIS]);
#pragma unroll UNROLLED
        for (int tap = 0; tap < SIDE; ++tap) {
            const Terms<AXIS - 1> inner = blend<AXIS - 1>(taps, image, fill, offset + pick(taps.offsets[AXIS], tap),
                                                          filled | (taps.filled >> (SIDE * AXIS + tap) & 1));
            const Real weight = pick(all_weights, tap), slope = pick(all_slopes, tap);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
#pragma unroll
                for (int term = 0; term < INNER_TERMS; ++term)
                    sums[term][i] = fma(weight, inner[term][i], sums[term][i]);
                if constexpr (SLOPED) sums[AXIS + 1][i] = fma(slope, inner[0][i], sums[AXIS + 1][i]);
            }
        }
    }
    return sums;
}

INLINE Terms<RANK - 1> blend_all(const Taps& taps, const Data* __restrict__ image, const Data* __restrict__ fill) {
    return blend<RANK - 1>(taps, image, FILLS ? read_widened(fill) : List<Real, WIDTH>{}, 0, false);
}
