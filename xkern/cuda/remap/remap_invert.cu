// Lists, for each source pixel, the terms that the data gradient adds to it. A term's number is pixel·TAPS + tap.
//
// It runs twice. Without `terms`, it counts each list's length in `ends`. Once those are scanned into starts,
// it fills the lists, in any order, and that moves each start on to its list's end.

#include "remap_taps.cuh"

// A place in the list `key`, or anything if `key` is negative. Neighbouring threads with one key share an atomic
// operation, so that a map that piles onto one pixel does not queue there.
INLINE Index claim(Index* ends, Index key) {
    const int lane = threadIdx.x % 32;
    const bool continues = __shfl_up_sync(~0u, key, 1) == key && lane;
    const uint32 leaders = __ballot_sync(~0u, !continues), beyond = leaders >> lane >> 1;
    const int leader = 31 - __clz(leaders << (31 - lane) >> (31 - lane));
    Index start = 0;
    const Counter together = beyond ? __ffs(beyond) : 32 - lane;
    if (!continues && key >= 0) start = atomicAdd(reinterpret_cast<Counter*>(ends + key), together);
    return __shfl_sync(~0u, start, leader) + (lane - leader);
}

extern "C" __global__ void __launch_bounds__(256) remap_invert(PARAMETERS) {
    const Index number = Index(blockIdx.x) * 256 + Index(threadIdx.x);
    const bool exists = number < all_pixels;
    Index image = exists ? number : 0;
    const Index pixel = pixels.take(image);
    const Taps taps = taps_of(geometry, image, pixel);
    List<Real, SIDE> along[RANK];
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) along[axis] = weights(taps.fractions[axis]);

    constexpr int TOGETHER = TAPS < 4 ? TAPS : 4;
#pragma unroll 1
    for (int first = 0; first < TAPS; first += TOGETHER) {
        Pack<Real, TOGETHER> products;
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i) {
            Index key = image * source_pixels;
            bool adds = exists && !taps.is_void;
            products[i] = 1;
#pragma unroll
            for (int axis = RANK - 1; axis >= 0; --axis) {
                const int tap = (first + i) >> SIDE / 2 * axis & (SIDE - 1);
                key += pick(taps.offsets[axis], tap);
                products[i] *= pick(along[axis], tap);
                adds &= !(taps.filled >> (SIDE * axis + tap) & 1);
            }
            const Index place = claim(ends, adds ? key : -1);
            if (terms && adds) terms[place] = number * TAPS + first + i, owners[place] = key;
        }
        if (terms && exists) store(term_weights + (number * TAPS + first), products);
    }
}
