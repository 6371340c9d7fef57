// Remap's map gradient. A pixel's SLOTS threads share its PARTIAL_SUMS, and take as many channels in each round.

#include "remap_blend.cuh"

constexpr int OWN_SUMS = PARTIAL_SUMS / SLOTS, OWN_PACKS = OWN_SUMS / WIDTH;

using Sums = List<List<Real, RANK>, OWN_SUMS>;

// Each pack adds to the first sums, which then go to the back, so that the loop indexes no register even when rolled.
template <bool WHOLE>
INLINE void add_round(Sums& sums, const Taps& taps, const Data* __restrict__ src, const Data* __restrict__ upstream,
                      const Data* __restrict__ fill, const Channels& channels, Index first) {
    constexpr int UNROLLED = !WHOLE || SIDE > 2 ? 1 : RANK == 3 && OWN_PACKS > 2 ? 2 : OWN_PACKS;  // by registers
#pragma unroll UNROLLED
    for (int pack = 0; pack < OWN_PACKS; ++pack) {
        const Index channel = first + pack * WIDTH, block = channel >> channels.lane_bits;
        const Index lane = channel - (block << channels.lane_bits);
        if (WHOLE || channel < channels.count) {
            const List<Real, WIDTH> factors = read_widened(upstream + (block * channels.upstream_block + lane));
            const List<Real, RANK * WIDTH> terms =
                blend_all(taps, src + (block * channels.src_block + lane), fill + (block * channels.fill_block + lane));
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
#pragma unroll
                for (int axis = 0; axis < RANK; ++axis)
                    if (WHOLE || channel + i < channels.count) sums[i][axis] += factors[i] * terms[axis * WIDTH + i];
        }
        const Sums before = sums;
#pragma unroll
        for (int i = 0; i < OWN_SUMS; ++i) sums[i] = before[(i + WIDTH) % OWN_SUMS];
    }
}

extern "C" __global__ void __launch_bounds__(256, 1) remap_slopes(PARAMETERS) {
    const Task task = task_of(grid);
    if (task.pixel - Index(threadIdx.x) / SLOTS >= grid.pixels) return;  // only whole warps, as shuffles follow
    const Index pixel = min(task.pixel, grid.pixels - 1);
    const Taps taps = taps_of(geometry, task.outer, pixel);
    Sums sums{};
    for (Index image = task.outer; image < task.outer + channels.images; ++image) {
        const Data* source = src + image * channels.src_image;
        const Data* factors = upstream + (image * channels.upstream_image + offset_of(lines, pixel));
        Index round = 0;
#pragma unroll 1
        for (; round + PARTIAL_SUMS <= channels.count; round += PARTIAL_SUMS)
            add_round<true>(sums, taps, source, factors, fill, channels, round + task.slot * OWN_SUMS);
        if (round < channels.count)
            add_round<false>(sums, taps, source, factors, fill, channels, round + task.slot * OWN_SUMS);
    }

    Pack<Result, 4> results;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
        Real total = 0;
#pragma unroll
        for (int partial = 0; partial < PARTIAL_SUMS; ++partial) {
            const Real own = sums[partial % OWN_SUMS][axis];
            total += SLOTS == 1 ? own : __shfl_sync(~0u, own, partial / OWN_SUMS, SLOTS);
        }
        results[axis] = taps.is_void ? Result(0) : Result(total * pixels_per_unit(geometry.lengths[axis]));
    }
    if (task.slot || task.pixel >= grid.pixels) return;
    if constexpr (OUT_FORM == PAIRED) {
        store(out.parts[0] + (task.outer * out.strides[0] + pixel * 2), Pack<Result, 2>{{results[0], results[1]}});
    } else {
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const Index within = OUT_FORM == SEPARATE ? pixel : pixel * RANK + axis;
            out.parts[axis][task.outer * out.strides[axis] + within] = results[axis];
        }
    }
}
