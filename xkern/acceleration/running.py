"""`python -m xkern run`. It starts Python anew, with `startup/sitecustomize.py` on the path, which workers inherit."""

import functools
import json
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from xkern.acceleration import MODULES, watch
from xkern.acceleration.report import Report

_MOST_COUNTS = 1024  # far more than there are pairs of a function and a reason
_COUNT_BYTES = 8


def run(arguments: list[str], report: bool) -> int:
    """Runs Python with these arguments, and with the flags that this one was given. Returns only on Windows."""
    if sys.flags.ignore_environment:
        sys.exit("python -m xkern run: it needs PYTHONPATH, which Python ignores under -E and -I")
    settings = {"prefix": sys.prefix, "modules": MODULES, "report": report}
    path = [str(Path(__file__).with_name("startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "XKERN_RUN": json.dumps(settings), "PYTHONPATH": os.pathsep.join(path)}
    if report:  # a run within another has its own
        environment.pop("XKERN_RUN_COUNTS", None)
    before = sys.orig_argv[1 : -len(sys.argv)]
    command = [sys.executable, *(before[:-1] if before[-1:] == ["-m"] else []), *arguments]
    if sys.platform == "win32":  # whose `exec` does not wait for the program
        return subprocess.call(command, env=environment)
    os.execve(sys.executable, command, environment)


class _SharedReport(Report):
    """Keeps one process's counts in a mapped file, since a pool kills its workers without letting them say anything.

    The file starts with the counts. A line after those names the function and the reason of each.
    """

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._slots: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    def add(self, function: str, reason: str, calls: int = 1) -> None:
        if (function, reason) not in self._slots:
            # A worker that outlives the program finds the folder gone, and nobody is left to read its counts.
            try:
                self._add_slot(function, reason)
            except FileNotFoundError:
                return
        self._numbers[self._slots[function, reason]] += calls

    def _add_slot(self, function: str, reason: str) -> None:
        with self._lock:
            if not self._slots:
                with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
                    file.truncate(_MOST_COUNTS * _COUNT_BYTES)
                    self._path, self._numbers = file.name, memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
            if (function, reason) not in self._slots:
                with open(self._path, "a", encoding="utf-8") as names:
                    names.write(f"{function}\t{reason}\n")
                self._slots[function, reason] = len(self._slots)


@functools.cache
def _report() -> Report:
    folder = os.environ.get("XKERN_RUN_COUNTS")
    return _SharedReport(folder) if folder else Report()


def watch_in_program(library: str) -> None:
    watch(library, _report())


def collected(folder: str) -> Report:
    """Returns the counts of all the program's processes, and removes their files."""
    report, start = Report(), _MOST_COUNTS * _COUNT_BYTES
    for content in map(Path.read_bytes, Path(folder).iterdir()):
        for line, calls in zip(
            content[start:].decode().splitlines(), memoryview(content[:start]).cast("q"), strict=False
        ):
            function, _, reason = line.partition("\t")
            report.add(function, reason, calls)
    shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a file that is mapped
    return report
