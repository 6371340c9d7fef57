// Lets one launch work in phases, each of which sees all that the earlier ones wrote. A phase that the data
// turns out not to need then costs nothing.
//
// A phase has one share for each block of the grid. Blocks draw shares in order, and wait only for shares that were
// drawn earlier. Those belong to blocks that are running, so it does not matter how many blocks the GPU holds at once.

struct Share {
    int phase;
    Index number;
};

// `progress` starts as two zeros. All threads call this. A block returns only on drawing a phase after the last.
INLINE Share next_share(uint32* progress, bool has_finished_one) {
    __shared__ uint32 ticket;
    __syncthreads();
    if (!threadIdx.x) {
        __threadfence();
        if (has_finished_one) atomicAdd(progress + 1, 1u);
        const uint32 drawn = atomicAdd(progress, 1u);
        wait_for(progress + 1, drawn - drawn % gridDim.x);
        ticket = drawn;
    }
    __syncthreads();
    return {int(ticket / gridDim.x), Index(ticket % gridDim.x)};
}

// Returns what the counter held.
INLINE Index claim(Index* counter, Index count) {
    return Index(atomicAdd(reinterpret_cast<Unsigned*>(counter), Unsigned(count)));
}

// The sum over this lane and those before it.
INLINE Index running_sum(Index own) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const Index earlier = __shfl_up_sync(~0u, own, distance);
        own += int(threadIdx.x % 32) >= distance ? earlier : 0;
    }
    return own;
}
