PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find src -name '*.py')

.PHONY: demo test check benchmark accuracy

demo: .venv/demo-ready .venv/compiled
	$(BIN)/firstpath demo

test: .venv/ready .venv/compiled
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

check: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/ready .venv/compiled
	$(BIN)/python -m benchmarks

accuracy: .venv/ready .venv/compiled
	$(BIN)/python -m benchmarks.accuracy

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The demo needs none of the development tools, only their versions.
.venv/demo-ready: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements-dev.txt -e .
	touch $@

.venv/ready: .venv/demo-ready
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@

# Numba notices an edit only in the file of the function that was called, not in those that it inlined.
.venv/compiled: $(SOURCES) | $(BIN)/python
	find src -name '*.nb[ic]' -delete
	touch $@
