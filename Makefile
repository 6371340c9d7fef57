# Each target but those for a GPU installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
RUN := $(VENV)/bin/python

.PHONY: demo test bounds lint bench sweeps gpu-test gpu-bench

demo: $(VENV)/.demo
	$(RUN) examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test: $(VENV)/.test
	$(RUN) -m pytest -q -n auto --dist loadfile $(ARGS)

# Compiles every CPU kernel anew, with each access checked against the call's arrays.
bounds: $(VENV)/.test
	NUMBA_BOUNDSCHECK=1 $(RUN) -m pytest -q -n auto --dist loadfile tests/test_fuzz.py tests/test_*_properties.py $(ARGS)

lint: $(VENV)/.lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

bench: $(VENV)/.bench
	$(RUN) -m benchmarks $(FAMILY) $(ARGS)

sweeps: $(VENV)/.bench
	$(RUN) -m benchmarks --sweeps $(FAMILY) $(ARGS)

# These install nothing. $(PYTHON) must have xkern's dependencies, CuPy, torch and pytest.
gpu-test:
	$(PYTHON) -m tests.hardware $(ARGS)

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
