// Local response normalization or its gradient, in one pass.
//
// A block's threads form a box over the array's axes, with a pack of WIDTH elements each, and walk down one more axis,
// ROWS rows at a time. If the window runs along that axis, each thread keeps RING rows on either side in registers.
// Along SHIFTS axes of the box, threads pass their terms through shared memory. No window reaches further than REACH.
// `out` may be an input if no block has a halo, so nothing is __restrict__.
// `Data` is the arrays' type, and `Real` that of the arithmetic.

constexpr int LAG = RING * (BACKWARD ? 2 : 1);  // rows from the one that is read to the one that is written

using Row = List<Real, WIDTH>;

// The sum of those of `terms[0 .. 2 * SIDE]` that are in the window around the middle one.
template <int SIDE, class Terms>
INLINE Real window_sum(Terms terms, int before, int after) {
    Real total = 0;
#pragma unroll
    for (int tap = -SIDE; tap <= SIDE; ++tap) {
        if (tap == 0 || (tap < 0 ? -tap <= before : tap <= after)) total += terms(SIDE + tap);
    }
    return total;
}

// Where a thread finds its neighbours on one side of the box. The block has `behind` before it and `ahead` after it.
struct Neighbours {
    int step, behind, ahead;
};

// The terms from PLACE on, counted from the first of the RUN that the thread itself holds on this side.
template <int RUN, int PLACE>
INLINE void gather(Real (&near)[RUN + 2 * REACH], const Real* own, const Real* board, Neighbours others) {
    constexpr int AWAY = (PLACE + REACH * RUN) / RUN - REACH, LANE = PLACE - AWAY * RUN;
    if constexpr (AWAY == 0) {
        near[REACH + PLACE] = own[LANE];
    } else {
        const bool exists = AWAY < 0 ? -AWAY <= others.behind : AWAY <= others.ahead;
        near[REACH + PLACE] = exists ? board[LANE * THREADS + AWAY * others.step] : Real(0);
    }
    if constexpr (PLACE + 1 < RUN + REACH) gather<RUN, PLACE + 1>(near, own, board, others);
}

// Replaces terms by their sums along a side. RUN is WIDTH if packs lie along that side, and otherwise 1.
template <int RUN>
INLINE void sum_shifted(Row (&terms)[ROWS], Real* board, Neighbours others, int before, int after) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            if (i % RUN < REACH || i % RUN >= RUN - REACH) board[(r * WIDTH + i) * THREADS] = terms[r][i];
        }
    }
    __syncthreads();
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
#pragma unroll
        for (int first = 0; first < WIDTH; first += RUN) {
            Real near[RUN + 2 * REACH];
            gather<RUN, -REACH>(near, &terms[r][first], board + (r * WIDTH + first) * THREADS, others);
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                terms[r][first + i] = window_sum<REACH>([&](int tap) { return near[i + tap]; }, before, after);
            }
        }
    }
}

