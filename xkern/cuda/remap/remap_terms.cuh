// Goes through a source pixel's terms in order, by merging the lists of the cells that can reach it.
// With ONE_RESULT, an image's lists hold one sample for each pixel of the result that has the same number.

#include "remap_cells.cuh"

constexpr int LISTS = SIDE == 1 ? 1 : 1 << RANK;
constexpr Index NO_SAMPLE = Index(~Unsigned(0) >> 1);

struct Candidates {
    Index image;
    Place place;  // of the source pixel
    List<Index, LISTS> at, end;

    INLINE Index count() const {
        Index total = 0;
#pragma unroll
        for (int i = 0; i < LISTS; ++i) total += end[i] - at[i];
        return total;
    }
};

INLINE Candidates candidates_of(const Inverse& inverse, const Geometry& geometry, const Cells& cells, Index image,
                                Index pixel) {
    Candidates candidates{image, place_of(geometry.source_sides, pixel)};
#pragma unroll
    for (int i = 0; i < LISTS; ++i) {
        Index cell = image;
        bool exists = true;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; --axis) {
            const Index own = cell_along(cells, axis, candidates.place[axis]), count = cells.counts[axis];
            const bool is_earlier = i >> axis & 1;
            exists &= !is_earlier || own > 0 || (geometry.border == WRAP && count > 1);
            cell = cell * count + (is_earlier ? (own ? own : count) - 1 : own);
        }
        candidates.at[i] = __ldg(inverse.starts + cell);
        candidates.end[i] = __ldg(inverse.starts + cell + exists);
    }
    return candidates;
}

// A sample's first taps and its weights.
struct Footprint {
    const Inverse& inverse;
    const Cells& cells;
    Index number;
    Spot spot;

    INLINE Footprint(const Inverse& inverse, const Geometry& geometry, const Cells& cells, Index number,
                     const Sample& sample)
        : inverse(inverse), cells(cells), number(number) {
        if constexpr (KEPT) {
#pragma unroll
            for (int axis = 0; axis < RANK; ++axis) spot.first[axis] = __ldg(inverse.firsts + number * RANK + axis);
        } else {
            spot = spot_of(geometry, sample.result, sample.pixel, sample.within);
        }
    }

    INLINE Real weight(const List<int, 3>& taps) const {
        Real product = 1;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; --axis)
            product *= KEPT ? __ldg(inverse.weights + kept_weights(cells, axis, number) + taps[axis])
                            : pick(weights(spot.fractions[axis]), taps[axis]);
        return product;
    }
};

// A bit for each tap along the axis that folds to the pixel `index`.
INLINE uint32 taps_onto(const Geometry& geometry, int axis, Index first, Index index) {
    const Index length = geometry.source_sides[axis].divisor;
    if (is_inside(geometry, axis, first)) return Unsigned(index - first) < SIDE ? 1u << (index - first) : 0;
    uint32 taps = 0;
#pragma unroll 1
    for (int tap = 0; tap < SIDE; ++tap)
        if (fold(first + tap, length, geometry.border) == index && !reads_fill(first + tap, length, geometry.border))
            taps |= 1u << tap;
    return taps;
}

// Whether each candidate has just one term, for the tap that its list implies. With linear interpolation that is so
// away from the edges, unless the border folds samples back.
INLINE bool has_simple_terms(const Candidates& candidates, const Geometry& geometry) {
    bool is_simple = SIDE == 2 && geometry.border < REFLECT;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis)
        is_simple &= candidates.place[axis] > 1 && candidates.place[axis] < geometry.inside_firsts[axis];
    return is_simple;
}

template <class Visitor>
INLINE void visit_tap(Visitor& visitor, Real weight) {
    if (!SKIPS_IDLE || weight != 0) visitor.add(weight);
}

// Before each candidate it asks `visitor.proceeds()`. For one that may have terms it calls `visitor.begin(sample)`, and
// then `visitor.add(weight)` for each.
template <bool SIMPLE = false, class Visitor>
INLINE void visit_terms(Candidates candidates, const Inverse& inverse, const Geometry& geometry, const Cells& cells,
                        Visitor& visitor) {
    List<Index, LISTS> heads;
#pragma unroll
    for (int i = 0; i < LISTS; ++i)
        heads[i] = candidates.at[i] < candidates.end[i] ? __ldg(inverse.sorted + candidates.at[i]) : NO_SAMPLE;
#pragma unroll 1
    while (visitor.proceeds()) {
        Index number = heads[0], next = candidates.at[0], end = candidates.end[0];
#pragma unroll
        for (int i = 1; i < LISTS; ++i) {
            const bool is_less = heads[i] < number;
            number = min(number, heads[i]);
            next = is_less ? candidates.at[i] : next, end = is_less ? candidates.end[i] : end;
        }
        if (number == NO_SAMPLE) return;
        const Index following = ++next < end ? __ldg(inverse.sorted + next) : NO_SAMPLE;
        List<int, 3> taps{};
#pragma unroll
        for (int i = 0; i < LISTS; ++i) {
            const bool is_taken = heads[i] == number;
            candidates.at[i] = is_taken ? next : candidates.at[i], heads[i] = is_taken ? following : heads[i];
#pragma unroll
            for (int axis = 0; axis < RANK; ++axis) taps[axis] |= is_taken & (i >> axis);
        }

        Sample sample{candidates.image, 0, number - ONE_RESULT * candidates.image * cells.output_pixels.divisor};
        if constexpr (!ONE_RESULT) sample = sample_of(geometry, cells, number);
        const Footprint footprint(inverse, geometry, cells, number, sample);
        bool is_plain = true, reaches = true;
#pragma unroll
        for (int axis = 0; axis < RANK * (SIDE > 1 && !SIMPLE); ++axis) {
            const Unsigned tap = Unsigned(candidates.place[axis]) - Unsigned(footprint.spot.first[axis]);
            is_plain &= is_inside(geometry, axis, footprint.spot.first[axis]);
            reaches &= CELL == 1 || tap < SIDE;
            taps[axis] = int(tap);
        }
        if (is_plain && !reaches) continue;
        visitor.begin(sample);
        if (is_plain) {
            visit_tap(visitor, footprint.weight(taps));
            continue;
        }
        List<uint32, 3> hits = {{1, 1, 1}};
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis)
            hits[axis] = taps_onto(geometry, axis, footprint.spot.first[axis], candidates.place[axis]);
#pragma unroll 1
        for (uint32 z = hits[2]; z; z &= z - 1)
#pragma unroll 1
            for (uint32 y = hits[1]; y; y &= y - 1)
#pragma unroll 1
                for (uint32 x = hits[0]; x; x &= x - 1)
                    visit_tap(visitor, footprint.weight({{__ffs(x) - 1, __ffs(y) - 1, __ffs(z) - 1}}));
    }
}

// Where a sample's pixel lies in `grad_out`. If the batch shares the positions, that is within an image.
INLINE Index upstream_offset(const Image& image, const Lines& lines, const Sample& sample) {
    return sample.result * image.image + (GAPS ? pixel_offset(lines, sample.pixel) : sample.pixel * lines.lanes);
}
