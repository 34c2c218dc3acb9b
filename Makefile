PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test browser lint bench workloads mutation gpt2 models opinfo fuzz fuzz-breaks fuzz-errors fuzz-arithmetic sanitize clean

demo: $(VENV)/.installed
	$(BIN)/python examples/matmul_gelu.py

test: $(VENV)/.installed-dev browser
	$(BIN)/python -m pytest -n auto -q

# The report's tests drive the chromium on PATH. Where there is none and no apt-get, they are skipped.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
browser:
	if ! command -v chromium >/dev/null && command -v apt-get >/dev/null; then \
	    $(SUDO) apt-get update -qq && \
	    $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core; \
	fi

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $$(find src/tilewright/simulator -name "*.h" -o -name "*.cpp")

bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/kernels.py

workloads: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/workloads/score.py
	$(BIN)/python benchmarks/twins.py

mutation: $(VENV)/.installed
	$(BIN)/python benchmarks/mutation.py

gpt2: $(VENV)/.installed-models
	$(BIN)/tilewright profile examples/distilgpt2.py

models: $(VENV)/.installed-models
	$(BIN)/python -m pytest -n auto -q -m long
	$(BIN)/python benchmarks/models/compare.py

opinfo: $(VENV)/.installed-dev
	$(BIN)/python tests/backend/opinfo.py --samples 3 --dtype float32
	$(BIN)/python tests/backend/opinfo.py --reference
	$(BIN)/python tests/backend/opinfo.py --reference --gradients --dtype float32

SEED ?= 0
KERNELS ?= 1000
fuzz: $(VENV)/.installed
	OPENBLAS_NUM_THREADS=1 PYTHONPATH=tests $(BIN)/python -m fuzz.differential $(SEED) $(KERNELS)

fuzz-breaks: $(VENV)/.installed
	PYTHONPATH=tests $(BIN)/python -m fuzz.sabotage

fuzz-errors: $(VENV)/.installed
	PYTHONPATH=tests $(BIN)/python -m fuzz.mutations $(SEED) $(KERNELS)

fuzz-arithmetic: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz.arithmetic --table --chip A2
	PYTHONPATH=tests $(BIN)/python -m fuzz.arithmetic --table --chip 950
	PYTHONPATH=tests $(BIN)/python -m fuzz.arithmetic $(SEED) $(KERNELS)

sanitize: $(VENV)/.installed-dev
	$(BIN)/python tests/sanitize.py address
	$(BIN)/python tests/sanitize.py thread

clean:
	rm -rf $(VENV) build dist

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[dev,dask]" torch==2.13.0
	touch $@

$(VENV)/.installed-models: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check transformers timm
	touch $@
