"""The steps of the GPU report that run in a worker process, where a fault can ruin only that process's CUDA context."""

import contextlib
import importlib
import re
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import case
from benchmarks.__main__ import FAMILIES, setting
from benchmarks.case import Run
from benchmarks.clocks import CpuClock, GpuClock, elapsed
from benchmarks.measure import measure, on_host, summary
from xkern.__main__ import differing, samples
from xkern.cuda.runtime import tuning
from xkern.ops.prepared import prepared_calls

_ROUNDS = 3
_MOST_CASES_FOR_A_CONSTANT = 3
_for_life = contextlib.ExitStack()


class _RehearsalClock(CpuClock):
    def seconds(self, runs: Sequence[Run]) -> float:
        return elapsed(runs[0])

    def device_seconds(self, run: Run) -> float:
        return elapsed(run)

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


def checked_families() -> list[str]:
    """Each sample's name starts with that of its family, which a space, a comma or "_backward" ends."""
    return list(dict.fromkeys(re.split("[ ,]|_backward", name)[0] for name, _ in samples()))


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
    return dict(getattr(importlib.import_module(f"benchmarks.cases.{family}"), "gpu_cases", list)())


def swept_cases() -> dict[tuple[str, str], list[str]]:
    """By family and case, the entries of the table of constants to try there."""
    cases = [(family, name) for family in FAMILIES if family != "training" for name in cases_of(family)]
    swept: dict[tuple[str, str], list[str]] = {}
    for constant, entry in tuning.TABLE.items():
        for found in [each for each in cases if re.search(entry.cases, ": ".join(each))][:_MOST_CASES_FOR_A_CONSTANT]:
            swept.setdefault(found, []).append(constant)
    return swept


def _checksum(result: Any) -> int:
    if isinstance(result, tuple | list):
        return hash(tuple(map(_checksum, result)))
    return zlib.crc32(np.ascontiguousarray(on_host(result)).view(np.uint8).data)


def sweep_case(family: str, name: str, constants: list[str]) -> dict[str, Any]:
    """Changes one constant at a time. Its bits must stay, and its time is given as a share of that for the table's."""
    built, clock = cases_of(family)[name](), _RehearsalClock() if case.is_tiny else GpuClock()

    def trial() -> tuple[int, float]:
        prepared_calls.clear()
        return _checksum((built.checked or built.ours)()), clock.device_seconds(built.ours)

    (bits, seconds), shares, wrong = trial(), {}, []
    for constant in constants:
        for value in tuning.TABLE[constant].alternatives:
            with tuning.trying(constant, value):
                found, taken = trial()
            shares[f"{constant}={value}"] = taken / seconds
            wrong += [f"{constant}={value} changes the bits"] * (found != bits)
    shares["unchanged"] = trial()[1] / seconds
    text = "; ".join([*wrong, f"{seconds * 1e3:.4f} ms", *(f"{label} {share:.2f}" for label, share in shares.items())])
    return {"passed": not wrong, "text": text, "seconds": seconds, "shares": shares}


def time_case(family: str, name: str) -> dict[str, Any]:
    clock, rounds = (_RehearsalClock(), 1) if case.is_tiny else (GpuClock(), _ROUNDS)
    row = measure(cases_of(family)[name], clock, rounds, with_peers=True)
    return {"passed": not row["disagreements"], "text": summary(row), "family": family, "case": name, "row": row}
