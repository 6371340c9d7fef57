"""SciPy's own tests, run from where they are installed with xkern's functions in place of SciPy's."""

import json
import os
from pathlib import Path

import pytest

from tests.support.process import ROOT, start_python

pytestmark = pytest.mark.more

# The cases that do not pass, by their names without parameters, and why.
EXPLAINED = {
    "TestNdimageFilters::test_filter_tuple_length_mismatch": "it asks for SciPy's wording; xkern's names the argument",
    "TestNdimageFilters::test_gauss03": "it asks for a float32 image's total to 3e-8, and xkern's sums are float32",
    "test_gaussian_filter_float16": "it asks for float16 to be refused, and xkern takes it",
}


@pytest.mark.parametrize(("module", "least"), [("test_interpolation", 800), ("test_filters", 1000)])
def test_scipys_own_cases(module, least, tmp_path):
    pytest.importorskip("hypothesis")
    scipy = Path(pytest.importorskip("scipy").__file__).parent
    record = tmp_path / "outcomes.json"
    process = start_python(
        "-m",
        "pytest",
        scipy / "ndimage" / "tests" / f"{module}.py",
        *("-q", "--tb=no", "-p", "no:cacheprovider", "-p", "tests.adapters.scipy_plugin"),
        *(f"--outcomes={record}", f"--config-file={os.devnull}", f"--confcutdir={scipy}"),
        cwd=tmp_path,
        PYTHONPATH=os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]),
    )
    output, errors = process.communicate()
    assert process.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), output[-3000:] + errors[-3000:]
    outcomes = json.loads(record.read_text("utf-8"))
    failed = {case: why for case, why in outcomes.items() if why}
    assert len(outcomes) >= least
    assert {case: why for case, why in failed.items() if case.partition("[")[0] not in EXPLAINED} == {}
    assert len(failed) <= 0.03 * len(outcomes)
