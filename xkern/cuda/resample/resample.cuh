// What the resampling kernels share: the chains over taps, and the way from a finished chain to the result.
// When bits are copied, In, Work and Out are one unsigned type, and `multiply_add` returns the chain's only term.
// No kernel has __launch_bounds__: given one, ptxas spills to fit more blocks, and 256 threads always fit.
#include "resample_table.cuh"

// The terms of N elements and, with nodata or alpha, their N weights after them.
template <int N>
using Sums = List<Work, N * PARTS>;

struct Line { Index n, block, d, h; };  // one row of an array

INLINE Index offset_of(const Line& line, const Strides& strides) {
    return line.n * strides.n + line.block * strides.block + line.d * strides.d + line.h * strides.h;
}

// The source of one image of the result.
struct Image {
    const In* data;
    Strides of;
    Index tables = 0;  // how many images' tables come before its own

    // Changes n from the image's number in the launch to its place in the result.
    INLINE Image(const Source& source, Index& n) : data(source.images[MANY ? n : 0]), of(source.strides) {
        if constexpr (MANY) {
            const Pack<Index, 4> own = load<4>(source.placements + 4 * n);
            tables = n, n = own[0], of.block = own[1], of.d = own[2], of.h = own[3];
        } else {
            data += n * of.n;
        }
    }

    INLINE Index channel_offset(const Source& source, Index channel) const {
        const Index lane = source.lanes.take(channel);
        return channel * of.block + lane;
    }
};

// N consecutive elements, weighed. With alpha N is 1, and the pixel's alpha lies `to_alpha` further.
template <int N>
INLINE Sums<N> read_samples(const In* first, Index to_alpha, const Source& source) {
    Sums<N> sums;
    if constexpr (PLAIN_BYTES && N >= 4) {
        // As the last bits of 2^23, a byte becomes a float without the conversion unit, which is much the slower.
        const Pack<uint32, N / 4> words = load<N / 4>(reinterpret_cast<const uint32*>(first));
#pragma unroll
        for (int i = 0; i < N; ++i)
            sums[i] = __uint_as_float(__byte_perm(words[i / 4], 0x4B000000, 0x7540 + i % 4)) - 0x1p23f;
        return sums;
    }
    const Pack<In, N> pack = load<N>(first);
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const List<Work, PARTS> parts = weigh(pack[i], ALPHA ? first[to_alpha] : pack[i], source.nodata);
#pragma unroll
        for (int part = 0; part < PARTS; ++part) sums[part * N + i] = parts[part];
    }
    return sums;
}

template <int N>
INLINE Sums<1> element_of(const Sums<N>& sums, int i) {
    Sums<1> one;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) one[part] = sums[part * N + i];
    return one;
}

template <int N>
INLINE void set_element(Sums<N>& sums, int i, const Sums<1>& one) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) sums[part * N + i] = one[part];
}

// -0 + x is x for every x, so the first FMA of a chain is a plain product.
template <int N>
INLINE Sums<N> start_chain(bool is_empty) {
    Sums<N> total;
#pragma unroll
    for (int i = 0; i < N * PARTS; ++i) total[i] = is_empty ? Work(0) : -Work(0);
    return total;
}

template <int N>
INLINE void add_term(Sums<N>& total, Weight weight, const Sums<N>& term) {
#pragma unroll
    for (int i = 0; i < N * PARTS; ++i) total[i] = multiply_add(weight, term[i], total[i]);
}

// How a chain leaves out the taps that only complete a chunk. Each function that gives terms names the best for them.
enum Skipping {
    BY_WEIGHT,  // -0 times an unsigned number is -0, which changes no sum
    BY_SELECTION,
    BY_PREDICATE,  // for short code, or else the compiler would make branches
};
template <int N>
constexpr Skipping FOR_SAMPLES = UNSIGNED_SAMPLES ? BY_WEIGHT : N == 1 ? BY_PREDICATE : BY_SELECTION;

// One output's taps in a table. The first chunk, which usually is all of them, stays in registers.
struct ListedTaps {
    Range range;
    const Tap* entries;
    Pack<Tap, CHUNK> head;

    ListedTaps() = default;
    template <class Table>
    INLINE ListedTaps(const Table& table, const Image& image, Index output)
        : range(load<1>(table.ranges + (image.tables * table.outputs + output))[0]),
          entries(table.entries + range.first),
          head(load<CHUNK>(entries)) {}

    INLINE bool is_outside() const { return FILLS && range.count == OUTSIDE; }
    INLINE bool is_empty() const { return MAY_BE_EMPTY && range.count <= 0; }

    // A whole chunk is read whatever the count, so that no branch keeps loads apart.
    template <int N, class Term>
    INLINE static void add_chunk(Sums<N>& total, const Pack<Tap, CHUNK>& chunk, Index count, Weight scale,
                                 const Term& term) {
#pragma unroll
        for (int k = 0; k < CHUNK; ++k) {
            const Sums<N> terms = term(chunk[k].index);
            const bool is_tap = (k == 0 && !MAY_BE_EMPTY) || k < count;
            Sums<N> extended = total;
            add_term<N>(extended, is_tap || Term::SKIPPING != BY_WEIGHT ? scale * chunk[k].weight : -Weight(0), terms);
            if constexpr (Term::SKIPPING == BY_SELECTION) {
#pragma unroll
                for (int i = 0; i < N * PARTS; ++i) total[i] = is_tap ? extended[i] : total[i];
            } else if (is_tap || Term::SKIPPING == BY_WEIGHT) {
                total = extended;
            }
        }
    }

