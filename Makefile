PYTHON ?= python3
BIN := .venv/bin
INSTALLED_FROM := pyproject.toml constraints.txt riskstream/feature_store/scan.c

.PHONY: demo test bench install lint schemas

demo: .venv/.product
	$(BIN)/riskstream demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

bench: .venv/.product
	$(BIN)/python -m benchmarks.speed $(ARGS)

install: .venv/.dev

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/.product
	$(BIN)/python docs/write_schemas.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("riskstream needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing riskstream into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing riskstream and its development tools into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.product
