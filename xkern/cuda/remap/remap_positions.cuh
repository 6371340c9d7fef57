// Where a sample of an output pixel falls in the source. Maps and matrices differ only in how their entries are read.

// A map, or its gradient, is one array for each axis, or one that interleaves them, perhaps in aligned pairs.
// A single matrix from the host is an argument of the kernel.
constexpr int SEPARATE = 0, INTERLEAVED = 1, PAIRED = 2, MATRICES = 3, ONE_MATRIX = 4;

using Place = List<Index, RANK>;  // x first

struct Spot {
    Place first;  // tap, before the border rule applies
    List<Real, RANK> fractions;
    bool is_void;  // a coordinate is NaN, or there is no such image
};

// The source's image for a result, or -1.
INLINE Index image_for(const Geometry& geometry, Index result) {
    if constexpr (!INDEXED) return result;
    const int64 image = geometry.index[result];
    return uint64(image) < uint64(geometry.source_images) ? Index(image) : -1;
}

INLINE List<Entry, ENTRIES> entries_of(const Geometry& geometry, Index result, Index pixel) {
    List<Entry, ENTRIES> entries;
    if constexpr (FORM == PAIRED) {
        const Pack<Entry, 2> pair = load<2>(geometry.parts[0] + (result * geometry.part_strides[0] + pixel * 2));
        entries[0] = pair[0], entries[1] = pair[1];
    } else {
#pragma unroll
        for (int i = 0; i < ENTRIES; ++i) {
            const int part = FORM == SEPARATE ? i : 0;
            const Index within = FORM == SEPARATE ? pixel : FORM == INTERLEAVED ? pixel * RANK + i : i;
            if constexpr (FORM == ONE_MATRIX) entries[i] = geometry.matrix[i];
            else entries[i] = geometry.parts[part][result * geometry.part_strides[part] + within];
        }
    }
    return entries;
}

INLINE Place place_of(const List<Divider, RANK>& sides, Index pixel) {
    Place place;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) place[axis] = axis == RANK - 1 ? pixel : sides[axis].take(pixel);
    return place;
}

INLINE Place output_place(const Geometry& geometry, Index pixel) {
    Place place = place_of(geometry.output_sides, pixel);
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) place[axis] += geometry.output_start[axis];
    return place;
}

INLINE Place counts_of(const Geometry& geometry, Index result) {
    return sample_counts(entries_of(geometry, result, 0), geometry.least_samples, geometry.samples.divisor);
}

// How many samples each pixel of a result has.
INLINE Index samples_of(const Geometry& geometry, Index result) {
    if constexpr (!COUNTED) return SAMPLED ? geometry.pixel_samples.divisor : 1;
    const Place counts = counts_of(geometry, result);
    return counts[0] * counts[1];
}

// From the pixel's centre to one of its samples.
INLINE List<float64, RANK> offsets_of(const Geometry& geometry, Index result, Index sample) {
    if constexpr (COUNTED) return sample_offsets(sample, counts_of(geometry, result));
    List<float64, RANK> offsets{};
#pragma unroll
    for (int axis = 0; axis < RANK * SAMPLED; ++axis)
        offsets[axis] = geometry.sample_offsets[geometry.samples.take(sample)];
    return offsets;
}

INLINE Spot spot_of(const Geometry& geometry, Index result, Index pixel, Index sample) {
    const auto found = locate(entries_of(geometry, result, pixel), output_place(geometry, pixel),
                              offsets_of(geometry, result, sample), geometry.unit_sides);
    Spot spot{found.first, found.fractions, found.is_void || (INDEXED && image_for(geometry, result) < 0)};
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) spot.first[axis] += geometry.shift[axis];
    return spot;
}

// Whether all taps along the axis lie in the source, so that the border rule has nothing to do.
INLINE bool is_inside(const Geometry& geometry, int axis, Index first) {
    return Unsigned(first) < Unsigned(geometry.inside_firsts[axis]);
}

// `items[i]`, which stays in registers when a rolled loop gives `i`.
template <class T>
INLINE T pick(const List<T, SIDE>& items, int i) {
    T picked = items[0];
#pragma unroll
    for (int other = 1; other < SIDE; ++other) picked = i == other ? items[other] : picked;
    return picked;
}
