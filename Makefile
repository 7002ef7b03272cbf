PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/installed
	$(BIN)/python -m simhuman run suites/clarify.py

test: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict simhuman
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@
