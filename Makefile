# Each target but those for a GPU installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
RUN := $(VENV)/bin/python

.PHONY: demo test bounds lint bench sweeps nvrtc oldest aarch64 qemu gpu-report gpu-test gpu-bench

demo: $(VENV)/.demo
	$(RUN) examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/.test
	$(RUN) -m pytest -q -n auto --dist loadfile $(ARGS)

# Compiles every CPU kernel anew, with each access checked against the call's arrays.
bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(RUN) -m pytest -q -n auto --dist loadfile tests/api/test_fuzz.py tests/*/test_properties.py $(ARGS)

lint: $(VENV)/.lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/.bench
	$(RUN) -m benchmarks $(FAMILY) $(ARGS)

sweeps: $(VENV)/.bench
	$(RUN) -m benchmarks --sweeps $(FAMILY) $(ARGS)

# NVRTC 13.0 is the one that torch's CUDA 13 builds bring. `test` has the newest, and `oldest` the oldest.
NVRTC := 13.0.88
NVRTC_LIB := $(abspath $(VENV))/nvrtc-$(NVRTC)/nvidia/cu13/lib
nvrtc: $(VENV)/.test
	test -d $(NVRTC_LIB) || $(RUN) -m pip install -q --no-deps --target $(VENV)/nvrtc-$(NVRTC) nvidia-cuda-nvrtc==$(NVRTC)
	LD_PRELOAD="$$(echo $(NVRTC_LIB)/libnvrtc-builtins.so.*) $(NVRTC_LIB)/libnvrtc.so.13" NVRTC_VERSION=$(NVRTC) \
		$(RUN) -m pytest -q -n auto tests/runtime/test_cuda_compile.py

# The oldest numba, NumPy and NVRTC that pyproject.toml allows. CI gives it a newer Python than the other targets have.
oldest:
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install -q -e ".[cuda12]" pytest pytest-xdist \
		numba==0.62.0 numpy==2.1.0 nvidia-cuda-nvrtc-cu12==12.1.105
	NVRTC_VERSION=12.1.105 $(VENV)/oldest/bin/python -m pytest -q -n auto \
		tests/runtime/test_cuda_compile.py tests/runtime/test_compiler.py tests/api/test_arrays.py

# Compiles a sample of every family's kernels for 64-bit Arm, on an x86 machine.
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
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numba "ml_dtypes!=0.7.0" platformdirs

# These install nothing. $(PYTHON) must have xkern's dependencies, CuPy, torch and pytest.
gpu-report:
	XKERN_CACHE_DIR="$${XKERN_CACHE_DIR-$(CURDIR)/build/kernels}" $(PYTHON) -m benchmarks.gpu_report $(if $(MINUTES),--minutes $(MINUTES)) $(ARGS)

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

$(VENV)/.%: pyproject.toml | $(RUN)
	$(RUN) -m pip install -q $(if $(filter test bench,$*),$(TORCH)) -e ".[$(extras-$*)]"
	touch $@
