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
INLINE Pack<T, WIDTH> read(const T* array, T number, const Walk& walk, Index first, Index total) {
    Pack<T, WIDTH> pack;
    if constexpr (REACH == NUMBER || REACH == REPEATED) {
        const T element = REACH == NUMBER ? number : array[offset_of(walk, first)];
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = element;
    } else if constexpr (REACH == ROWS) {
        pack = load<WIDTH>(array + offset_of(walk, first));
    } else if constexpr (REACH == FLAT) {
        if (first + WIDTH <= total) return load<WIDTH>(array + first);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = array[min(first + i, total - 1)];
    } else {
        // Counts along the two fastest axes, and divides again only when both run out.
        const Index columns = walk.sizes[0].divisor, rows = walk.sizes[1].divisor;
        Index rest = first, offset = offset_of(walk, first);
        Index column = walk.sizes[0].take(rest), row = walk.sizes[1].take(rest);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            pack[i] = array[offset];
            if (i + 1 == WIDTH || first + i + 1 >= total) continue;
            if (++column < columns) {
                offset += walk.strides[0];
                continue;
            }
            column = 0;
            if (++row < rows) {
                offset += walk.strides[1] - (columns - 1) * walk.strides[0];
            } else {
                row = 0;
                offset = offset_of(walk, first + i + 1);
            }
        }
    }
    return pack;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) elemwise_packs(
    Out* out, const A* a, const B* b, A a_number, B b_number, Index total,
    const __grid_constant__ Walk out_walk, const __grid_constant__ Walk a_walk, const __grid_constant__ Walk b_walk) {
    const Index start = (Index(blockIdx.x) * (ITEMS * THREADS) + Index(threadIdx.x)) * WIDTH;
    Pack<A, WIDTH> x[ITEMS];
    Pack<B, WIDTH> y[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        x[item] = read<A_REACH>(a, a_number, a_walk, first, total);
        y[item] = read<B_REACH>(b, b_number, b_walk, first, total);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        Pack<Out, WIDTH> z;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) z[i] = formula(x[item][i], y[item][i]);
        if constexpr (OUT_REACH == ROWS) {
            store(out + offset_of(out_walk, first), z);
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
