PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# The releases behind the figures in docs/. Any that pyproject.toml allows will do: make TORCH=
TORCH ?= torch==2.14.1 torchvision==0.29.1

.PHONY: install demo test test-slow bench bench-peers

install: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python run.py dataset=demo method=dcapm

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

test-slow: $(READY)
	$(BIN)/pytest -q -m slow

bench: $(READY)
	$(BIN)/python -m scripts.bench $(ARGS)

bench-peers: $(READY)
	$(BIN)/python -m scripts.bench_peers
