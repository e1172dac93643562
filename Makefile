PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(shell find src -name '*.py')

AXE := .venv/node_modules/axe-core/axe.min.js
OLDEST := .venv/oldest
APT_INSTALL := sh -c '[ "$$(id -u)" = 0 ] || sudo=sudo; $$sudo apt-get update -qq && \
	$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$$@" >/dev/null' apt-get

.PHONY: demo test oldest check benchmark accuracy programs

demo: .venv/demo-ready .venv/compiled
	$(BIN)/firstpath demo

test: programs .venv/ready .venv/compiled $(AXE)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

# A quick subset against the built wheel, with the oldest versions that pyproject.toml allows and no PyTorch.
# The tools that those tests use take whichever versions fit. The oldest versions have wheels for Python 3.11 and 3.12.
oldest: programs | $(BIN)/python
	$(PYTHON) -m venv --clear $(OLDEST)
	$(BIN)/python .ci/oldest.py > $(OLDEST)/constraints.txt
	grep -E '^(pytest|hypothesis)==' requirements-dev.txt >> $(OLDEST)/constraints.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --only-binary :all: -c $(OLDEST)/constraints.txt \
		".[live,cluster,mavlink,mcap]" pytest hypothesis evo httpx mcap-ros2-support openpyxl pandas pynmea2
	PYTHONPATH= $(OLDEST)/bin/python -m pytest --quiet --disable-warnings @.ci/oldest-tests.txt

check: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/ready .venv/compiled
	$(BIN)/python -m benchmarks

accuracy: .venv/ready .venv/compiled
	$(BIN)/python -m benchmarks.accuracy

# What the tests of `serve` talk to. On Debian and Ubuntu, any that are missing are installed.
programs:
	@PATH="$$PATH:/usr/sbin"; for program in chromium mosquitto openssl npm; do \
		command -v $$program >/dev/null || missing="$$missing $$program"; done; \
	[ -z "$$missing" ] || $(APT_INSTALL) $$missing fonts-dejavu-core

$(AXE): | programs $(BIN)/python
	npm install --silent --no-save --no-audit --no-fund --ignore-scripts --prefix .venv axe-core@4.14.1

# Debian and Ubuntu ship Python's venv module apart from Python.
$(BIN)/python:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || $(APT_INSTALL) python3-venv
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
