# The system's Python comes first, because python3-dev and python3-venv are installed for it.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI)
# An editable install follows changes to Python files by itself, but not to these.
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard bpf/* native/* man/*)

.PHONY: setup demo test lint bench packages dev clean
.NOTPARALLEL:

setup: packages .venv/.installed

demo: setup .venv/.example
	@scripts/demo

test: dev
	@scripts/install-packages test
	@scripts/install-conda-packages
	$(SUDO) $(BIN)/python -B -m pytest -p no:cacheprovider $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: dev
	@scripts/install-packages test
	$(SUDO) $(BIN)/python -B bench/overhead.py

packages:
	@scripts/install-packages run

dev: setup .venv/.dev

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install -q -e .
	@touch $@

.venv/.example: | $(BIN)/pip
	$(BIN)/pip install -q numpy pyopencl
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

clean:
	rm -rf .venv build dist demo.svg
