PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-kernels test-lowest lint gpu-wheels gpu-check bench

install: .venv/installed

# The dependencies of everyday use. `.venv/installed-EXTRA` adds those of an extra.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install -c constraints.txt -e '.[$*]'
	touch $@

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-test
	$(BIN)/python -m pytest --ignore tests/kernels

# The real Triton kernel, without a GPU: run in the interpreter, then compiled for sm_80 and sm_90.
test-kernels: .venv/installed-test
	TRITON_INTERPRET=1 $(BIN)/python -m pytest tests/search/test_backends.py
	$(BIN)/python -m pytest tests/kernels

# The tests on the oldest releases of our dependencies that pyproject.toml allows.
test-lowest: .venv/installed
	$(BIN)/python -m pip install -q uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct $(UV_OPTIONS) -e '.[test]'
	.venv-lowest/bin/python -m pytest --ignore tests/kernels

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Run where there is a network. It fetches what a GPU machine with torch and transformers usually lacks.
gpu-wheels:
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: --python-version 3.12 -d .wheels \
		$(foreach n,17 24 27 28 34,--platform manylinux_2_$(n)_x86_64) --platform manylinux2014_x86_64 \
		-c constraints.txt -r benchmarks/gpu-wheels.txt

# Uses the Python at hand and no network.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed --data $(DATA) --stores $(STORES)
