PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= all
GROUP ?= dev
DEVICE ?= cpu
CONSTRAINTS ?= requirements.lock
BIN := $(VENV)/bin

.PHONY: bench demo test test-gpu test-oldest lint install lock

demo: install
	$(BIN)/shortlist demo

test: lint
	.ci/install-tools $(VENV)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# onnxruntime and onnxruntime-gpu exclude each other, so all that runs on CUDA has its own environment.
ifeq ($(DEVICE),cuda)
bench: BENCH_ENV := VENV=.venv-gpu EXTRAS=train,gpu
bench: BIN := .venv-gpu/bin
endif
export DATA
bench:
	$(MAKE) install $(BENCH_ENV)
ifeq ($(DEVICE),cpu)
	$(BIN)/python -m benchmarks --data "$$DATA" $(ONLY)
else
	$(BIN)/python -m benchmarks.suites.inference.gpu --device "$(DEVICE)"
endif

test-gpu:
	$(MAKE) install VENV=.venv-gpu EXTRAS=train,gpu
	.venv-gpu/bin/pytest -m gpu --require-gpu

# Between them, these tests use every dependency.
OLDEST_TESTS := tests/core/data tests/trainer/towers tests/export \
	tests/shortlist/test_cli.py tests/shortlist/test_estimator.py tests/shortlist/test_evaluate.py \
	tests/client/test_answers.py tests/serving/supervisor/test_security.py
test-oldest: .venv-oldest/constraints.txt
	$(MAKE) install VENV=.venv-oldest CONSTRAINTS=$< GROUP=test
	.venv-oldest/bin/pytest --numprocesses 2 --dist loadgroup $(OLDEST_TESTS)

.venv-oldest/constraints.txt: pyproject.toml .ci/oldest.py
	mkdir -p $(@D)
	$(PYTHON) .ci/oldest.py > $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

# The lock is a constraints file, so each platform installs only the packages that it needs.
$(VENV)/.installed: pyproject.toml $(CONSTRAINTS)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Shortlist needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --constraint $(CONSTRAINTS) --editable ".[$(EXTRAS)]" --group $(GROUP)
	touch $@

# Locks the versions that are installed now, and onnxruntime-gpu at onnxruntime's. Upgrade packages in the environment first.
lock:
	$(BIN)/python -m pip freeze --exclude-editable \
		| sed 's/+.*//; s/^onnxruntime\(==.*\)/&\nonnxruntime-gpu\1/' > requirements.lock
