// A block blends the source's rows for 32 lines of the result, in packs, into shared memory, and then resizes them
// along W. There a warp takes one element of all 32 lines: whatever the factor, it reads one table entry and 32 banks.
#include "resample.cuh"

constexpr int LINES = 32, WARPS = THREADS / 32;
constexpr int TEAM = WIDTH == 1 ? 32 : THREADS / LINES;  // threads that share a line while it is blended

// Gaps move the packs of a team to different banks.
INLINE int spread_out(int element) { return element + element / 32 * 4; }

INLINE Line line_at(const RowTiles& tiles, Index number) {
    Line line;
    line.h = tiles.height.take(number);
    line.d = tiles.slices.take(number);
    line.block = tiles.blocks.take(number);
    line.n = number;
    return line;
}

extern "C" __global__ void resample_rows_first(PARAMETERS) {
    Index group = blockIdx.x;
    const Index column = tiles.columns.take(group), first_pixel = column * tiles.pixels.divisor;
    const Index first_line = group * LINES;
    const Index first_element = tiles.spans[2 * column], lanes = tiles.source_lanes.divisor;
    const int span = int(tiles.spans[2 * column + 1]), run = int(tiles.pixels.divisor * lanes);
    const int lines = int(min(Index(LINES), tiles.lines - first_line));
    const int thread = threadIdx.x, warp = thread / 32, in_warp = thread % 32;
    Work* blended = dynamic_shared<Work>();
    Work* resized = blended + LINES * tiles.blended_pitch;

    for (int own = thread / TEAM; own < lines; own += THREADS / TEAM) {
        const Line line = line_at(tiles, first_line + own);
        const In* plane = src + line.n * of.n + line.block * of.block + first_element;
        for (int element = thread % TEAM * WIDTH; element < span; element += TEAM * WIDTH) {
            const List<Work, WIDTH> values = chain_down<WIDTH>(deep, down, line, [&](Index slice, Index row) {
                return widened(load<WIDTH>(plane + (slice * of.d + row * of.h + element)));
            });
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) blended[own * tiles.blended_pitch + spread_out(element) + i] = values[i];
        }
    }
    __syncthreads();

    for (int element = warp; element < run && in_warp < lines; element += WARPS) {
        Index pixel = element;
        const Index lane = tiles.source_lanes.take(pixel);
        if (first_pixel + pixel >= tiles.width) break;
        const List<Work, 1> value = Column(across, first_pixel + pixel).chain<1>([&](Index tap) {
            const int place = spread_out(int(tap * lanes + lane - first_element));
            return List<Work, 1>{{blended[in_warp * tiles.blended_pitch + place]}};
        });
        resized[in_warp * tiles.resized_pitch + element] = value[0];
    }
    __syncthreads();

    for (int element = in_warp; element < run; element += 32) {
        // Neighbouring threads write neighbours in the result.
        Index pixel = element, lane = element;
        if (tiles.lanes.divisor == 1) pixel = tiles.pixels.take(lane);
        else lane = tiles.source_lanes.take(pixel);
        if (first_pixel + pixel >= tiles.width) continue;
        for (int own = warp; own < lines; own += WARPS) {
            Line line = line_at(tiles, first_line + own);
            line.block = line.block * lanes + lane;
            if (line.block >= tiles.channels) continue;  // a padding lane
            const Index place = (first_pixel + pixel) * tiles.lanes.divisor + tiles.lanes.take(line.block);
            const List<Work, 1> value = {{resized[own * tiles.resized_pitch + int(pixel * lanes + lane)]}};
            finish(value, out, to, line, place, tiles.lanes, post);
        }
    }
}
