// Remap and warp. A thread takes a few pixels in turn. It finds each one's taps, and then steps through packs of
// channels, or through images that share their positions.

#include "remap_positions.cuh"
#include "remap_grid.cuh"
#include "remap_taps.cuh"

// A pack of channels of the source and of the fill. What is blended is their fields: see `weigh`.
struct Pixels {
    using Fields = List<Work, FIELDS>;
    const Data* __restrict__ src;
    const Work* __restrict__ fill;
    Index start, stride, to_alpha, fill_to_alpha;
    const Ending& ending;

    INLINE Fields at(Index offset) const {
        offset += start;  // in as few bits as will do
        List<Data, WIDTH> pack = read_pack<SOURCE_MOVED>(src + offset, stride);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) pack[i] = in_native_order(pack[i]);
        const Data alpha = ALPHA_APART ? in_native_order(src[offset + to_alpha]) : pack[WIDTH - 1];
        return weigh(pack, alpha, ending.source_nodata);
    }

    INLINE Fields filler() const {
        const List<Work, WIDTH> pack = read_pack<WIDTH & -WIDTH>(fill, 1);
        return weigh_fill(pack, ALPHA_APART ? fill[fill_to_alpha] : pack[WIDTH - 1], ending.source_nodata);
    }
};

using Fields = Pixels::Fields;

// If it is PLAIN, the caller has seen that no tap reads the fill.
template <bool PLAIN>
INLINE Fields sample(const Taps& taps, const Pixels& pixels) {
    if (!PLAIN && taps.is_blank) return pixels.filler();
    if (FILLS && !PLAIN && taps.filled)
        return blend_with_fill(TapReader<Pixels, FILLS>{taps, pixels, pixels.filler()}, taps.fractions);
    return blend(TapReader<Pixels, false>{taps, pixels}, taps.fractions);
}

INLINE uint64 read_word(const char* operand, Index offset, int bytes) {
    return bytes == 1   ? reinterpret_cast<const uint8*>(operand)[offset]
           : bytes == 2 ? reinterpret_cast<const uint16*>(operand)[offset]
           : bytes == 4 ? reinterpret_cast<const uint32*>(operand)[offset]
                        : reinterpret_cast<const uint64*>(operand)[offset];
}

// The bits of each post-op's operands, for one element of the result.
INLINE List<uint64, OPERAND_ROOM> operands_of(const Post& post, const Ending& ending, Index image, Index channel,
                                              const Place& place) {
    const List<int32, OPERAND_ROOM> sizes = operand_sizes(0), varies = varies_by_pixel(0);
    const Index lane = ending.lanes.take(channel);
    List<uint64, OPERAND_ROOM> words{};
#pragma unroll
    for (int j = 0; j < OPERANDS; ++j) {
        const Strides& strides = post.operands[j].strides;
        Index offset = image * strides.n + channel * strides.block + lane * strides.lane;
        if (varies[j]) offset += place[0] * strides.w + place[1] * strides.h + (RANK - 2) * place[RANK - 1] * strides.d;
        words[j] = read_word(post.operands[j].at, offset, sizes[j]);
    }
    return words;
}

// Four neighbouring threads' pixels of three bytes each go out as three words.
INLINE void write_words(Out* to, const List<Out, WIDTH>& pixel) {
    uint32 own = 0;
#pragma unroll
    for (int i = 0; i < WIDTH * WORDS; ++i) own |= uint32(byte_of(pixel[i])) << 8 * i;
    const uint32 next = __shfl_down_sync(~0u, own, 1), member = threadIdx.x % 4;
    if (member < 3) *reinterpret_cast<uint32*>(to + member) = own >> 8 * member | next << (24 - 8 * member);
}

struct Sums {
    Fields fields;
    Index samples;
};

