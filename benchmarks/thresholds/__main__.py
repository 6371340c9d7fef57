"""Times each kind of call over a range of sizes, with and without `accelerate`, and writes the thresholds."""

import argparse
import collections
import json
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np

import xkern as xk
from benchmarks.thresholds.calls import LIBRARIES, Call
from xkern.acceleration import thresholds

_SIZES = 32  # of each kind
_WON_FROM, _LEAST_WINS, _LEAST_MEAN = 1.0, 3, 1.2
_ALLOWED_SHARE, _ALLOWED_SECONDS = 0.05, 2e-6  # of a loss, in `--check`


class Point(NamedTuple):
    elements: int
    ratio: float  # the original's time over that under `accelerate`
    original: float


def _seconds(calls: list[Call], neighbour: Callable[[], object]) -> Iterator[float]:
    """The lesser of two times leaves out the loading of a kernel. xkern plans both calls, and recalls only a third."""
    for run in map(Call.bound, calls):
        yield min(_elapsed(run, neighbour) for _ in range(2))


def _elapsed(run: Callable[[], object], neighbour: Callable[[], object]) -> float:
    neighbour()
    start = time.perf_counter()
    run()
    neighbour()
    return time.perf_counter() - start


def _points(name: str, seed: int, part: slice, takes_all: bool) -> Iterator[tuple[thresholds.Kind, Point]]:
    """Yields those of the calls that are taken."""
    library, weighed = LIBRARIES[name], []
    neighbour, pays = library.neighbour(), thresholds.pays

    def noting(kind: thresholds.Kind, elements: int) -> bool:
        weighed.append((kind, elements))
        return takes_all or pays(kind, elements)

    for number, draw in list(enumerate(library.draws()))[part]:
        sizes = np.geomspace(*library.sizes, _SIZES) * np.random.default_rng([seed, number]).uniform(0.8, 1.2)
        calls = [draw(np.random.default_rng([seed, number, i]), size) for i, size in enumerate(sizes)]
        originals = list(_seconds(calls, neighbour))
        with mock.patch.object(thresholds, "pays", noting), xk.accelerate(name) as report:
            taken = 0
            for original, seconds in zip(originals, _seconds(calls, neighbour), strict=True):
                if report.taken > taken:
                    kind, elements = weighed[-1]
                    yield kind, Point(elements, original / seconds, original)
                taken = report.taken


def _threshold(points: list[Point]) -> int | None:
    """Returns the least size from which every call is won, if those are enough and by enough to rule out luck."""
    last_loss = max([each.elements for each in points if each.ratio < _WON_FROM], default=0)
    won = [each for each in sorted(points) if each.elements > last_loss]
    if len(won) < _LEAST_WINS or statistics.geometric_mean(each.ratio for each in won) < _LEAST_MEAN:
        return None
    return won[bool(last_loss)].elements  # the size next to a loss is too near to it


def _save(found: dict[thresholds.Kind, list[Point]]) -> None:
    least = {tuple(row[:-1]): row[-1] for row in json.loads(thresholds.FILE.read_bytes())}
    least |= {kind: _threshold(points) for kind, points in found.items()}
    rows = sorted(json.dumps([*kind, elements]) for kind, elements in least.items() if elements)
    thresholds.FILE.write_text("[\n" + ",\n".join(rows) + "\n]\n")
    print(f"{sum(bool(least[kind]) for kind in found)} of {len(found)} kinds have a threshold")


def _report(found: dict[thresholds.Kind, list[Point]]) -> None:
    rows = sorted([(point, kind) for kind, points in found.items() for point in points], key=lambda row: row[0].ratio)
    lost = [row for row in rows if 1 / row[0].ratio - 1 > max(_ALLOWED_SHARE, _ALLOWED_SECONDS / row[0].original)]
    mean = statistics.geometric_mean(point.ratio for point, _ in rows)
    print(f"{len(rows)} calls taken, with a geometric mean of {mean:.2f}x; {len(lost)} are slower")
    for point, kind in lost[:12]:
        print(f"  {point.ratio:5.2f}x", *kind, point.elements)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.thresholds", description=__doc__)
    parser.add_argument("libraries", nargs="*", help=f"any of {', '.join(LIBRARIES)} (default: all)")
    parser.add_argument("--check", action="store_true", help="write nothing, and try the thresholds on other calls")
    parser.add_argument("--every", type=int, default=1, help="with --check, take one kind in so many")
    arguments = parser.parse_args()
    if not arguments.check:
        mock.patch.object(thresholds, "floor", return_value=0).start()
    for name in arguments.libraries or LIBRARIES:
        found = collections.defaultdict(list)
        part = slice(None, None, arguments.every if arguments.check else 1)
        for kind, point in _points(name, int(arguments.check), part, not arguments.check):
            found[kind].append(point)
        print(name, end=": ")
        (_report if arguments.check else _save)(found)


if __name__ == "__main__":
    main()
