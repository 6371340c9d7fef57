// The data gradient: a thread sums one source pixel's terms, for up to STEPS packs of channels.
// A pixel with too many candidates for one thread is left to remap_piles.cu.

#include "remap_grid.cuh"
#include "remap_terms.cuh"

using Sums = List<List<Real, WIDTH>, STEPS>;

struct Chain {
    const Data* __restrict__ upstream;
    const Image& image;
    const Lines& lines;
    Index start, steps;
    List<List<Data, WIDTH>, STEPS> factors;
    Sums sums;

    INLINE bool proceeds() const { return true; }

    INLINE void begin(const Sample& sample) {
        const Index pixel = start + upstream_offset(image, lines, sample);
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            // Steps beyond the last repeat it, since a branch would make the loads queue.
            const Index offset = pixel + (step ? min(Index(step), steps - 1) * image.step : 0);
            factors[step] = read_pack<MOVED>(upstream + offset, image.lane);
        }
    }

    INLINE void add(Real weight) {
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) sums[step][i] = fma(weight, widen(factors[step][i]), sums[step][i]);
    }
};

// For a pixel that may have more terms than one chain takes.
struct Chains : Chain {
    Sums totals;  // they start at -0, to which adding changes nothing
    int left = CHAIN;

    INLINE Chains(const Chain& first) : Chain(first) {
#pragma unroll
        for (int i = 0; i < STEPS * WIDTH; ++i) totals[i / WIDTH][i % WIDTH] = -Real(0);
    }

    INLINE void add(Real weight) {
        Chain::add(weight);
        if (!--left) end_chain();
    }

    INLINE void end_chain() {
        left = CHAIN;
#pragma unroll
        for (int step = 0; step < STEPS; ++step)
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) totals[step][i] += sums[step][i], sums[step][i] = 0;
    }
};

extern "C" __global__ void __launch_bounds__(256, 1) remap_gather(PARAMETERS) {
    const Task task = task_of(grid);
    if (task.pixel >= grid.pixels || task.steps <= 0) return;
    const Index listed_image = inverse.is_shared ? 0 : task.image;
    const Candidates candidates = candidates_of(inverse, geometry, cells, listed_image, task.pixel);
    const Index count = candidates.count();
    if (count > inverse.most_candidates) return;

    out += task.image * in_out.image + channel_offset(in_out, task.channel) + pixel_offset(out_lines, task.pixel);
    const Index start = (task.image - listed_image) * in_upstream.image + channel_offset(in_upstream, task.channel);
    Chain chain{upstream, in_upstream, upstream_lines, start, task.steps};
    if (count < CHAIN && has_simple_terms(candidates, geometry)) {
        visit_terms<true>(candidates, inverse, geometry, cells, chain);
    } else {
        Chains chains(chain);
        visit_terms(candidates, inverse, geometry, cells, chains);
        chains.end_chain();
        chain.sums = chains.totals;
    }
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        List<Data, WIDTH> pack;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = narrow(chain.sums[step][i]);
        if (step < task.steps) write_pack<MOVED>(out + step * in_out.step, in_out.lane, pack);
    }
}
