"""Which devices there are, and moving arrays between them."""

from typing import Any

from xkern.core.arrays import CUPY, NUMPY, kind_of
from xkern.core.call import CURRENT_GPU, Call, parse_device
from xkern.core.errors import NoGpuError
from xkern.core.view import CPU


def devices() -> list[str]:
    """The devices that calls can run on: "cpu", then "cuda:0" and so on.

    Without CuPy, a driver or a GPU there is only "cpu". A CUDA installation that is broken raises `DeviceError`.
    """
    from xkern.cuda import session

    try:
        return ["cpu", *(f"cuda:{i}" for i in range(session.platform().driver.device_count))]
    except NoGpuError:
        return ["cpu"]


def to_device(x: Any, device: Any) -> Any:
    """`x` as a NumPy array for "cpu", or as a CuPy array on a GPU. One that is there already is returned as it is."""
    with Call("to_device", device) as call:
        view, place = call.read("x", x), parse_device(device)
        if place == view.place == CPU:
            return view.owner if kind_of(x) is NUMPY else view.to_numpy()
        if kind_of(x) is CUPY and place in (view.place, CURRENT_GPU):
            return x
        return call.deliver(view, NUMPY if place == CPU else CUPY)
