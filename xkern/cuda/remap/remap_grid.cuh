// How remap's kernels share out pixels and channels. A pixel's packs of WIDTH channels go to `slots` threads in turn.
// If a thread is ALONE, it has all of them.

#include "remap_images.cuh"

constexpr int STRIPS = 8;  // a block is (32, STRIPS) threads

struct Task {
    Index image, channel;  // of its first step
    Index pixel, slot, steps;
};

INLINE Task task_of(const Grid& grid) {
    Index rest = blockIdx.x;
    const Index share = ALONE ? 0 : grid.shares.take(rest);
    const Index column = grid.columns.take(rest), band = grid.bands.take(rest);
    Index pixel = ((band * grid.turns * STRIPS + Index(threadIdx.y)) * grid.columns.divisor + column) * 32;
    pixel += Index(threadIdx.x);
    if constexpr (ALONE) return {rest, 0, pixel, 0, grid.packs};
    const Index slot = grid.slots.take(pixel), first_step = share * grid.steps;
    const Index all_steps = grid.slots.quotient(grid.packs - 1 - slot + grid.slots.divisor);
    return {rest + first_step * grid.image_step, slot * WIDTH + first_step * grid.channel_step, pixel, slot,
            min(grid.steps, all_steps - first_step)};
}

// MOVED of a pack's channels move as one access. If that is 0, they lie `stride` apart.
template <int MOVED, class T>
INLINE List<T, WIDTH> read_pack(const T* __restrict__ from, Index stride) {
    constexpr int PIECE = MOVED ? MOVED : 1;
    List<T, WIDTH> values;
#pragma unroll
    for (int start = 0; start < WIDTH; start += PIECE) {
        const Pack<T, PIECE> pack = load<PIECE>(from + (MOVED ? start : start * stride));
#pragma unroll
        for (int i = 0; i < PIECE; ++i) values[start + i] = pack[i];
    }
    return values;
}

template <int MOVED, class T>
INLINE void write_pack(T* to, Index stride, const List<T, WIDTH>& values) {
    constexpr int PIECE = MOVED ? MOVED : 1;
#pragma unroll
    for (int start = 0; start < WIDTH; start += PIECE) {
        Pack<T, PIECE> pack;
#pragma unroll
        for (int i = 0; i < PIECE; ++i) pack[i] = values[start + i];
        store(to + (MOVED ? start : start * stride), pack);
    }
}
