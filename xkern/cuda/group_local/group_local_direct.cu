// The forward pass or the data gradient of a layer with few channels, where there is little to share between threads.
// Neighbouring threads take neighbouring targets. Each reads a weight once for IMAGES images, and has CHANNELS channels.
#include "group_local.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) group_local_direct(PARAMETERS) {
    Index block = blockIdx.x;
    const Index image = image_tiles.take(block) * IMAGES, channel = channel_tiles.take(block) * CHANNELS;
    Index group = block * THREADS + Index(threadIdx.x);
    if (group >= targets) return;
    const Place target = take_target(layer, group);
    const Window window = window_of(layer, target, in_array);

    const Index depth = PASS == FORWARD ? layer.inputs : layer.outputs;
    const Index all_channels = PASS == FORWARD ? layer.outputs : layer.inputs;
    const Index channel_stride = PASS == FORWARD ? 1 : layer.weight_channel;
    const int images = int(min(Index(IMAGES), layer.batch - image));
    const int channels = int(min(Index(CHANNELS), all_channels - channel));
    array += image * in_array.image + group * depth * in_array.channel + window.partner;
    weight += group * layer.weight_group + channel * channel_stride + window.weight;

    Sum sums[IMAGES][CHANNELS] = {};
    // The forward pass sums channel by channel, and the data gradient tap by tap.
    const Index outer = PASS == FORWARD ? depth : 1, inner = PASS == FORWARD ? 1 : depth;
    for (Index c = 0; c < outer; ++c)
    for (Index t = 0; t < window.counts[0]; ++t)
    for (Index u = 0; u < window.counts[1]; ++u)
#pragma unroll 1
    for (Index v = 0; v < window.counts[2]; ++v)
#pragma unroll(IMAGES * CHANNELS < 8 ? 4 : 1)
    for (Index k = 0; k < inner; ++k) {
        const Data* x = array + ((c + k) * in_array.channel + t * window.partner_steps[0] +
                                 u * window.partner_steps[1] + v * window.partner_steps[2]);
        const Data* w = weight + (c * layer.weight_channel + k + t * window.weight_steps[0] +
                                  u * window.weight_steps[1] + v * window.weight_steps[2]);
        // Those past the end repeat the last, which keeps the loads free of branches.
        Sum factors[CHANNELS];
#pragma unroll
        for (int j = 0; j < CHANNELS; ++j) factors[j] = widen(w[min(j, channels - 1) * channel_stride]);
#pragma unroll
        for (int i = 0; i < IMAGES; ++i) {
            const Sum element = widen(x[min(i, images - 1) * in_array.image]);
#pragma unroll
            for (int j = 0; j < CHANNELS; ++j) sums[i][j] = fma(element, factors[j], sums[i][j]);
        }
    }

    const Index first = group * all_channels + channel;
    out += image * in_out.image + first * in_out.channel + target.in(in_out);
#pragma unroll
    for (int j = 0; j < CHANNELS; ++j) {
        if (j >= channels) break;
        const Sum added = bias ? widen(bias[(first + j) * in_bias.channel + target.in(in_bias)]) : -Sum(0);
#pragma unroll
        for (int i = 0; i < IMAGES; ++i)
            if (i < images) out[i * in_out.image + j * in_out.channel] = narrow(sums[i][j] + added);
    }
}
