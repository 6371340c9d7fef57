"""Times seeded random calls through each interface, beside the fastest peer. docs/benchmarks.md has the method."""

import argparse
import importlib
import json
import re
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.__main__ import setting
from benchmarks.clocks import CpuClock
from benchmarks.measure import race
from benchmarks.report import DRAWN as INTERFACES

LOST_BELOW = 0.95
LONG_SECONDS = 20e-6  # that the fastest peer takes for a call that counts as long
_ROUND_SECONDS = 0.01
_WORST_SHOWN = 12


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.drawn", description=__doc__)
    parser.add_argument("interfaces", nargs="*", help=f"any of {', '.join(INTERFACES)} (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--calls", type=int, default=200, help="for each interface")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("-k", dest="pattern", default="", help="only calls whose label matches this regular expression")
    parser.add_argument("--verbose", action="store_true", help="print every call, and not only the worst")
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    arguments = parser.parse_args()
    if unknown := set(arguments.interfaces) - set(INTERFACES):
        parser.error(f"no such interface: {', '.join(unknown)}")
    return arguments


def _line(row: dict[str, Any]) -> str:
    return f"  {row['ratio']:6.2f}x {row['fastest']:7}{row['xkern'] * 1e6:10.1f} µs  {row['label']}"


def _lost(rows: list[dict[str, Any]]) -> float:
    return sum(row["ratio"] < LOST_BELOW for row in rows) / max(len(rows), 1)


def _run(interface: str, arguments: argparse.Namespace) -> dict[str, Any]:
    module, clock, rows = importlib.import_module(f"benchmarks.drawn.{interface}"), CpuClock(_ROUND_SECONDS), []
    for number in range(arguments.calls):
        label, case = module.case(np.random.default_rng([arguments.seed, number]))
        if re.search(arguments.pattern, label):
            rows.append({"label": label, **race(case, clock, arguments.rounds)})
            if disagreements := rows[-1].pop("disagreements"):
                raise SystemExit(f"{label}: {'; '.join(disagreements)}. The times then mean nothing.")
            if arguments.verbose:
                print(_line(rows[-1]), flush=True)
    rows.sort(key=lambda row: row["ratio"])
    ratios = [row["ratio"] for row in rows]
    mean, tenth = statistics.geometric_mean(ratios), float(np.percentile(ratios, 10))
    lost, long_lost = _lost(rows), _lost([row for row in rows if row["xkern"] * row["ratio"] >= LONG_SECONDS])
    print(
        f"{interface}: geometric mean {mean:.2f}x, tenth percentile {tenth:.2f}x, {lost:.1%} of {len(rows)} lost, "
        f"and {long_lost:.1%} of the long calls"
    )
    print(*map(_line, rows[:_WORST_SHOWN]), sep="\n")
    figures = {"mean": mean, "tenth": tenth, "lost": lost, "long_lost": long_lost}
    return {"calls": len(rows), **figures, "worst": rows[:_WORST_SHOWN]}


def main() -> None:
    arguments = _arguments()
    saved = {**setting("cpu"), "seed": arguments.seed, "interfaces": {}}
    for interface in arguments.interfaces or INTERFACES:
        saved["interfaces"][interface] = _run(interface, arguments)
        if arguments.save:  # after each, since a whole run is long
            arguments.save.write_text(json.dumps(saved, indent=1) + "\n")


if __name__ == "__main__":
    main()
