PYTHON ?= python3
NEWEST_PYTHON ?= 3.14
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

# These three are not part of .ci/run: each installs gigabytes. They need uv.
test-lowest: VERSION := 3.11
test-lowest: RESOLUTION := lowest-direct
test-newest: VERSION := $(NEWEST_PYTHON)
test-newest: RESOLUTION := highest
test-lowest test-newest:
	uv venv --quiet --clear --python $(VERSION) build/$@
	VIRTUAL_ENV=build/$@ uv pip install --quiet --resolution $(RESOLUTION) --editable ".[all,test]"
	build/$@/bin/python -m pytest --numprocesses auto

test-windows:
	$(PYTHON) tools/wine.py --numprocesses auto

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
