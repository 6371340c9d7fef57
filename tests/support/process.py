"""Runs Python in another process, from the project's root unless told otherwise."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
LIMIT_SECONDS = 600


def start_python(script, *arguments, cwd=ROOT, **variables):
    """`script` is source text, or "-m". A variable given as None is unset."""
    environment = {name: str(value) for name, value in {**os.environ, **variables}.items() if value is not None}
    command = [sys.executable, *([script] if script == "-m" else ["-c", script]), *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def python(script, *arguments, **settings):
    """What it prints. A hang is a failure."""
    process = start_python(script, *arguments, **settings)
    try:
        output, errors = process.communicate(timeout=LIMIT_SECONDS)
    finally:
        process.kill()
    assert process.returncode == 0, f"exit status {process.returncode}\n{output[-3000:]}\n{errors[-3000:]}"
    return output.strip()
