PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: install demo test lint

install: .venv/.base

demo: .venv/.base
	@$(BIN)/rienda demo

test: .venv/.test
	$(BIN)/pytest -n auto

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rienda needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Rienda in .venv. The first time takes a minute."
	@$(INSTALL) -e .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing every extra and the tests' packages in .venv. The first time takes a few minutes."
	@$(INSTALL) -e '.[test]'
	@touch $@ .venv/.base

.venv/.lint: .venv/.test
	$(INSTALL) -e '.[test,lint]'
	@touch $@
