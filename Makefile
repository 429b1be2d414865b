PYTHON ?= python3
BIN := .venv/bin
CODEGRAPH := .tools/node_modules/.bin/codegraph

.PHONY: demo test lint bench screenshots

demo: .venv/installed
	$(BIN)/agentbench-tui demo

test: .venv/installed-dev $(CODEGRAPH)
	$(BIN)/pytest -q -n 4 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

screenshots: .venv/installed
	$(BIN)/python docs/screenshots.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	@touch .venv/installed $@

# A real MCP server for the end-to-end tests, which skip where Node is missing.
$(CODEGRAPH):
	@if command -v npm >/dev/null; then npm install --silent --no-save --prefix .tools @colbymchenry/codegraph@1.6.1; fi
