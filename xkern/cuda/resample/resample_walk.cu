// A thread holds the W taps of COLUMNS elements of the result's rows, and walks down a band. It resizes each source row
// that it meets once, and keeps the last few in a ring of its own in shared memory, since registers cannot be indexed.
// If WIDTH is 1 its columns lie far apart, so that neighbouring threads read and write neighbours.
#include "resample.cuh"

// The resized rows of one slice.
struct Ring {
    static constexpr Skipping SKIPPING = BY_PREDICATE;
    Work* rows;
    const Rings& rings;

    INLINE Work* place(Index row, int part) const {
        return rows + (int(row & rings.mask) * PARTS + part) * rings.pitch;
    }

    INLINE void put(Index row, const Sums<COLUMNS>& sums) const {
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            Pack<Work, COLUMNS> pack;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) pack[c] = sums[part * COLUMNS + c];
            store(place(row, part), pack);
        }
    }

    INLINE Sums<COLUMNS> operator()(Index row) const {
        Sums<COLUMNS> sums;
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const Pack<Work, COLUMNS> pack = load<COLUMNS>(place(row, part));
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) sums[part * COLUMNS + c] = pack[c];
        }
        return sums;
    }
};

// A ring for each tap along D.
struct OwnRings {
    const Rings& rings;
    INLINE Ring operator()(Index k, Index = 0) const {
        const int earlier = int(k) * (rings.mask + 1) * PARTS * rings.pitch;
        return {dynamic_shared<Work>() + (threadIdx.x * COLUMNS + earlier), rings};
    }
};

struct Column {
    ListedTaps taps;
    Index offset, to_alpha;
};

struct ResizeRow {
    const List<Column, COLUMNS>& columns;
    const Image& image;
    const Source& source;
    const Rings& rings;
    Index row;

    INLINE void operator()(Index k, const Tap& slice) const {
        const In* origin = image.data + (slice.index * image.of.d + row * image.of.h);
        Sums<COLUMNS> sums;
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
            const Samples<1> samples = {origin, columns[c].offset, image.of.w, columns[c].to_alpha, source};
            set_element<COLUMNS>(sums, c, chain<1>(columns[c].taps, samples));
        }
        OwnRings{rings}(k).put(row, sums);
    }
};

extern "C" __global__ void resample_walk(PARAMETERS) {
    const Index thread = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x);
    if (thread >= grid.threads) return;
    Index share;
    Line line = first_line(grid, thread, share);
    const Image image(source, line.n);
    const Index first_element = share * WIDTH, gap = WIDTH > 1 ? 1 : grid.shares.divisor;

    List<Column, COLUMNS> columns;
    unsigned outside = 0;
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
        Index w = min(first_element + c * gap, grid.row_length - 1);
        const Index channel = min(line.block * target.lanes.divisor + target.lanes.take(w), target.channels - 1);
        const Index offset = image.channel_offset(source, channel);
        const Index to_alpha = ALPHA ? image.channel_offset(source, target.channels - 1) - offset : 0;
        columns[c] = {{across, image, w}, offset, to_alpha};
        outside |= columns[c].taps.is_outside() << c;
    }

    RowTaps<ListedTaps> rows;
    if constexpr (VOLUME) rows.deep = {deep, image, line.d};
    Index oldest = 0, next = 0;  // the rings hold the rows from the one up to the other
#pragma unroll 1
    for (const Index end = min(line.h + grid.band, grid.height); line.h < end; ++line.h) {
        rows.down = {down, image, line.h};
        const Range& needed = rows.down.range;
        next = needed.low < oldest ? needed.low : max(next, needed.low);
        oldest = needed.low;
#pragma unroll 1
        for (; next <= needed.high; ++next) {
            const ResizeRow resize = {columns, image, source, rings, next};
            if constexpr (VOLUME) rows.deep.for_each(resize);
            else resize(0, Tap{0, 1});
        }
        const Sums<COLUMNS> sums = rows.template chain<COLUMNS>(OwnRings{rings});
        const unsigned filled = rows.is_outside() ? ~0u : outside;
        if constexpr (WIDTH > 1) {
            finish<COLUMNS>(sums, filled, line, first_element, target);
        } else {
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                if (first_element + c * gap < grid.row_length)
                    finish<1>(element_of<COLUMNS>(sums, c), filled >> c, line, first_element + c * gap, target);
        }
    }
}
