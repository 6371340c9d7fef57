// An axis's taps, from the graphs of its rule. A call has up to three distinct rules.

constexpr int KEPT = -1;  // in place of a rule, for an axis that stays as it is

struct Interval { int64 first, end; };

INLINE int64 within(float64 position, int64 length) {
    return position < 1 ? 0 : position < float64(length - 1) ? int64(position) : length - 1;
}

// One output of the forward pass.
struct Output {
    const AxisRule& axis;
    const Stretch& stretch;
    int64 number;
    Interval window;
    bool is_outside = false;

    INLINE Output(const AxisRule& axis, const Stretch& stretch, int64 number)
        : axis(axis), stretch(stretch), number(number), window{number, number + 1} {
        if (axis.rule == KEPT) return;
        const List<int64, 3> found =
            RULES > 2 && axis.rule == 2   ? window_2(number, stretch.source, axis.size, stretch.numbers)
            : RULES > 1 && axis.rule == 1 ? window_1(number, stretch.source, axis.size, stretch.numbers)
                                          : window_0(number, stretch.source, axis.size, stretch.numbers);
        is_outside = found[2] != 0;
        window = {found[0], is_outside ? found[0] : found[1]};
    }

    INLINE float64 raw_weight(int64 index) const {
        if (axis.rule == KEPT) return 1;
        if (LISTED && axis.weights) return axis.weights[index - window.first];
        return RULES > 2 && axis.rule == 2   ? weight_2(index, number, stretch.source, axis.size, stretch.numbers)
               : RULES > 1 && axis.rule == 1 ? weight_1(index, number, stretch.source, axis.size, stretch.numbers)
                                             : weight_0(index, number, stretch.source, axis.size, stretch.numbers);
    }

    INLINE bool is_normalised() const { return NORMALISES && axis.normalises; }

    // The sum of the raw weights, in order.
    INLINE float64 total() const {
        if (!is_normalised()) return 1;
        if (axis.totals) return axis.totals[number];
        float64 sum = 0;
#pragma unroll 1
        for (int64 index = window.first; index < window.end; ++index) sum += raw_weight(index);
        return sum;
    }

    INLINE Weight weight(int64 index, float64 total) const {
        if (BORDERED && reads_fill(index, stretch.source, axis.border)) return 0;
        const float64 raw = raw_weight(index);
        return Weight(is_normalised() && total != 0 ? raw / total : raw);
    }

    // Where a tap reads in the array at hand.
    INLINE Index sample(int64 index) const {
        if (BORDERED) return Index(sample_of(index, stretch.source, axis.first_sample, stretch.held, axis.border));
        return Index(min(max(index - axis.first_sample, int64(0)), stretch.held - 1));
    }

    INLINE bool is_folded() const {
        return BORDERED && axis.border >= FIRST_PERIODIC && (window.first < 0 || window.end > stretch.source);
    }

    // The taps that may fall on one sample: several where the edge repeats, and any where a border folds them.
    INLINE Interval taps_on(int64 sample) const {
        if (is_folded()) return window;
        return {sample == 0 ? window.first : max(window.first, sample),
                sample == stretch.source - 1 ? window.end : min(window.end, sample + 1)};
    }

    // The weight of one of those, which is 0 if it falls elsewhere.
    INLINE Weight weight_on(int64 on, int64 index, float64 total) const {
        return is_folded() && sample(index) != on ? 0 : weight(index, total);
    }
};

// The outputs that may have a tap on a sample, according to the envelope.
INLINE Interval readers_of(const AxisRule& axis, const Stretch& stretch, int64 sample) {
    const bool is_on_rim = BORDERED && (sample < axis.rim || sample >= stretch.source - axis.rim);
    if (stretch.slope == 0 || is_on_rim) return {0, axis.size};
    const float64 far = stretch.slope > 0 ? 0x1p62 : -0x1p62;
    const float64 before = sample == 0 ? -far : (float64(sample) - stretch.high) / stretch.slope;
    const float64 after = sample == stretch.source - 1 ? far : (float64(sample) - stretch.low) / stretch.slope;
    return {within(ceil(min(before, after)), axis.size), within(max(before, after), axis.size) + 1};
}
