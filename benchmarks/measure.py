"""Checks that the contenders of a case agree, and then times them in interleaved rounds."""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

import xkern as xk
from benchmarks.case import Case, Peer, Run, Sweep, Unavailable
from benchmarks.clocks import CpuClock, GpuClock, elapsed


def on_host(result: Any) -> np.ndarray:
    if hasattr(result, "detach"):
        result = result.detach().cpu()
        return (result.float() if result.is_floating_point() else result).numpy()
    return xk.to_device(result, "cpu")


def _check(name: str, ours: Any, theirs: Any, tolerance: float) -> None:
    if isinstance(ours, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            _check(name, *pair, tolerance)
        return
    ours, theirs = on_host(ours), on_host(theirs)
    if ours.shape != theirs.shape:
        raise AssertionError(f"{name} gives shape {theirs.shape}, and xkern {ours.shape}")
    wide = np.float64 if ours.dtype.kind in "iu" and ours.itemsize > 2 else np.float32
    limit = tolerance * (1 if ours.dtype.kind in "iu" else np.abs(ours.astype(wide)).max())
    gap = np.abs(ours.astype(wide) - theirs.astype(wide)).max()
    if not gap <= limit:
        raise AssertionError(f"{name} and xkern differ by {gap}, more than {limit}")


def _peer(setup: Callable[[], Peer | Run]) -> Peer:
    made = setup()
    return made if isinstance(made, Peer) else Peer(made)


def _on_one_thread(clock: CpuClock, run: Run) -> float:
    threads = xk.get_num_threads()
    xk.set_num_threads(1)
    try:
        return clock.seconds([run])
    finally:
        xk.set_num_threads(threads)


def _contenders(
    copies: list[Case], with_peers: bool
) -> tuple[dict[str, list[Run]], list[str], dict[str, str], list[str]]:
    """Returns the calls to time, the peers among them, why others are skipped, and how results disagree."""
    case = copies[0]
    expected = (case.checked or case.ours)()
    contenders: dict[str, list[Run]] = {"xkern": [each.ours for each in copies]}
    names, skipped, disagreements = [], {}, []
    for name in case.peers if with_peers else ():
        try:
            rivals = [_peer(each.peers[name]) for each in copies]
            peer, theirs = rivals[0], [rival.run() for rival in rivals][0]
        except (ImportError, Unavailable) as error:
            skipped[name] = str(error)
            continue
        except Exception as error:
            skipped[name] = f"it failed with {error!r:.300}"
            continue
        if peer.comparable:
            tolerance = case.tolerance if peer.tolerance is None else peer.tolerance
            try:
                _check(name, expected, peer.comparable(theirs), tolerance)
            except AssertionError as error:
                disagreements.append(str(error))
        names.append(name)
        contenders[name] = [rival.run for rival in rivals]
        if peer.ours:
            contenders[f"xkern beside {name}"] = [rival.ours for rival in rivals]
    return contenders, names, skipped, disagreements


def race(case: Case, clock: CpuClock, rounds: int) -> dict[str, Any]:
    """Times only the contenders, as there are many such cases. A peer that is far behind drops out."""
    contenders, names, _, disagreements = _contenders([case], True)
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name in "xkern", *names:
            samples[name].append(clock.seconds(contenders[name]))
        times = {name: statistics.median(each) for name, each in samples.items()}
        fastest = min(names, key=times.__getitem__)
        names = [name for name in names if times[name] < 3 * times[fastest]]
    ratio = times[fastest] / times["xkern"]
    return {"xkern": times["xkern"], "fastest": fastest, "ratio": ratio, "disagreements": disagreements}


def measure(build: Callable[[], Case], clock: CpuClock | GpuClock, rounds: int, with_peers: bool) -> dict[str, Any]:
    """Times are in seconds. Each peer has its own, and that of the xkern call set against it."""
    case = build()
    copies = [case, *(build() for _ in range(clock.copies(case.traffic) - 1))]
    first_call = elapsed(case.ours)
    contenders, names, skipped, disagreements = _contenders(copies, with_peers)
    copiers = {f"copy {i}": runs for i, runs in enumerate(clock.copiers(case.traffic))}
    samples: dict[str, list[float]] = {name: [] for name in (*contenders, *copiers)}
    alone, rates = [], []
    for _ in range(rounds):
        for name, runs in (contenders | copiers).items():
            samples[name].append(clock.seconds(runs) / (1 if name in copiers else case.calls))
        if case.flops:
            rates.append(clock.sgemm_rate())
        if type(clock) is CpuClock:
            alone.append(_on_one_thread(clock, case.ours) / case.calls)
    times = {name: statistics.median(each) for name, each in samples.items()}
    against = {name: [times[name], times.get(f"xkern beside {name}", times["xkern"])] for name in names}
    fastest = min(against, key=lambda name: against[name][0] / against[name][1], default=None)
    at_sgemm_rate = case.flops / statistics.median(rates) if rates else 0
    return {
        "xkern": times["xkern"],
        "spread": [min(samples["xkern"]), max(samples["xkern"])],
        "one_thread": statistics.median(alone) if alone else None,
        "first_call": first_call,
        "peers": against,
        "skipped": skipped,
        "disagreements": disagreements,
        "fastest": fastest,
        "ratio": against[fastest][0] / against[fastest][1] if fastest else None,
        "floor": max(min(times[name] for name in copiers), at_sgemm_rate),
        "sgemm_share": at_sgemm_rate / times["xkern"] if case.flops else None,
        "traffic": case.traffic,
        "extra_memory": clock.extra_memory(case.ours),
    }


def summary(row: dict[str, Any]) -> str:
    parts = [f"{row['xkern'] * 1e3:9.4f} ms", f"floor {row['floor'] * 1e3:7.3f}"]
    parts += [f"1 thread {row['one_thread'] * 1e3:7.3f}"] if row["one_thread"] else []
    parts += [f"+{row['extra_memory'] / 1e6:.2f} MB"]
    parts += [f"{row['sgemm_share']:.0%} of sgemm"] if row["sgemm_share"] else []
    parts += [f"{row['ratio']:5.2f}x {row['fastest']}"] if row["fastest"] else []
    parts += [f"(no {peer}: {reason})" for peer, reason in row["skipped"].items()]
    return "  ".join([*parts, *row["disagreements"]])


def sweep(described: Sweep) -> dict[str, float]:
    """Nanoseconds per unit of work at each point."""
    costs = {}
    for label, build in described.points.items():
        run, work = build()
        run()
        costs[label] = min(elapsed(run) for _ in range(min(30, max(3, int(0.03 / elapsed(run)))))) / work * 1e9
    return costs
