// Lists the taps of one output in each thread. The grid's y is the image, and its z the axis.
#include "pillow.cuh"

extern "C" __global__ void pillow_taps(PARAMETERS) {
    const Line line = static_cast<const Picture*>(pictures)[blockIdx.y].lines[blockIdx.z];
    const int64 own = int64(blockIdx.x) * blockDim.x + threadIdx.x, output = line.first_output + own;
    if (own >= line.count) return;
    int32* const entries = tables + line.table + own;
    if constexpr (PICKS) {
        // Pillow adds the scale once for each output, and so gathers its roundings.
        float64 position = line.low + line.scale * 0.5;
        for (int64 i = 0; i < output; ++i) position += line.scale;
        entries[0] = int32(min(int64(position), line.source - 1));
    } else {
        const auto taps = window(output, line.source, line.low, line.scale);
        entries[0] = int32(taps[0]), entries[line.pitch()] = int32(taps[1] - taps[0]);
        float64 total = 0;
#pragma unroll 1
        for (int is_writing = 0; is_writing < 2; ++is_writing) {
#pragma unroll 1
            for (int64 i = taps[0]; i < taps[1]; ++i) {
                const float64 raw = weight(i, output, line.source, line.low, line.scale);
                if (is_writing) entries[(2 + i - taps[0]) * line.pitch()] = fixed_point(raw, total);
                else total += raw;
            }
        }
    }
}
