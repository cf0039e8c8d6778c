# Each target does its own set-up. Pass options as in: make train ARGS="--config fast"
PYTHON ?= $(if $(filter Windows_NT,$(OS)),py,python3)
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)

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
	$(BIN)/mypy --platform linux
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32

# labml-nn's own dependencies include packages that its experiment never imports.
benchmark: $(VENV)/.installed
	$(BIN)/python -m pip install --no-deps labml-nn==0.5.1 einops
	$(BIN)/python -m benchmarks.presets $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -r requirements.txt
	echo done > $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install -e ".[dev]"
	echo done > $@
