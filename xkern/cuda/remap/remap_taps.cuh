// A sample's taps: SIDE of them along each of RANK axes, x first.

struct Taps {
    List<Index, SIDE> offsets[RANK];
    List<Real, RANK> fractions;
    uint32 filled;  // bit SIDE·axis + tap says that this tap along this axis reads the fill
    bool is_blank;  // the sample is the fill: all taps read it, or the position is void
    bool is_void;
};

INLINE Taps taps_of(const Geometry& geometry, const Spot& spot) {
    Taps taps;
    taps.fractions = spot.fractions, taps.filled = 0, taps.is_blank = taps.is_void = spot.is_void;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) {
        List<Index, SIDE> indices;
#pragma unroll
        for (int tap = 0; tap < SIDE; ++tap) indices[tap] = spot.first[axis] + tap;
        if (!is_inside(geometry, axis, spot.first[axis])) {
            const Index length = geometry.source_sides[axis].divisor;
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
    if (SPREADS_NAN && spot.is_void) {
        taps.is_blank = false;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) taps.fractions[axis] = __uint_as_float(0x7FC00000);
    }
    return taps;
}

// Reads one sample's taps for `blend`. `Pixels` gives the `Fields` at an offset, or those of the fill.
// Only with FILLED may a tap read the fill. Its nearest pixel is loaded all the same: a branch would make loads queue.
template <class Pixels, bool FILLED>
struct TapReader {
    const Taps& taps;
    const Pixels& pixels;
    typename Pixels::Fields filler;

    INLINE typename Pixels::Fields operator()(int x, int y, int z = 0) const {
        const List<int, 3> numbers = {{x, y, z}};
        Index offset = 0;
        uint32 bits = 0;
#pragma unroll
        for (int axis = RANK - 1; axis >= 0; --axis) {
            offset += pick(taps.offsets[axis], numbers[axis]);
            bits |= 1u << (SIDE * axis + numbers[axis]);
        }
        typename Pixels::Fields fields = pixels.at(offset);
#pragma unroll
        for (int i = 0; i < FIELDS * FILLED; ++i) fields[i] = taps.filled & bits ? filler[i] : fields[i];
        return fields;
    }
};
