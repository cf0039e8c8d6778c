# Each target does its own set-up. Pass options as in: make train ARGS="--config fast"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: train dashboard test lint benchmark

train: $(VENV)/.installed
	$(BIN)/python experiment.py $(ARGS)

dashboard: $(VENV)/.installed
	$(BIN)/python experiment.py --dashboard $(ARGS)

test: lint
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# labml-nn's own dependencies include packages that its experiment never imports.
benchmark: $(VENV)/.installed
	$(BIN)/python -m pip install --no-deps labml-nn==0.5.1 einops
	$(BIN)/python -m benchmarks.presets $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
