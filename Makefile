PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint docs campaign soak bench lock clean

install: $(VENV)/.has-core

demo: $(VENV)/.has-core
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

campaign soak: $(VENV)/.has-test
	$(BIN)/python -m tests.faults.$@ $(ARGS)

# Rewrites the tables of keys from the models.
docs: $(VENV)/.has-test
	$(BIN)/python -m tests.support.reference

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Needs uv. Keeps the present pins unless ARGS=--upgrade.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock $(ARGS)

clean:
	rm -rf $(VENV) .venv-* demo dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "filecue needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
