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

_SIZES = 20  # of each kind
_REPEATS = 1.0, 1.07, 1.14  # times each size. No shape is timed twice, so that planning counts
_WON_FROM, _LEAST_WINS, _LEAST_MEAN = 1.05, 3, 1.25
_ALLOWED_SHARE, _ALLOWED_SECONDS = 0.05, 2e-6  # of a loss, in `--check`


class Point(NamedTuple):
    elements: int
    ratio: float  # the original's time over that under `accelerate`
    original: float


def _seconds(calls: list[Call], neighbour: Callable[[], object]) -> Iterator[float]:
    calls[0].bound()()  # loads the kernel
    for run in map(Call.bound, calls):
        neighbour()
        start = time.perf_counter()
        run()
        neighbour()
        yield time.perf_counter() - start


def _points(name: str, seed: int, part: slice, takes_all: bool) -> Iterator[tuple[thresholds.Kind, Point]]:
    """Yields those of the calls that are taken."""
    library, weighed = LIBRARIES[name], []
    neighbour, pays = library.neighbour(), thresholds.pays

    def noting(kind: thresholds.Kind, elements: int) -> bool:
        weighed.append((kind, elements) if takes_all or pays(kind, elements) else None)
        return bool(weighed[-1])

    for number, draw in list(enumerate(library.draws()))[part]:
        sizes = np.geomspace(*library.sizes, _SIZES) * np.random.default_rng([seed, number]).uniform(0.8, 1.2)
        calls = [
            draw(np.random.default_rng([seed, number, i]), n * more) for i, n in enumerate(sizes) for more in _REPEATS
        ]
        originals, taken = list(_seconds(calls, neighbour)), []
        with mock.patch.object(thresholds, "pays", noting), xk.accelerate(name):
            for seconds in _seconds(calls, neighbour):
                taken.append((weighed[-1] if weighed else None, seconds))
                weighed.clear()
        for first in range(0, len(calls), len(_REPEATS)):
            own = range(first, first + len(_REPEATS))
            if all(taken[i][0] for i in own):
                (kind, elements), ratio = taken[first][0], statistics.median(originals[i] / taken[i][1] for i in own)
                yield kind, Point(elements, ratio, originals[first])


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
