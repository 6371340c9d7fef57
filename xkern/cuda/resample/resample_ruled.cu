// As `resample_direct`, for axes whose tables would outweigh the data: the rules are evaluated at each use.
#include "resample_pixel.cuh"
#include "resample_rule.cuh"

struct RuledTaps {
    const AxisRule* axis;
    int64 number;
    float64 total;  // forward

    struct Found {
        bool& is_empty;
        INLINE void operator()(Index, const Tap&) const { is_empty = false; }
    };

    template <int N, class Term>
    struct Add {
        Sums<N>& total;
        Weight scale;
        const Term& term;
        INLINE void operator()(Index, const Tap& tap) const { add_term<N>(total, scale * tap.weight, term(tap.index)); }
    };

    RuledTaps() = default;
    INLINE RuledTaps(const AxisRule& rule, const Image&, Index output)
        : axis(&rule),
          number(rule.first_output + output),
          total(TRANSPOSED ? 1 : Output(rule, rule.stretch, number).total()) {}

    INLINE bool is_outside() const { return FILLS && Output(*axis, axis->stretch, number).is_outside; }

    INLINE bool is_empty() const {
        bool is_empty = MAY_BE_EMPTY;
        if (MAY_BE_EMPTY) for_each(Found{is_empty}, true);
        return is_empty;
    }

    template <class Step>
    INLINE void for_each(const Step& step, bool only_first = false) const {
        const Interval outputs = TRANSPOSED ? readers_of(*axis, axis->stretch, number) : Interval{number, number + 1};
#pragma unroll 1
        for (int64 reader = outputs.first; reader < outputs.end; ++reader) {
            const Output output(*axis, axis->stretch, reader);
            const Interval taps = TRANSPOSED ? output.taps_on(number) : output.window;
            const float64 divisor = TRANSPOSED && taps.first < taps.end ? output.total() : total;
#pragma unroll 1
            for (int64 index = taps.first; index < taps.end; ++index) {
                const Weight weight =
                    TRANSPOSED ? output.weight_on(number, index, divisor) : output.weight(index, divisor);
                if (weight == 0) continue;
                step(0, Tap{TRANSPOSED ? Index(reader) : output.sample(index), weight});
                if (only_first) return;
            }
        }
    }

    template <int N, class Term>
    INLINE void add_to(Sums<N>& sums, Weight scale, const Term& term) const {
        for_each(Add<N, Term>{sums, scale, term});
    }
};

extern "C" __global__ void resample_ruled(PARAMETERS) {
    make_pixels<RuledTaps>(source, target, deep, down, across, grid);
}
