// Lists the samples of each cell in order: `sorted` holds those of cell c from starts[c] up to starts[c + 1].
//
// Only integers are added atomically, and sorting removes the order in which that happened.

#include "remap_cells.cuh"
#include "remap_phases.cuh"

constexpr int COUNT = 0, ADD_UP = 1, SCAN = 2, PLACE = 3, SORT = 4;  // the phases; the sort takes as many as it needs
constexpr int THREADS = 256;

// The sample's cell, or -1 if it adds nothing.
INLINE Index cell_of(const Geometry& geometry, const Cells& cells, const Sample& sample, const Spot& spot) {
    Index cell = image_for(geometry, sample.result) * cells.image_step;
    bool adds = !spot.is_void && (!COUNTED || sample.within < samples_of(geometry, sample.result));
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
        const Index first = spot.first[axis], length = geometry.source_sides[axis].divisor;
        Index lowest = first;
        if (!is_inside(geometry, axis, first)) {
            const Index nearest_tap = max(first, min(first + SIDE - 1, Index(0)));
            adds &= !reads_fill(nearest_tap, length, geometry.border);
            lowest = length;
#pragma unroll 1
            for (int tap = 0; tap < (geometry.border == WRAP ? 1 : SIDE); ++tap)
                lowest = min(lowest, fold(first + tap, length, geometry.border));
        }
        cell = cell * cells.counts[axis] + cell_along(cells, axis, lowest);
    }
    return adds ? cell : -1;
}

// A place in the list of `cell`, or anything if that is negative. Neighbouring threads with one cell share an atomic
// operation, so that a map that piles onto one pixel does not queue there.
INLINE Index claim_together(Index* counts, Index cell) {
    const int lane = threadIdx.x % 32;
    const bool continues = __shfl_up_sync(~0u, cell, 1) == cell && lane;
    const uint32 leaders = __ballot_sync(~0u, !continues), beyond = leaders >> lane >> 1;
    const int leader = 31 - __clz(leaders << (31 - lane) >> (31 - lane));
    Index start = 0;
    if (!continues && cell >= 0) start = claim(counts + cell, beyond ? __ffs(beyond) : 32 - lane);
    return __shfl_sync(~0u, start, leader) + (lane - leader);
}

// The slowest axis's weights come first in a tap's product, so they take the sample's `share` of its pixel.
INLINE void keep(const Bins& bins, const Cells& cells, Index number, const Spot& spot, Real share) {
#pragma unroll
    for (int axis = 0; axis < RANK * KEPT; ++axis) {
        bins.firsts[number * RANK + axis] = spot.first[axis];
        const List<Real, SIDE> along = weights(spot.fractions[axis]);
        constexpr int PIECE = SIDE & -SIDE;
#pragma unroll
        for (int start = 0; start < SIDE; start += PIECE) {
            Pack<Real, PIECE> pack;
#pragma unroll
            for (int i = 0; i < PIECE; ++i) pack[i] = (axis == RANK - 1 ? share : 1) * along[start + i];
            store(bins.weights + (kept_weights(cells, axis, number) + start), pack);
        }
    }
}

// Leaves each list's length in `starts`, and each sample's place within its list in `sorted`.
INLINE void count(const Bins& bins, const Geometry& geometry, const Cells& cells, Index share) {
    for (Index first = share * THREADS; first < cells.samples; first += Index(gridDim.x) * THREADS) {
        const Index number = first + Index(threadIdx.x);
        Index cell = -1;
        if (number < cells.samples) {
            const Sample sample = sample_of(geometry, cells, number);
            const Spot spot = spot_of(geometry, sample.result, sample.pixel, sample.within);
            bins.owners[number] = cell = cell_of(geometry, cells, sample, spot);
            if (cell >= 0) keep(bins, cells, number, spot, 1 / Real(samples_of(geometry, sample.result)));
        }
        const Index place = claim_together(bins.starts, cell);
        if (cell >= 0) bins.sorted[number] = place;
    }
}

struct Prefix {
    Index before, total;
};

// The sums over the earlier threads of the block, and over all.
INLINE Prefix prefix_of(Index own) {
    __shared__ Index of_warps[THREADS / 32];
    const Index through = running_sum(own);
    __syncthreads();
    if (threadIdx.x % 32 == 31) of_warps[threadIdx.x / 32] = through;
    __syncthreads();
    Prefix prefix{through - own, 0};
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; ++warp) {
        prefix.before += warp < int(threadIdx.x / 32) ? of_warps[warp] : 0;
        prefix.total += of_warps[warp];
    }
    return prefix;
}

