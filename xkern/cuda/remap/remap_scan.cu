// A step of an exclusive prefix sum, in place. Each block takes 256·ITEMS values; the array is padded to whole blocks.
//
// With `totals`, a block only writes its sum there, and raises `largest` to its largest value.
// Otherwise it scans, starting from its entry of `starts`, or from 0 if there are none.

extern "C" __global__ void __launch_bounds__(256) remap_scan(PARAMETERS) {
    __shared__ Index warp_totals[8];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const Index first = (Index(blockIdx.x) * 256 + Index(threadIdx.x)) * ITEMS;
    Pack<Index, ITEMS> items{};
    if (first + ITEMS <= count) {
        items = load<ITEMS>(values + first);
    } else {
#pragma unroll
        for (int i = 0; i < ITEMS; ++i)
            if (first + i < count) items[i] = values[first + i];
    }
    Index own = 0, most = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        const Index item = items[i];
        items[i] = own;
        own += item, most = max(most, item);
    }
    Index through = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const Index earlier = __shfl_up_sync(~0u, through, distance);
        through += lane >= distance ? earlier : 0;
        most = max(most, __shfl_xor_sync(~0u, most, distance));
    }
    if (lane == 31) warp_totals[warp] = through;
    __syncthreads();
#pragma unroll
    for (int other = 0; other < 7; ++other) through += other < warp ? warp_totals[other] : 0;

    if (totals) {
        if (threadIdx.x == 255) totals[blockIdx.x] = through;
        if (largest && !lane && most > UNREPORTED) atomicMax(largest, most);
        return;
    }
    const Index before = through - own + (starts ? starts[blockIdx.x] : 0);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) items[i] += before;
    store(values + first, items);
}
