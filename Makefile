PYTHON ?= python3
PORT := 9092
BIN := .venv/bin

.PHONY: demo test test-slow test-pythons test-install test-long lint kafka benchmark clean

demo: .venv/.run  ## Three real nodes on a temporary SQLite log; one is killed
	$(BIN)/peerfold demo

test: .venv/.dev  ## Some need Java 17+ and Maven, or Chromium, and skip without
	$(BIN)/pytest -n 3 --dist loadgroup -m "not slow" --ignore tests/replica/test_determinism.py --ignore tests/install

test-slow: .venv/.dev  ## Brokers that fail, scenarios with long waits, and the deeper state machines
	$(BIN)/pytest -n 3 --dist loadgroup -m slow

test-pythons: .venv/.dev  ## Determinism across processes, and every supported Python version
	pythons="$$(tests/support/pythons.sh)" && \
		PEERFOLD_TEST_PYTHONS="$$pythons" $(BIN)/pytest tests/replica/test_determinism.py

test-install: .venv/.dev  ## A wheel and a git URL, each in a clean environment
	tests/install/run.sh

test-long: .venv/.dev  ## The property tests, with many more examples and fresh seeds
	$(BIN)/pytest -n auto -m hypothesis --hypothesis-profile long --timeout 0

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

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: EXTRAS :=
.venv/.dev: EXTRAS := [dev]
.venv/.lint: EXTRAS := [dev,lint]
.venv/.run .venv/.dev .venv/.lint: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(EXTRAS)'
	touch $@
