// How the elementwise kernels hold any number of arrays of different types. RANK is the most axes that a nest has.
//
// A kernel defines the templates Reader and Writer<position, type, reach>. READERS and WRITERS list one for each array.

// How a pack of an array is reached.
constexpr int NUMBER = 0;     // the operand is a kernel argument
constexpr int FLAT = 1;       // one aligned access, at the result's own position
constexpr int ROWS = 2;       // one aligned access, as no pack straddles two rows
constexpr int REPEATED = 3;   // one element, as it repeats along whole packs
constexpr int SCATTERED = 4;  // element by element

using Inputs = List<Input, INPUTS>;
using Outputs = List<Output, OUTPUTS>;
using Results = List<uint64, OUTPUTS>;

// The offset of the element that is `position` steps into the nest.
INLINE Index offset_of(const Nest& nest, Index position) {
    Index offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < nest.rank - 1; ++axis) offset += nest.sizes[axis].take(position) * nest.strides[axis];
    return offset + position * nest.strides[nest.rank - 1];
}

template <int I, class T>
struct Held {
    Pack<T, WIDTH> pack;

    INLINE void repeat(T element) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = element;
    }

    INLINE void keep(const Results& results, int lane) { pack[lane] = T(results[I]); }
};

// A pack of each of several arrays.
template <class... Array>
struct Packs : Array... {
    template <class... Given>
    INLINE void read(const Given&... given) { (Array::read(given...), ...); }

    template <class... Given>
    INLINE void write(const Given&... given) { (Array::write(given...), ...); }

    INLINE Results evaluate(int lane) const { return formula(Array::pack[lane]...); }
    INLINE void keep(const Results& results, int lane) { (Array::keep(results, lane), ...); }
};
