// One step of local response normalization between two sums, for windows too wide for lrn_walk.cu.
// The steps before the last replace `sums` with the next terms. `out` may be an input.
// `Data` is the arrays' type, and `Real` that of the arithmetic.

constexpr int SQUARE = 0, NORMALISE = 1, GRADIENT_TERMS = 2, GRADIENT = 3;

extern "C" __global__ void __launch_bounds__(THREADS) lrn_step(PARAMETERS) {
    const Index start = Index(blockIdx.x) * (ITEMS * THREADS) + Index(threadIdx.x);
    Real here[ITEMS], sum[ITEMS], other[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index i = start + item * THREADS;
        if (i >= size) break;
        here[item] = widen(x[i]);
        if constexpr (STEP != SQUARE) sum[item] = sums[i];
        if constexpr (STEP >= GRADIENT_TERMS) other[item] = STEP == GRADIENT ? own[i] : widen(g[i]);
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const Index i = start + item * THREADS;
        if (i >= size) break;
        if constexpr (STEP == SQUARE) {
            sums[i] = here[item] * here[item];
        } else if constexpr (STEP == NORMALISE) {
            out[i] = narrow(here[item] * decay(energy(sum[item], numbers), numbers));
        } else if constexpr (STEP == GRADIENT_TERMS) {
            const Real omega = energy(sum[item], numbers), kept = other[item] * decay(omega, numbers);
            own[i] = kept;
            sums[i] = shared_term(here[item], kept, omega);
        } else {
            out[i] = narrow(gradient(here[item], other[item], sum[item], numbers));
        }
    }
}
