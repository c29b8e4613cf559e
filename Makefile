# Each target makes the environment that it needs. PYTHON is 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PEERS := .venv-peers
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal

# These run the `refquant` command and other tools of the environment by name.
demo test test-long test-wide test-torch bench: export PATH := $(BIN):$(PATH)

.PHONY: demo test test-long test-wide test-torch bytecode lint check-install exhaustive sv-matrix bench peers cuda-matrix gpu-check

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# One stamp for each extra of pyproject.toml.
$(VENV)/.extra-%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	touch $@

demo: $(VENV)/.base
	sh examples/demo.sh build/demo

# Each test is in exactly one of these four.
test: $(VENV)/.extra-test bytecode
	$(PYTEST) -m 'not long' $(ARGS)

test-long: $(VENV)/.extra-test bytecode
	$(PYTEST) -m 'long and not wide' $(ARGS)

test-wide: $(VENV)/.extra-test bytecode
	$(PYTEST) -m wide $(ARGS)

test-torch: $(VENV)/.extra-test-torch bytecode
	$(PYTEST) tests/torch $(ARGS)

# The tests start many Pythons. Under PYTHONDONTWRITEBYTECODE, each would compile the package again.
bytecode: $(VENV)/.base
	$(BIN)/python -m compileall -q --invalidation-mode checked-hash refquant backends

lint: $(VENV)/.extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-install:
	PYTHON=$(PYTHON) sh tools/check_install.sh

exhaustive: $(VENV)/.base
	$(BIN)/python tools/exhaustive.py

sv-matrix: $(VENV)/.extra-test
	$(BIN)/python tools/sv_matrix.py

bench: $(VENV)/.extra-dev
	$(BIN)/asv machine --yes > /dev/null
	$(BIN)/asv run --python=same --set-commit-hash $$(git rev-parse HEAD) --show-stderr $(ARGS)

$(PEERS)/.ready: tools/peers-requirements.txt pyproject.toml
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet -r tools/peers-requirements.txt -e .
	touch $@

peers: $(PEERS)/.ready
	$(PEERS)/bin/python tools/field_report.py
	$(PEERS)/bin/python benchmarks/peers/speed.py
	$(PEERS)/bin/python benchmarks/peers/quantizers.py
	$(PEERS)/bin/python benchmarks/peers/compiled.py
	$(PEERS)/bin/python benchmarks/peers/calibration.py
	$(PEERS)/bin/python benchmarks/peers/golden.py
	$(PEERS)/bin/python benchmarks/peers/serving.py
	$(PEERS)/bin/python benchmarks/peers/architectures.py
	PATH="$(abspath $(PEERS))/bin:$$PATH" $(PEERS)/bin/python benchmarks/peers/matmul.py
	$(PEERS)/bin/python benchmarks/peers/kernel_forms.py
	OMP_NUM_THREADS=1 REFQUANT_THREADS=1 $(PEERS)/bin/python -m benchmarks.torch_layer
	$(PEERS)/bin/python benchmarks/peers/torch_model.py

cuda-matrix: $(VENV)/.extra-test-cuda
	$(BIN)/python tools/cuda_matrix.py

# A GPU machine may have no network, so this uses PYTHON as it is, which must have CuPy.
gpu-check:
	$(PYTHON) -c 'import refquant_backends' 2> /dev/null || \
		$(PYTHON) -m pip install --no-index --no-deps --no-build-isolation -e .
	$(PYTHON) tools/gpu_check.py $(ARGS)
