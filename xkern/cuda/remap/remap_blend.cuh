// Reads a pixel's taps for `blend`, which gives a pack of channels or, if it differentiates, one for each axis.
// Only with FILLS may a tap read the fill. Its nearest pixel is loaded all the same: a branch would make loads queue.

#include "remap_grid.cuh"
#include "remap_taps.cuh"

INLINE auto blend_all(const Taps& taps, const Data* __restrict__ image, const Data* __restrict__ fill) {
    const List<Real, WIDTH> filler = FILLS ? read_widened(fill) : List<Real, WIDTH>{};
    const auto read = [&](int x, int y, int z = 0) {
        const List<int, 3> numbers = {{x, y, z}};
        Index offset = 0;
        bool filled = false;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; --axis) {
            offset += pick(taps.offsets[axis], numbers[axis]);
            filled |= taps.filled >> (SIDE * axis + numbers[axis]) & 1;
        }
        List<Real, WIDTH> pixel = read_widened(image + offset);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pixel[i] = FILLS && filled ? filler[i] : pixel[i];
        return pixel;
    };
    return blend(read, taps.fractions);
}
