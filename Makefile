PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Folders of LibriSpeech speakers, for the targets that remake shipped results.
TRAIN ?= data/speech/train
TEST ?= data/speech/test
PACKAGES := sound models inference analysis cli

.PHONY: demo test test-slow test-manual lint docs digests bench pretrained

demo: $(VENV)/.installed
	$(BIN)/denscomp reproduce --quick -o out

# Two workers fill two cores, where more threads would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow and not manual"

test-slow: $(VENV)/.installed-test
	XLA_FLAGS= $(PYTEST) -m slow

test-manual: $(VENV)/.installed-test
	$(PYTEST) -m manual

# mypy needs the folders under the name that they install as.
lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types && ln -sfn ../.. build/types/denscomp
	MYPYPATH=build/types $(BIN)/mypy $(PACKAGES:%=-p denscomp.%)

# From nothing, since Sphinx warns only of the pages that it reads again.
docs: $(VENV)/.installed-docs
	rm -rf build/site build/doctrees build/jupyter_execute
	$(BIN)/sphinx-build --quiet --fail-on-warning -c docs -d build/doctrees . build/site

digests: $(VENV)/.installed
	$(BIN)/python docs/vectors/publish_digests.py

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/peers.py $(TRAIN) $(TEST)

# The shipped models keep their weights, which results cite by digest. This learns `complete` anew.
pretrained: $(VENV)/.installed
	$(BIN)/denscomp fit $(TRAIN) --complete -o build/complete.nc
	$(BIN)/denscomp fit $(TRAIN) --start build/complete.nc -o models/pretrained/complete.nc
	$(MAKE) digests

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
