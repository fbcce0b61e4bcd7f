# Each target builds the virtual environment that it needs, and touches nothing outside it.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

.PHONY: demo test test-slow lint

demo: $(VENV)/.installed
	$(BIN)/bothways check models/gaussian_mean.toml --seed 1
	$(BIN)/bothways check models/fred.toml --seed 1

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow" --dist loadfile

test-slow: $(VENV)/.installed-test
	$(PYTEST) -m slow --dist worksteal

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

# The manual's pictures.
docs/%.png: $(VENV)/.installed examples/%.py
	cd docs && $(abspath $(BIN))/python ../examples/$*.py