// `starts` is padded to whole rounds of the block, and each share has `share_cells` of it.
INLINE void add_up(const Bins& bins, Index first, Index end, Index share) {
    Index own = 0, longest = 0;
    for (Index at = first + Index(threadIdx.x) * ITEMS; at < end; at += THREADS * ITEMS) {
        const Pack<Index, ITEMS> lengths = load<ITEMS>(bins.starts + at);
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) own += lengths[i], longest = max(longest, lengths[i]);
    }
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        longest = max(longest, __shfl_xor_sync(~0u, longest, distance));
    if (threadIdx.x % 32 == 0 && longest > bins.unreported) atomicMax(bins.longest, longest);
    const Index total = prefix_of(own).total;
    if (!threadIdx.x) bins.totals[share] = total;
}

INLINE void scan(const Bins& bins, Index first, Index end, Index share) {
    Index own = 0;
    for (Index other = threadIdx.x; other < share && first < end; other += THREADS) own += bins.totals[other];
    Index start = prefix_of(own).total;
    for (Index at = first + Index(threadIdx.x) * ITEMS; at < end; at += THREADS * ITEMS) {
        Pack<Index, ITEMS> items = load<ITEMS>(bins.starts + at);
        own = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) own += items[i], items[i] = own - items[i];
        const Prefix prefix = prefix_of(own);
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) items[i] += start + prefix.before;
        store(bins.starts + at, items);
        start += prefix.total;
    }
}

INLINE void place(const Bins& bins, const Cells& cells, Index share) {
    const Index stride = Index(gridDim.x) * THREADS;
#pragma unroll 1
    for (Index number = share * THREADS + Index(threadIdx.x); number < cells.samples; number += stride) {
        const Index cell = bins.owners[number];
        if (cell >= 0) bins.spare[bins.starts[cell] + bins.sorted[number]] = number;
    }
}

// A pass of a merge sort, with a thread for each entry: in each list that is longer than `shortest`, sorted runs of
// `run` entries become runs of `span`.
template <bool SINGLES>
INLINE void merge(const Bins& bins, const Cells& cells, Index share, Index* to, const Index* from, Index run,
                  Index span, Index shortest) {
    const Index listed = bins.starts[cells.all];
#pragma unroll 1
    for (Index at = share * THREADS + Index(threadIdx.x); at < listed; at += Index(gridDim.x) * THREADS) {
        // A list that is left alone may be stale in `from`, but it holds the same samples.
        const Index number = from[at], cell = bins.owners[number];
        const Index start = bins.starts[cell], end = bins.starts[cell + 1];
        if (end - start <= shortest) continue;
        const Index first = at - Index(Unsigned(at - start) % Unsigned(span)), last = first + min(end - first, span);
        Index place = first;
#pragma unroll 1
        for (Index other = first; other < last; other += run) {
            if constexpr (SINGLES) place += from[other] < number;
            else place += first_from(from, other, other + min(last - other, run), number) - other;
        }
        to[place] = number;
    }
}

INLINE Index grown(Index run, Index most) { return run > most / FAN ? most : run * FAN; }

extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS) remap_bin(PARAMETERS) {
    for (Share share = next_share(progress, false);; share = next_share(progress, true)) {
        const Index first = min(share.number, bins.scanning_shares) * bins.share_cells;
        const Index end = min(first + bins.share_cells, bins.padded_cells);
        if (share.phase == COUNT) count(bins, geometry, cells, share.number);
        else if (share.phase == ADD_UP) add_up(bins, first, end, share.number);
        else if (share.phase == SCAN) scan(bins, first, end, share.number);
        else if (share.phase == PLACE) place(bins, cells, share.number);
        else if (share.phase == SORT) merge<true>(bins, cells, share.number, bins.sorted, bins.spare, 1, FIRST_RUN, 0);
        else {  // the longer lists go to `spare` and back, until they are one run
            const int pass = share.phase - SORT - 1;
            Index shortest = FIRST_RUN;
            for (int i = 0; i < pass - pass % 2; ++i) shortest = grown(shortest, cells.samples);
            if (*bins.longest <= shortest) return;
            const Index run = pass % 2 ? grown(shortest, cells.samples) : shortest;
            Index *to = pass % 2 ? bins.sorted : bins.spare, *from = pass % 2 ? bins.spare : bins.sorted;
            merge<false>(bins, cells, share.number, to, from, run, grown(run, cells.samples), shortest);
        }
    }
}
