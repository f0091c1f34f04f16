PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: metrics bench bench-more schemas fuzz help demo test lint constraints

help: ## List these targets.
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.installed ## Run Kafka, Redis, a worker and simulated reviewers on this machine.
	$(BIN)/pool-stream demo $(ARGS)

test: $(VENV)/.installed-dev ## Run the tests on real servers. ARGS go to pytest.
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.installed-dev ## Check style, types, import rules and Lua.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@command -v luacheck >/dev/null || { echo "error: install luacheck (Debian: lua-check; Homebrew: luacheck)" >&2; exit 1; }
	$(BIN)/python -m tests.support.lua build/lua && luacheck --quiet build/lua

fuzz: $(VENV)/.installed-dev ## Fuzz each parser for FUZZ_SECONDS (600). TARGETS picks among them.
	$(INSTALL) --editable '.[fuzz]'
	for target in $(or $(TARGETS),formula record sequence file configuration); do $(BIN)/python -m tests.fuzz $$target $(or $(FUZZ_SECONDS),600) || exit 1; done

bench: $(VENV)/.installed-dev .venv-bench/.installed ## Race the worker against the alternatives (half an hour). Try ARGS=--help.
	$(BIN)/python -m benchmarks.intake $(ARGS)

bench-more: $(VENV)/.installed-dev ## Measure latency, dispatch, growth, recovery and scale. TARGETS picks among them.
	for name in $(or $(TARGETS),latency dispatch growth floods cluster recovery restores endurance bad_records updates scale sizing); do $(BIN)/python -m benchmarks.$$name $(ARGS) || exit 1; done

schemas: $(VENV)/.installed ## Write schemas/ again from the record types.
	$(BIN)/python schemas/generate.py

metrics: $(VENV)/.installed ## Write the tables of docs/metrics.md again from the declarations.
	$(BIN)/python -m tests.deploy.metric_tables

constraints: ## Pin the newest versions that pyproject.toml allows. Use the oldest Python supported.
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/python -m pip install --quiet --editable '.[dev]'
	build/constraints/bin/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "error: pool-stream needs Python 3.11 or later ($(PYTHON) is $$($(PYTHON) -V 2>/dev/null | grep . || echo older or missing))." \
			"Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed

.PHONY: lowest
LOWEST_TESTS := tests/worker/test_main_path.py tests/worker/test_metrics.py tests/deploy/test_manual.py \
	tests/cli tests/config tests/files tests/domain tests/simulation/test_command.py tests/web
lowest: ## Run the main path on the lowest declared version of each dependency. Use the oldest Python supported.
	$(PYTHON) -m venv --clear build/lowest
	build/lowest/bin/python tests/support/floors.py > build/lowest/floors.txt
	build/lowest/bin/python -m pip install --quiet --disable-pip-version-check --constraint build/lowest/floors.txt --editable '.[dev]'
	build/lowest/bin/pytest $(or $(TESTS),$(LOWEST_TESTS)) $(ARGS)

.PHONY: mutations
mutations: $(VENV)/.installed-dev ## Take each guard out, and see that its test fails.
	$(BIN)/python -m tests.mutations $(ARGS)

.PHONY: chaos
chaos: $(VENV)/.installed-dev ## Inject FAULTS (30) by SEED (1) on STORE (single, standby, sentinel or cluster) and BROKERS (1 or 3), then verify.
	$(BIN)/python -m tests.chaos --seed $(or $(SEED),1) --faults $(or $(FAULTS),30) --store $(or $(STORE),single) --brokers $(or $(BROKERS),1) $(ARGS)

.PHONY: label-studio
LABEL_STUDIO_VERSION := 1.23.2
label-studio: $(VENV)/.installed-dev .venv-label-studio/.installed-$(LABEL_STUDIO_VERSION) ## Check examples/label_studio.py against Label Studio, in a browser.
	$(BIN)/pytest tests/label_studio/check.py $(ARGS)

.venv-label-studio/.installed-$(LABEL_STUDIO_VERSION): | $(BIN)/pip
	$(BIN)/python -m venv .venv-label-studio
	.venv-label-studio/bin/python -m pip install --quiet --disable-pip-version-check label-studio==$(LABEL_STUDIO_VERSION)
	@touch $@

.venv-bench/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet 'pip>=25.1'
	.venv-bench/bin/python -m pip install --quiet --disable-pip-version-check --group bench
	@touch $@
