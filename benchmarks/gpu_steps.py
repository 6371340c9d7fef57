"""The steps of the GPU report that run in a worker process, where a fault can ruin only that process's CUDA context."""

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any

import xkern as xk
from benchmarks import case
from benchmarks.__main__ import setting
from benchmarks.case import Run
from benchmarks.clocks import CpuClock, GpuClock, elapsed
from benchmarks.measure import measure, summary
from xkern.__main__ import differing, samples

_ROUNDS = 3
_for_life = contextlib.ExitStack()


class _RehearsalClock(CpuClock):
    def seconds(self, runs: Sequence[Run]) -> float:
        return elapsed(runs[0])

    def sgemm_rate(self) -> float:
        return float("inf")


def start_rehearsal() -> None:
    from tests.emulator import emulated_cuda

    _for_life.enter_context(emulated_cuda())
    case.is_tiny = True


def describe_machine() -> dict[str, Any]:
    xk.binary.add([1], [2], device="cuda")
    found = setting("cuda")
    return {"passed": True, "text": f"{found['hardware']}; {found['versions']}", "setting": found}


def check_bits(family: str) -> dict[str, Any]:
    counts = {
        name: differing(call(device="cuda"), call(device="cpu")) for name, call in samples() if name.startswith(family)
    }
    wrong = [f"{name}: {count} elements differ" for name, count in counts.items() if count]
    return {
        "passed": bool(counts) and not wrong,
        "text": "; ".join(wrong) or f"{len(counts)} calls agree",
    }


def cases_of(family: str) -> dict[str, Any]:
    return dict(importlib.import_module(f"benchmarks.cases.{family}").gpu_cases())


def time_case(family: str, name: str) -> dict[str, Any]:
    clock, rounds = (_RehearsalClock(), 1) if case.is_tiny else (GpuClock(), _ROUNDS)
    row = measure(cases_of(family)[name], clock, rounds, with_peers=True)
    return {"passed": not row["disagreements"], "text": summary(row), "family": family, "case": name, "row": row}
