"""`python -m benchmarks.report` rewrites the figures in the README and docs from benchmarks/results/."""

import itertools
import json
import re
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
KERNELS = "elemwise", "remap", "resample", "lrn", "group_local"
# The modules of `benchmarks.drawn`, with those that people use most first.
DRAWN = {
    "cv2_resize": ("`compat.cv2.resize`", "OpenCV"),
    "cv2_warps": ("`compat.cv2`'s warps and `remap`", "OpenCV"),
    "interpolate": ("`xt.interpolate`", "torch, OpenVINO"),
    "grid_sample": ("`xt.grid_sample`", "torch, OpenVINO"),
    "pillow": ("`compat.pillow.resize`, image to image", "Pillow, pic-scale"),
    "preprocess": ("`vision.preprocess`", "Pillow or pic-scale, with NumPy"),
    "filters": ("Separable filters", "OpenCV, SciPy, torch"),
    "ndimage": ("`compat.ndimage`", "SciPy"),
    "detection": ("RoIAlign, deformable attention, splatting", "ONNX Runtime, torch"),
    "formulas": ("`xt.fuse`", "`torch.compile`, JAX, torch"),
    "binary": ("Plain binary operators", "NumPy, torch"),
}
_WORST_LISTED = 3


def _load(name: str) -> Any:
    path = ROOT / "benchmarks" / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def _table(head: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    head = list(head)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))


def _timed(results: Any) -> dict[str, Any]:
    """Some groups have cases only for the other device."""
    return {name: rows for name, rows in results["families"].items() if rows}


def _ratios(cases: dict[str, Any]) -> list[float]:
    return [case["ratio"] for case in cases.values() if case["ratio"]]


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.1f} µs"


def _machine(results: Any) -> str:
    return f"{results['hardware']}, {results['threads']} threads"


def _mean_and_lost(summary: Any) -> list[str]:
    return [f"{summary['mean']:.1f}x", f"{summary['lost']:.0%}"]


def headline(results: Any) -> str:
    rows = [[*words, *_mean_and_lost(results["interfaces"][name])] for name, words in DRAWN.items()]
    return f"{_table(('Interface', 'Against', 'Mean', 'Lost'), rows)}\n\nMeasured on an {_machine(results)}."


def cases(results: Any) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    parts = [f"Measured on {results['date']}: {_machine(results)}; {versions}."]
    head = "Case", "xkern", "Fastest peer", "Ratio", "Floor", "Gain from threads", "Extra memory"
    for family, rows in _timed(results).items():
        lines = []
        for name, row in rows.items():
            theirs, ours = row["peers"][row["fastest"]]
            share = f" ({row['sgemm_share']:.0%} of sgemm)" if row["sgemm_share"] else ""
            threaded = f"{row['one_thread'] / row['xkern']:.1f}x" if row["one_thread"] else ""
            memory = f"{row['extra_memory'] / 1e6:.2f} MB ({row['extra_memory'] / row['traffic']:.0%})"
            times = f"{_duration(ours)}{share}", f"{_duration(theirs)} ({row['fastest']})"
            lines.append([name, *times, f"**{row['ratio']:.2f}**", _duration(row["floor"]), threaded, memory])
        mean = statistics.geometric_mean(_ratios(rows))
        parts += [f"### {family}: geometric mean {mean:.2f}x", _table(head, lines)]
    return "\n\n".join(parts)


def _summaries(results: Any) -> str:
    rows = []
    for name, each in results["interfaces"].items():
        figures = f"{each['mean']:.1f}x", f"{each['tenth']:.2f}x", f"{each['lost']:.1%}", f"{each['long_lost']:.1%}"
        rows.append([*DRAWN[name], each["calls"], *figures])
    head = "Interface", "Against", "Calls", "Geometric mean", "Tenth percentile", "Lost", "Lost, of the long calls"
    return f"Measured on {results['date']} with seed {results['seed']}: {_machine(results)}.\n\n{_table(head, rows)}"


def drawn(results: Any) -> str:
    worst = [
        [
            DRAWN[name][0],
            call["label"].replace("*", r"\*"),
            _duration(call["xkern"]),
            call["fastest"],
            f"{call['ratio']:.2f}",
        ]
        for name, each in results["interfaces"].items()
        for call in each["worst"][:_WORST_LISTED]
    ]
    return (
        f"{_summaries(results)}\n\n{_table(('Interface', 'Its worst calls', 'xkern', 'Fastest peer', 'Ratio'), worst)}"
    )


def programs(results: Any) -> str:
    rows = [
        [label, *map(_duration, (old, new)), f"{old / new:.1f}x", taken]
        for label, (old, new, taken) in results["programs"].items()
    ]
    table = _table(("Program", "Before", "After", "Gain", "Calls taken"), rows)
    return f"`python -m benchmarks.programs` measured these on {results['date']}: {_machine(results)}.\n\n{table}"


