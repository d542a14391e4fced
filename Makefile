PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick lint install

demo: install
	$(BIN)/faceline demo

test: install lint
	$(BIN)/pytest

test-quick: .venv/.dev
	$(BIN)/pytest -m unit

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/.installed
	@$(BIN)/python -m compileall -q common workers

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
