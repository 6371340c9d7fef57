// Remap's data gradient: a thread sums one source pixel's sorted list of terms, for up to STEPS packs of channels.
//
// A long list is cut into chains of CHAIN terms. Each full chain holds just one place that is a multiple of CHAIN.
// The launch with CHAINS has a thread for each such place, not each pixel, and leaves the chain's sum in `chain_sums`.

#include "remap_grid.cuh"

using Sums = List<List<Real, WIDTH>, STEPS>;

INLINE const Index* sorted_terms(const Inverse& inverse, Index length) {
    bool second = false;
    for (Index runs = (length - 1) / FIRST_RUN; runs > 0; runs /= FAN) second = !second;
    return second ? inverse.sorted[1] : inverse.sorted[0];
}

// Puts the sum of the full chains, which take the places from `start` up to `end`, in front of that of the last chain.
INLINE void add_chains(Sums& sums, const Real* chain_sums, Index chain_stride, Index step_stride, Index steps,
                       Index start, Index end) {
    Sums totals;
#pragma unroll
    for (int i = 0; i < STEPS * WIDTH; ++i) totals[i / WIDTH][i % WIDTH] = -Real(0);
#pragma unroll UNROLLED_TERMS
    for (Index chain = (start + CHAIN - 1) / CHAIN; chain < (end + CHAIN - 1) / CHAIN; ++chain)
#pragma unroll
        for (int i = 0; i < STEPS * WIDTH; ++i)
            totals[i / WIDTH][i % WIDTH] +=
                chain_sums[chain * chain_stride + min(Index(i / WIDTH), steps - 1) * step_stride + i % WIDTH];
#pragma unroll
    for (int i = 0; i < STEPS * WIDTH; ++i) sums[i / WIDTH][i % WIDTH] += totals[i / WIDTH][i % WIDTH];
}

extern "C" __global__ void __launch_bounds__(256, 1) remap_gather(PARAMETERS) {
    Task task = task_of(grid);
    if (task.pixel >= grid.pixels || task.steps <= 0) return;
    const Index place = CHAINS ? task.pixel * CHAIN : 0;
    if (CHAINS && place >= inverse.ends[inverse.lists - 1]) return;
    const Index list = CHAINS ? inverse.owners[place]
                              : (inverse.is_shared ? 0 : task.outer * inverse.source_pixels.divisor) + task.pixel;
    const Index start = list ? inverse.ends[list - 1] : 0, end = inverse.ends[list];
    const Index first = start + ((CHAINS ? place : end) - start) / CHAIN * CHAIN;
    if (CHAINS && first + CHAIN > end) return;
    const Index map_image = inverse.source_pixels.quotient(list);
    if (!inverse.is_shared) task.outer = map_image;

    const Index* terms = sorted_terms(inverse, end - start);
    upstream += start_of(to_upstream, task);
    Sums sums{};
    const Index last = CHAINS ? first + CHAIN : end;
#pragma unroll UNROLLED_TERMS
    for (Index at = first; at < last; ++at) {
        const Index term = terms[at];
        const Real weight = inverse.weights[term];
        const Index pixel = (term >> inverse.tap_bits) - map_image * inverse.pixels;
        const Data* factors = upstream + offset_of(upstream_lines, pixel);
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            // Steps beyond the last repeat it, since a branch would make the loads queue.
            const List<Real, WIDTH> pack = read_widened(factors + min(Index(step), task.steps - 1) * to_upstream.inner);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) sums[step][i] = fma(weight, pack[i], sums[step][i]);
        }
    }

    const Index chain_stride = grid.packs * WIDTH, step_stride = grid.slots.divisor * WIDTH;
    if (inverse.is_shared) chain_sums += task.outer * inverse.places * chain_stride;
    chain_sums += task.first_step * step_stride + task.slot * WIDTH;
    if constexpr (!CHAINS) {
        if (first > start) add_chains(sums, chain_sums, chain_stride, step_stride, task.steps, start, first);
        out += start_of(to_out, task) + offset_of(out_lines, task.pixel);
    }
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        if (step >= task.steps) break;
        if constexpr (CHAINS) {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i)
                chain_sums[task.pixel * chain_stride + step * step_stride + i] = sums[step][i];
        } else {
            List<Data, WIDTH> pack;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) pack[i] = narrow(sums[step][i]);
            write_pack(out + step * to_out.inner, pack);
        }
    }
}
