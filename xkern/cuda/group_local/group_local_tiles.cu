// Any pass as a matrix product at one target: out[row][column] = sum over terms of first[column] * second[row].
//
//                    columns           rows                     terms
//   forward          images            output channels          input channels, then taps that are inside
//   data gradient    images            input channels           output positions, then output channels
//   weight gradient  output channels   input channels and taps  images
//
// A block has COLUMNS x ROWS sums, and stages DEPTH terms at a time in shared memory while it fetches the next.
#include "group_local.cuh"

constexpr int QUAD = 4;  // the terms that a thread reads from shared memory at once
constexpr Index ABSENT = Index(1) << (8 * sizeof(Index) - 2);  // beyond every offset

// One operand's LINES rows or columns, of which a thread multiplies SPAN. It is read in packs of WIDTH, which run along
// the terms if BY_TERM and else across the lines. An element lies at its line's offset plus its term's.
template <int LINES, int SPAN, int WIDTH, bool BY_TERM>
struct Operand {
    static constexpr int PACKS = LINES * DEPTH / WIDTH, HELD = (PACKS + THREADS - 1) / THREADS;
    static constexpr int LINE_STEP = BY_TERM ? 1 : WIDTH, TERM_STEP = BY_TERM ? WIDTH : 1;
    static constexpr int RUN = (BY_TERM ? DEPTH : LINES) / WIDTH;  // packs that lie side by side

    struct Shared {
        alignas(16) Sum cells[LINES * DEPTH + LINES / SPAN * QUAD];
        Index lines[LINES / LINE_STEP], terms[DEPTH / TERM_STEP];  // the offsets at which packs start

        INLINE void set_line(int line, Index offset) { if (line % LINE_STEP == 0) lines[line / LINE_STEP] = offset; }
        INLINE void set_term(int term, Index offset) { if (term % TERM_STEP == 0) terms[term / TERM_STEP] = offset; }
    };

    // The skew puts the lines of neighbouring threads in different banks.
    static INLINE int cell(int line, int term) {
        return BY_TERM ? line * DEPTH + line / SPAN * QUAD + term : term * LINES + line;
    }

    Pack<Data, WIDTH> held[HELD];

    INLINE void fetch(const Data* array, const Shared& shared, Data filler) {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const unsigned pack = i * THREADS + threadIdx.x, along = pack % RUN, across = pack / RUN;
            if (PACKS % THREADS && pack >= PACKS) break;
            const Index line = shared.lines[BY_TERM ? across : along], term = shared.terms[BY_TERM ? along : across];
#pragma unroll
            for (int lane = 0; lane < WIDTH; ++lane) held[i][lane] = filler;
            if (line != ABSENT && term != ABSENT) held[i] = load<WIDTH>(array + (line + term));
        }
    }

    INLINE void stage(Shared& shared) const {
#pragma unroll
        for (int i = 0; i < HELD; ++i) {
            const unsigned pack = i * THREADS + threadIdx.x, along = pack % RUN * WIDTH, across = pack / RUN;
            if (PACKS % THREADS && pack >= PACKS) break;
            Pack<Sum, WIDTH> wide;
#pragma unroll
            for (int lane = 0; lane < WIDTH; ++lane) wide[lane] = widen(held[i][lane]);
            store(shared.cells + (BY_TERM ? cell(across, along) : cell(along, across)), wide);
        }
    }

    static INLINE void read(const Shared& shared, int line, int term, Sum (&values)[SPAN][QUAD]) {
#pragma unroll
        for (int i = 0; i < (BY_TERM ? SPAN : QUAD); ++i) {
            constexpr int COUNT = BY_TERM ? QUAD : SPAN;
            const auto pack = load<COUNT>(shared.cells + (BY_TERM ? cell(line + i, term) : cell(line, term + i)));
#pragma unroll
            for (int j = 0; j < COUNT; ++j) values[BY_TERM ? i : j][BY_TERM ? j : i] = pack[j];
        }
    }
};

using Columns = Operand<COLUMNS, COLUMN_SPAN, COLUMN_WIDTH, PASS == WEIGHT_GRADIENT || COLUMN_SPAN == 1>;
using Rows = Operand<ROWS, ROW_SPAN, ROW_WIDTH, PASS != FORWARD>;

// The offsets of a window's term among the partners and among the weights.
INLINE void locate(const Layer& layer, const Window& window, Index partner_channel, Index term, Index& x, Index& w) {
    Index channel = 0;
    if constexpr (PASS == DATA_GRADIENT) channel = term % layer.outputs, term /= layer.outputs;
    x = window.partner, w = window.weight;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
        if (window.counts[axis] == 1) continue;
        const Index link = term % window.counts[axis];
        term /= window.counts[axis];
        x += link * window.partner_steps[axis], w += link * window.weight_steps[axis];
    }
    x += (term + channel) * partner_channel, w += term * layer.weight_channel + channel;
}

