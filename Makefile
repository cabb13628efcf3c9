PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint test-lowest test-newest test-windows

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

demo: install
	$(BIN)/drillyard train cartpole --run-id demo --seed 1 --force

test: install
	$(BIN)/python -m pytest --numprocesses auto

# These are not part of .ci/run, since each installs gigabytes.
test-lowest test-newest: test-%:
	$(PYTHON) tools/versions.py $*

test-windows:
	$(PYTHON) tools/wine.py --numprocesses auto

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
