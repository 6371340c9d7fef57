"""Counts the calls that were taken and passed on."""

import collections

TAKEN = ""  # in the place of a reason


class Report:
    def __init__(self, cuda: bool = False) -> None:
        self.cuda = cuda
        self._counts: collections.defaultdict[tuple[str, str], int] = collections.defaultdict(int)

    def add(self, function: str, reason: str, calls: int = 1) -> None:
        self._counts[function, reason] += calls

    @property
    def taken(self) -> int:
        """The number of calls that xkern has done, over all functions."""
        return sum(calls for (_, reason), calls in self._counts.copy().items() if reason == TAKEN)

    def __str__(self) -> str:
        functions: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for (function, reason), calls in sorted(self._counts.copy().items()):
            functions[function][reason] = calls
        lines = [f"xkern took {self.taken} of {sum(each.total() for each in functions.values())} calls"]
        for function, reasons in functions.items():
            lines.append(f"  {function}: {reasons.pop(TAKEN, 0)} taken, {reasons.total()} passed on")
            lines += [f"    {calls}: {reason}" for reason, calls in reasons.most_common()]
        return "\n".join(lines)

    __repr__ = __str__


# By library, the reports that are open. A library without any is left alone.
watching: dict[str, list[Report]] = collections.defaultdict(list)
