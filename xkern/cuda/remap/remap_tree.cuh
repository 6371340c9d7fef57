// Pairwise sums across a block of 256 threads: neighbours first.

// Every STRIDE-th thread has N terms. Thread i < N is given the sum of all threads' term i.
template <int STRIDE, int N>
INLINE float64 add_pairwise(List<float64, N> terms, int thread) {
    __shared__ float64 of_warps[8][N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
#pragma unroll
        for (int distance = STRIDE; distance < 32; distance *= 2) terms[i] += __shfl_xor_sync(~0u, terms[i], distance);
        if (thread % 32 == 0) of_warps[thread / 32][i] = terms[i];
    }
    __syncthreads();
    List<float64, 8> sums{};
    if (thread < N)
#pragma unroll
        for (int warp = 0; warp < 8; ++warp) sums[warp] = of_warps[warp][thread];
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}
