// The data gradient of the source pixels that have too many candidates for one thread. A block is one warp.
//
// Such a pile's merged candidates are cut into pieces, whose terms are counted in parallel. That tells where each chain
// of CHAIN terms lies. A warp then lists one chain's terms, a lane for each piece, and sums them, a lane
// for each channel.

#include "remap_images.cuh"
#include "remap_terms.cuh"
#include "remap_phases.cuh"

constexpr int FIND = 0, COUNT = 1, SCAN = 2, FULL_CHAINS = 3, LAST_CHAINS = 4;  // the phases
constexpr int PILES = 0, PIECES = 1, CHAINS = 2;                                // what `claimed` counts

struct Pile {
    Index image, pixel, first_piece, pieces, first_chain, terms;
};

struct Piece {
    Index pile, before;  // the pile's terms before this piece; until SCAN, the piece's own
    List<Index, LISTS> at;
};

struct Term {
    Index offset;
    Real weight;
};

// Skips the first `rank` of the merged candidates, by bisecting the samples' numbers.
INLINE void skip(Candidates& candidates, const Inverse& inverse, Index samples, Index rank) {
    List<Index, LISTS> bounds = candidates.end;
    for (Index low = 0, high = samples; rank > 0;) {
        const Index middle = low + (high - low) / 2;
        List<Index, LISTS> cuts;
        Index passed = 0;
#pragma unroll
        for (int i = 0; i < LISTS; ++i) {
            cuts[i] = first_from(inverse.sorted, candidates.at[i], bounds[i], middle);
            passed += cuts[i] - candidates.at[i];
        }
        if (passed <= rank) candidates.at = cuts, rank -= passed, low = middle;
        else bounds = cuts, high = middle;
    }
}

struct Counter {
    Index candidates, terms;

    INLINE bool proceeds() { return candidates-- > 0; }
    INLINE void begin(const Sample&) {}
    INLINE void add(Real) { ++terms; }
};

// Writes the terms from `at` up to `end`, which count from the chain's start. Those before that are passed over.
struct Lister {
    Term* terms;
    const Image& image;
    const Lines& lines;
    Index at, end, offset;

    INLINE bool proceeds() const { return at < end; }
    INLINE void begin(const Sample& sample) { offset = upstream_offset(image, lines, sample); }
    INLINE void add(Real weight) {
        if (at >= 0 && at < end) terms[at] = {offset, weight};
        ++at;
    }
};

INLINE void find(const Heap& heap, const Inverse& inverse, const Geometry& geometry, const Cells& cells, Index first) {
    for (; first < heap.all_pixels; first += Index(gridDim.x) * 32) {
        Index image = first;
        const Index pixel = heap.source_pixels.take(image);
        const Index count = candidates_of(inverse, geometry, cells, image, pixel).count();
        if (count <= inverse.most_candidates) continue;
        const Index pile = claim(heap.claimed + PILES, 1);
        const Index pieces = heap.piece.quotient(count);  // the last takes the rest
        const Index first_piece = claim(heap.claimed + PIECES, pieces);
        heap.piles[pile] = {image, pixel, first_piece, pieces};
        for (Index i = 0; i < pieces; ++i) heap.pieces[first_piece + i].pile = pile;
    }
}

INLINE void count(const Heap& heap, const Inverse& inverse, const Geometry& geometry, const Cells& cells, Index first) {
    for (; first < heap.claimed[PIECES]; first += Index(gridDim.x) * 32) {
        Piece& piece = heap.pieces[first];
        const Pile& pile = heap.piles[piece.pile];
        const Index within = first - pile.first_piece;
        Candidates candidates = candidates_of(inverse, geometry, cells, pile.image, pile.pixel);
        skip(candidates, inverse, cells.samples, within * heap.piece.divisor);
        Counter counter{within + 1 < pile.pieces ? heap.piece.divisor : NO_SAMPLE, 0};
        visit_terms(candidates, inverse, geometry, cells, counter);
        piece.at = candidates.at, piece.before = counter.terms;
    }
}

