"""`python -m tests.hardware [pytest arguments]`: the tests that use a GPU, a file to each process, without plugins."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xkern as xk

_NO_TESTS = 5
_MOST_PROCESSES = 12


def _run(path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--gpu",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        path,
        *sys.argv[1:],
    ]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, "XKERN_NUM_THREADS": "2"})


def main():
    if xk.devices() == ["cpu"]:
        sys.exit("No GPU is usable; `python -m xkern` says why.")
    paths = sorted(Path(__file__).parent.glob("test_*.py"))
    failed = False
    with ThreadPoolExecutor(min(_MOST_PROCESSES, os.cpu_count())) as pool:
        for path, done in zip(paths, pool.map(_run, paths), strict=True):
            if done.returncode != _NO_TESTS:
                print(f"{path.name}: {done.stdout + done.stderr if done.returncode else done.stdout.splitlines()[-1]}")
                failed |= bool(done.returncode)
    sys.exit(failed)


if __name__ == "__main__":
    main()
