# Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt

.PHONY: demo test lint label-install

# make demo [IMAGES=folder] [OUT=folder]
demo: .venv/core.done
ifdef IMAGES
	@$(BIN)/monai-fss segment "$$IMAGES" --output "$${OUT:-runs/$$(basename "$$IMAGES")}"
else
	@$(BIN)/monai-fss demo --output "$${OUT:-runs/demo}"
endif

test: .venv/dev.done .venv/label.done
	$(BIN)/python -m pytest

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

label-install: .venv/label.done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.done: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/dev.done: .venv/core.done
	$(INSTALL) --editable ".[dev]"
	touch $@

.venv/label.done: .venv/core.done monai_fss/label/compat.py
	PIP_CONSTRAINT=constraints.txt $(BIN)/python -m monai_fss.label.install
	touch $@