def runtime(results: Any) -> str:
    small, rows = results["small_calls"], []
    for family, busy in results["beside_busy_cores"].items():
        empty, filled = (results["first_calls"][state][family] for state in ("empty", "filled"))
        call = f"{small[family] * 1e6:.1f} µs ({small[family] / small['torch.add']:.1f}x)"
        firsts = f"{statistics.median(empty):.2f}, {max(empty):.2f} s"
        loads = f"{statistics.median(filled) * 1e3:.1f}, {max(filled) * 1e3:.1f} ms"
        growth = "{:.0f}x ({:.0f}x)".format(*results["at_ten_times_the_size"][family])
        rows.append([family, call, firsts, loads, f"{busy:.2f}x", growth])
    head = (
        "Family",
        "16-element call (against `torch.add`)",
        "Compiling a kernel (median, most)",
        "Loading it from the cache (median, most)",
        "Time beside a busy core, against one thread",
        "Time at ten times the size (the floor's)",
    )
    empty, filled = (results["first_calls"][state]["the process's first call"] for state in ("empty", "filled"))
    start = f"A process's very first call takes {empty:.1f} s with an empty cache and {filled:.2f} s with a filled one."
    cold = results["cold_start"]
    workload = (
        f"The 200 ordinary resizes and remaps of `benchmarks/cold_start.py` take {cold['one worker']:.1f} CPU seconds "
        f"from an empty cache\nand {cold['filled']:.1f} from a filled one. Two workers that share an empty cache take "
        f"{cold['two workers']:.1f} between them."
    )
    return f"{_table(head, rows)}\n\n{start}\n{workload}"


def sweeps(results: Any) -> str:
    rows, count = [], 0
    for family, each in results["families"].items():
        for name, costs in each.items():
            count += 1
            a, b = max(
                itertools.pairwise(costs), key=lambda pair: max(map(costs.get, pair)) / min(map(costs.get, pair))
            )
            if (step := max(costs[a], costs[b]) / min(costs[a], costs[b])) > 2:
                rows.append([family, name, f"{a}: {costs[a]:.3g}", f"{b}: {costs[b]:.3g}", f"{step:.1f}x"])
    summary = (
        f"In {count - len(rows)} of {count} sweeps, neighbours stay within 2x. The largest step of each of the others:"
    )
    return f"{summary}\n\n{_table(('Family', 'Sweep', 'From, ns', 'To, ns', 'Step'), rows)}"


def chart(results: Any, path: Path) -> None:
    from matplotlib.figure import Figure

    families = _timed(results)
    figure = Figure((9, 1 + 0.19 * sum(map(len, families.values()))), layout="constrained")
    axes, labels = figure.subplots(), []
    for family, rows in families.items():
        ratios = [row["ratio"] for row in rows.values()]
        places = range(len(labels), len(labels) + len(rows))
        axes.barh(places, [ratio - 1 for ratio in ratios], left=1, label=family)
        for place, ratio, row in zip(places, ratios, rows.values(), strict=True):
            axes.text(1.04 * max(ratio, 1), place, f"{ratio:.2f}x {row['fastest']}", size=7, va="center")
        labels += rows
    axes.set(xscale="log", xlabel="The fastest peer's time over xkern's", ylim=(len(labels), -1))
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100], [f"{tick}x" for tick in ticks])
    axes.set_xlim(0.4, 6 * max(max(_ratios(rows)) for rows in families.values()))
    axes.set_yticks(range(len(labels)), labels, size=7)
    axes.set_title(_machine(results), size=10)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend(loc="upper right", fontsize=8)
    figure.savefig(path, dpi=110)


def updated_pages() -> dict[Path, str]:
    """Each page, with what stands between its `<!-- name -->` and `<!-- end -->` made anew."""
    gpu = _load("cuda")
    sections = {
        "headline": headline(_load("drawn")),
        "cpu": cases(_load("cpu")),
        "drawn": drawn(_load("drawn")),
        "avx2": _summaries(_load("drawn-avx2")),
        "programs": programs(_load("programs")),
        "runtime": runtime(_load("runtime")),
        "sweeps": sweeps(_load("sweeps")),
        "cuda": cases(gpu) if gpu else "Nothing has been measured on a GPU.",
    }
    marked = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return {
        path: marked.sub(
            lambda match: f"<!-- {match[1]} -->\n{sections[match[1]]}\n<!-- end -->", path.read_text("utf-8")
        )
        for path in (ROOT / "README.md", ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "accelerate.md")
    }


if __name__ == "__main__":
    for page, text in updated_pages().items():
        page.write_text(text, "utf-8")
    for device in ("cpu", "cuda"):
        if measured := _load(device):
            chart(measured, ROOT / "docs" / "images" / f"benchmark-{device}.png")
