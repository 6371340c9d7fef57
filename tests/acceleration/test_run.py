"""`python -m xkern run`."""

import os

import pytest

from tests.support.process import ROOT, start_python

pytest.importorskip("scipy")

WORKERS = """
import multiprocessing, sys
import numpy as np
from scipy.ndimage import zoom

def work(_):
    return zoom(np.ones((200, 200)), 2).shape

if __name__ == "__main__":
    work(0)
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(set(pool.map(work, range(4))))
"""


def run(folder, text, *arguments):
    (folder / "program.py").write_text(text)
    path = os.pathsep.join([str(ROOT), str(folder / "site")])
    process = start_python("-m", "xkern", "run", *arguments, cwd=folder, PYTHONPATH=path)
    output, errors = process.communicate()
    return process.returncode, output.strip(), errors.strip()


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_a_program_has_its_arguments_and_status_and_no_more_libraries(program, tmp_path):
    text = """
import os, sys
imported = {"numpy", "torch", "cv2", "PIL", "scipy"} & set(sys.modules)
print(__name__, os.path.basename(sys.argv[0]), sys.argv[1:], imported)
sys.exit(3)
"""
    arguments = ["--report", "-m", "--", "-h", "a b"]
    assert run(tmp_path, text, *program, *arguments) == (3, f"__main__ program.py {arguments} set()", "")


@pytest.mark.parametrize("method", ["spawn", *["fork"] * hasattr(os, "fork")])
def test_workers_are_reached_and_counted(method, tmp_path):
    status, output, errors = run(tmp_path, WORKERS, "--report", "program.py", method)
    assert (status, output) == (0, "{(400, 400)}")
    assert errors.splitlines()[-2:] == ["xkern took 5 of 5 calls", "  scipy.ndimage.zoom: 5 taken, 0 passed on"]


def test_a_failure_has_its_own_traceback_and_a_report(tmp_path):
    status, _, errors = run(tmp_path, "raise KeyError(1)", "--report", "program.py")
    assert status == 1 and errors.count("File") == 1
    assert errors.splitlines()[-2:] == ["KeyError: 1", "xkern took 0 of 0 calls"]


def test_the_users_sitecustomize_still_runs(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("mark = 7")
    assert run(tmp_path, "import sys; print(sys.modules['sitecustomize'].mark)", "program.py") == (0, "7", "")


def test_a_program_must_be_named(tmp_path):
    status, _, errors = run(tmp_path, "")
    assert status == 2 and "name a script" in errors
