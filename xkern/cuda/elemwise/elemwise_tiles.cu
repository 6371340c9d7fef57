// For operands that are consecutive down the first result's columns. Such an operand is read down the columns of a
// SIDE x SIDE tile and turned in shared memory, so that all accesses to global memory are coalesced.
// A thread's pack is WIDTH elements of one column, STEP rows apart.
#include "elemwise.cuh"

// A whole bank for each element and an odd pitch: neither a row nor a column meets a bank twice.
using Turned = Cell[SIDE][SIDE + 1];

struct Tile {
    Index plane, top, left;
    int rows, columns;
    Turned* turned;

    INLINE bool holds(int row, int column) const { return row < rows && column < columns; }
    INLINE Index corner(const Place& place) const {
        return offset_of(place.nest, plane) + top * place.row + left * place.column;
    }
};

// TURNS is 1 + the number of the operand's tile in shared memory, or 0.
template <int I, class T, int TURNS>
struct Reader : Held<I, T> {
    INLINE void read(const Inputs& inputs, const Tile& tile) {
        const Place& place = inputs[I].place;
        const T* corner = static_cast<const T*>(inputs[I].at);
        this->repeat(T(inputs[I].number));
        if (!corner) return;
        corner += tile.corner(place);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const int near = threadIdx.x, far = threadIdx.y + i * STEP;
            if constexpr (TURNS) {
                if (tile.holds(near, far)) tile.turned[TURNS - 1][near][far] = corner[near + far * place.column];
            } else {
                if (tile.holds(far, near)) this->pack[i] = corner[far * place.row + near * place.column];
            }
        }
    }

    // After the barrier.
    INLINE void read(const Tile& tile) {
        if constexpr (TURNS) {
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) {
                const int row = threadIdx.y + i * STEP, column = threadIdx.x;
                if (tile.holds(row, column)) this->pack[i] = T(tile.turned[TURNS - 1][row][column]);
            }
        }
    }
};

template <int I, class T, int>
struct Writer : Held<I, T> {
    INLINE void write(const Outputs& outputs, const Tile& tile) {
        const Place& place = outputs[I].place;
        T* corner = static_cast<T*>(outputs[I].at) + tile.corner(place);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const int row = threadIdx.y + i * STEP, column = threadIdx.x;
            if (tile.holds(row, column)) corner[row * place.row + column * place.column] = this->pack[i];
        }
    }
};

extern "C" __global__ void __launch_bounds__(SIDE * STEP, 1) elemwise_tiles(PARAMETERS) {
    __shared__ Turned turned[TURNED];
    Index plane = blockIdx.x;
    const Index left = across.take(plane) * SIDE, top = down.take(plane) * SIDE;
    const Tile tile{plane, top, left, int(min(Index(SIDE), height - top)), int(min(Index(SIDE), width - left)), turned};
    Packs<READERS> operands;
    operands.read(inputs, tile);
    __syncthreads();
    operands.read(tile);
    Packs<WRITERS> results;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) results.keep(operands.evaluate(i), i);
    results.write(outputs, tile);
}
