// The entries of a table of taps.

struct alignas(sizeof(Index) + sizeof(Weight) > 8 ? 16 : 8) Tap {
    Index index;
    Weight weight;
};

// Of one output. Its taps are followed by enough of no weight to complete a chunk, or to make one.
struct alignas(16) Range {
    Index first, count;  // the count is OUTSIDE for an output that holds the fill
    Index low, high;     // no tap's index lies beyond these
};

constexpr int OUTSIDE = -1;