// A pixel's samples, added up in order. If all are the fill then one stands for them, since their mean is rounded.
INLINE Sums add_samples(const Geometry& geometry, const Task& task, const Pixels& pixels) {
    Fields sums;
#pragma unroll
    for (int i = 0; i < FIELDS; ++i) sums[i] = -Work(0);
    bool is_blank = RESTORES_FILL;
    const Index samples = samples_of(geometry, task.image);
#pragma unroll 1
    for (Index number = 0; number < samples; ++number) {
        const Taps taps = taps_of(geometry, spot_of(geometry, task.image, task.pixel, number));
        const Fields fields = sample<false>(taps, pixels);
        is_blank &= taps.is_blank;
#pragma unroll
        for (int i = 0; i < FIELDS; ++i) sums[i] += fields[i];
    }
    if (is_blank) sums = pixels.filler();
    return {sums, is_blank ? 1 : samples};
}

// The kernel's parameters, and the offset in `src` of the task's first step.
struct Job {
    const Data* __restrict__ src;
    const Work* __restrict__ fill;
    Index start;
    const Geometry& geometry;
    const Grid& grid;
    const Image &in_src, &in_out;
    const Ending& ending;
    const Post& post;
};

template <bool PLAIN>
INLINE void take_steps(const Job& job, const Task& task, const Taps& taps, Out* out) {
    const auto& [src, fill, start, geometry, grid, in_src, in_out, ending, post] = job;
    constexpr int UNROLLED = PLAIN ? UNROLLED_STEPS : 1;
#pragma unroll UNROLLED
    for (Index step = 0; step < (ONE_STEP ? 1 : task.steps); ++step) {
        const Index image = task.image + step * grid.image_step;
        const Index channel = ONE_PACK ? 0 : task.channel + step * grid.channel_step;
        const Index after = ONE_PACK ? WIDTH - 1 : ending.last_channel - channel;
        const Index to_alpha = channel_offset(in_src, ending.last_channel) - channel_offset(in_src, channel);
        const Pixels pixels{src, fill + channel, start + step * in_src.step, in_src.lane, to_alpha, after, ending};
        const Sums sums = SAMPLED ? add_samples(geometry, task, pixels) : Sums{sample<PLAIN>(taps, pixels), 1};
        const auto found = divide(sums.fields, Real(sums.samples), ending.least, after);
        const Place place = place_of(geometry.output_sides, task.pixel);
        List<Out, WIDTH> results;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const auto operands = operands_of(post, ending, image, channel + i, place);
            const Out result = narrow(post_ops(found.values[i], post.scalars, operands));
            results[i] = found.missing[i] ? ending.result_nodata : result;
        }
        if constexpr (WORDS) write_words(out + step * in_out.step, results);
        else write_pack<OUT_MOVED>(out + step * in_out.step, in_out.lane, results);
    }
}

extern "C" __global__ void __launch_bounds__(256, 1) remap_sample(PARAMETERS) {
    Task task = task_of(grid);
    if constexpr (ONE_PACK) task.channel = 0;
    if (task.steps <= 0) return;
    out += task.image * in_out.image + channel_offset(in_out, task.channel);
    const Index image = max(image_for(geometry, task.image), Index(0));
    const Index start = image * in_src.image + channel_offset(in_src, task.channel);
    const Job job{src, fill, start, geometry, grid, in_src, in_out, ending, post};
    const Index stride = STRIPS * 32 * grid.columns.divisor, end = min(grid.pixels, task.pixel + grid.turns * stride);
#pragma unroll 1
    for (; task.pixel < end; task.pixel += stride) {
        const Taps taps = SAMPLED ? Taps{} : taps_of(geometry, spot_of(geometry, task.image, task.pixel, 0));
        Out* to = out + (WORDS ? 3 * task.pixel : pixel_offset(lines, task.pixel));
        if (UNROLLED_STEPS > 1 && !taps.is_blank && !taps.filled) take_steps<(UNROLLED_STEPS > 1)>(job, task, taps, to);
        else take_steps<false>(job, task, taps, to);
        if (!ONE_PACK || !ONE_STEP) break;
    }
}
