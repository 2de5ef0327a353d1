PYTHON ?= python3
BIN := .venv/bin
SUBPACKAGES := aie_cores designs hardware runtime simulator toolchain
# mypy and import-linter cannot follow package-dir, so they read the package as it is installed.
TREE := build/tree

MINUTES ?= 10
SEED ?= 1
# A property test of each operator, on one chip.
SHORT_FUZZ := sim:npu2 and (small_windows or any_views or True-dense or any_size and int8)

.PHONY: demo test fuzz lint conformance golden test-hw

demo: .venv/plot.installed
	$(BIN)/python scripts/demo.py

test: lint
	$(BIN)/pytest -n auto --dist worksteal
	$(BIN)/python scripts/fuzz.py -k '$(SHORT_FUZZ)'

fuzz: .venv/dev.installed
	$(BIN)/python scripts/fuzz.py --minutes $(MINUTES) --seed $(SEED)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TREE) && mkdir -p $(TREE)
	cp -R npu_ops $(TREE) && cp -R $(SUBPACKAGES) $(TREE)/npu_ops
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p npu_ops
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy ../../tests/networks/typed_calls.py
	cd $(TREE) && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

conformance: .venv/dev.installed
	$(BIN)/pytest -n auto --dist worksteal conformance

golden: .venv/dev.installed
	$(BIN)/python -m conformance.refresh_golden

test-hw: .venv/dev.installed
	$(BIN)/pytest -m hardware --require-npu

.venv/%.installed: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
