PYTHON ?= python3
PORT := 9092
BIN := .venv/bin

.PHONY: demo test test-slow test-pythons test-install test-long test-mutants training-software lint kafka benchmark clean

demo: .venv/.run  ## Three real nodes on a temporary SQLite log; one is killed
	$(BIN)/peerfold demo

test: .venv/.dev  ## Some need Java 17+ and Maven, or Chromium, and skip without
	$(BIN)/pytest -n 3 --dist loadgroup -m "not slow" --ignore tests/replica/test_determinism.py --ignore tests/install

test-slow: .venv/.dev  ## Brokers that fail, scenarios with long waits, and the deeper state machines
	$(BIN)/pytest -n 3 --dist loadgroup -m slow

test-pythons: .venv/.dev  ## Determinism across processes, and every supported Python version
	pythons="$$(tests/support/pythons.sh)" && \
		PEERFOLD_TEST_PYTHONS="$$pythons" $(BIN)/pytest -n 2 tests/replica/test_determinism.py

test-install: .venv/.dev  ## A wheel and a git URL, each in a clean environment
	tests/install/run.sh

test-long: .venv/.dev  ## The property tests, with fresh seeds and 3,000 examples each, or PEERFOLD_TEST_EXAMPLES
	$(BIN)/pytest -n auto -m hypothesis --hypothesis-profile long --timeout 0

test-mutants: .venv/.dev  ## How many changes of the rules' numbers the frozen logs catch
	$(BIN)/python tests/released/mutants.py

training-software: .cache/training/bin/dask  ## PyTorch and Dask, without which their slow tests skip; needs micromamba

lint: .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/lint-imports

kafka: .venv/.run  ## A real broker on 127.0.0.1, until Ctrl-C
	$(BIN)/python tests/support/broker.py $(PORT)

benchmark: .venv/.dev
	$(BIN)/python benchmarks/run.py

clean:
	rm -rf .venv .cache build *.egg-info

# From conda-forge, whose PyTorch for CPUs is a small part of the size of PyPI's.
.cache/training/bin/dask:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.cache/training" --override-channels --channel conda-forge \
		python=3.12 'pytorch=*=cpu_generic*' distributed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: EXTRAS :=
.venv/.dev: EXTRAS := [dev]
.venv/.lint: EXTRAS := [dev,lint]
.venv/.run .venv/.dev .venv/.lint: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(EXTRAS)'
	touch $@
