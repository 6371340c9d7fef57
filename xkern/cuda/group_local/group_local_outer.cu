// The weight gradient of a small batch or of few channels. A thread makes WIDTH neighbouring weights of one tap.
#include "group_local.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) group_local_outer(PARAMETERS) {
    const Index pack = Index(blockIdx.x) * THREADS + Index(threadIdx.x);
    if (pack >= packs) return;
    Index group = pack;
    const Index k = packs_per_tap.take(group) * WIDTH;
    Index channel = rows.take(group), pixel = 0;
    const Place position = take_target(layer, group);

    Sum sums[WIDTH] = {};
    if (take_pixel(layer, position, in_src, channel, pixel)) {
        src += (group * layer.inputs + channel) * in_src.channel + pixel;
        grad_out += (group * layer.outputs + k) * in_grad.channel + position.in(in_grad);
#pragma unroll 8
        for (Index image = 0; image < layer.batch; ++image) {
            const Sum x = widen(src[image * in_src.image]);
#pragma unroll
            for (int j = 0; j < WIDTH; ++j)
                sums[j] = fma(x, widen(grad_out[image * in_grad.image + j * in_grad.channel]), sums[j]);
        }
    }
    Pack<Data, WIDTH> result;
#pragma unroll
    for (int j = 0; j < WIDTH; ++j) result[j] = narrow(sums[j]);
    store(out + pack * WIDTH, result);
}
