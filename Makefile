PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# The releases behind the figures in docs/. Any that pyproject.toml allows will do: make TORCH=
TORCH ?= torch==2.14.1 torchvision==0.29.1

# make tables SCALE=paper SAMPLES=50 ONLY=table_06 ARGS="data_dir=..."
CHOICE = $(ONLY) $(if $(SCALE),scale=$(SCALE)) $(ARGS)

.PHONY: install demo test test-slow tables report publish bench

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
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

test-slow: $(READY)
	$(BIN)/pytest -q -m slow

tables: $(READY)
	$(BIN)/python run.py tables $(CHOICE) $(if $(SAMPLES),samples=$(SAMPLES))

report: $(READY)
	$(BIN)/python run.py report $(CHOICE)

publish: $(READY)
	$(BIN)/python run.py report --publish $(CHOICE)
	$(BIN)/python -m tests.test_published

bench: $(READY)
	$(BIN)/python -m scripts.bench $(ARGS)
