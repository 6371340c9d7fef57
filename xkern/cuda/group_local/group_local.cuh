// The geometry that the group-local kernels share. Data is the arrays' type and Sum the arithmetic one.
// A target is an output position or, for the data gradient, a source pixel. Its partners are the other kind.

constexpr int FORWARD = 0, DATA_GRADIENT = 1, WEIGHT_GRADIENT = 2;

struct Place {
    Index at[3];

    INLINE Index in(const Strides& strides) const {
        return at[0] * strides.spatial[0] + at[1] * strides.spatial[1] + at[2] * strides.spatial[2];
    }
};

// Removes a target from the lowest digits of `number`.
INLINE Place take_target(const Layer& layer, Index& number) {
    Place target;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) target.at[axis] = layer.axes[axis].targets.take(number);
    return target;
}

INLINE Index first_link(const LinkedAxis& along, int64 least_key) {
    Index low = 1, high = along.links + 1;
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (__ldg(along.keys + middle) < least_key) low = middle + 1;
        else high = middle;
    }
    return low;
}

// A target's links. Along each axis they are evenly spaced, among the partners as well as among the weights.
struct Window {
    Index partner, weight;  // the offsets of the first
    Index counts[3], partner_steps[3], weight_steps[3];
};

INLINE Window window_of(const Layer& layer, const Place& target, const Strides& partners) {
    Window window{};
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const LinkedAxis& along = layer.axes[axis];
        Index q = target.at[axis];
        const Index phase = along.period.take(q);
        const int64 base = phase * along.span - int64(q) * along.step;
        const Index first = first_link(along, base), count = first_link(along, base + along.partners) - first;
        window.counts[axis] = count;
        if (!count) continue;
        const Index second = first + (count > 1);
        const Index partner = Index(__ldg(along.keys + first) - base), tap = Index(__ldg(along.taps + first));
        const Index partner_step = Index(__ldg(along.keys + second) - base) - partner;
        const Index tap_step = Index(__ldg(along.taps + second)) - tap;
        const Index position = PASS == FORWARD ? q : partner, position_step = PASS == FORWARD ? 0 : partner_step;
        window.partner += partner * partners.spatial[axis];
        window.partner_steps[axis] = partner_step * partners.spatial[axis];
        window.weight += position * along.weight_position + tap * along.weight_tap;
        window.weight_steps[axis] = position_step * along.weight_position + tap_step * along.weight_tap;
    }
    return window;
}

// Removes a tap from the lowest digits of `number`, and adds its pixel to `offset`. Returns whether it is inside.
INLINE bool take_pixel(const Layer& layer, const Place& position, const Strides& src, Index& number, Index& offset) {
    bool inside = true;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
        const LinkedAxis& along = layer.axes[axis];
        const int64 pixel = __ldg(along.origins + along.filter.take(number)) + int64(position.at[axis]) * along.step;
        if (pixel >= 0 && pixel < along.partners) offset += Index(pixel) * src.spatial[axis];
        else inside = false;
    }
    return inside;
}
