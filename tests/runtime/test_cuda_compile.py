"""Real NVRTC compiles a covering set of the kernels' variants, and the code is checked without running it."""

import importlib
import os
import re
from typing import Annotated, NamedTuple

import pytest

from tests.emulator import emulated_cuda
from tests.support.process import ROOT
from xkern.core.errors import DeviceError
from xkern.cuda.jit import compile
from xkern.cuda.jit.parameters import Memory
from xkern.cuda.jit.program import Program
from xkern.cuda.runtime import launch

pytestmark = pytest.mark.more

CAPABILITIES = (75, 80, 90)
CALLS = {
    f"{path.parent.name}-{name}": covering
    for path in sorted((ROOT / "tests").glob("*/covering.py"))
    if path.parent.name != "support"
    for name, covering in importlib.import_module(f"tests.{path.parent.name}.covering").CALLS.items()
}

pytest.importorskip("cupy")


def programs_of(covering, monkeypatch):
    with monkeypatch.context() as patch, emulated_cuda() as driver:
        if covering.wide_indices:
            patch.setattr(launch, "INDEX32_LIMIT", 0)
        driver.dry_run = True
        covering.call()
    assert driver.launched
    return list(dict.fromkeys(driver.launched))


def inspect(program, capability):
    """The program's PTX, and what is wrong with its machine code."""
    with compile.compiled(program, compile.architecture_for(capability), "--ptxas-options=-v") as handle:
        ptx, log = compile.nvrtc().getPTX(handle).decode(), compile.nvrtc().getProgramLog(handle)
    usage = re.findall(r"(\d+) bytes (stack frame|spill stores|spill loads)", log)
    assert usage, log
    faults = [f"{size} bytes {what}" for size, what in usage if size != "0"]
    return ptx, faults + sorted(set(re.findall(r"\S+\.(?:ftz|approx|full)\S*|\b(?:atom|red)\.\S*\.b?f\d\d", ptx)))


def has_wide(instruction, ptx):
    return re.search(rf"\b{instruction}\.global\S*\.(v4\.[bufs]32|v2\.[bufs]64|b128)", ptx)


@pytest.mark.parametrize("name", CALLS)
def test_compiles_to_exact_code_without_spills(name, monkeypatch):
    covering = CALLS[name]
    programs = programs_of(covering, monkeypatch)
    for capability in CAPABILITIES:
        everything = ""
        for program in programs:
            ptx, faults = inspect(program, capability)
            assert not faults, f"{program.name} for sm_{capability}"
            everything += ptx if program.name != "resample_taps" else ""  # it finds weights in float64
        assert covering.doubles or not re.search(r"\b(add|sub|mul|fma|div|sqrt|cvt)\.\S*f64", everything)
        assert not (covering.wide or covering.wide_loads) or has_wide("ld", everything)
        assert not covering.wide or has_wide("st", everything)


def test_the_intended_nvrtc_is_loaded():
    """`make nvrtc` and `make oldest` swap the library, which must not fail unnoticed."""
    major, minor = compile.nvrtc().getVersion()
    assert os.environ.get("NVRTC_VERSION", f"{major}.{minor}.").startswith(f"{major}.{minor}.")


def test_every_template_is_covered(monkeypatch):
    shipped = {file.name for file in (ROOT / "xkern").rglob("*.cu")}
    assert shipped == {f"{program.name}.cu" for each in CALLS.values() for program in programs_of(each, monkeypatch)}


class _Planted(NamedTuple):
    x: Annotated[Memory, "float32*"]
    i: int


def _program(statement):
    return Program("planted", f'extern "C" __global__ void planted(PARAMETERS) {{ {statement} }}', _Planted, {})


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("x[0] = rsqrtf(x[1]);", "approx"),
        ("atomicAdd(x, 1.0f);", "f32"),
        ("float y[64]; for (int j = 0; j < i; ++j) y[int(x[j])] = j; x[0] = y[i];", "stack frame"),
    ],
)
def test_the_inspection_finds_planted_faults(statement, fault):
    assert fault in " ".join(inspect(_program(statement), 80)[1])


def test_nothing_is_fused_unasked():
    ptx, _ = inspect(_program("x[0] = x[1] * x[2] + x[3];"), 80)
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx and "fma" not in ptx


def test_images_are_whole_and_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("XKERN_CACHE_DIR", str(tmp_path))
    program = _program("x[i] = 1;")
    cubin = compile.image(program, 90)
    number = lambda start, size: int.from_bytes(cubin[start : start + size], "little")  # noqa: E731
    tables_end = max(number(32, 8) + number(54, 2) * number(56, 2), number(40, 8) + number(58, 2) * number(60, 2))
    assert cubin[:4] == b"\x7fELF" and len(cubin) >= tables_end
    assert b".entry planted" in compile.image(program, 990)  # a GPU newer than NVRTC gets PTX
    with pytest.raises(DeviceError, match="6.1, is too old: xkern needs 7.0; use device='cpu'"):
        compile.image(program, 61)
    monkeypatch.setattr(compile, "compiled", None)
    assert compile.image(program, 90) == cubin
