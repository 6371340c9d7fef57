// A block blends the source's rows into shared memory, and then resizes them along W. It takes rows in groups of LINES,
// whose values for one element lie side by side: a tap along W is read once, and one access brings all of its terms.
#include "resample.cuh"

constexpr int BLENDED = WIDTH > 1 ? WIDTH : SPREAD;  // elements that a thread blends with one reading of the taps

// Gaps move the packs of neighbouring threads, and taps an even step apart, to different banks.
INLINE int place_of(int element) { return (element + (element >> (WIDTH > 8 ? 4 : 3))) * LINES; }

// The elements that a thread blends: a pack, or else some that lie far apart.
struct Elements {
    const Image& image;
    const Source& source;
    List<Index, BLENDED / WIDTH> offsets, to_alpha;

    struct InSlice {
        static constexpr Skipping SKIPPING = FOR_SAMPLES<BLENDED>;
        const Elements& elements;
        Index slice;

        INLINE Sums<BLENDED> operator()(Index row) const {
            const In* origin = elements.image.data + (slice * elements.image.of.d + row * elements.image.of.h);
            if constexpr (WIDTH > 1) {
                return read_samples<BLENDED>(origin + elements.offsets[0], 0, elements.source);
            } else {
                Sums<BLENDED> sums;
#pragma unroll
                for (int i = 0; i < BLENDED; ++i) {
                    const In* own = origin + elements.offsets[i];
                    set_element<BLENDED>(sums, i, read_samples<1>(own, elements.to_alpha[i], elements.source));
                }
                return sums;
            }
        }
    };

    INLINE InSlice operator()(Index, Index slice) const { return {*this, slice}; }
};

// From a pixel of the source to one of its lanes in all rows of a group.
struct Blended {
    static constexpr Skipping SKIPPING = BY_SELECTION;
    const Work* group;
    Index lanes, first;
    int part_pitch;

    INLINE Sums<LINES> operator()(Index pixel) const {
        const Work* place = group + place_of(int(pixel * lanes + first));
        Sums<LINES> sums;
#pragma unroll
        for (int part = 0; part < PARTS; ++part) {
            const Pack<Work, LINES> pack = load<LINES>(place + part * part_pitch);
#pragma unroll
            for (int i = 0; i < LINES; ++i) sums[part * LINES + i] = pack[i];
        }
        return sums;
    }
};

extern "C" __global__ void resample_rows_first(PARAMETERS) {
    Index rest = blockIdx.x, in_block = threadIdx.x;
    const Index first_pixel = tiles.columns.take(rest) * tiles.pixels.divisor, lanes = source.lanes.divisor;
    const Index last_pixel = min(first_pixel + tiles.pixels.divisor, across.outputs) - 1;
    const int member = int(tiles.members.take(in_block)), members = int(tiles.members.divisor);
    rest = rest * tiles.groups_in_block + in_block;
    const bool has_group = rest < tiles.all_groups;
    rest = min(rest, tiles.all_groups - 1);
    Line line;
    line.h = tiles.groups.take(rest) * LINES;
    line.d = VOLUME ? tiles.slices.take(rest) : 0;
    line.block = tiles.blocks.take(rest);
    line.n = rest;
    const Image image(source, line.n);
    Work* group = dynamic_shared<Work>() + int(in_block) * PARTS * tiles.pitch;

    const Range left = load<1>(across.ranges + (image.tables * across.outputs + first_pixel))[0];
    const Range right = load<1>(across.ranges + (image.tables * across.outputs + last_pixel))[0];
    const Index first_element = min(left.low, right.low) * lanes & -WIDTH;
    const int span = int((max(left.high, right.high) + 1) * lanes - first_element);

    const int own_line = member % LINES, team = members / LINES, gap = WIDTH > 1 ? 1 : team;
    RowTaps<ListedTaps> rows;
    if constexpr (VOLUME) rows.deep = {deep, image, line.d};
    rows.down = {down, image, min(line.h + own_line, down.outputs - 1)};
#pragma unroll 1
    for (int element = member / LINES * WIDTH; has_group && element < span; element += team * BLENDED) {
        Elements elements = {image, source};
#pragma unroll
        for (int i = 0; i < BLENDED / WIDTH; ++i) {
            Index own = first_element + min(element + i * gap, span - 1);
            elements.offsets[i] = line.block * image.of.block + own;
            if constexpr (ALPHA) {
                const Index in_pixel = line.block * image.of.block + source.lanes.take(own);
                elements.to_alpha[i] = image.channel_offset(source, target.channels - 1) - in_pixel;
            }
        }
        const Sums<BLENDED> sums = rows.template chain<BLENDED>(elements);
        Work* place = group + place_of(element) + own_line;
#pragma unroll
        for (int i = 0; i < BLENDED; ++i) {
            if (WIDTH == 1 && element + i * gap >= span) break;
            const int further = WIDTH > 1 ? place_of(i) : place_of(element + i * gap) - place_of(element);
#pragma unroll
            for (int part = 0; part < PARTS; ++part) place[part * tiles.pitch + further] = sums[part * BLENDED + i];
        }
    }
    __syncthreads();

#pragma unroll 1
    for (int element = member; has_group && element < tiles.pixels.divisor * lanes; element += members) {
        // Neighbouring threads write neighbours in the result.
        Index pixel = element, lane = element;
        if (target.lanes.divisor == 1) pixel = tiles.pixels.take(lane);
        else lane = source.lanes.take(pixel);
        pixel += first_pixel;
        Line written = line;
        written.block = line.block * lanes + lane;
        if (pixel > last_pixel || written.block >= target.channels) continue;
        const Index place = pixel * target.lanes.divisor + target.lanes.take(written.block);
        const ListedTaps column(across, image, pixel);
        const Sums<LINES> sums = chain<LINES>(column, Blended{group, lanes, lane - first_element, tiles.pitch});
#pragma unroll
        for (int i = 0; i < LINES; ++i, ++written.h) {
            if (i > 0 && written.h >= down.outputs) break;
            if constexpr (FILLS) rows.down = {down, image, written.h};
            finish<1>(element_of<LINES>(sums, i), column.is_outside() || rows.is_outside(), written, place, target);
        }
    }
}
