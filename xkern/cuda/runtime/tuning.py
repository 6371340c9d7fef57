"""The constants that set the CUDA kernels' speed and never their bits. `make gpu-report` times each alternative.

None has been tuned on a GPU: they come from counting registers, instructions and resident warps for an H100.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
MULTIPROCESSORS = 132


class Tunable(NamedTuple):
    value: int
    alternatives: tuple[int, ...]
    cases: str  # a regular expression for the GPU benchmark's cases that it bears on, as "family: case"


TABLE = {
    # Elementwise operators
    "elemwise.threads": Tunable(256, (128, 512), "(elemwise|fuse): "),
    # For each thread and array: enough bytes in flight to hide the latency of memory.
    "elemwise.packs": Tunable(2, (1, 4), "(elemwise|fuse): "),
    # For each thread, of all whole inputs and sums together. A power of two.
    "elemwise.summed_packs": Tunable(16, (8, 32), "fuse: .*(gradient|sum)"),
    # Remap and warp
    # A thread takes all that shares its taps, up to `most_steps` packs, once there are this many threads.
    "remap.enough_threads": Tunable(1 << 20, (1 << 18, 1 << 22), "remap: (flow, N|undistort)"),
    "remap.most_steps": Tunable(32, (8, 128), "remap: flow, N"),
    "remap.turns": Tunable(4, (1, 8), "undistort.*RGB$|gpu: warp"),  # pixels that a thread with one pack takes
    "remap.loads_in_flight": Tunable(16, (4, 32), "remap: flow, N"),  # which sets how far steps are unrolled
    "remap.slope_blocks": Tunable(
        4, (1, 2), "(flow|3 channels), map gradient"
    ),  # on a multiprocessor, which bounds the registers
    "remap.total_items": Tunable(8, (2,), "gradient for the matrix"),  # that a thread adds up; a power of two
    # The data gradient.
    "remap.most_sums": Tunable(16, (8, 32), "flow, data gradient"),  # in a thread's registers
    "remap.first_run": Tunable(32, (8, 128), "gpu: .*data gradient"),
    "remap.bin_blocks": Tunable(4, (2, 6), "gpu: .*data gradient"),  # on a multiprocessor, like the warps below
    "remap.most_candidates": Tunable(512, (128, 2048), "gpu: .*pile"),  # beyond which a pixel is a pile
    "remap.piece": Tunable(128, (32,), "gpu: .*pile"),  # of a pile's candidates, for one thread
    "remap.pile_warps": Tunable(16, (4,), "gpu: .*pile"),
    # Resampling
    # A thread takes more rows, up to its kernel's band, once there are this many threads.
    "resample.enough_threads": Tunable(1 << 17, (1 << 15, 1 << 19), "resample: "),
    "resample.walk_band": Tunable(32, (8, 128), "resample: .*(RGB|NCHW|96³)"),
    "resample.direct_band": Tunable(4, (1, 16), "resample: .*NHWC"),
    # Up to this many bytes of a source row for each element of the result's, a walking thread writes packs.
    "resample.packed_step_bytes": Tunable(4, (0, 32), "resample: .*(RGB|NCHW|224²)"),
    # Of each row in a rows-first tile. Tiles shrink until there are four blocks for each of 132 multiprocessors.
    "resample.blended_elements": Tunable(576, (288, 1152), "resample: .*(antialias|gradient)"),
    "resample.enough_blocks": Tunable(528, (132, 2112), "resample: .*(antialias|gradient)"),
    # Local response normalization
    "lrn.blocks": Tunable(1024, (512, 4096), "lrn: "),
    "lrn.rows_at_once": Tunable(2, (1, 4), "lrn: "),  # of packs: enough bytes in flight to hide memory's latency
    # Group-local convolution
    # The turned copies of part of a batch, which then stay in the level 2 cache.
    "group_local.turned_bytes": Tunable(32 << 20, (8 << 20, 128 << 20), "group_local: "),
    # With fewer threads than this, 12 warps on each multiprocessor, each takes fewer of a tile's rows.
    "group_local.enough_threads": Tunable(MULTIPROCESSORS * 12 * 32, (0, 1 << 17), "group_local: .*16 → 16"),
    "group_local.most_columns": Tunable(64, (32,), "group_local: .*16 → 16"),
    "group_local.staged_bytes": Tunable(128, (64,), "group_local: .*16 → 16"),  # of each row's terms at a time
}

_caches: list[Any] = []


def tuned(name: str) -> int:
    """Call it while preparing a launch or defining a variant, not on import."""
    return TABLE[name].value


def cached(most: int | None) -> Callable[[_Function], _Function]:
    """`functools.lru_cache`, for a function whose result depends on the table."""

    def decorate(function: _Function) -> _Function:
        _caches.append(functools.lru_cache(most)(function))
        return cast(_Function, _caches[-1])

    return decorate


def _set(name: str, value: int) -> None:
    TABLE[name] = TABLE[name]._replace(value=value)
    for cache in _caches:
        cache.cache_clear()


@contextlib.contextmanager
def trying(name: str, value: int) -> Iterator[None]:
    """For sweeps and tests. Calls that are prepared already keep their launches."""
    before = tuned(name)
    _set(name, value)
    try:
        yield
    finally:
        _set(name, before)
