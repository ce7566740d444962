PYTHON ?= python3
BIN := .venv/bin
# cuCIM has wheels for Linux alone. It needs no GPU to read slides on the CPU.
EXTRAS ?= dev$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(COMMA)cuda13)
COMMA := ,

.PHONY: install demo lint test test-slow test-gpu bench docs

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable ".[$(EXTRAS)]"
	touch $@

demo: install
	$(BIN)/featcache demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest

test-slow: install
	$(BIN)/pytest -m slow

test-gpu: install
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA device'"
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m benchmarks.gpu_model

bench: install
	for name in extraction encoders samples training finetuning bootstrap viewer cache_reads scale; do $(BIN)/python -m benchmarks.$$name || exit; done

docs: install
	$(BIN)/python docs/write_commands.py
