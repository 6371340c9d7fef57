"""Times xkern beside each installed peer. docs/benchmarks.md describes the method."""

import argparse
import datetime
import importlib
import importlib.metadata
import itertools
import json
import platform
import re
import statistics
from pathlib import Path
from typing import Any

import xkern as xk
from benchmarks import onednn
from benchmarks.case import Unavailable
from benchmarks.clocks import CpuClock, GpuClock
from benchmarks.measure import measure, summary, sweep
from benchmarks.report import KERNELS

FAMILIES = *KERNELS, "fresh", "small", "common", "geometry", "fuse", "gpu", "training"
PACKAGES = r"numpy|numba|torch|opencv.*|onnxruntime|numexpr|pillow|cupy.*|scipy|cykooz.*|kornia.*"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)} (default: all)")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("-k", dest="pattern", default="", help="only cases whose name matches this regular expression")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, help="for xkern and every peer")
    parser.add_argument("--no-peers", action="store_true", help="time only xkern and the floor")
    parser.add_argument("--sweeps", action="store_true", help="look for cliffs between neighbouring calls instead")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    arguments = parser.parse_args()
    if unknown := set(arguments.families) - set(FAMILIES):
        parser.error(f"no such family: {', '.join(unknown)}")
    if arguments.device == "cuda" and xk.devices() == ["cpu"]:
        parser.error("no GPU is usable; `python -m xkern` says why")
    return arguments


def setting(device: str) -> dict[str, Any]:
    """The hardware and versions behind a set of results."""
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in sorted(installed) if re.fullmatch(PACKAGES, name)}
    if device == "cuda":
        from xkern.cuda.jit import compile
        from xkern.cuda.runtime import session

        hardware = session.platform().driver.describe(0)
        versions["CUDA driver"] = str(importlib.import_module("cupy").cuda.runtime.driverGetVersion())
        versions["NVRTC"] = "{}.{}".format(*compile.nvrtc().getVersion())
    else:
        from xkern.cpu import machine

        description = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
        model = re.search(r"model name\s*: (.*)", description)
        hardware = f"{model[1] if model else platform.machine()} ({machine.NAME})"
        try:
            versions["oneDNN"] = onednn.version()
        except Unavailable:
            pass
    return {
        "date": str(datetime.date.today()),
        "hardware": hardware,
        "threads": xk.get_num_threads(),
        "versions": {"xkern": xk.__version__, "Python": platform.python_version(), **versions},
    }


def _run_cases(cases: Any, clock: CpuClock | GpuClock, arguments: argparse.Namespace) -> dict[str, Any]:
    rows = {}
    for name, build in cases:
        if not re.search(arguments.pattern, name):
            continue
        print(f"  {name:56}", end="", flush=True)
        row = rows[name] = measure(build, clock, arguments.rounds, not arguments.no_peers)
        print(summary(row), flush=True)
        if row["disagreements"]:
            raise SystemExit("The results disagree, so the times mean nothing.")
    if ratios := [row["ratio"] for row in rows.values() if row["ratio"]]:
        print(f"  geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    return rows


def _run_sweeps(sweeps: Any, pattern: str) -> dict[str, Any]:
    rows = {}
    for described in sweeps:
        if re.search(pattern, described.name):
            costs = rows[described.name] = sweep(described)
            step = max((max(pair) / min(pair) for pair in itertools.pairwise(costs.values())), default=1)
            print(f"  {described.name}: largest step {step:.1f}x")
            print("    " + "  ".join(f"{label}: {cost:.3f}" for label, cost in costs.items()), flush=True)
    return rows


def main() -> None:
    arguments = _arguments()
    if arguments.threads:
        xk.set_num_threads(arguments.threads)
    clock = GpuClock() if arguments.device == "cuda" else CpuClock()
    results = {}
    for family in arguments.families or FAMILIES:
        module = importlib.import_module(f"benchmarks.cases.{family}")
        print(family)
        if arguments.sweeps:
            results[family] = _run_sweeps(getattr(module, "sweeps", list)(), arguments.pattern)
        else:
            cases = getattr(module, "gpu_cases" if arguments.device == "cuda" else "cpu_cases", list)()
            results[family] = _run_cases(cases, clock, arguments)
    if arguments.save:
        arguments.save.write_text(json.dumps({**setting(arguments.device), "families": results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
