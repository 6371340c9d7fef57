// Remap. A thread finds its pixel's taps once, then steps through packs of channels, or images that share a map.

#include "remap_blend.cuh"

INLINE List<Data, WIDTH> sample(const Taps& taps, const Data* __restrict__ image, const Data* __restrict__ fill) {
    if constexpr (SIDE == 1) {
        Index offset = 0;
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) offset += taps.offsets[axis][0];
        return read_pack(image + offset);
    } else {
        const List<Real, WIDTH> blended = blend_all(taps, image, fill);
        List<Data, WIDTH> result;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) result[i] = narrow(blended[i]);
        return result;
    }
}

extern "C" __global__ void __launch_bounds__(256, 1) remap_sample(PARAMETERS) {
    const Task task = task_of(grid);
    if (task.pixel >= grid.pixels || task.steps <= 0) return;
    const Taps taps = taps_of(geometry, task.outer, task.pixel);
    out += start_of(to_out, task) + offset_of(lines, task.pixel);
    src += start_of(to_src, task);
    fill += start_of(to_fill, task);
    if (taps.is_blank) {
#pragma unroll 1
        for (Index step = 0; step < task.steps; ++step)
            write_pack(out + step * to_out.inner, read_pack(fill + step * to_fill.inner));
        return;
    }
#pragma unroll UNROLLED_STEPS
    for (Index step = 0; step < task.steps; ++step)
        write_pack(out + step * to_out.inner, sample(taps, src + step * to_src.inner, fill + step * to_fill.inner));
}
