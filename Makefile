PYTHON ?= python3
BIN := .venv/bin
CONFIG ?= configs/mnist.yaml

.PHONY: tune test lint gpu

tune: .venv/.ax
	$(BIN)/python scripts/tune_lr.py --config $(CONFIG)

test: .venv/.dev
	$(BIN)/python -m pytest

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu: .venv/.dev
	$(BIN)/python -m benchmarks.training.gpu

# A stamp for each extra that has been installed.
.venv/.%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
