"""All that a GPU can show, most important first: each family's bits, the tests, the benchmark, then the constants.

It saves after every step. Run again, it does the steps that have not passed yet.
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import gpu_steps
from benchmarks.__main__ import FAMILIES

ROOT = Path(__file__).parents[1]
_STEP_SECONDS = 300  # a step that takes longer has hung
_MOST_TEST_PROCESSES = 12
_PYTEST_FOUND_NOTHING = 5


class Report:
    def __init__(self, path: Path, seconds: float, pattern: str, is_rehearsal: bool) -> None:
        self._path, self._pattern, self._is_rehearsal = path, pattern, is_rehearsal
        self._deadline = time.monotonic() + seconds
        self._saving = threading.Lock()
        self._worker: ProcessPoolExecutor | None = None
        self.steps: dict[str, Any] = json.loads(path.read_text())["steps"] if path.exists() else {}
        self.left: list[str] = []

    def run(self, name: str, step: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        """`step` takes a time limit and the arguments."""
        if not re.search(self._pattern, name) or self.steps.get(name, {}).get("passed"):
            return
        limit = min(self._deadline - time.monotonic(), _STEP_SECONDS)
        if limit <= 0:
            return self.left.append(name)
        try:
            outcome = step(limit, *arguments)
        except (TimeoutError, subprocess.TimeoutExpired):
            if limit < _STEP_SECONDS:
                return self.left.append(name)
            outcome = {"passed": False, "text": f"no answer in {limit} s"}
        except Exception as error:
            outcome = {"passed": False, "text": "".join(traceback.format_exception(error.__cause__ or error))}
        with self._saving:
            self.steps[name] = outcome
            self._save()
            print(f"{'ok    ' if outcome['passed'] else 'FAILED'} {name}: {outcome['text']}", flush=True)

    def _save(self) -> None:
        """With the keys that `benchmarks.report` reads."""
        families: dict[str, Any] = {}
        for step in self.steps.values():
            if step["passed"] and "row" in step:
                families.setdefault(step["family"], {})[step["case"]] = step["row"]
        whole = {**self.steps.get("machine", {}).get("setting", {}), "families": families, "steps": self.steps}
        draft = self._path.with_suffix(".draft")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps(whole, indent=1) + "\n")
        draft.replace(self._path)

    def in_worker(self, limit: float, function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        if self._worker is None:
            start = gpu_steps.start_rehearsal if self._is_rehearsal else None
            self._worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start)
        try:
            return self._worker.submit(function, *arguments).result(limit)
        except BaseException:
            self.stop_worker()
            raise

    def stop_worker(self) -> None:
        for process in multiprocessing.active_children():
            process.kill()
        self._worker = None

    def in_pytest(self, limit: float, path: Path) -> dict[str, Any]:
        selection = ["--gpu", *["--emulate"] * self._is_rehearsal]
        command = [sys.executable, "-m", "pytest", *selection, "-q", "--tb=short", "-p", "no:cacheprovider", str(path)]
        environment = {**os.environ, "XKERN_NUM_THREADS": "2"}
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment, timeout=limit)
        passed = done.returncode in (0, _PYTEST_FOUND_NOTHING)
        return {"passed": passed, "text": done.stdout.splitlines()[-1] if passed else done.stdout[-8000:] + done.stderr}


def _test_files() -> list[Path]:
    """Those that need hardware come first."""
    return sorted((ROOT / "tests").rglob("test_*.py"), key=lambda path: ("hardware" not in path.name, path))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--minutes", type=float, default=9, help="stop after this long (default: 9)")
    parser.add_argument("--save", type=Path, help="default: benchmarks/results/cuda.json")
    parser.add_argument("-k", dest="pattern", default="", help="only steps whose name matches this regular expression")
    parser.add_argument("--rehearse", action="store_true", help="in the emulator, with tiny sizes; times mean nothing")
    arguments = parser.parse_args()
    path = arguments.save or ROOT / ("build/rehearsal.json" if arguments.rehearse else "benchmarks/results/cuda.json")
    report = Report(path, 60 * arguments.minutes, f"^machine|{arguments.pattern}", arguments.rehearse)

    report.run("machine", report.in_worker, gpu_steps.describe_machine)
    if not report.left and not report.steps["machine"]["passed"]:
        path.unlink()  # so that it is not taken for a GPU's results
        return 1
    for family in gpu_steps.checked_families():
        report.run(f"bits of {family}", report.in_worker, gpu_steps.check_bits, family)
    with ThreadPoolExecutor(min(_MOST_TEST_PROCESSES, os.cpu_count() or 1)) as pool:
        list(
            pool.map(lambda file: report.run(file.relative_to(ROOT).as_posix(), report.in_pytest, file), _test_files())
        )
    for family in FAMILIES:
        for name in gpu_steps.cases_of(family):
            report.run(f"time of {family}: {name}", report.in_worker, gpu_steps.time_case, family, name)
    for (family, name), constants in gpu_steps.swept_cases().items():
        report.run(f"sweep of {family}: {name}", report.in_worker, gpu_steps.sweep_case, family, name, constants)
    report.stop_worker()

    failed = sum(not step["passed"] for step in report.steps.values())
    print(f"Steps: {len(report.steps) - failed} passed, {failed} failed, {len(report.left)} left. Saved in {path}")
    if report.left:
        print("The time ran out. The same command goes on from here.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
