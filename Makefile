# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile
# Most of the tests' time is compiling, so only these get fully optimised machine code.
KERNELS := tests/core tests/directed tests/kmeans tests/mixture tests/test_precision.py

.PHONY: demo test test-jax lint docs notebooks wheel lowest bench

demo: $(VENV)/.has-package
	$(BIN)/jaxclust cluster jaxclust/datasets/faithful.csv

test: $(VENV)/.has-test
	$(PYTEST) $(KERNELS)
	$(PYTEST) --quick-compile $(KERNELS:%=--ignore=%)

# The tests that depend most on JAX's version: kernels, stored programs and transformations.
test-jax: $(VENV)/.has-test
	$(PYTEST) tests/core tests/kmeans tests/mixture/test_em.py tests/directed/test_counting.py
	$(PYTEST) --quick-compile tests/transforms tests/stored tests/test_docs.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# ARGS=--inplace stores the outputs.
notebooks: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute $(ARGS) notebooks/*.ipynb

wheel:
	PYTHON=$(PYTHON) .ci/check-installs

lowest:
	PYTHON=$(PYTHON) .ci/check-lowest

# DATA is the folder of public tables and series. Without it, only the generated cases run.
bench: $(VENV)/.has-bench
	$(BIN)/python -m pytest bench $(if $(DATA),--data=$(DATA)) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.$(if $(filter package,$*),,[$*])'
	touch $@