// `first` and `second` are the array and the weight or, for the weight gradient, grad_out and src.
extern "C" __global__ void __launch_bounds__(THREADS, 2) group_local_tiles(PARAMETERS) {
    __shared__ Columns::Shared columns;
    __shared__ Rows::Shared rows;
    constexpr bool OUTER = PASS == WEIGHT_GRADIENT;
    const int thread = threadIdx.x;
    Index group = blockIdx.x;
    const Index left = column_tiles.take(group) * COLUMNS, top = row_tiles.take(group) * ROWS, filter = group;
    const Place target = take_target(layer, group);

    Window window{};
    Index terms = layer.batch;
    if constexpr (OUTER) {
        first += group * layer.outputs * in_first.channel + target.in(in_first);
        second += group * layer.inputs * in_second.channel;
    } else {
        const Index depth = PASS == FORWARD ? layer.inputs : layer.outputs;
        window = window_of(layer, target, in_first);
        terms = depth * window.counts[0] * window.counts[1] * window.counts[2];
        first += group * depth * in_first.channel;
        second += group * layer.weight_group;
    }

    static_assert(COLUMNS <= THREADS && ROWS <= THREADS && DEPTH <= THREADS);
    if (thread < COLUMNS) {
        const Index column = left + thread;
        columns.set_line(thread, column < all_columns ? column * (OUTER ? in_first.channel : in_first.image) : ABSENT);
    }
    if (thread < ROWS) {
        Index row = top + thread, offset = 0;
        const bool present = row < all_rows && (!OUTER || take_pixel(layer, target, in_second, row, offset));
        const Index stride = OUTER ? in_second.channel : PASS == FORWARD ? 1 : layer.weight_channel;
        rows.set_line(thread, present ? offset + row * stride : ABSENT);
    }
    const auto locate_terms = [&](Index start) {
        if (thread >= DEPTH) return;
        const Index term = start + thread;
        Index in_columns = ABSENT, in_rows = ABSENT;
        if (term < terms) {
            if constexpr (OUTER) in_columns = term * in_first.image, in_rows = term * in_second.image;
            else locate(layer, window, in_first.channel, term, in_columns, in_rows);
        }
        columns.set_term(thread, in_columns), rows.set_term(thread, in_rows);
    };

    constexpr int ACROSS = COLUMNS / COLUMN_SPAN;
    const int column = thread % ACROSS * COLUMN_SPAN, row = thread / ACROSS * ROW_SPAN;
    const bool multiplies = row < ROWS && top + row < all_rows && left + column < all_columns;
    Sum sums[ROW_SPAN][COLUMN_SPAN] = {};
    Columns next_columns;
    Rows next_rows;
    // The first turn only fetches. An absent term is +0 times -0, and adding that changes no sum, not even a zero's sign.
    for (Index start = -DEPTH; start < terms; start += DEPTH) {
        const bool more = start + DEPTH < terms;
        if (start >= 0) next_columns.stage(columns), next_rows.stage(rows);
        if (more) locate_terms(start + DEPTH);
        __syncthreads();
        if (more) next_columns.fetch(first, columns, narrow(Sum(0))), next_rows.fetch(second, rows, narrow(-Sum(0)));
        const int staged = start >= 0 && multiplies ? int(min(Index(DEPTH), terms - start)) : 0;
#pragma unroll 2
        for (int term = 0; term < staged; term += QUAD) {
            Sum x[COLUMN_SPAN][QUAD], y[ROW_SPAN][QUAD];
            Columns::read(columns, column, term, x);
            Rows::read(rows, row, term, y);
#pragma unroll
            for (int t = 0; t < QUAD; ++t)
#pragma unroll
                for (int i = 0; i < ROW_SPAN; ++i)
#pragma unroll
                    for (int j = 0; j < COLUMN_SPAN; ++j) sums[i][j] = fma(x[j][t], y[i][t], sums[i][j]);
        }
        __syncthreads();
    }
    if (!multiplies) return;

#pragma unroll
    for (int i = 0; i < ROW_SPAN; ++i) {
        if (top + row + i >= all_rows) break;
        const Index line = (OUTER ? filter : group) * all_rows + top + row + i;
        Data* to = out + (OUTER ? line * all_columns : line * in_out.channel + target.in(in_out));
        const Sum added = PASS == FORWARD && bias ? widen(bias[line * in_bias.channel + target.in(in_bias)]) : -Sum(0);
        const bool outside = OUTER && rows.lines[row + i] == ABSENT;
#pragma unroll
        for (int j = 0; j < COLUMN_SPAN; j += OUT_WIDTH) {
            Pack<Data, OUT_WIDTH> result;
#pragma unroll
            for (int lane = 0; lane < OUT_WIDTH; ++lane) result[lane] = narrow(outside ? 0 : sums[i][j + lane] + added);
            if (left + column + j < all_columns) store(to + (left + column + j) * (OUTER ? 1 : in_out.image), result);
        }
    }
}
