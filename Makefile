# Options for the experiment, such as ARGS="--data path/to/TrainAndValid.csv".
ARGS ?=
PYTHON ?= python3.15
CATBOOST_PYTHON ?= python3.14
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: run test bench lint docs notebooks clean

run: $(VENV)/.base
	$(BIN)/fastembed-rf bulldozers $(ARGS)

test: $(VENV)/.test
	$(PYTEST)

bench: $(VENV)/.bench .venv-catboost/.installed

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Without Quarto on the PATH, nbdev would try to install it with sudo.
docs: .venv-docs/.installed
	@command -v quarto >/dev/null || { echo "Install Quarto first: https://quarto.org"; exit 1; }
	rm -rf _proc
	PATH="$(abspath .venv-docs)/bin:$$PATH" nbdev-docs
	rm -f fastembed_rf/_modidx.py

notebooks: $(VENV)/.test
	PATH="$(BIN):$$PATH" jupyter-execute --inplace nbs/*.ipynb

clean:
	rm -rf _proc _docs dist
	find fastembed_rf -name __pycache__ -prune -exec rm -r {} +

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.test $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@

.venv-docs/.installed: GROUP_PYTHON = $(PYTHON)
.venv-catboost/.installed: GROUP_PYTHON = $(CATBOOST_PYTHON)
.venv-%/.installed: pyproject.toml
	$(GROUP_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --group $*
	touch $@
