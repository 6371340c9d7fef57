// The gradient for a map or a matrix. A pixel's SLOTS threads share its PARTIAL_SUMS, and take as many channels in each
// round. With FEW, there are just that many channels.

#include "remap_positions.cuh"
#include "remap_grid.cuh"
#include "remap_taps.cuh"
#include "remap_tree.cuh"

constexpr int OWN_SUMS = PARTIAL_SUMS / SLOTS, OWN_PACKS = OWN_SUMS / WIDTH;

using Sums = List<List<Real, RANK>, OWN_SUMS>;

INLINE List<Real, WIDTH> widened(const List<Data, WIDTH>& pack) {
    List<Real, WIDTH> values;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) values[i] = widen(pack[i]);
    return values;
}

struct Pixels {
    using Fields = List<Real, WIDTH>;
    const Data* __restrict__ src;
    Index stride;

    INLINE Fields at(Index offset) const { return widened(read_pack<MOVED>(src + offset, stride)); }
};

// One pixel of `grad_out`, and the image that it was sampled from.
struct Arrays {
    const Data* __restrict__ src;
    const Data* __restrict__ upstream;
    const Real* __restrict__ fill;
    const Image &in_src, &in_upstream;
};

// Each pack adds to the first sums, which then go to the back, so that the loop indexes no register even when rolled.
template <bool WHOLE>
INLINE void add_round(Sums& sums, const Taps& taps, const Arrays& arrays, Index first, Index channels) {
    constexpr int UNROLLED = !WHOLE || SIDE > 2 ? 1 : RANK == 3 && OWN_PACKS > 2 ? 2 : OWN_PACKS;  // by registers
#pragma unroll UNROLLED
    for (int pack = 0; pack < OWN_PACKS; ++pack) {
        const Index channel = first + pack * WIDTH;
        if (WHOLE || channel < channels) {
            const Data* upstream = arrays.upstream + channel_offset(arrays.in_upstream, channel);
            const List<Real, WIDTH> factors = widened(read_pack<MOVED>(upstream, arrays.in_upstream.lane));
            const Pixels pixels{arrays.src + channel_offset(arrays.in_src, channel), arrays.in_src.lane};
            Pixels::Fields filler{};
            if constexpr (FILLS) filler = read_pack<WIDTH & -WIDTH>(arrays.fill + channel, 1);
            const TapReader<Pixels, FILLS> reader{taps, pixels, filler};
            const List<Real, RANK * WIDTH> terms = blend(reader, taps.fractions);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
#pragma unroll
                for (int axis = 0; axis < RANK; ++axis)
                    if (WHOLE || channel + i < channels) sums[i][axis] += factors[i] * terms[axis * WIDTH + i];
        }
        const Sums before = sums;
#pragma unroll
        for (int i = 0; i < OWN_SUMS; ++i) sums[i] = before[(i + WIDTH) % OWN_SUMS];
    }
}

// The gradient for one sample's position, in pixels, summed over `images` images. All of the warp must call it.
INLINE List<Real, RANK> slopes_of(const Taps& taps, Arrays arrays, Index slot, Index images, Index channels) {
    Sums sums{};
#pragma unroll 1
    for (Index image = 0; image < images; ++image) {
        if constexpr (FEW) {
            add_round<true>(sums, taps, arrays, 0, channels);
        } else {
            Index round = 0;
#pragma unroll 1
            for (; round + PARTIAL_SUMS <= channels; round += PARTIAL_SUMS)
                add_round<true>(sums, taps, arrays, round + slot * OWN_SUMS, channels);
            if (round < channels) add_round<false>(sums, taps, arrays, round + slot * OWN_SUMS, channels);
        }
        arrays.src += arrays.in_src.image, arrays.upstream += arrays.in_upstream.image;
    }
    List<Real, RANK> slopes{};
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
#pragma unroll
        for (int partial = 0; partial < PARTIAL_SUMS; ++partial) {
            const Real own = sums[partial % OWN_SUMS][axis];
            slopes[axis] += SLOTS == 1 ? own : __shfl_sync(~0u, own, partial / OWN_SUMS, SLOTS);
        }
        if (taps.is_void) slopes[axis] = 0;
    }
    return slopes;
}

INLINE void write_entries(const Target& out, const Geometry& geometry, const Task& task, List<Real, RANK> slopes) {
    Pack<Result, 4> results;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) results[axis] = slopes[axis] * pixels_per_unit(geometry.unit_sides[axis]);
    if constexpr (OUT_FORM == PAIRED) {
        store(out.parts[0] + (task.image * out.strides[0] + task.pixel * 2), Pack<Result, 2>{{results[0], results[1]}});
    } else {
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const Index within = OUT_FORM == SEPARATE ? task.pixel : task.pixel * RANK + axis;
            out.parts[axis][task.image * out.strides[axis] + within] = results[axis];
        }
    }
}

extern "C" __global__ void __launch_bounds__(256, LEAST_BLOCKS) remap_slopes(PARAMETERS) {
    const Task task = task_of(grid);
    // Only whole warps return, as shuffles follow.
    if (FORM < MATRICES && task.pixel - Index(threadIdx.x) / SLOTS >= grid.pixels) return;
    const Index pixel = min(task.pixel, grid.pixels - 1);
    src += max(image_for(geometry, task.image), Index(0)) * in_src.image;
    upstream += task.image * in_upstream.image + pixel_offset(lines, pixel);
    const Arrays arrays{src, upstream, fill, in_src, in_upstream};
    List<float64, ENTRIES> terms{};
#pragma unroll 1
    for (Index sample = 0; sample < samples_of(geometry, task.image); ++sample) {
        const Taps taps = taps_of(geometry, spot_of(geometry, task.image, pixel, sample));
        const List<Real, RANK> slopes = slopes_of(taps, arrays, task.slot, images, channels);
        if (task.pixel >= grid.pixels) continue;
        if constexpr (FORM >= MATRICES)
            terms = add_matrix_terms(terms, entries_of(geometry, task.image, pixel), output_place(geometry, pixel),
                                     offsets_of(geometry, task.image, sample), slopes);
        else if (!task.slot) write_entries(out, geometry, task, slopes);
    }
    if constexpr (FORM >= MATRICES) {  // each block leaves its pixels' sums for remap_total.cu
        const Index thread = threadIdx.y * 32 + threadIdx.x, bands = grid.bands.divisor;
        const float64 sum = add_pairwise<SLOTS>(terms, thread);
        const Index band = Index(blockIdx.x) - task.image * bands;
        if (thread < ENTRIES) out.parts[0][(task.image * ENTRIES + thread) * bands + band] = sum;
    }
}
