// Each thread makes WIDTH consecutive channels of one pixel straight from the source, in a few consecutive rows.
// This serves every table and pair of layouts, and is the best way when a pixel holds whole packs.
#include "resample.cuh"

extern "C" __global__ void resample_direct(PARAMETERS) {
    Index rest = Index(blockIdx.x) * THREADS + Index(threadIdx.x);
    if (rest >= grid.threads) return;
    Line line;
    const Index element = grid.packs.take(rest) * WIDTH;
    line.h = grid.bands.take(rest) * grid.band;
    line.d = grid.slices.take(rest);
    line.block = grid.blocks.take(rest);
    line.n = rest;

    Index w = element;
    Index channel = line.block * grid.lanes.divisor + grid.lanes.take(w);
    if (channel >= grid.channels) return;  // a padding lane
    const Index source_lane = grid.source_lanes.take(channel);
    const In* plane = src + line.n * of.n + channel * of.block + source_lane;
    const auto read = [&](Index slice, Index row, Index pixel) {
        return widened(load<WIDTH>(plane + (slice * of.d + row * of.h + pixel * of.w)));
    };
    const Column column(across, w);

#pragma unroll 1
    for (const Index end = min(line.h + grid.band, grid.height); line.h < end; ++line.h) {
        List<Work, WIDTH> values;
        if constexpr (ROWS_FIRST) {
            values = column.chain<WIDTH>([&](Index pixel) {
                const auto term = [&](Index slice, Index row) { return read(slice, row, pixel); };
                return chain_down<WIDTH>(deep, down, line, term);
            });
        } else {
            values = chain_down<WIDTH>(deep, down, line, [&](Index slice, Index row) {
                return column.chain<WIDTH>([&](Index pixel) { return read(slice, row, pixel); });
            });
        }
        finish(values, out, to, line, element, grid.lanes, post);
    }
}
