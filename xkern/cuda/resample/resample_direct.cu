// This serves every table and pair of layouts, and is the best way when a pixel holds whole packs.
#include "resample_pixel.cuh"

extern "C" __global__ void resample_direct(PARAMETERS) {
    make_pixels<ListedTaps>(source, target, deep, down, across, grid);
}
