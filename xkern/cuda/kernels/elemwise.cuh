// How the elementwise kernels find an array's elements. RANK is the most axes that a walk has.

struct Walk {  // fastest axis first
    int rank;
    Divider sizes[RANK];
    Index strides[RANK];
};

// The offset of the element that is `position` steps into the walk.
INLINE Index offset_of(const Walk& walk, Index position) {
    Index offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < walk.rank - 1; ++axis) offset += walk.sizes[axis].take(position) * walk.strides[axis];
    return offset + position * walk.strides[walk.rank - 1];
}