INLINE void scan(const Heap& heap, Index number) {
    Pile& pile = heap.piles[number];
    Index terms = 0, first_chain = 0;
    for (Index first = 0; first < pile.pieces; first += 32) {
        const Index within = first + Index(threadIdx.x);
        const Index own = within < pile.pieces ? heap.pieces[pile.first_piece + within].before : 0;
        const Index through = terms + running_sum(own);
        if (within < pile.pieces) heap.pieces[pile.first_piece + within].before = through - own;
        terms = __shfl_sync(~0u, through, 31);
    }
    if (!threadIdx.x) pile.terms = terms, pile.first_chain = first_chain = claim(heap.claimed + CHAINS, terms / CHAIN);
    first_chain = __shfl_sync(~0u, first_chain, 0);
    for (Index chain = threadIdx.x; chain < terms / CHAIN; chain += 32) heap.chain_piles[first_chain + chain] = number;
}

// Lists `length` of the pile's terms, from number `start` on.
INLINE void list_terms(Lister lister, const Heap& heap, const Inverse& inverse, const Geometry& geometry,
                       const Cells& cells, const Pile& pile, Index start, Index length) {
    const Piece* pieces = heap.pieces + pile.first_piece;
    Index low = 0;
    for (Index high = pile.pieces; high - low > 1;) {
        const Index middle = low + (high - low) / 2;
        if (pieces[middle].before <= start) low = middle;
        else high = middle;
    }
    Candidates candidates = candidates_of(inverse, geometry, cells, pile.image, pile.pixel);
    for (Index i = low + Index(threadIdx.x); i < pile.pieces && pieces[i].before < start + length; i += 32) {
        lister.at = pieces[i].before - start;
        lister.end = min((i + 1 < pile.pieces ? pieces[i + 1].before : pile.terms) - start, length);
        candidates.at = pieces[i].at;
        if (lister.at < lister.end) visit_terms(candidates, inverse, geometry, cells, lister);
    }
}

extern "C" __global__ void __launch_bounds__(32, 1) remap_piles(PARAMETERS) {
    __shared__ Term terms[CHAIN];
    if (*heap.longest <= inverse.most_candidates / LISTS) return;
    const Index workers = gridDim.x, sums = heap.images * heap.channels.divisor;
    for (Share share = next_share(progress, false);; share = next_share(progress, true)) {
        if (share.phase > LAST_CHAINS || (share.phase > FIND && !heap.claimed[PILES])) return;
        if (share.phase == FIND) find(heap, inverse, geometry, cells, share.number * 32 + Index(threadIdx.x));
        if (share.phase == COUNT) count(heap, inverse, geometry, cells, share.number * 32 + Index(threadIdx.x));
        if (share.phase == SCAN)
            for (Index pile = share.number; pile < heap.claimed[PILES]; pile += workers) scan(heap, pile);
        if (share.phase < FULL_CHAINS) continue;

        const bool is_last = share.phase == LAST_CHAINS;
        for (Index item = share.number; item < heap.claimed[is_last ? PILES : CHAINS]; item += workers) {
            const Pile pile = heap.piles[is_last ? item : heap.chain_piles[item]];
            const Index chain = is_last ? pile.terms / CHAIN : item - pile.first_chain;
            const Index length = min(pile.terms - chain * CHAIN, Index(CHAIN));
            const Lister lister{terms, in_upstream, upstream_lines};
            list_terms(lister, heap, inverse, geometry, cells, pile, chain * CHAIN, length);
            __syncthreads();
            for (Index sum = threadIdx.x; sum < sums; sum += 32) {
                Index image = sum;  // of those that share the positions
                const Index channel = heap.channels.take(image);
                const Data* factors = upstream + (image * in_upstream.image + channel_offset(in_upstream, channel));
                Real own = 0, total = -Real(0);
#pragma unroll 16
                for (Index i = 0; i < length; ++i) own = fma(terms[i].weight, widen(factors[terms[i].offset]), own);
                if (!is_last) {
                    heap.chain_sums[item * sums + sum] = own;
                    continue;
                }
#pragma unroll 16
                for (Index i = 0; i < chain; ++i) total += heap.chain_sums[(pile.first_chain + i) * sums + sum];
                const Index offset = (pile.image + image) * in_out.image + channel_offset(in_out, channel);
                out[offset + pixel_offset(out_lines, pile.pixel)] = narrow(total + own);
            }
            __syncthreads();
        }
    }
}
