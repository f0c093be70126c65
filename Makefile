# Each target installs what it needs into .venv.
PYTHON ?= python$(shell cat .python-version)
# slicer-core has no wheel for that one, so the tests run it in an older Python, such as Debian's.
SLICER_PYTHON ?= /usr/bin/python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --no-warn-conflicts --constraint constraints.txt
# Two processes of one thread are quicker than one of two. A file's tests share servers, so they stay together.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
# Prints the lines of a list in pyproject.toml's [project] table.
LIST = $(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']$(1), sep='\n')"

.PHONY: demo test test-all lint label-install slicer-install

# make demo [IMAGES=folder] [OUT=folder]
demo: .venv/core.done
ifdef IMAGES
	@$(BIN)/monai-fss segment "$$IMAGES" --output "$${OUT:-runs/$$(basename "$$IMAGES")}"
else
	@$(BIN)/monai-fss demo --output "$${OUT:-runs/demo}"
endif

test: .venv/dev.done .venv/label.done
	$(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) -m slow

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

label-install: .venv/label.done

slicer-install:
	$(SLICER_PYTHON) -m venv .venv/slicer
	.venv/slicer/bin/python -m pip install slicer-core==5.13.31053.0 simpleitk || { rm -r .venv/slicer; false; }

$(BIN)/python:
	$(PYTHON) -m venv .venv

# highdicom asks for pyjpegls, which has no wheel for Python 3.14. imagecodecs does its job here, so it is left out.
.venv/core.done: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-deps --editable . highdicom
	$(call LIST,['dependencies']) | grep -v ^highdicom > .venv/core.txt
	$(INSTALL) --requirement .venv/core.txt
	touch $@

.venv/dev.done: .venv/core.done
	$(call LIST,['optional-dependencies']['dev']) > .venv/dev.txt
	$(INSTALL) --requirement .venv/dev.txt
	touch $@

.venv/label.done: .venv/core.done monai_fss/label/compat.py
	PIP_CONSTRAINT=constraints.txt $(BIN)/python -m monai_fss.label.install
	touch $@
