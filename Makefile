# Each target but those for a GPU installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
RUN := $(VENV)/bin/python
# For installing into another platform's Python, which cannot install xkern itself.
DEPENDENCIES = $(shell $(RUN) -c 'import shlex, tomllib; \
	print(shlex.join(tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]))')

.PHONY: demo test test-more bounds lint docs bench drawn sweeps nvrtc oldest oldest-torch newest aarch64 qemu wine gpu-report gpu-test gpu-bench

demo: $(VENV)/.demo
	$(RUN) examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/.test
	$(RUN) -m pytest -q -n auto --dist loadfile -m "not more" $(ARGS)

# The slowest tests, such as the fuzzer, NVRTC's compilation of every CUDA kernel, JAX, and those that start processes.
test-more: $(VENV)/.test
	$(RUN) -m pytest -q -n auto -m more $(ARGS)

# Compiles every CPU kernel anew, with each access checked against the call's arrays.
bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(RUN) -m pytest -q -n auto --dist loadfile tests/api/test_fuzz.py tests/*/test_properties.py $(ARGS)

lint: $(VENV)/.lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

# The manual as a site. Any broken link or reference fails it.
docs: $(VENV)/.docs
	$(RUN) -m sphinx -q -E -W --keep-going -c docs . build/docs
	@echo Open build/docs/index.html

bench: $(VENV)/.bench
	$(RUN) -m benchmarks $(FAMILY) $(ARGS)

drawn: $(VENV)/.bench
	$(RUN) -m benchmarks.drawn $(ARGS)

sweeps: $(VENV)/.bench
	$(RUN) -m benchmarks --sweeps $(FAMILY) $(ARGS)

# NVRTC 13.0 is the one that torch's CUDA 13 builds bring. `test` has the newest, and `oldest` the oldest.
NVRTC := 13.0.88
NVRTC_LIB := $(abspath $(VENV))/nvrtc-$(NVRTC)/nvidia/cu13/lib
nvrtc: $(VENV)/.test
	test -d $(NVRTC_LIB) || $(RUN) -m pip install -q --no-deps --target $(VENV)/nvrtc-$(NVRTC) nvidia-cuda-nvrtc==$(NVRTC)
	LD_PRELOAD="$$(echo $(NVRTC_LIB)/libnvrtc-builtins.so.*) $(NVRTC_LIB)/libnvrtc.so.13" NVRTC_VERSION=$(NVRTC) \
		$(RUN) -m pytest -q -n auto tests/runtime/test_cuda_compile.py

# The oldest numba, NumPy and NVRTC that pyproject.toml allows, and Pillow 12, which lends its memory otherwise than 13.
# CI gives it a newer Python than the other targets have.
oldest:
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install -q -e ".[cuda12]" pytest pytest-xdist "pillow==12.*" \
		numba==0.62.0 numpy==2.1.0 nvidia-cuda-nvrtc-cu12==12.1.105
	NVRTC_VERSION=12.1.105 $(VENV)/oldest/bin/python -m pytest -q --thin -n auto \
		tests/runtime/test_cuda_compile.py tests/runtime/test_compiler.py tests/api/test_arrays.py tests/pillow

# The adapter on the oldest torch that pyproject.toml allows. That build brings CUDA's libraries, of several GB.
oldest-torch:
	$(PYTHON) -m venv $(VENV)/oldest-torch
	$(VENV)/oldest-torch/bin/pip install -q -e . torch==2.11.0 pytest pytest-xdist scipy onnx onnxruntime onnxscript
	$(VENV)/oldest-torch/bin/python -m pytest -q --thin -n auto --dist loadfile tests/adapters/test_torch*.py tests/fuse/test_torch.py

# The compiler reads bytecode and Python's objects, which differ in each release and without the GIL. It needs micromamba.
newest: $(VENV)/newest-cp315/.ready $(VENV)/newest-cp314t/.ready | $(VENV)/.test
	$(RUN) -m tests.support.digests > $(VENV)/digests.txt
	set -e; for folder in $(^D); do \
		$$folder/bin/python -m pytest -q --thin -n auto $(COMPILER_TESTS); \
		$$folder/bin/python -m tests.support.digests | diff $(VENV)/digests.txt -; \
	done

COMPILER_TESTS := tests/runtime/test_compiler.py tests/runtime/test_jit.py tests/runtime/test_drivers.py \
	tests/runtime/test_replay.py tests/api/test_arrays.py

$(VENV)/newest-%/.ready: pyproject.toml
	micromamba create -q -y -p $(abspath $(@D)) -c conda-forge "python=*=*_$*" pip
	$(@D)/bin/python -m pip install -q -e . pytest pytest-xdist
	touch $@

# Compiles and links a sample of every family's kernels for 64-bit Arm, Apple's too, on an x86 machine.
aarch64: $(VENV)/.test
	$(RUN) -m tests.support.aarch64

# Runs that sample on an emulated Arm processor, and compares the bits. It needs qemu-user and micromamba.
ARM := $(abspath $(VENV))/aarch64
qemu: $(VENV)/.test $(ARM)/packages
	$(RUN) -m tests.support.digests > $(ARM)/here.txt
	PYTHONPATH=$(ARM)/packages qemu-aarch64 -cpu neoverse-n1 -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		$(ARM)/bin/python -m tests.support.digests | tee $(ARM)/arm.txt
	diff $(ARM)/here.txt $(ARM)/arm.txt

$(ARM)/packages: | $(RUN)
	micromamba create -q -y -p $(ARM) --platform linux-aarch64 -c conda-forge python=3.12 sysroot_linux-aarch64=2.28
	$(RUN) -m pip install -q --target $@ --python-version 3.12 --only-binary :all: --no-compile \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba $(DEPENDENCIES)

# Compares the bits of Windows Python with this machine's, and runs the runtime's tests there. It needs Wine and micromamba.
WINDOWS := $(abspath $(VENV))/windows
wine: export WINEPREFIX := $(WINDOWS)/prefix
wine: export WINEPATH := Z:$(WINDOWS)/python;Z:$(WINDOWS)/python/Library/bin
wine: export WINEDEBUG := -all
# No prompts or debugger, and Microsoft's own C library, since Wine's has gaps.
wine: export WINEDLLOVERRIDES := mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b
# Windows Python needs pipes for its standard streams.
ON_WINDOWS = true | XKERN_CACHE_DIR=Z:$(WINDOWS)/kernels PYTHONPYCACHEPREFIX=Z:$(WINDOWS)/pyc wine $(WINDOWS)/python/python.exe
wine: SHELL := bash
wine: .SHELLFLAGS := -o pipefail -c
wine: $(VENV)/.test $(WINDOWS)/.ready
	$(ON_WINDOWS) -m xkern check 2>&1 | tail -n 1
	$(RUN) -m tests.support.digests --demo > $(WINDOWS)/here.txt
	$(ON_WINDOWS) -m tests.support.digests --demo 2>&1 | diff --strip-trailing-cr $(WINDOWS)/here.txt -
	$(ON_WINDOWS) -m pytest -q --thin -p no:cacheprovider $(RUNTIME_TESTS) $(ARGS) 2>&1 | cat

RUNTIME_TESTS := tests/runtime tests/api/test_callers_state.py

$(WINDOWS)/.ready: pyproject.toml | $(RUN)
	CONDA_OVERRIDE_WIN=10 micromamba create -q -y -p $(WINDOWS)/python --platform win-64 -c conda-forge \
		python=3.12 vc14_runtime vcomp14
	rm -f $(WINDOWS)/python/DLLs/_wmi.pyd  # Wine lacks what it calls
	$(RUN) -m pip install -q --upgrade --target $(WINDOWS)/python/Lib/site-packages --python-version 3.12 --only-binary :all: \
		--no-compile --platform win_amd64 $(DEPENDENCIES) pytest colorama pillow scipy mpmath
	touch $@

# These install nothing. $(PYTHON) must have xkern's dependencies, CuPy, torch and pytest.
gpu-report gpu-test gpu-bench: export XKERN_CACHE_DIR ?= $(CURDIR)/build/kernels
gpu-report:
	$(PYTHON) -m benchmarks.gpu_report $(if $(MINUTES),--minutes $(MINUTES)) $(ARGS)

gpu-test:
	$(PYTHON) -m pytest --gpu $(ARGS)

gpu-bench:
	$(PYTHON) -m benchmarks --device cuda --rounds 3 $(FAMILY) $(ARGS)

$(RUN):
	$(PYTHON) -m venv $(VENV)

# The tests compile the CUDA kernels with NVRTC, which needs no GPU.
extras-demo := demo
extras-test := test,cuda13
extras-lint := lint
extras-bench := bench
extras-docs := docs

$(VENV)/.%: pyproject.toml | $(RUN)
	$(RUN) -m pip install -q $(if $(filter test bench docs,$*),$(TORCH)) -e ".[$(extras-$*)]"
	touch $@
