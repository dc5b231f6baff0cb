PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo fleet-demo programs test lint bench gpu-store

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[worker,dashboard,dev]'
	touch $@

demo: setup
	$(BIN)/aot build manifests --store .aot/store
	$(BIN)/aot build manifests --store .aot/store
	$(BIN)/python examples/launch.py .aot/store

# With STAY=1 it keeps running, for the dashboard, until Ctrl-C.
fleet-demo: setup
	$(BIN)/python examples/fleet_demo.py $(if $(STAY),--stay)

# Chromium and promtool, for the tests of the dashboard.
programs: setup
	$(BIN)/python tests/system_programs.py

test: setup programs
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# BENCH holds options, such as BENCH='--only start'.
bench: setup
	$(BIN)/python -m benchmarks.peers $(BENCH)

# What tests/gpu needs on a machine that has no compiler.
gpu-store: setup
	$(BIN)/python tests/gpu/prebuilt.py .aot/gpu-store
