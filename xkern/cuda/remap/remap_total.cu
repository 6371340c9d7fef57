// Goes on with the pairwise sums of a matrix's gradient. Each block adds up 256·ITEMS neighbours in a row of `terms`.

#include "remap_tree.cuh"

extern "C" __global__ void __launch_bounds__(256) remap_total(PARAMETERS) {
    Index row = blockIdx.x;
    const Index first = (groups.take(row) * 256 + Index(threadIdx.x)) * ITEMS;
    List<float64, ITEMS> own;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) own[i] = first + i < count ? terms[row * count + first + i] : 0;
#pragma unroll
    for (int distance = 1; distance < ITEMS; distance *= 2)
#pragma unroll
        for (int i = 0; i < ITEMS; i += 2 * distance) own[i] += own[i + distance];
    const float64 total = add_pairwise<1>(List<float64, 1>{{own[0]}}, threadIdx.x);
    if (!threadIdx.x) out[blockIdx.x] = Result((total + 0) / divisor);
}
