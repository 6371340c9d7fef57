// A formula whose last SUMS results are added up in runs, by a tree of neighbouring pairs. A missing term is -0.
//
// ALONG, a pack holds terms of one sum, and some threads of a warp share a run. Otherwise a pack holds one term of WIDTH
// sums, and a run is shared by a column of the block's threads. A place's row is the stride from term to term.
#include "elemwise.cuh"

// Added to the reach of an input that has no one stride from term to term. Its nest then has all the axes.
constexpr int WOUND = 8;

template <int I, class T, int REACH>
struct Reader : Held<I, T> {
    // `before` counts the terms of all earlier sums.
    INLINE void read(const Inputs& inputs, const Index* offsets, Index term, Index before) {
        const T* start = static_cast<const T*>(inputs[I].at);
        const Place& place = inputs[I].place;
        if constexpr (REACH == NUMBER) {
            this->repeat(T(inputs[I].number));
        } else if constexpr (REACH == WOUND + SCATTERED) {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) this->pack[i] = start[offset_of(place.nest, before + term + i)];
        } else {
            const Index offset = REACH > WOUND ? offset_of(place.nest, before + term) : offsets[I] + term * place.row;
            const T* first = start + offset;
            if constexpr (REACH % WOUND == ROWS) {
                this->pack = load<WIDTH>(first);
            } else if constexpr (REACH % WOUND == REPEATED) {
                this->repeat(*first);
            } else {
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) this->pack[i] = first[i * place.column];
            }
        }
    }
};

template <int I, class T, int>
struct Writer : Held<I, T> {
    INLINE void write(const Outputs& outputs, const Index* offsets, Index term) {
        store(static_cast<T*>(outputs[I].at) + (offsets[I] + term * outputs[I].place.row), this->pack);
    }
};

template <int COUNT, int STRIDE>
INLINE Work tree(const Work* terms) {
    if constexpr (COUNT == 1) return terms[0];
    else return tree<COUNT / 2, STRIDE>(terms) + tree<COUNT / 2, STRIDE>(terms + COUNT / 2 * STRIDE);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) elemwise_sums(PARAMETERS) {
    const int sharing = 1 << sharing_bits, across = THREADS >> sharing_bits;
    int share;  // this thread's place among those of its run
    Index sum, run, first, step;
    if constexpr (ALONG) {
        share = threadIdx.x & (sharing - 1);
        sum = Index(blockIdx.x) * across + Index(threadIdx.x >> sharing_bits);
        run = parts.take(sum);
        first = (run * ITEMS * sharing + share) * WIDTH, step = sharing * WIDTH;
    } else {
        share = threadIdx.x / across;
        run = blockIdx.x;
        sum = (parts.take(run) * across + Index(threadIdx.x & (across - 1))) * WIDTH;
        first = (run * sharing + share) * ITEMS, step = 1;
    }
    const bool is_live = sum < sums;
    Index read_at[INPUTS], written_at[OUTPUTS];
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) read_at[i] = is_live ? offset_of(inputs[i].place.nest, sum) : 0;
#pragma unroll
    for (int i = 0; i < OUTPUTS; ++i) written_at[i] = is_live ? offset_of(outputs[i].place.nest, sum) : 0;

    Packs<READERS> operands[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index term = first + item * step;
        if (is_live && term < terms) operands[item].read(inputs, &read_at[0], term, sum * terms);
    }
    Work found[SUMS][ITEMS * WIDTH];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
#pragma unroll
        for (int i = 0; i < SUMS * WIDTH; ++i) found[i / WIDTH][item * WIDTH + i % WIDTH] = Work(-0.0f);
        if (!is_live || first + item * step >= terms) continue;
        Packs<WRITERS> results;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const Results words = operands[item].evaluate(i);
            results.keep(words, i);
#pragma unroll
            for (int k = 0; k < SUMS; ++k) found[k][item * WIDTH + i] = as_term(words[OUTPUTS - SUMS + k]);
        }
        results.write(outputs, &written_at[0], first + item * step);
    }

#pragma unroll
    for (int k = 0; k < SUMS; ++k) {
        const Output& output = outputs[OUTPUTS - SUMS + k];
        const Index offset = written_at[OUTPUTS - SUMS + k] + run * output.place.row;
        if constexpr (ALONG) {
            Work totals[ITEMS];
#pragma unroll
            for (int item = 0; item < ITEMS; ++item) totals[item] = tree<WIDTH, 1>(found[k] + item * WIDTH);
#pragma unroll 1
            for (int apart = 1; apart < sharing; apart *= 2) {
#pragma unroll
                for (int item = 0; item < ITEMS; ++item) totals[item] += __shfl_xor_sync(~0u, totals[item], apart);
            }
            if (is_live && share == 0) static_cast<Work*>(output.at)[offset] = tree<ITEMS, 1>(totals);
        } else {
            __shared__ Work offered[WIDTH][THREADS];
            Work totals[WIDTH];
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) totals[i] = tree<ITEMS, WIDTH>(found[k] + i);
            // A thread offers its totals once, in the round that ends its part, so one barrier a round is enough.
#pragma unroll 1
            for (int apart = 1; apart < sharing; apart *= 2) {
                const int role = share & (2 * apart - 1);
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) {
                    if (role == apart) offered[i][threadIdx.x] = totals[i];
                }
                __syncthreads();
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) {
                    if (role == 0) totals[i] += offered[i][threadIdx.x + apart * across];
                }
            }
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                if (is_live && share == 0) static_cast<Work*>(output.at)[offset + i] = totals[i];
            }
            if (k + 1 < SUMS) __syncthreads();
        }
    }
}
