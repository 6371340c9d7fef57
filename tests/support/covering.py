from collections.abc import Callable
from typing import NamedTuple


class Covering(NamedTuple):
    """A call with device="cuda" whose kernels NVRTC must compile well. tests/covering/<family>.py has them as CALLS."""

    call: Callable
    wide: bool = False  # a kernel of the call must have a 128-bit load, and one a 128-bit store
    wide_loads: bool = False  # only the load, for a call that reduces
    doubles: bool = False  # it may compute in float64
    wide_indices: bool = False  # forces 64-bit indices