// Keeps the last KEPT rows, as the first.
template <int KEPT>
INLINE void slide(Row (&rows)[KEPT + ROWS]) {
#pragma unroll
    for (int r = 0; r < KEPT; ++r) rows[r] = rows[r + ROWS];
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) lrn_walk(PARAMETERS) {
    __shared__ Real boards[SHIFTS ? 2 * ROWS * WIDTH * THREADS : 1];

    Index thread = Index(threadIdx.x), block = Index(blockIdx.x), offset = 0;
    bool inside = true, writes = true;
    int live = WIDTH, behind[2] = {}, ahead[2] = {};
#pragma unroll
    for (int axis = 0; axis < SIDES; ++axis) {
        const Side& side = box.sides[axis];
        const int local = int(side.tile.take(thread));
        const Index wanted = side.tiles.take(block) * side.core + (local - side.halo);
        Index place = min(max(wanted, Index(0)), side.length - 1);
        inside = inside && place == wanted;
        writes = writes && local >= side.halo && local < side.halo + side.core;
        if (BLOCKED && axis == 0) {
            live = int(min(box.channels - place * WIDTH, Index(WIDTH)));
            offset = box.packs_per_block.take(place) * WIDTH;
            offset += place * box.block_stride;
        } else {
            offset += place * side.stride;
        }
#pragma unroll
        for (int s = 0; s < SHIFTS; ++s) {
            if (box.shifts[s].side != axis) continue;
            behind[s] = local;
            ahead[s] = int(side.tile.divisor) - 1 - local;
        }
    }
    // What is left of the two indices belongs to the walked axis.
    const Index top = walk.segments.take(block) * walk.segment, bottom = min(top + walk.segment, walk.rows);
    const Index own_rows = inside ? walk.tile.quotient(walk.length - thread + walk.tile.divisor - 1) : 0;
    const Index pitch = walk.tile.divisor * walk.stride;
    offset += thread * walk.stride;
    // Whether the thread has an element in this row, within `margin` rows of its segment.
    const auto holds = [&](Index row, int margin) {
        return row >= max(top - margin, Index(0)) && row < min(bottom + margin, own_rows);
    };

    int turn = 0;  // with two boards, one barrier for each sum is enough
    const auto sum_across_box = [&](Row(&terms)[ROWS], bool mirrored) {
#pragma unroll
        for (int s = 0; s < SHIFTS; ++s) {
            const Shift& shift = box.shifts[s];
            const int before = mirrored ? shift.after : shift.before, after = mirrored ? shift.before : shift.after;
            Real* board = boards + (turn ^= 1) * (ROWS * WIDTH * THREADS) + int(threadIdx.x);
            const Neighbours others = {shift.step, behind[s], ahead[s]};
            if (PACKS_ALONG && s == 0) sum_shifted<WIDTH>(terms, board, others, before, after);
            else sum_shifted<1>(terms, board, others, before, after);
        }
    };

    // Each turn's inputs are asked for a turn early, so that loads are in flight during its barriers and arithmetic.
    Pack<Data, WIDTH> next_x[ROWS], next_g[ROWS];
    const auto fetch = [&](Index first) {
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            next_x[r] = next_g[r] = {};
            if (holds(first + r, LAG)) next_x[r] = load<WIDTH>(x + (offset + (first + r) * pitch));
            const Index row = first + r - RING;
            if (BACKWARD && holds(row, RING)) next_g[r] = load<WIDTH>(g + (offset + row * pitch));
        }
    };

    Row xs[LAG + ROWS] = {}, squares[2 * RING + ROWS] = {}, owns[RING + ROWS] = {}, shares[2 * RING + ROWS] = {};
    Index first = max(top - LAG, Index(0));
    for (fetch(first); first < bottom + LAG; first += ROWS) {
        Row terms[ROWS], gs[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                xs[LAG + r][i] = i < live ? widen(next_x[r][i]) : Real(0);
                terms[r][i] = xs[LAG + r][i] * xs[LAG + r][i];
                gs[r][i] = widen(next_g[r][i]);
            }
        }
        fetch(first + ROWS);
        sum_across_box(terms, false);

#pragma unroll
        for (int r = 0; r < ROWS; ++r) {
            const Index row = first + r - RING;
            squares[2 * RING + r] = terms[r];
            terms[r] = {};
            if (BACKWARD ? !holds(row, RING) : !(writes && holds(row, 0))) continue;
            Pack<Data, WIDTH> result;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                const auto square = [&](int tap) { return squares[r + tap][i]; };
                const Real sum = RING ? window_sum<RING>(square, walk.before, walk.after) : square(0);
                const Real omega = energy(sum, numbers), factor = decay(omega, numbers), here = xs[LAG - RING + r][i];
                if constexpr (BACKWARD) {
                    owns[RING + r][i] = gs[r][i] * factor;
                    terms[r][i] = i < live ? shared_term(here, owns[RING + r][i], omega) : Real(0);
                } else {
                    result[i] = narrow(here * factor);
                }
            }
            if constexpr (!BACKWARD) store(out + (offset + row * pitch), result);
        }

        if constexpr (BACKWARD) {
            sum_across_box(terms, true);
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const Index row = first + r - LAG;
                shares[2 * RING + r] = terms[r];
                if (!(writes && holds(row, 0))) continue;
                Pack<Data, WIDTH> result;
#pragma unroll
                for (int i = 0; i < WIDTH; ++i) {
                    const auto share = [&](int tap) { return shares[r + tap][i]; };
                    const Real sum = RING ? window_sum<RING>(share, walk.after, walk.before) : share(0);
                    result[i] = narrow(gradient(xs[r][i], owns[r][i], sum, numbers));
                }
                store(out + (offset + row * pitch), result);
            }
            slide<RING>(owns);
            slide<2 * RING>(shares);
        }
        slide<LAG>(xs);
        slide<2 * RING>(squares);
    }
}
