// Finds an output pixel's taps: SIDE of them along each of RANK axes, x first.

// A map, or its gradient, is one array for each axis, or one that interleaves them, perhaps in aligned pairs.
constexpr int SEPARATE = 0, INTERLEAVED = 1, PAIRED = 2;

struct Taps {
    List<Index, SIDE> offsets[RANK];
    List<Real, RANK> fractions;
    uint32 filled;  // bit SIDE·axis + tap says that this tap along this axis reads the fill
    bool is_blank;  // all taps read the fill, or a coordinate is NaN
    bool is_void;   // a coordinate is NaN
};

INLINE List<Entry, RANK> entries_of(const Geometry& geometry, Index image, Index pixel) {
    List<Entry, RANK> entries;
    if constexpr (MAP_FORM == PAIRED) {
        const Pack<Entry, 2> pair = load<2>(geometry.map[0] + (image * geometry.map_strides[0] + pixel * 2));
        entries[0] = pair[0], entries[1] = pair[1];
    } else {
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const Index within = MAP_FORM == SEPARATE ? pixel : pixel * RANK + axis;
            entries[axis] = geometry.map[axis][image * geometry.map_strides[axis] + within];
        }
    }
    return entries;
}

INLINE Taps taps_of(const Geometry& geometry, Index image, Index pixel) {
    const List<Entry, RANK> entries = entries_of(geometry, image, pixel);
    Taps taps;
    taps.filled = 0, taps.is_blank = taps.is_void = false;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
        const Index length = geometry.lengths[axis];
        const auto place = locate(entries[axis], geometry.output_lengths[axis].take(pixel), length);
        taps.fractions[axis] = place.fraction;
        taps.is_void |= place.is_void;
        List<Index, SIDE> indices;
#pragma unroll
        for (int tap = 0; tap < SIDE; ++tap) indices[tap] = place.first + tap;
        if ((place.first < 0) | (place.first > length - SIDE)) {
            uint32 filled = 0;
#pragma unroll
            for (int tap = 0; tap < SIDE; ++tap) {
                filled |= uint32(reads_fill(indices[tap], length, geometry.border)) << tap;
                indices[tap] = fold(indices[tap], length, geometry.border);
            }
            taps.filled |= filled << SIDE * axis;
            taps.is_blank |= filled == (1u << SIDE) - 1;
        }
#pragma unroll
        for (int tap = 0; tap < SIDE; ++tap) taps.offsets[axis][tap] = indices[tap] * geometry.strides[axis];
    }
    taps.is_blank |= taps.is_void;
    return taps;
}

// `items[i]`, which stays in registers when a rolled loop gives `i`.
template <class T>
INLINE T pick(const List<T, SIDE>& items, int i) {
    T picked = items[0];
#pragma unroll
    for (int other = 1; other < SIDE; ++other) picked = i == other ? items[other] : picked;
    return picked;
}
