// Offsets in images of any layout.

INLINE Index channel_offset(const Image& image, Index channel) {
    const Index block = channel >> image.lane_bits;
    return block * image.block + (channel - (block << image.lane_bits)) * image.lane;
}

template <class Lines>  // which not every kernel has among its parameters
INLINE Index pixel_offset(const Lines& lines, Index pixel) {
    const Index along = lines.length.take(pixel);
    return pixel * lines.pitch + along * lines.lanes;
}
