# Each target sets up what it needs in .venv, from nothing but Python 3.15 and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test faults lint services install

demo: $(INSTALLED)
	$(BIN)/freshrec demo

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

faults: $(INSTALLED)
	FRESHREC_TEST_FAULTS=long $(BIN)/pytest tests/faults --capture=no --verbose $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

services: $(INSTALLED)
	$(BIN)/python -m tests.services

install: $(INSTALLED)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("freshrec needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

# uv installs torch several times faster, but reads none of pip's settings, so pip is the fallback.
$(INSTALLED): setup.cfg | $(BIN)/python
	{ test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv; } \
		&& $(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --editable '.[dev]' \
		|| $(BIN)/python -m pip install --editable '.[dev]'
	$(BIN)/python -c 'import freshrec.pipeline.serving.view' # This compiles the ranking.
	@touch $@
