# ONNX Runtime has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint floors bench demo-model guide

demo: $(VENV)/installed
	$(BIN)/nasoseg segment sample_data -o out/demo --model demo

test: $(VENV)/installed-dev lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

floors:
	.ci/floors

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.every_command

demo-model: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m sample_data.train_demo out/demo-model
	rm -rf models/demo && mv out/demo-model/model models/demo && rm -rf out/demo-model

guide: $(VENV)/installed
	$(BIN)/python -m sample_data.train_guide models/guide/guide.safetensors

# On Linux, PyPI's torch brings gigabytes of CUDA. With no NVIDIA driver, take the CPU build.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(VENV)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) --no-deps --retries 0 --timeout 15 torch --index-url https://download.pytorch.org/whl/cpu 2>/dev/null || \
		echo "PyTorch's index is out of reach, so torch comes from PyPI."; \
	fi
	$(PIP) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(PIP) --editable '.[dev]'
	touch $@
