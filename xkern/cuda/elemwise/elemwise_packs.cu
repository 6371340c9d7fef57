// Each thread does ITEMS packs of WIDTH consecutive results, and loads all their operands before it computes.
// An output may be an input, so nothing is __restrict__.
#include "elemwise.cuh"

template <int I, class T, int REACH>
struct Reader : Held<I, T> {
    INLINE void read(const Inputs& inputs, Index first, Index total) {
        const T* array = static_cast<const T*>(inputs[I].at);
        const Nest& nest = inputs[I].place.nest;
        if constexpr (REACH == NUMBER || REACH == REPEATED) {
            this->repeat(REACH == NUMBER ? T(inputs[I].number) : array[offset_of(nest, first)]);
        } else if constexpr (REACH == ROWS) {
            this->pack = load<WIDTH>(array + offset_of(nest, first));
        } else if constexpr (REACH == FLAT) {
            if (first + WIDTH <= total) {
                this->pack = load<WIDTH>(array + first);
            } else {
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) this->pack[i] = array[min(first + i, total - 1)];
            }
        } else {
            // Counts along the two fastest axes, and divides again only when both run out.
            const Index columns = nest.sizes[0].divisor, rows = nest.sizes[1].divisor;
            Index rest = first, offset = offset_of(nest, first);
            Index column = nest.sizes[0].take(rest), row = nest.sizes[1].take(rest);
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                this->pack[i] = array[offset];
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
    }
};

template <int I, class T, int REACH>
struct Writer : Held<I, T> {
    INLINE void write(const Outputs& outputs, Index first, Index total) {
        T* array = static_cast<T*>(outputs[I].at);
        if constexpr (REACH == ROWS) {
            store(array + offset_of(outputs[I].place.nest, first), this->pack);
        } else if (first + WIDTH <= total) {
            store(array + first, this->pack);
        } else {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                if (first + i < total) array[first + i] = this->pack[i];
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) elemwise_packs(PARAMETERS) {
    const Index start = (Index(blockIdx.x) * (ITEMS * THREADS) + Index(threadIdx.x)) * WIDTH;
    Packs<READERS> operands[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        operands[item].read(inputs, first, total);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index first = start + item * (THREADS * WIDTH);
        if (first >= total) break;
        Packs<WRITERS> results;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) results.keep(operands[item].evaluate(i), i);
        results.write(outputs, first, total);
    }
}
