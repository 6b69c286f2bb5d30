PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/core
	$(BIN)/gwp rollout R2-Connect4-v0 --episodes 20000 --seed 0 --gif runs/connect4.gif

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto

bench: .venv/bench
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$(@F)]"
	touch $@
