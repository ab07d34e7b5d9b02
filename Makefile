PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lab test

demo: .venv/.installed
	$(BIN)/dnninf dashboard $(ARGS)

lab: .venv/.installed
	$(BIN)/dnninf lab $(ARGS)

test: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-for-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ .venv/.installed
