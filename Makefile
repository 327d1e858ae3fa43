PYTHON ?= python3
BIN := .venv/bin
INSTALLED_FROM := pyproject.toml constraints.txt riskstream/feature_store/scan.c
EVERYTHING := --constraint constraints.txt --editable '.[dev,documents,federation,lightgbm,mcp,neighbours,sklearn,sql,text,torch]'

# Tests that need services mostly wait, so there are more processes than a small machine has cores.
TEST_PROCESSES ?= 4
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

# uv installs no bytecode. Unless Python may cache it, each process compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test bench install lint docs reference

demo: .venv/.product
	$(BIN)/riskstream demo

quick: .venv/.dev
	$(PYTEST) --numprocesses logical --maxprocesses 4 -m 'not (services or browser or torch or slow)' $(ARGS)

test: .venv/.dev
	$(PYTEST) --numprocesses $(TEST_PROCESSES) $(ARGS)

bench: .venv/.product
	$(BIN)/python -m benchmarks.speed $(ARGS)

install: .venv/.dev

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m mkdocs build --strict

reference: .venv/.dev
	$(BIN)/python -m docs.generate

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("riskstream needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing riskstream into .venv"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: $(INSTALLED_FROM) | $(BIN)/pip
	@echo "Installing riskstream, torch (several GB) and the development tools into .venv"
	@# uv unpacks torch many times faster, but does not read pip's settings.
	@$(BIN)/pip install --quiet --constraint constraints.txt uv
	@$(BIN)/uv pip install --quiet --python $(BIN)/python $(EVERYTHING) || $(BIN)/pip install --quiet $(EVERYTHING)
	@touch $@ .venv/.product