    // Adds scale · weight · term(index) for each tap.
    template <int N, class Term>
    INLINE void add_to(Sums<N>& total, Weight scale, const Term& term) const {
        add_chunk<N>(total, head, range.count, scale, term);
#pragma unroll 1
        for (Index done = CHUNK; LONG_CHAINS && done < range.count; done += CHUNK)
            add_chunk<N>(total, load<CHUNK>(entries + done), range.count - done, scale, term);
    }

    // Calls step(position among the taps, tap) for each.
    template <class Step>
    INLINE void for_each(const Step& step) const {
#pragma unroll 1
        for (Index k = 0; k < range.count; ++k) step(k, load<1>(entries + k)[0]);
    }
};

template <int N, class Taps, class Term>
INLINE Sums<N> chain(const Taps& taps, const Term& term) {
    Sums<N> total = start_chain<N>(taps.is_empty());
    taps.template add_to<N>(total, 1, term);
    return total;
}

// The taps of one row of the result, along D and H.
template <class Taps>
struct RowTaps {
    Taps deep, down;

    template <int N, class Slices>
    struct AddSlice {
        Sums<N>& total;
        const Taps& down;
        const Slices& slices;
        INLINE void operator()(Index k, const Tap& tap) const {
            down.template add_to<N>(total, tap.weight, slices(k, tap.index));
        }
    };

    INLINE bool is_outside() const { return down.is_outside() || (VOLUME && deep.is_outside()); }

    // slices(position among the taps, slice) gives the function from a row of that slice to its term.
    template <int N, class Slices>
    INLINE Sums<N> chain(const Slices& slices) const {
        Sums<N> total = start_chain<N>(down.is_empty() || (VOLUME && deep.is_empty()));
        if constexpr (VOLUME) deep.for_each(AddSlice<N, Slices>{total, down, slices});
        else down.template add_to<N>(total, 1, slices(0, 0));
        return total;
    }
};

// From an index along an axis to N consecutive elements there.
template <int N>
struct Samples {
    static constexpr Skipping SKIPPING = FOR_SAMPLES<N>;
    const In* origin;
    Index offset, step, to_alpha;
    const Source& source;
    INLINE Sums<N> operator()(Index index) const {
        return read_samples<N>(origin + (offset + index * step), to_alpha, source);
    }
};

// Where a thread of `direct` or `walk` works: one share of some consecutive rows.
template <class Grid>
INLINE Line first_line(const Grid& grid, Index number, Index& share) {
    Line line;
    share = grid.shares.take(number);
    line.h = grid.bands.take(number) * grid.band;
    line.d = VOLUME ? grid.slices.take(number) : 0;
    line.block = grid.blocks.take(number);
    line.n = number;
    return line;
}

template <int N, class Word>
INLINE List<uint64, N> read_words(const Operand& operand, const Line& line, bool is_packed, Index first,
                                  const Divider& lanes) {
    const Word* row = reinterpret_cast<const Word*>(operand.at) + offset_of(line, operand.strides);
    List<uint64, N> words;
    if (is_packed) {
        const Pack<Word, N> pack = load<N>(row + first);
#pragma unroll
        for (int i = 0; i < N; ++i) words[i] = pack[i];
        return words;
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
        Index w = first + i;
        const Index lane = lanes.take(w);
        words[i] = row[w * operand.strides.w + lane * operand.strides.lane];
    }
    return words;
}

// Finishes N consecutive elements of a row of the result, and writes them. Bit i of `outside` speaks of element i.
template <int N>
INLINE void finish(const Sums<N>& sums, unsigned outside, const Line& line, Index element, const Target& target) {
    List<List<uint64, OPERAND_ROOM>, N> operands = {};
    if constexpr (OPERANDS > 0) {
        const List<int32, OPERAND_ROOM> sizes = operand_sizes(0);
#pragma unroll
        for (int j = 0; j < OPERANDS; ++j) {
            const Operand& operand = target.post.operands[j];
            const bool is_packed = N > 1 && (PACKED_OPERANDS >> j % 32 & 1);
            const List<uint64, N> words =
                sizes[j] == 1   ? read_words<N, uint8>(operand, line, is_packed, element, target.lanes)
                : sizes[j] == 2 ? read_words<N, uint16>(operand, line, is_packed, element, target.lanes)
                : sizes[j] == 4 ? read_words<N, uint32>(operand, line, is_packed, element, target.lanes)
                                : read_words<N, uint64>(operand, line, is_packed, element, target.lanes);
#pragma unroll
            for (int i = 0; i < N; ++i) operands[i][j] = words[i];
        }
    }
    List<Work, SCALAR_ROOM> scalars;
#pragma unroll
    for (int j = 0; j < SCALAR_ROOM; ++j) scalars[j] = target.post.scalars[j];
    Pack<Out, N> results;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        Index w = element + i;
        const Index channel = line.block * target.lanes.divisor + target.lanes.take(w);
        auto [value, is_missing] = divided(element_of<N>(sums, i), ALPHA && channel == target.channels - 1, target.least);
        if (FILLS && (outside >> i & 1)) {
            const uint64* fill = target.fills + 2 * channel;
            value = as_work(fill[0]), is_missing = fill[1] != 0;
        }
        results[i] = narrowed(post_ops(value, scalars, operands[i]), is_missing, target.nodata);
    }
    store(target.data + (offset_of(line, target.strides) + element), results);
}
