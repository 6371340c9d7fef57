// Sums, in order, those of each element's taps that lie in its own period of the array.

INLINE Real add(Real total, const Taps& taps, Index i, Index phase, Index period) {
    Index shift = taps.first;
#pragma unroll 4
    for (int tap = 0; tap < taps.count; ++tap, shift += taps.stride) {
        if (shift >= -phase && shift < period - phase) total += __ldg(taps.source + (i + shift));
    }
    return total;
}

extern "C" __global__ void __launch_bounds__(THREADS) lrn_taps(PARAMETERS) {
    const Index i = Index(blockIdx.x) * THREADS + Index(threadIdx.x);
    if (i >= size) return;
    const Index phase = i - period.quotient(i) * period.divisor;
    target[i] = add(add(Real(0), first, i, phase, period.divisor), second, i, phase, period.divisor);
}
