PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: install
	$(BIN)/udctool train configs/dwformer_toled.py --demo

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# mmcv-lite, for its plugin's tests, would bring the GUI build of OpenCV with it.
.venv/installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/pip install --no-deps mmcv-lite==2.2.0
	touch $@
