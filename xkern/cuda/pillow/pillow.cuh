// What the host says of each image. launches.py packs the same fields.

// A `Span`. Its table has each output's first sample, then each one's number of taps, then each one's first weight, and
// so on, so that a warp reads neighbouring words.
struct Line {
    float64 low, scale;
    int64 source, count, first_output, place, first_sample;
    int64 table;             // where that begins
    int64 stride;            // in the source
    int64 first_read, read;  // the samples that the other axis's pass must keep, if it comes first

    INLINE int64 pitch() const { return (count + 31) & -32; }
};

struct Picture {
    Line lines[2];  // rows, then columns
    int64 first_axis;
    int64 middle;  // where its pixels lie between the passes
    int64 channels, step;
};
