// Builds the tables of taps. The grid's y is the axis and its z the image, and a team of lanes shares an output's taps.
// For an axis that has a place for them, it only adds up each output's weights, which a gradient then looks up.
#include "resample_rule.cuh"
#include "resample_table.cuh"

struct Team {
    int size, own;
    unsigned first_lane, mask;

    INLINE Team(int size)
        : size(size), own(threadIdx.x & (size - 1)), first_lane(threadIdx.x % 32 - own),
          mask(~0u >> (32 - size) << first_lane) {}

    template <class T>
    INLINE T from(int member, T x) const { return size == 1 ? x : __shfl_sync(mask, x, member, size); }

    // A bit for each member.
    INLINE unsigned which(bool holds) const { return size == 1 ? holds : __ballot_sync(mask, holds) >> first_lane; }

    // The sum over this member and the earlier ones.
    INLINE Index running_sum(Index x) const {
        for (int by = 1; by < size; by *= 2) {
            const Index earlier = __shfl_up_sync(mask, x, by, size);
            x += own >= by ? earlier : 0;
        }
        return x;
    }
};

INLINE void put(Tap* place, Index index, Weight weight) { store(place, Pack<Tap, 1>{{{index, weight}}}); }

INLINE float64 total_of(const Output& output, const Team& team) {
    float64 total = 0;
    for (int64 first = output.window.first; output.is_normalised() && first < output.window.end; first += team.size) {
        const int members = int(min(output.window.end - first, int64(team.size)));
        const float64 raw = team.own < members ? output.raw_weight(first + team.own) : 0;
        for (int member = 0; member < members; ++member) total += team.from(member, raw);
    }
    return total;
}

INLINE void list_taps(const Output& output, float64 total, const Team& team, Tap* entries, Range& range) {
    for (int64 first = output.window.first; first < output.window.end; first += team.size) {
        const int64 index = first + team.own;
        const Weight weight = index < output.window.end ? output.weight(index, total) : 0;
        const unsigned nonzero = team.which(weight != 0);
        if (!nonzero) continue;
        const Index place = range.count + __popc(nonzero & ((1u << team.own) - 1));
        if (weight != 0) put(entries + place, output.sample(index), weight);
        if (!range.count) range.low = range.high = output.sample(first + __ffs(nonzero) - 1);
        // Unless a border folds them, the last tap is the highest.
        for (unsigned left = output.is_folded() ? nonzero : 1u << (31 - __clz(nonzero)); left; left &= left - 1) {
            const Index sample = output.sample(first + __ffs(left) - 1);
            range.low = min(range.low, sample), range.high = max(range.high, sample);
        }
        range.count += __popc(nonzero);
    }
    if (output.is_outside) range.count = OUTSIDE;
}

INLINE void list_readers(const AxisRule& axis, const Stretch& stretch, int64 sample, const Team& team, Tap* entries,
                         Range& range) {
    const Interval readers = readers_of(axis, stretch, sample);
    for (int64 first = readers.first; first < readers.end; first += team.size) {
        const Output output(axis, stretch, min(first + team.own, readers.end - 1));
        const Interval taps = first + team.own < readers.end ? output.taps_on(sample) : Interval{0, 0};
        const float64 total = taps.first < taps.end ? output.total() : 1;
        Index count = 0, place = 0, listed = 0;
#pragma unroll 1
        for (int is_writing = 0; is_writing < 2; ++is_writing) {
#pragma unroll 1
            for (int64 index = taps.first; index < taps.end; ++index) {
                const Weight weight = output.weight_on(sample, index, total);
                if (weight == 0) continue;
                if (is_writing) put(entries + place++, Index(output.number), weight);
                else ++count;
            }
            if (is_writing) break;
            listed = team.running_sum(count);
            place = range.count + listed - count;
        }
        const unsigned masking = team.which(count > 0);
        if (!masking) continue;
        if (!range.count) range.low = Index(first + __ffs(masking) - 1);
        range.high = Index(first + 31 - __clz(masking));
        range.count += team.from(team.size - 1, listed);
    }
}

extern "C" __global__ void resample_taps(PARAMETERS) {
    const AxisRule& axis = axes[blockIdx.y];
    const NewTable& table = tables[blockIdx.y];
    const Team team(table.team);
    const int64 number = (int64(blockIdx.x) * blockDim.x + threadIdx.x) >> (__ffs(team.size) - 1);
    if (number >= table.outputs) return;
    const Stretch stretch = stretches ? stretches[blockIdx.z * gridDim.y + blockIdx.y] : axis.stretch;

    const int64 in_image = number ? table.edge_pitch + (number - 1) * table.pitch : 0;
    Range range = {Index(blockIdx.z * int64(table.room) + in_image), 0, 0, 0};
    Interval enveloped;
    if constexpr (TRANSPOSED) {
        list_readers(axis, stretch, number, team, table.entries + range.first, range);
        enveloped = readers_of(axis, stretch, number);
    } else {
        const Output output(axis, stretch, axis.first_output + number);
        const float64 total = total_of(output, team);
        const float64 moved = stretch.slope * float64(output.number) - float64(axis.first_sample);
        if (table.totals) {
            if (!team.own) table.totals[number] = total;
            return;
        }
        list_taps(output, total, team, table.entries + range.first, range);
        enveloped = {within(ceil(moved + stretch.low), stretch.held), within(moved + stretch.high, stretch.held) + 1};
    }
    if (team.own) return;
    const bool is_across = blockIdx.y == gridDim.y - 1;
    const Index spare = range.count <= 0 && is_across ? Index(enveloped.first) : range.high;
    for (Index k = max(range.count, Index(0)); k == 0 || k % chunk; ++k) put(table.entries + range.first + k, spare, 0);
    // Bounds that move steadily, so that a tile's follow from those of its two ends.
    if (is_across) range.low = Index(enveloped.first), range.high = Index(enveloped.end - 1);
    store(table.ranges + blockIdx.z * int64(table.outputs) + number, Pack<Range, 1>{{range}});
}
