// out = formula(a, b). Each thread does ITEMS packs of WIDTH consecutive results, and loads them all before it computes.
// `out` may be an operand, so nothing is __restrict__.
#include "elemwise.cuh"

// How a pack of an array is reached; the variant has one of these for each array.
constexpr int NUMBER = 0;     // the operand is a kernel argument
constexpr int FLAT = 1;       // one aligned access, at the result's own position
constexpr int ROWS = 2;       // one aligned access, as no pack straddles two rows
constexpr int REPEATED = 3;   // one element, as it repeats along whole packs
constexpr int SCATTERED = 4;  // element by element

template <int REACH, class T>
INLINE Pack<T, WIDTH> read(const T* array, T number, const Nest& nest, Index first, Index total) {
    Pack<T, WIDTH> pack;
    if constexpr (REACH == NUMBER || REACH == REPEATED) {
        const T element = REACH == NUMBER ? number : array[offset_of(nest, first)];
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = element;
    } else if constexpr (REACH == ROWS) {
        pack = load<WIDTH>(array + offset_of(nest, first));
    } else if constexpr (REACH == FLAT) {
        if (first + WIDTH <= total) return load<WIDTH>(array + first);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = array[min(first + i, total - 1)];
    } else {
        // Counts along the two fastest axes, and divides again only when both run out.
        const Index columns = nest.sizes[0].divisor, rows = nest.sizes[1].divisor;
        Index rest = first, offset = offset_of(nest, first);
        Index column = nest.sizes[0].take(rest), row = nest.sizes[1].take(rest);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            pack[i] = array[offset];
            if (i + 1 == WIDTH || first + i + 1 >= total) continue;
            if (++column < columns) {
                offset += nest.strides[0];
                continue;
            }
            column = 0;
            if (++row < rows) {
                offset += nest.strides[1] - (columns - 1) * nest.strides[0];
            } else {
                row = 0;
                offset = offset_of(nest, first + i + 1);
            }
        }
    }
    return pack;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) elemwise_packs(PARAMETERS) {
    const Index start = (Index(blockIdx.x) * (ITEMS * THREADS) + Index(threadIdx.x)) * WIDTH;
    Pack<A, WIDTH> x[ITEMS];
    Pack<B, WIDTH> y[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        x[item] = read<A_REACH>(a, a_number, a_nest, first, total);
        y[item] = read<B_REACH>(b, b_number, b_nest, first, total);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        Pack<Out, WIDTH> z;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) z[i] = formula(x[item][i], y[item][i]);
        if constexpr (OUT_REACH == ROWS) {
            store(out + offset_of(out_nest, first), z);
        } else if (first + WIDTH <= total) {
            store(out + first, z);
        } else {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                if (first + i < total) out[first + i] = z[i];
            }
        }
    }
}
