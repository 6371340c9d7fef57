// A block resizes the source rows that its tile needs along W, into shared memory, and then blends them into packs of
// the result. Both arrays have the same lanes. A tile is `run` elements of some planes, slices and rows.
// If STAGED is not 0, the source rows are first brought to shared memory too, in packs of that many elements.
#include "resample.cuh"

constexpr int TOGETHER = 4;  // rows that a thread resizes with one reading of the taps
// A pack is held as pieces of at most 16 bytes, each in its own segment of the row, so that no access has a conflict.
constexpr int PIECE = WIDTH * sizeof(Work) < 16 ? WIDTH : 16 / sizeof(Work);

INLINE Index listed(const Sweep& sweep, Index band, Index entry) {
    const Index first = sweep.lists[band], last = sweep.lists[band + 1];
    return first == last ? 0 : sweep.listed[min(first + entry, last - 1)];
}

extern "C" __global__ void resample_across_first(PARAMETERS) {
    Index rest = blockIdx.x;
    const Index column = tiles.columns.take(rest), first_element = column * tiles.run.divisor;
    const Index down_band = down.bands.take(rest), deep_band = deep.bands.take(rest), first_plane = rest * tiles.planes;
    const Index planes = min(tiles.planes, tiles.all_planes - first_plane);
    const int thread = threadIdx.x, threads = blockDim.x;
    const int slots = int(planes * deep.longest_list.divisor * down.longest_list.divisor);
    Work* resized = dynamic_shared<Work>();
    In* staged = reinterpret_cast<In*>(resized + slots * tiles.pitch);
    Index* offsets = reinterpret_cast<Index*>(staged);  // without staging, where each row is in the source
    const Index staged_from = STAGED ? tiles.staged_from[column] : 0;

    const auto offset_of_slot = [&](Index slot) {
        Line line;
        line.h = listed(down, down_band, down.longest_list.take(slot));
        line.d = listed(deep, deep_band, deep.longest_list.take(slot));
        line.n = first_plane + slot;
        line.block = tiles.blocks.take(line.n);
        return offset_of(line, of);
    };
    if constexpr (STAGED > 0) {
#pragma unroll 2
        for (int number = thread; number < slots * tiles.staged_packs.divisor; number += threads) {
            Index slot = number;
            const Index element = staged_from + tiles.staged_packs.take(slot) * STAGED;
            store(staged + number * STAGED, load<STAGED ? STAGED : 1>(src + offset_of_slot(slot) + element));
        }
    } else {
        for (int slot = thread; slot < slots; slot += threads) offsets[slot] = offset_of_slot(slot);
    }
    __syncthreads();

    Index team = thread;
    const int own = int(tiles.run.take(team)), teams = int(tiles.run.quotient(threads));
    Index w = first_element + own;
    if (team < teams && w < tiles.row_length) {
        const In* channel = (STAGED ? staged : src) + tiles.lanes.take(w);
        const Column taps(across, w);
        Work* place = resized + own % WIDTH / PIECE * tiles.segment + own / WIDTH * PIECE + own % PIECE;
        for (int slot = int(team) * TOGETHER; slot < slots; slot += teams * TOGETHER) {
            List<Index, TOGETHER> rows;
#pragma unroll
            for (int i = 0; i < TOGETHER; ++i) {
                const int row = min(slot + i, slots - 1);
                rows[i] = STAGED ? row * tiles.staged_packs.divisor * STAGED - staged_from : offsets[row];
            }
            const List<Work, TOGETHER> values = taps.chain<TOGETHER>([&](Index pixel) {
                List<Work, TOGETHER> terms;
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) terms[i] = widen(channel[rows[i] + pixel * of.w]);
                return terms;
            });
#pragma unroll
            for (int i = 0; i < TOGETHER; ++i)
                if (slot + i < slots) place[(slot + i) * tiles.pitch] = values[i];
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
                const auto piece = load<PIECE>(resized + slot * tiles.pitch + j * tiles.segment + pack * PIECE);
#pragma unroll
                for (int i = 0; i < PIECE; ++i) terms[j * PIECE + i] = piece[i];
            }
            return terms;
        });
        finish(values, out, to, line, element, tiles.lanes, post);
    }
}
