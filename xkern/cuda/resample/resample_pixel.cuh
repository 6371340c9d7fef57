// Each thread makes WIDTH consecutive channels of one pixel straight from the source, in a few consecutive rows.
#include "resample.cuh"

// An output's two linear taps along one axis. With only one, the second repeats it with no weight.
struct Pair {
    Tap first = {0, 0}, second = {0, 0};

    struct Note {
        Pair& pair;
        INLINE void operator()(Index, const Tap& tap) const {
            if (pair.first.weight == 0) pair.first = tap, pair.second.index = tap.index;
            else pair.second = tap;
        }
    };

    INLINE Index index(int tap) const { return tap ? second.index : first.index; }
};

// One plane of the source, or the same few channels of each pixel.
template <class Taps>
struct Plane {
    const Image& image;
    const Source& source;
    Index offset, to_alpha;
    const Taps& across;
    const RowTaps<Taps>& rows;

    struct Column {
        const Plane& plane;
        Index pixel;
        INLINE Samples<WIDTH> operator()(Index, Index slice) const {
            const Strides& of = plane.image.of;
            return {plane.image.data, plane.offset + slice * of.d + pixel * of.w, of.h, plane.to_alpha, plane.source};
        }
    };

    struct BlendedRow {
        static constexpr Skipping SKIPPING = BY_SELECTION;
        const Plane& plane;
        INLINE Sums<WIDTH> operator()(Index pixel) const {
            return plane.rows.template chain<WIDTH>(Column{plane, pixel});
        }
    };

    struct ResizedRows {
        static constexpr Skipping SKIPPING = BY_SELECTION;
        const Plane& plane;
        Index slice;
        INLINE Sums<WIDTH> operator()(Index row) const {
            const Strides& of = plane.image.of;
            const Index offset = plane.offset + slice * of.d + row * of.h;
            const Samples<WIDTH> samples = {plane.image.data, offset, of.w, plane.to_alpha, plane.source};
            return chain<WIDTH>(plane.across, samples);
        }
    };

    struct ResizedSlices {
        const Plane& plane;
        INLINE ResizedRows operator()(Index, Index slice) const { return {plane, slice}; }
    };

    INLINE Sums<WIDTH> winners() const {
        Pair w, h, d;
        across.for_each(Pair::Note{w});
        rows.down.for_each(Pair::Note{h});
        if constexpr (VOLUME) rows.deep.for_each(Pair::Note{d});
        const List<Weight, 6> weights = {
            {w.first.weight, w.second.weight, h.first.weight, h.second.weight, d.first.weight, d.second.weight}};
        List<List<Work, 8>, WIDTH> labels = {};
#pragma unroll
        for (int k = 0; k < (VOLUME ? 8 : 4); ++k) {
            const Index at = d.index(k & 4) * image.of.d + h.index(k & 2) * image.of.h + w.index(k & 1) * image.of.w;
            const Sums<WIDTH> samples = read_samples<WIDTH>(image.data + (offset + at), 0, source);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) labels[i][k] = samples[i];
        }
        Sums<WIDTH> found;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) found[i] = voted(labels[i], weights);
        return found;
    }

    INLINE Sums<WIDTH> output() const {
        if constexpr (VOTES) return winners();
        else if constexpr (ROWS_FIRST) return chain<WIDTH>(across, BlendedRow{*this});
        else return rows.template chain<WIDTH>(ResizedSlices{*this});
    }
};

template <class Taps, class Axis>
INLINE void make_pixels(const Source& source, const Target& target, const Axis& deep, const Axis& down,
                        const Axis& across, const Grid& grid) {
    const Index thread = Index(blockIdx.x) * Index(blockDim.x) + Index(threadIdx.x);
    if (thread >= grid.threads) return;
    Index pack;
    Line line = first_line(grid, thread, pack);
    const Image image(source, line.n);
    Index w = pack * WIDTH;
    const Index channel = line.block * target.lanes.divisor + target.lanes.take(w);
    if (channel >= target.channels) return;  // a padding lane
    const Index offset = image.channel_offset(source, channel);
    const Index to_alpha = ALPHA ? image.channel_offset(source, target.channels - 1) - offset : 0;

    const Taps column(across, image, w);
    RowTaps<Taps> rows;
    if constexpr (VOLUME) rows.deep = Taps(deep, image, line.d);
#pragma unroll 1
    for (const Index end = min(line.h + grid.band, grid.height); line.h < end; ++line.h) {
        rows.down = Taps(down, image, line.h);
        const Sums<WIDTH> sums = Plane<Taps>{image, source, offset, to_alpha, column, rows}.output();
        finish<WIDTH>(sums, column.is_outside() || rows.is_outside() ? ~0u : 0, line, pack * WIDTH, target);
    }
}
