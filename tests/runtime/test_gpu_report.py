"""The GPU report, rehearsed in the emulator."""

import json
import operator
import os
import time

import pytest

from benchmarks import gpu_report, gpu_steps
from tests.support.platforms import needs_emulator
from tests.support.process import python
from xkern.cuda.runtime import tuning


@needs_emulator
def test_a_rehearsal_runs_each_kind_of_step_and_resumes(tmp_path):
    pytest.importorskip("torch")
    path = tmp_path / "report.json"

    def rehearse(pattern, *more):
        return python("-m", "benchmarks.gpu_report", "--rehearse", "--save", path, "-k", pattern, *more)

    assert "0 passed, 0 failed, 2 left" in rehearse("bits of reorder", "--minutes", 0)
    assert "2 passed, 0 failed, 0 left" in rehearse("bits of reorder")
    printed = rehearse("bits of reorder|test_hardware|(time|sweep) of remap: flow, NCHW$")
    assert "5 passed, 0 failed, 0 left" in printed and "bits of" not in printed
    saved = json.loads(path.read_text())
    row = saved["families"]["remap"]["flow, NCHW"]
    assert "emulated" in saved["hardware"]
    assert set(row["peers"]) == {"torch", "torch.compile"} and "cupyx" in row["skipped"]
    assert "remap.most_steps=8" in saved["steps"]["sweep of remap: flow, NCHW"]["shares"]


def test_the_sweep_tries_every_constant_in_few_enough_trials():
    """A trial compiles a kernel or two and runs 25 calls. Ten minutes leave each two seconds."""
    constants = [constant for each in gpu_steps.swept_cases().values() for constant in each]
    assert set(constants) == set(tuning.TABLE)
    assert sum(len(tuning.TABLE[constant].alternatives) for constant in constants) <= 300


def test_an_error_a_crash_and_a_hang_are_recorded_and_passed_over(tmp_path, monkeypatch):
    report = gpu_report.Report(tmp_path / "report.json", 1000, "", False)
    report.run("error", report.in_worker, operator.truediv, 1, 0)
    report.run("crash", report.in_worker, os._exit, 1)
    with monkeypatch.context() as patch:
        patch.setattr(gpu_report, "_STEP_SECONDS", 1)
        report.run("hang", report.in_worker, time.sleep, 1000)
    report.run("sound", report.in_worker, dict, {"passed": True, "text": ""})
    report.stop_worker()
    steps = json.loads((tmp_path / "report.json").read_text())["steps"]
    assert [step["passed"] for step in steps.values()] == [False, False, False, True]
    assert "ZeroDivisionError" in steps["error"]["text"] and "no answer" in steps["hang"]["text"]
