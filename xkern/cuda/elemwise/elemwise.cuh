// How the elementwise kernels find an array's elements. RANK is the most axes that a nest has.

// The offset of the element that is `position` steps into the nest.
INLINE Index offset_of(const Nest& nest, Index position) {
    Index offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < nest.rank - 1; ++axis) offset += nest.sizes[axis].take(position) * nest.strides[axis];
    return offset + position * nest.strides[nest.rank - 1];
}
