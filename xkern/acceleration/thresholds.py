"""From what size xkern is faster than the original, for each kind of call that was measured.

`python -m benchmarks.thresholds` writes `thresholds.json`. A kind is a function's name and whatever else decides which
loops the two run, such as the interpolation and the type. One that is not listed is never faster, or was not measured.
"""

import json
import math
from pathlib import Path
from typing import TypeAlias

Kind: TypeAlias = tuple[object, ...]

FILE = Path(__file__).with_name("thresholds.json")
SHORTEST_SIDE = 8  # of the images that are measured

_LEAST: dict[Kind, int] = {tuple(row[:-1]): row[-1] for row in json.loads(FILE.read_bytes())}


def pays(kind: Kind, elements: int) -> bool:
    return elements >= _LEAST.get(kind, math.inf)


def floor(prefix: str) -> float:
    """Returns the least threshold of the functions whose names start so. A smaller call needs no closer look."""
    return min([least for kind, least in _LEAST.items() if str(kind[0]).startswith(prefix)], default=0)


def taps_class(taps: int) -> int:
    """Returns the longest kernel that counts as the same kind: 1, 3, 7, 15 and so on."""
    return (1 << taps.bit_length()) - 1
