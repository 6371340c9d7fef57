"""Which devices there are, and moving arrays between them."""

import contextlib
from typing import Any

import numpy as np

from xkern.core.arrays import CUPY, NUMPY, Kind, kind_of, view_of
from xkern.core.errors import NoGpuError, named
from xkern.core.hints import ArrayLike, Device
from xkern.core.images import is_image
from xkern.core.view import CPU, CURRENT_GPU, as_view
from xkern.ops import backends, transfers


def devices() -> list[str]:
    """Returns the devices that calls can run on: "cpu", then "cuda:0" and so on.

    Without CuPy, a driver or a GPU there is only "cpu". A CUDA installation that is broken raises `DeviceError`.
    """
    try:
        return ["cpu", *(f"cuda:{i}" for i in range(backends.gpu_count()))]
    except NoGpuError:
        return ["cpu"]


def to_device(x: ArrayLike, device: Device) -> Any:
    """`x` as a NumPy array for "cpu", or as a CuPy array on a GPU. One that is there already is returned as it is."""
    with named("to_device"):
        view, place = view_of("x", np.asarray(x) if is_image(x) else x), backends.parse_device(device)
        x = view.owner
        if place == view.place == CPU:
            return x if kind_of(x) is NUMPY else view.to_numpy()
        if kind_of(x) is CUPY and place in (view.place, CURRENT_GPU):
            return x
        kind, stream_kind = NUMPY if place == CPU else CUPY, CUPY if view.place == CPU else kind_of(x)
        gpu = view.place if place in (CPU, CURRENT_GPU) and view.place != CPU else place
        with contextlib.closing(backends.gpu_session(gpu, stream_kind)) as session:
            place = CPU if place == CPU else session.place
            array, memory = kind.allocator((view.shape, view.dtype, view.order()), place)()
        if place == CPU:
            transfers.deposit(view, as_view(memory), stream_kind)
            return array
        # The result belongs to CuPy's stream, and neither that nor torch's knows of the other.
        if view.place != CPU:
            _wait(view.place, stream_kind)
        transfers.deposit(view, as_view(memory), CUPY)
        _wait(place, CUPY)
        return array


def _wait(place: int, kind: Kind) -> None:
    with contextlib.closing(backends.gpu_session(place, kind)) as session:
        session.wait()
