# Each target builds the virtual environment that it needs, and touches nothing outside it.
PYTHON ?= python3
VENV ?= .venv
PYMC ?= 5
# Files and folders under tests/ that test-slow leaves out.
SKIP ?=
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4

.PHONY: demo test test-slow test-lowest lint

demo: $(VENV)/.installed
	$(BIN)/bothways check models/gaussian_mean.toml --seed 1
	$(BIN)/bothways check models/fred.toml --seed 1

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow" --dist loadfile

test-slow: $(VENV)/.installed-test
	$(PYTEST) -m slow --dist worksteal $(addprefix --ignore tests/,test_entry_points.py $(SKIP))

# Every entry point, on the lowest versions that pyproject.toml allows beside PyMC $(PYMC).
test-lowest: .venv-lowest-$(PYMC)/.lowest
	OMP_NUM_THREADS=1 $(<D)/bin/pytest -q -p no:cacheprovider tests/test_entry_points.py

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

.venv-lowest-%/.lowest: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv pytest
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --resolution lowest-direct --only-binary :all: \
		--editable . "pymc>=$*"
	touch $@

# The manual's pictures.
docs/%.png: $(VENV)/.installed examples/%.py
	cd docs && $(abspath $(BIN))/python ../examples/$*.py
