// out = formula(a, b), where an operand is consecutive down the result's columns. Such an operand is read down the
// columns of a SIDE x SIDE tile and turned in shared memory, so that all accesses to global memory are coalesced.
#include "elemwise.cuh"

// A whole bank for each element and an odd pitch: neither a row nor a column meets a bank twice.
template <class T>
struct alignas(sizeof(T) < 4 ? 4 : sizeof(T)) Cell { T element; };

template <class T>
INLINE void turn(Cell<T> (*tile)[SIDE + 1], const T* corner, const Plane& plane, int rows, int columns) {
    const int row = threadIdx.x;
#pragma unroll
    for (int i = 0; i < SIDE / STEP; ++i) {
        const int column = threadIdx.y + i * STEP;
        if (row < rows && column < columns) tile[row][column].element = corner[row + column * plane.column];
    }
}

extern "C" __global__ void __launch_bounds__(SIDE * STEP) elemwise_tiles(PARAMETERS) {
    __shared__ Cell<A> a_tile[A_TURNS ? SIDE : 1][SIDE + 1];
    __shared__ Cell<B> b_tile[B_TURNS ? SIDE : 1][SIDE + 1];
    Index plane = blockIdx.x;
    const Index left = across.take(plane) * SIDE, top = down.take(plane) * SIDE;
    const int rows = int(min(Index(SIDE), height - top)), columns = int(min(Index(SIDE), width - left));
    out += offset_of(out_plane.outer, plane) + top * out_plane.row + left;
    if (a) a += offset_of(a_plane.outer, plane) + top * a_plane.row + left * a_plane.column;
    if (b) b += offset_of(b_plane.outer, plane) + top * b_plane.row + left * b_plane.column;

    if constexpr (A_TURNS) turn(a_tile, a, a_plane, rows, columns);
    if constexpr (B_TURNS) turn(b_tile, b, b_plane, rows, columns);
    const int column = threadIdx.x;
    A x[SIDE / STEP];
    B y[SIDE / STEP];
#pragma unroll
    for (int i = 0; i < SIDE / STEP; ++i) {
        const int row = threadIdx.y + i * STEP;
        const bool inside = row < rows && column < columns;
        x[i] = !A_TURNS && a && inside ? a[row * a_plane.row + column * a_plane.column] : a_number;
        y[i] = !B_TURNS && b && inside ? b[row * b_plane.row + column * b_plane.column] : b_number;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < SIDE / STEP; ++i) {
        const int row = threadIdx.y + i * STEP;
        if (row >= rows || column >= columns) break;
        if constexpr (A_TURNS) x[i] = a_tile[row][column].element;
        if constexpr (B_TURNS) y[i] = b_tile[row][column].element;
        out[row * out_plane.row + column] = formula(x[i], y[i]);
    }
}
