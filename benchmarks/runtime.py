"""`python -m benchmarks.runtime`: the costs around the kernels. Small calls, compiling, loading, and a busy core."""

import argparse
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import xkern as xk
from benchmarks import peers
from benchmarks.__main__ import setting
from benchmarks.clocks import CpuClock, elapsed
from benchmarks.report import KERNELS


def small_calls(device: str) -> dict[str, float]:
    """Host seconds for a call on 16 elements."""
    x = xk.to_device(np.ones((1, 1, 4, 4), np.float32), device)
    where = xk.to_device(np.ones((1, 4, 4, 2), np.float32), device)
    weight = xk.to_device(np.ones((1, 4, 4, 1, 1, 1, 1), np.float32), device)
    y, add = x.copy(), peers.torch().add
    tx, ty = peers.tensor(x), peers.tensor(y)
    calls = {
        "torch.add": lambda: add(tx, ty),
        "elemwise": lambda: xk.elemwise("add", x, y),
        "remap": lambda: xk.remap(x, where),
        "resample": lambda: xk.resample(x, (4, 4)),
        "lrn": lambda: xk.lrn(x),
        "group_local": lambda: xk.group_local(x, weight),
    }
    rounds = [{name: timeit.timeit(call, number=500) / 500 for name, call in calls.items()} for _ in range(30)]
    return {name: statistics.median(each[name] for each in rounds) for name in calls}


def _first_calls() -> None:
    """Prints, for this fresh process, the seconds that each kernel of the benchmark's cases took to get ready."""
    from xkern.cpu import jit

    costs: dict[str, Any] = {"the process's first call": elapsed(lambda: xk.binary.max(np.ones(1 << 20), 0))}
    look_up = jit.Variants.__call__

    def timed(variants: Any, *variant: Any) -> Any:
        if variant not in variants._loaded:
            costs[family].append(elapsed(lambda: look_up(variants, *variant)))
        return look_up(variants, *variant)

    jit.Variants.__call__ = timed
    for family in KERNELS:
        costs[family] = []
        for _, build in importlib.import_module(f"benchmarks.cases.{family}").cpu_cases():
            build().ours()
    print(json.dumps(costs))


def first_calls() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", "from benchmarks.runtime import _first_calls; _first_calls()"]
        environment = {**os.environ, "XKERN_CACHE_DIR": cache}
        return {state: json.loads(subprocess.check_output(command, env=environment)) for state in ("empty", "filled")}


def cold_start() -> dict[str, float]:
    """The CPU seconds of `benchmarks.cold_start` from an empty cache, summed over the workers that share it."""

    def workers(count: int, cache: str) -> float:
        environment = {**os.environ, "XKERN_CACHE_DIR": cache}
        commands = [[sys.executable, "-m", "benchmarks.cold_start", str(seed)] for seed in range(count)]
        started = [subprocess.Popen(each, env=environment, stdout=subprocess.PIPE) for each in commands]
        return sum(float(each.communicate()[0]) for each in started)

    with tempfile.TemporaryDirectory() as alone, tempfile.TemporaryDirectory() as shared:
        return {"one worker": workers(1, alone), "filled": workers(1, alone), "two workers": workers(2, shared)}


def beside_busy_cores() -> dict[str, float]:
    """With all cores but one taken by other processes: the mean time on all threads, over that on one thread."""
    threads, ratios = xk.get_num_threads(), {}
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(threads - 1)]
    try:
        for family in KERNELS:
            _, build = list(importlib.import_module(f"benchmarks.cases.{family}").cpu_cases())[3]
            call, totals = build().ours, {1: 0.0, threads: 0.0}
            call()
            for count in (1, threads) * 8:
                xk.set_num_threads(count)
                time.sleep(0.01)
                totals[count] += timeit.timeit(call, number=25)
            ratios[family] = totals[threads] / totals[1]
    finally:
        xk.set_num_threads(threads)
        for hog in hogs:
            hog.kill()
    return ratios


def at_ten_times_the_size() -> dict[str, list[float]]:
    """How the time and the floor grow from a batch of 8 to one of 80, each writing to its own `out`."""
    rng, clock = np.random.default_rng(0), CpuClock()
    flow, weight = rng.random((96, 96, 2), np.float32), rng.random((8, 94, 94, 4, 3, 3, 4), np.float32)
    calls: dict[str, Any] = {
        "elemwise": lambda x, **out: xk.binary.fuse_add_sigmoid(x, x[0, :, :1, :1], **out),
        "remap": lambda x, **out: xk.remap(x, flow, coordinates="offset", **out),
        "resample": lambda x, **out: xk.resample(x, (131, 131), **out),
        "lrn": xk.lrn,
        "group_local": lambda x, **out: xk.group_local(x, weight, **out),
    }
    growth = {}
    for family, call in calls.items():
        times = []
        for batch in (8, 80):
            x = rng.random((batch, 32, 96, 96), np.float32)
            out = call(x)
            runs = [[functools.partial(call, x, out=out)], *clock.copiers(x.nbytes + out.nbytes)]
            ours, *copies = np.median([[clock.seconds(each) for each in runs] for _ in range(5)], axis=0)
            times.append(np.array([ours, min(copies)]))
        growth[family] = (times[1] / times[0]).tolist()
    return growth


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.runtime", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="a GPU has only the small calls")
    parser.add_argument("--save", type=Path)
    arguments = parser.parse_args()
    results: dict[str, Any] = {"small_calls": small_calls(arguments.device)}
    if arguments.device == "cpu":
        results |= {"first_calls": first_calls(), "beside_busy_cores": beside_busy_cores()}
        results["cold_start"] = cold_start()
        results["at_ten_times_the_size"] = at_ten_times_the_size()
    print(json.dumps(results, indent=1))
    if arguments.save:
        arguments.save.write_text(json.dumps({**setting(arguments.device), **results}, indent=1) + "\n")


if __name__ == "__main__":
    main()
