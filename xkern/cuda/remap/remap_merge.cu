// A pass of the merge sort that puts each source pixel's list of terms in order, with a thread for each term.
//
// A list's sorted runs of `run` terms are merged in groups of `span` terms. A list that is one run already stays put,
// except in the first pass. Lists are usually so short that later passes see from `longest` that they have no work.

extern "C" __global__ void __launch_bounds__(256) remap_merge(PARAMETERS) {
    if (run > 1 && *longest <= run) return;
    const Index count = ends[lists - 1], stride = Index(gridDim.x) * 256;
    for (Index at = Index(blockIdx.x) * 256 + Index(threadIdx.x); at < count; at += stride) {
        const Index owner = owners[at], start = owner ? ends[owner - 1] : 0, end = ends[owner];
        if (run > 1 && end - start <= run) continue;
        const Index first = start + span.quotient(at - start) * span.divisor, last = min(end, first + span.divisor);
        const Index term = terms[at];
        Index place = first;
        if (run == 1) {
            for (Index other = first; other < last; ++other) place += terms[other] < term;
        } else {
            for (Index other = first; other < last; other += run) {
                Index low = other, high = min(last, other + run);
                while (low < high) {
                    const Index middle = low + (high - low) / 2;
                    if (terms[middle] < term) low = middle + 1;
                    else high = middle;
                }
                place += low - other;
            }
        }
        merged[place] = term;
    }
}
