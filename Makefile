PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test check bench schemas

demo: .venv/installed
	$(BIN)/daisy demo --dir .demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

schemas: .venv/installed
	$(BIN)/python -m runner.results.schema > schemas/result.schema.json

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Another build of ONNX Runtime, for the tests of a provider that compiles.
.venv/openvino: | $(BIN)/pip
	$(PYTHON) -m venv --clear $@-partial
	$@-partial/bin/pip install --quiet onnxruntime-openvino
	mv $@-partial $@

# A real forge to test against, and the linter of action.yml.
.venv/services: | $(BIN)/pip
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge gitea actionlint || (rm -rf $@; false)

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
