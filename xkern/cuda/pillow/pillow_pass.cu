// Makes one pixel of a pass in each turn of a thread. The grid's y is the image.
// Between the passes a pixel is one word. A pass that is both the first and the last only picks.
#include "pillow.cuh"

using Pixel = List<int32, 4>;

INLINE int32 last_channel(const Pixel& pixel, int channels) { return channels == 2 ? pixel[1] : pixel[3]; }

INLINE Pixel read_source(const uint8* at, int channels, int64 step) {
    Pixel pixel;
#pragma unroll
    for (int c = 0; c < 4; ++c) pixel[c] = c < channels ? at[c * step] : 0;
    if constexpr (PREMULTIPLIES) {
        const int32 alpha = last_channel(pixel, channels);
#pragma unroll
        for (int c = 0; c < 3; ++c) pixel[c] = c < channels - 1 ? premultiplied(pixel[c], alpha) : pixel[c];
    }
    return pixel;
}

// `read` gives the pixel at an index along the line.
template <class Read>
INLINE Pixel blend(const Line& line, const int32* tables, int64 output, Read read) {
    const int32* entry = tables + line.table + output;
    const int64 pitch = line.pitch(), first = entry[0], end = first + entry[pitch];
    Pixel sums = {{HALF, HALF, HALF, HALF}};
    entry += 2 * pitch;
    for (int64 i = first; i < end; ++i, entry += pitch) {
        const Pixel pixel = read(i);
        const int32 weight = *entry;
#pragma unroll
        for (int c = 0; c < 4; ++c) sums[c] += weight * pixel[c];
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) sums[c] = min(max(sums[c] >> WEIGHT_BITS, 0), 255);
    return sums;
}

INLINE Pixel unpacked(uint32 word) {
    return {{int32(word & 255), int32(word >> 8 & 255), int32(word >> 16 & 255), int32(word >> 24)}};
}

template <class Result>
INLINE Result finished(const Pixel& pixel, int c, int channels, bool is_fill, const float64* normalisation) {
    if constexpr (sizeof(Result) > 1 || NORMALISES) {
        List<float64, NUMBERS> numbers;
#pragma unroll
        for (int i = 0; i < NUMBERS; ++i) numbers[i] = normalisation[c * NUMBERS + i];
        return normalised(channels == 1 ? pixel[0] : pixel[c], is_fill, numbers);
    } else {
        return Result(PREMULTIPLIES && c < channels - 1 ? straight(pixel[c], last_channel(pixel, channels)) : pixel[c]);
    }
}

extern "C" __global__ void pillow_pass(PARAMETERS) {
    const Picture& picture = static_cast<const Picture*>(pictures)[blockIdx.y];
    const Line rows = picture.lines[0], columns = picture.lines[1];
    const bool rows_first = picture.first_axis == 0, is_down = rows_first != IS_LAST;
    const Line& line = picture.lines[is_down ? 0 : 1];
    const int channels = int(picture.channels);
    const int64 middle_height = rows_first ? rows.count : rows.read;
    const int64 middle_width = rows_first ? columns.read : columns.count;
    const int64 made_width = IS_LAST ? width : middle_width, pixels = made_width * (IS_LAST ? height : middle_height);
    const auto source_at = [&](int64 y, int64 x) {
        const int64 offset = (y - rows.first_sample) * rows.stride + (x - columns.first_sample) * columns.stride;
        return read_source(sources[blockIdx.y] + offset, channels, picture.step);
    };

    for (int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x; i < pixels; i += int64(gridDim.x) * blockDim.x) {
        const int64 row = i / made_width, column = i - row * made_width;
        if constexpr (!IS_LAST) {
            const Pixel pixel = blend(line, tables, is_down ? row : column, [&](int64 index) {
                return source_at(is_down ? index : rows.first_read + row, is_down ? columns.first_read + column : index);
            });
            middle[picture.middle + i] = pixel[0] | pixel[1] << 8 | pixel[2] << 16 | uint32(pixel[3]) << 24;
        } else {
            const int64 y = row - rows.place, x = column - columns.place;
            const bool is_fill = y < 0 || y >= rows.count || x < 0 || x >= columns.count;
            Pixel pixel = {};
            if (!is_fill && IS_FIRST) pixel = source_at(tables[rows.table + y], tables[columns.table + x]);
            if (!is_fill && !IS_FIRST) {
                const int64 start = is_down ? x - rows.first_read * middle_width : y * middle_width - columns.first_read;
                pixel = blend(line, tables, is_down ? y : x, [&](int64 index) {
                    return unpacked(middle[picture.middle + start + index * (is_down ? middle_width : 1)]);
                });
            }
            Out* const to = out + blockIdx.y * strides[0] + row * strides[1] + column * strides[2];
#pragma unroll
            for (int c = 0; c < (NORMALISES ? 3 : 4); ++c) {
                if (c < out_channels) to[c * strides[3]] = finished<Out>(pixel, c, channels, is_fill, normalisation);
            }
        }
    }
}
