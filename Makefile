PYTHON ?= python3
BIN := .venv/bin
NEWEST_PYTHON ?= python3.15
NEWEST_TESTS := tests/client/test_new_python.py tests/client/test_shipping.py tests/client/test_same_world.py \
	tests/client/test_async_functions.py tests/shuffle/test_keys.py tests/task/test_promises.py

.PHONY: demo test test-long test-clusters test-newest test-browsers lint bench simulate chaos clean

demo: .venv/installed
	$(BIN)/asyncmr run workloads/wordcount.py README.md docs/*.md -o build/demo --overwrite
	@echo "The commonest words in these docs:"
	@sort -k2,2nr build/demo/part-* | sed -n 1,5p

test: .venv/installed-dev
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not long" --ignore tests/browser

test-long: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m long

test-browsers: .venv/installed-dev
	$(BIN)/pytest -q tests/browser

# The parts that depend most on Python's version, on the newest one. .python-version is one behind.
test-newest: build/newest-venv/installed
	build/newest-venv/bin/pytest -q -n 2 --dist worksteal -m "not long" $(NEWEST_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Real sshd, Slurm and Kubernetes in private namespaces. ONLY=ssh runs one of them.
test-clusters: .venv/installed-dev
	$(BIN)/pytest -q tests/clusters $(if $(ONLY),-k '$(ONLY)')

# ONLY="wordcount sort" runs those sections or workloads alone.
bench: build/bench-venv/installed
	build/bench-venv/bin/python -m tests.bench $(ONLY)

# SEED=123 replays one run.
simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation $(if $(SEED),--seed $(SEED),--seeds 100000)

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos --jobs 200

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed

# Apart from the tests' environment, whose pandas pyarrow would import in every run.
build/bench-venv/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[bench]'
	@touch $@

build/newest-venv/installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable . \
		hypothesis pandas psutil pytest pytest-asyncio pytest-timeout pytest-xdist
	@touch $@

include deploy/fleet.mk
