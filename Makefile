PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 8
BENCH_MINUTES ?= 22
OFFLINE := tests/unit tests/system/simulation/runs
# These tests run other programs, but need no server.
TOOLS := tests/system/deploy/test_chart.py tests/system/deploy/test_chart_options.py tests/system/fuzz \
	tests/integration/formats/test_against_java.py tests/integration/monitoring/test_alerts.py

.PHONY: demo quick test test-chaos test-offline test-tools test-servers lint docs soak bench clean

demo: .venv/installed
	@$(BIN)/redrive demo

# The linters, and the tests that need no server.
quick: lint
	$(BIN)/pytest -q -n 2 --dist worksteal $(OFFLINE)

# The chaos test's three brokers need the CPU at once when they ask for it. So that test runs only beside
# work that has no deadlines, at a lower priority.
test: .venv/installed-dev .venv/installed-docs
	$(MAKE) -j 2 test-chaos test-offline
	$(MAKE) test-servers

test-chaos: .venv/installed-dev
	$(BIN)/pytest -q tests/system/chaos

test-offline:
	nice $(MAKE) -j 2 quick test-tools docs

# The last two commands prepare for test-servers. They install its programs, and cache the byte code of its
# tests, which every worker would otherwise compile.
test-tools: .venv/installed-dev
	$(BIN)/pytest -q $(TOOLS)
	$(BIN)/python -m tests.support.programs
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -qqq --collect-only tests/system tests/integration > /dev/null

# These tests spend most of their time waiting, so more workers than cores still pay. They share one broker.
test-servers: .venv/installed-dev
	$(BIN)/python -m tests.support.broker $(BIN)/pytest -n $(WORKERS) --dist worksteal --durations 10 \
		$(addprefix --ignore=,$(OFFLINE) $(TOOLS) tests/system/chaos) tests/system tests/integration

soak: .venv/installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,soak]'
	$(BIN)/python -m tests.system.simulation 0 20000
	$(BIN)/pytest -m soak
	$(BIN)/python -m tests.system.fuzz
	$(BIN)/python -m tests.system.compatibility.released_reader
	$(BIN)/python -m tests.system.compatibility
	$(BIN)/python -m tests.system.chaos

# The package is compiled first, as an install would do, because the times of commands include their imports.
bench: .venv/installed-dev
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev,bench]'
	$(BIN)/python -m compileall -q consumer
	$(BIN)/python -m benchmarks --minutes $(BENCH_MINUTES)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual into site/. A broken link or anchor fails the build.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

clean:
	rm -rf .venv .cache site

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Redrive needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed

.venv/installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[docs]'
	@touch $@ .venv/installed
