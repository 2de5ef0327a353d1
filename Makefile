PYTHON ?= python3
BIN := .venv/bin
# npu_ops/ has a link to each of these folders. mypy's errors are given the folders' own paths.
LINKED := aie_cores|designs|hardware|runtime|simulator|toolchain
SHELL := bash
.SHELLFLAGS := -o pipefail -c

MINUTES ?= 10
SEED ?= 1
# A property test of each operator, on one chip.
SHORT_FUZZ := sim:npu2 and (small_windows or any_views or True-dense or any_size and int8)

.PHONY: demo test short-fuzz fuzz lint docs conformance golden test-hw

demo: .venv/plot.installed
	$(BIN)/python scripts/demo.py

test: lint docs short-fuzz
	$(BIN)/pytest -n auto --dist worksteal

short-fuzz: .venv/dev.installed
	$(BIN)/python scripts/fuzz.py -k '$(SHORT_FUZZ)'

fuzz: .venv/dev.installed
	$(BIN)/python scripts/fuzz.py --minutes $(MINUTES) --seed $(SEED)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy npu_ops tests/networks/typed_calls.py | sed -E 's#^npu_ops/($(LINKED))/#\1/#'
	$(BIN)/lint-imports --no-cache

docs: .venv/dev.installed
	$(BIN)/python -m mkdocs build --strict

conformance: .venv/dev.installed
	$(BIN)/pytest -n auto --dist worksteal conformance

golden: .venv/dev.installed
	$(BIN)/python -m conformance.refresh_golden

test-hw: .venv/dev.installed
	$(BIN)/pytest -m hardware --require-npu

.venv/%.installed: pyproject.toml
	@test -d .venv || $(PYTHON) -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "make: needs Python 3.11 or later with venv (python3-venv); PYTHON= names another"; exit 1; }
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
