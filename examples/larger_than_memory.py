"""Tilts and shrinks a volume that is several times larger than the memory of the Dask workers that process it."""

import argparse
import resource
import time
from typing import Any

import dask.array as da
import numpy as np
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster

import xkern as xk

WORKERS = 2


def _ripples(block_info: Any) -> np.ndarray:
    z, y, x = (np.sin(np.arange(*ends, dtype=np.float32) / 40) for ends in block_info[None]["array-location"])
    return (z[:, None] + y)[:, :, None] + x


def scan(side: int, chunk: int) -> da.Array:
    """Stands for a volume in storage, as `da.from_zarr` gives one: each chunk comes into being when it is needed."""
    chunks = da.core.normalize_chunks(chunk, (side,) * 3)
    return da.map_blocks(_ripples, chunks=chunks, meta=np.empty((0, 0, 0), np.float32))


def process(volume: Any) -> Any:
    """Turns the slices by 10° about their centre, then shrinks by 4. It takes a NumPy array just as well."""
    cos, sin, centre = np.cos(np.radians(10)), np.sin(np.radians(10)), (volume.shape[-1] - 1) / 2
    matrix = [[cos, -sin, 0, centre * (1 - cos + sin)], [sin, cos, 0, centre * (1 - cos - sin)], [0, 0, 1, 0]]
    return xk.resample(xk.warp(volume, matrix), scale=0.25, interpolation="area", layout="DHW")


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--chunk", type=int, default=128)
    parser.add_argument("--memory", default="512MiB", help="of each worker")
    given = parser.parse_args()
    settings = {"host": "127.0.0.1", "dashboard_address": None, "env": {"XKERN_NUM_THREADS": "1"}}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, memory_limit=given.memory, **settings) as cluster,
        Client(cluster) as client,
    ):
        volume, start = scan(given.side, given.chunk), time.perf_counter()
        small = process(volume)
        planned = time.perf_counter()
        result = small.compute()
        finished, peaks = time.perf_counter(), client.run(_peak_bytes)
    limit = format_bytes(parse_bytes(given.memory))
    print(f"{format_bytes(volume.nbytes)} in {volume.npartitions} chunks, on {WORKERS} workers of {limit} each")
    print(f"graph {planned - start:.1f} s, run {finished - planned:.1f} s; the result is {result.shape}")
    print(f"the workers' peak memory: {' and '.join(map(format_bytes, peaks.values()))}")


if __name__ == "__main__":
    main()
