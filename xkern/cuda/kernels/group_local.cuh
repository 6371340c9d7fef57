// The geometry that the group-local kernels share. Data is the arrays' type and Sum the arithmetic one.
// A target is an output position or, for the data gradient, a source pixel. Its partners are the other kind.

constexpr int FORWARD = 0, DATA_GRADIENT = 1, WEIGHT_GRADIENT = 2;

struct Strides {
    Index image, channel;
    Index spatial[3];
};

// One spatial axis. ops/group_local_plan.py explains the links.
struct Course {
    Divider targets, period, filter;
    Index partners, step, links;
    Index weight_position, weight_tap;  // strides
    int64 span;
    const int64* keys;
    const int64* taps;
    const int64* origins;  // by tap, for the weight gradient
};

struct Layer {
    Index batch, inputs, outputs;  // channels of one group
    Index weight_group, weight_channel;
    Course axes[3];
};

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

INLINE Index first_link(const Course& course, int64 least_key) {
    Index low = 1, high = course.links + 1;
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (__ldg(course.keys + middle) < least_key) low = middle + 1;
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
        const Course& course = layer.axes[axis];
        Index q = target.at[axis];
        const Index phase = course.period.take(q);
        const int64 base = phase * course.span - int64(q) * course.step;
        const Index first = first_link(course, base), count = first_link(course, base + course.partners) - first;
        window.counts[axis] = count;
        if (!count) continue;
        const Index second = first + (count > 1);
        const Index partner = Index(__ldg(course.keys + first) - base), tap = Index(__ldg(course.taps + first));
        const Index partner_step = Index(__ldg(course.keys + second) - base) - partner;
        const Index tap_step = Index(__ldg(course.taps + second)) - tap;
        const Index position = PASS == FORWARD ? q : partner, position_step = PASS == FORWARD ? 0 : partner_step;
        window.partner += partner * partners.spatial[axis];
        window.partner_steps[axis] = partner_step * partners.spatial[axis];
        window.weight += position * course.weight_position + tap * course.weight_tap;
        window.weight_steps[axis] = position_step * course.weight_position + tap_step * course.weight_tap;
    }
    return window;
}

// Removes a tap from the lowest digits of `number`, and adds its pixel to `offset`. Returns whether it is inside.
INLINE bool take_pixel(const Layer& layer, const Place& position, const Strides& src, Index& number, Index& offset) {
    bool inside = true;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
        const Course& course = layer.axes[axis];
        const int64 pixel = __ldg(course.origins + course.filter.take(number)) + int64(position.at[axis]) * course.step;
        if (pixel >= 0 && pixel < course.partners) offset += Index(pixel) * src.spatial[axis];
        else inside = false;
    }
    return inside;
}
