PYTHON ?= python3
BIN := .venv/bin
CONFIG ?= configs/mnist.yaml
OLDEST ?= .venv/oldest
NEWEST ?= .venv/newest

.PHONY: tune test test-oldest test-newest test-spawn lint gpu

tune: .venv/.ax
	$(BIN)/python scripts/tune_lr.py --config $(CONFIG)

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The lowest version that pyproject.toml admits of each direct dependency, in an environment of its own.
test-oldest:
	test -x $(OLDEST)/bin/uv || { $(PYTHON) -m venv $(OLDEST) && $(OLDEST)/bin/python -m pip install --quiet uv; }
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --upgrade --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --editable .
	$(OLDEST)/bin/python -m pytest

# As on macOS and Windows, where a new process is not forked.
SPAWNING := -c "import multiprocessing, pytest; multiprocessing.set_start_method('spawn'); raise SystemExit(pytest.main())"

test-spawn: .venv/.dev
	$(BIN)/python $(SPAWNING)

# The newest release of each dependency, under spawn: make test-newest PYTHON=python3.15
# Ray is left out, as its wheels come late for a new Python.
test-newest:
	test -x $(NEWEST)/bin/uv || { $(PYTHON) -m venv $(NEWEST) && $(NEWEST)/bin/python -m pip install --quiet uv; }
	echo "ray; python_version < '0'" > $(NEWEST)/overrides.txt
	$(NEWEST)/bin/uv pip install --quiet --python $(NEWEST) --upgrade --compile-bytecode \
		--overrides $(NEWEST)/overrides.txt --editable '.[dev]'
	$(NEWEST)/bin/python $(SPAWNING) --ignore tests/execution/test_cluster.py -k "not for_ray"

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
