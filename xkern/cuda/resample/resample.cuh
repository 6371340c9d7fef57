// What the resampling kernels share: the chains over taps, and the way from a finished chain to the result.
// When bits are copied, In, Work and Out are one unsigned type, and `multiply_add` returns the chain's only term.
// No kernel has __launch_bounds__: given one, ptxas spills to fit more blocks, and 256 threads always fit.

struct alignas(sizeof(Index) + sizeof(Weight) > 8 ? 16 : 8) Tap {
    Index index;
    Weight weight;
};

struct Line { Index n, block, d, h; };  // one row of an array

INLINE Index offset_of(const Line& line, const Strides& strides) {
    return line.n * strides.n + line.block * strides.block + line.d * strides.d + line.h * strides.h;
}

template <int N>
INLINE List<Work, N> widened(const Pack<In, N>& pack) {
    List<Work, N> values;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = widen(pack[i]);
    return values;
}

// -0 + x is x for every x, so the first FMA of a chain is a plain product.
template <int N>
INLINE List<Work, N> start_chain(bool is_empty) {
    List<Work, N> total;
#pragma unroll
    for (int i = 0; i < N; ++i) total[i] = is_empty ? Work(0) : -Work(0);
    return total;
}

// Taps are taken CHUNK at a time. The last stands in for any that are missing, so that no branch keeps loads apart.
INLINE List<Tap, CHUNK> read_chunk(const Taps& taps, Index first, Index last) {
    List<Tap, CHUNK> chunk;
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) chunk[k] = load<1>(taps.entries + min(first + k, last - 1))[0];
    return chunk;
}

// Adds scale · weight · term(index) for the first `count` taps of a chunk.
template <int N, class Term>
INLINE void add_chunk(List<Work, N>& total, const List<Tap, CHUNK>& chunk, Index count, Weight scale, Term term) {
#pragma unroll
    for (int k = 0; k < CHUNK; ++k) {
        const List<Work, N> terms = term(chunk[k].index);
#pragma unroll
        for (int i = 0; i < N; ++i)
            total[i] = k == 0 || k < count ? multiply_add(scale * chunk[k].weight, terms[i], total[i]) : total[i];
    }
}

template <int N, class Term>
INLINE void extend_chain(List<Work, N>& total, const Taps& taps, Index first, Index last, Weight scale, Term term) {
#pragma unroll 1
    for (; first < last; first += CHUNK) add_chunk(total, read_chunk(taps, first, last), last - first, scale, term);
}

// The W taps of one output column. Their first chunk, which usually is all of them, is read once for many rows.
struct Column {
    const Taps& taps;
    Index first, last;
    List<Tap, CHUNK> head = {};

    INLINE Column(const Taps& across, Index w) : taps(across), first(across.starts[w]), last(across.starts[w + 1]) {
        if (first < last) head = read_chunk(taps, first, last);
    }

    // The chain of term(pixel).
    template <int N, class Term>
    INLINE List<Work, N> chain(Term term) const {
        List<Work, N> total = start_chain<N>(first == last);
        if (first < last) add_chunk(total, head, last - first, 1, term);
        if constexpr (LONG_ACROSS) extend_chain(total, taps, first + CHUNK, last, 1, term);
        return total;
    }
};

// The chain of term(slice, row) for one line of the result.
template <int N, class Term>
INLINE List<Work, N> chain_down(const Taps& deep, const Taps& down, const Line& line, Term term) {
    const Index front = deep.starts[line.d], back = deep.starts[line.d + 1];
    const Index first = down.starts[line.h], last = down.starts[line.h + 1];
    List<Work, N> total = start_chain<N>(front == back || first == last);
#pragma unroll 1
    for (Index k = front; k < back; ++k) {
        const Tap slice = load<1>(deep.entries + k)[0];
        extend_chain(total, down, first, last, slice.weight, [&](Index row) { return term(slice.index, row); });
    }
    return total;
}

template <int N, class Word>
INLINE List<uint64, N> read_words(const Operand& operand, Index offset, bool is_packed, Index first, Divider lanes) {
    const Word* row = reinterpret_cast<const Word*>(operand.at) + offset;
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

// Applies the post-ops to N consecutive elements of a row of the result, and writes them.
template <int N>
INLINE void finish(const List<Work, N>& values, Out* out, const Strides& strides, const Line& line, Index element,
                   const Divider& lanes, const Post& post) {
    List<List<uint64, OPERAND_ROOM>, N> operands = {};
    if constexpr (OPERANDS > 0) {
        const List<int32, OPERAND_ROOM> sizes = operand_sizes(0);
#pragma unroll
        for (int j = 0; j < OPERANDS; ++j) {
            const Operand& operand = post.operands[j];
            const bool is_packed = N > 1 && (PACKED_OPERANDS >> j % 32 & 1);
            const Index row = offset_of(line, operand.strides);
            const List<uint64, N> words = sizes[j] == 1   ? read_words<N, uint8>(operand, row, is_packed, element, lanes)
                                          : sizes[j] == 2 ? read_words<N, uint16>(operand, row, is_packed, element, lanes)
                                          : sizes[j] == 4 ? read_words<N, uint32>(operand, row, is_packed, element, lanes)
                                                          : read_words<N, uint64>(operand, row, is_packed, element, lanes);
#pragma unroll
            for (int i = 0; i < N; ++i) operands[i][j] = words[i];
        }
    }
    List<Work, SCALAR_ROOM> scalars;
#pragma unroll
    for (int j = 0; j < SCALAR_ROOM; ++j) scalars[j] = post.scalars[j];
    Pack<Out, N> results;
#pragma unroll
    for (int i = 0; i < N; ++i) results[i] = post_ops(values[i], scalars, operands[i]);
    store(out + offset_of(line, strides) + element, results);
}
