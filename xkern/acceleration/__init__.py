"""`accelerate` puts xkern's adapters behind other libraries' own functions.

Each library has a module here, which is imported only once that library is. For each function it has a *judge*, which
returns the reason to pass a call on to the original, or None to take it. `routing.py` does the rest.
"""

import contextlib
import functools
import importlib
import importlib.util
import sys
import threading
from typing import Self

from xkern.acceleration.report import Report, watching
from xkern.core import checks

MODULES = {"torch": "torch", "cv2": "cv2", "pillow": "PIL.Image", "scipy": "scipy.ndimage"}

_lock = threading.RLock()
_installed: dict[str, contextlib.ExitStack] = {}  # closing one gives its library the originals back


class Acceleration(Report):
    """What `accelerate` returns: a context manager, and the report of the calls that were made within it."""

    def __init__(self, libraries: tuple[str, ...], cuda: bool) -> None:
        super().__init__(cuda)
        self._libraries = libraries

    def start(self) -> Self:
        """Takes calls, in all threads, until `stop`."""
        for library in self._libraries:
            watch(library, self)
        return self

    def stop(self) -> None:
        """Restores each library, unless another `accelerate` still covers it."""
        with _lock:
            for library in self._libraries:
                if self in watching[library]:
                    watching[library].remove(self)
                if not watching[library] and library in _installed:
                    _installed.pop(library).close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()


def accelerate(*libraries: str, cuda: bool = False) -> Acceleration:
    """Makes "torch", "cv2", "pillow" and "scipy", or those that are named, use xkern wherever that is faster.

    Use it in a `with` statement, or call `start()` and `stop()`. It imports none of them. With `cuda`, it also takes
    torch's calls on a GPU.
    """
    names = [checks.choice("accelerate: each library", each, MODULES) for each in libraries]
    for package in (MODULES[name].partition(".")[0] for name in names):
        if package not in sys.modules and not importlib.util.find_spec(package):
            raise ModuleNotFoundError(f"accelerate: {package} is not installed", name=package)
    return Acceleration(tuple(dict.fromkeys(names or MODULES)), checks.flag("accelerate: cuda", cuda))


def watch(library: str, report: Report) -> None:
    """Routes a library's calls from now on, or from its import, and counts them in the report."""
    with _lock:
        watching[library].append(report)
    if sys.modules.get(MODULES[library]):
        _install(library)
    else:
        _install_on_import(library)


def _install(library: str) -> None:
    if not watching[library]:  # it was imported only after the last `stop`
        return
    routes = importlib.import_module(f"{__name__}._{library}")  # not under the lock, since an import may be waiting
    with _lock, contextlib.ExitStack() as undo:
        if watching[library] and library not in _installed:
            routes.install(undo)
            _installed[library] = undo.pop_all()


@functools.cache
def _install_on_import(library: str) -> None:
    import wrapt

    wrapt.register_post_import_hook(lambda module: _install(library), MODULES[library])
