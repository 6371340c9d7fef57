// A block resizes the source rows that its tile needs along W, into shared memory, and then blends them into packs of
// the result. Both arrays have the same lanes. A tile is `run` elements of some planes, slices and rows.
#include "resample.cuh"

constexpr int TOGETHER = 4;  // rows that a thread resizes with one reading of the taps
// A pack is held as pieces of at most 16 bytes, each in its own segment of the row, so that no access has a conflict.
constexpr int PIECE = WIDTH * sizeof(Work) < 16 ? WIDTH : 16 / sizeof(Work);

struct Sweep {  // D or H. Band b reads listed[lists[b]] up to listed[lists[b + 1]], and its taps count from there.
    Divider band, bands, longest_list;
    Index size;
    const Index* lists;
    const Index* listed;
    Taps taps;
};

struct Tiles {
    Divider columns, run, packs, lanes, blocks;
    Index row_length, planes, all_planes;
    int segment, pitch;
};

INLINE Index listed(const Sweep& sweep, Index band, Index entry) {
    const Index first = sweep.lists[band], last = sweep.lists[band + 1];
    return first == last ? 0 : sweep.listed[min(first + entry, last - 1)];
}

extern "C" __global__ void __launch_bounds__(THREADS) resample_across_first(
    Out* out, const In* __restrict__ src, const Strides to, const Strides from, const Sweep deep, const Sweep down,
    const Taps across, const Tiles tiles, const __grid_constant__ Post post) {
    Index rest = blockIdx.x;
    const Index first_element = tiles.columns.take(rest) * tiles.run.divisor;
    const Index down_band = down.bands.take(rest), deep_band = deep.bands.take(rest), first_plane = rest * tiles.planes;
    const Index planes = min(tiles.planes, tiles.all_planes - first_plane);
    const int thread = threadIdx.x, threads = blockDim.x;
    const int slots = int(planes * deep.longest_list.divisor * down.longest_list.divisor);
    Work* resized = dynamic_shared<Work>();
    Index* offsets = reinterpret_cast<Index*>(resized + slots * tiles.pitch);

    for (int slot = thread; slot < slots; slot += threads) {
        Line line;
        line.n = slot;
        line.h = listed(down, down_band, down.longest_list.take(line.n));
        line.d = listed(deep, deep_band, deep.longest_list.take(line.n));
        line.n += first_plane;
        line.block = tiles.blocks.take(line.n);
        offsets[slot] = offset_of(line, from);
    }
    __syncthreads();

    Index team = thread;
    const int own = int(tiles.run.take(team)), teams = int(tiles.run.quotient(threads));
    Index w = first_element + own;
    if (team < teams && w < tiles.row_length) {
        const In* channel = src + tiles.lanes.take(w);
        Work* column = resized + own % WIDTH / PIECE * tiles.segment + own / WIDTH * PIECE + own % PIECE;
        for (int slot = int(team) * TOGETHER; slot < slots; slot += teams * TOGETHER) {
            List<Index, TOGETHER> rows;
#pragma unroll
            for (int i = 0; i < TOGETHER; ++i) rows[i] = offsets[min(slot + i, slots - 1)];
            const List<Work, TOGETHER> values = chain_across<TOGETHER>(across, w, [&](Index pixel) {
                List<Work, TOGETHER> terms;
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) terms[i] = widen(channel[rows[i] + pixel * from.w]);
                return terms;
            });
#pragma unroll
            for (int i = 0; i < TOGETHER; ++i)
                if (slot + i < slots) column[(slot + i) * tiles.pitch] = values[i];
        }
    }
    __syncthreads();

    team = thread;
    const int pack = int(tiles.packs.take(team)), pack_teams = int(tiles.packs.quotient(threads));
    const Index element = first_element + pack * WIDTH;
    if (team >= pack_teams || element >= tiles.row_length) return;
    for (Index number = team; number < planes * deep.band.divisor * down.band.divisor; number += pack_teams) {
        Line line;
        Index plane = number;
        line.h = down_band * down.band.divisor + down.band.take(plane);
        line.d = deep_band * deep.band.divisor + deep.band.take(plane);
        if (line.h >= down.size || line.d >= deep.size) continue;
        line.n = first_plane + plane;
        line.block = tiles.blocks.take(line.n);
        const List<Work, WIDTH> values = chain_down<WIDTH>(deep.taps, down.taps, line, [&](Index slice, Index row) {
            const int slot = int((plane * deep.longest_list.divisor + slice) * down.longest_list.divisor + row);
            List<Work, WIDTH> terms;
#pragma unroll
            for (int j = 0; j < WIDTH / PIECE; ++j) {
                const Pack<Work, PIECE> piece = load<PIECE>(resized + slot * tiles.pitch + j * tiles.segment + pack * PIECE);
#pragma unroll
                for (int i = 0; i < PIECE; ++i) terms[j * PIECE + i] = piece[i];
            }
            return terms;
        });
        finish(values, out, to, line, element, tiles.lanes, post);
    }
}
