PYTHON ?= python3
BIN := .venv/bin
CONFIG ?= configs/mnist.yaml
OLDEST ?= .venv/oldest

.PHONY: tune test test-oldest lint gpu

tune: .venv/.ax
	$(BIN)/python scripts/tune_lr.py --config $(CONFIG)

test: .venv/.dev
	$(BIN)/python -m pytest

# The lowest version that pyproject.toml admits of each direct dependency, in an environment of its own.
test-oldest:
	test -x $(OLDEST)/bin/uv || { $(PYTHON) -m venv $(OLDEST) && $(OLDEST)/bin/python -m pip install --quiet uv; }
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --upgrade --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --editable .
	$(OLDEST)/bin/python -m pytest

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
