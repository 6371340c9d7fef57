// How remap's kernels share out pixels and channels. A pixel's packs of WIDTH channels go to `slots` threads in turn.

constexpr int STRIPS = 8;  // a block is (32, STRIPS) threads

struct Task {
    Index outer, pixel, slot, first_step, steps;
};

INLINE Task task_of(const Grid& grid) {
    Index rest = blockIdx.x;
    const Index share = grid.shares.take(rest), column = grid.columns.take(rest), band = grid.bands.take(rest);
    Index pixel = ((band * STRIPS + Index(threadIdx.y)) * grid.columns.divisor + column) * 32 + Index(threadIdx.x);
    const Index slot = grid.slots.take(pixel), first_step = share * grid.steps;
    const Index all_steps = grid.slots.quotient(grid.packs - 1 - slot) + 1;
    return {rest, pixel, slot, first_step, min(grid.steps, all_steps - first_step)};
}

template <class TaskStrides>  // which not every kernel has among its parameters
INLINE Index start_of(const TaskStrides& steps, const Task& task) {
    return task.outer * steps.outer + task.first_step * steps.inner + task.slot * WIDTH;
}

INLINE Index offset_of(const Lines& lines, Index pixel) {
    const Index along = lines.length.take(pixel);
    return pixel * lines.pitch + along * lines.lanes;
}

// A pack is aligned, unless its WIDTH is 3.
constexpr int MOVED = WIDTH == 3 ? 1 : WIDTH;

INLINE List<Data, WIDTH> read_pack(const Data* __restrict__ from) {
    List<Data, WIDTH> values;
#pragma unroll
    for (int start = 0; start < WIDTH; start += MOVED) {
        const Pack<Data, MOVED> pack = load<MOVED>(from + start);
#pragma unroll
        for (int i = 0; i < MOVED; ++i) values[start + i] = pack[i];
    }
    return values;
}

INLINE List<Real, WIDTH> read_widened(const Data* __restrict__ from) {
    const List<Data, WIDTH> pack = read_pack(from);
    List<Real, WIDTH> values;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) values[i] = widen(pack[i]);
    return values;
}

INLINE void write_pack(Data* __restrict__ to, const List<Data, WIDTH>& values) {
#pragma unroll
    for (int start = 0; start < WIDTH; start += MOVED) {
        Pack<Data, MOVED> pack;
#pragma unroll
        for (int i = 0; i < MOVED; ++i) pack[i] = values[start + i];
        store(to + start, pack);
    }
}
