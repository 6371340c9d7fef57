"""Python runs this as it starts, in the program of `python -m xkern run` and in every process that the program starts.

It imports xkern only along with one of the libraries. The program may want to set up NumPy's threads first.
"""

import atexit
import functools
import importlib.util
import json
import os
import sys
import tempfile


def _watch(library: str, module: object) -> None:
    from xkern.acceleration import running

    running.watch_in_program(library)


def _print_report(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        from xkern.acceleration import running

        print(running.collected(folder), file=sys.stderr)


def _start(prefix: str, modules: dict[str, str], report: bool) -> None:
    if prefix != sys.prefix:  # another installation of Python, which may have no xkern
        return
    import wrapt

    if not importlib.util.find_spec("xkern"):  # the command found it in its working directory
        sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    if report and "XKERN_RUN_COUNTS" not in os.environ:
        folder = os.environ["XKERN_RUN_COUNTS"] = tempfile.mkdtemp(prefix="xkern-")
        atexit.register(_print_report, folder, os.getpid())
    for library, module in modules.items():
        wrapt.register_post_import_hook(functools.partial(_watch, library), module)


sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
if "XKERN_RUN" in os.environ:
    _start(**json.loads(os.environ["XKERN_RUN"]))

# This module hides any other of its name, which takes its place now.
_this = sys.modules.pop(__name__)
if importlib.util.find_spec(__name__):
    importlib.import_module(__name__)
else:
    sys.modules[__name__] = _this
