PYTHON ?= python3
BIN := .venv/bin
# Many tests wait for servers, so two cores keep four processes busy.
# The files keep their order, which starts with the slowest folders.
PARALLEL := --numprocesses 4 --dist loadfile --no-loadscope-reorder
PYTEST := $(BIN)/python -m pytest $(PARALLEL)
# A new link to an installed file counts as a change to it, which fails a build that is running.
export UV_LINK_MODE := copy
LOWEST := .venv-versions/lowest
EXTRAS := s3 client worker measure metrics signing dashboard build build-existing
C_FILES := $(wildcard aot/link/native/* examples/cpp/*.cc)
# These need no server and no second environment, and take under a minute on two cores.
QUICK_TESTS := tests/manifest tests/loader/test_calls.py tests/loader/test_loading.py \
	tests/link/test_dispatch.py tests/test_formats.py tests/test_imports.py

.PHONY: setup demo fleet-demo check test test-full coverage test-versions test-lowest test-deploy lint format bench gpu-store

setup: .venv/ready

# Compiling every installed file is slow, so only the DSL is imported, to write its bytecode.
.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt \
		--editable '.[worker,dashboard,signing,dev]'
	$(BIN)/python -I -c 'import cutlass.cute, cutlass.utils, tvm_ffi'
	touch $@

demo: setup
	$(BIN)/aot build manifests --store .aot/store
	$(BIN)/aot build manifests --store .aot/store
	$(BIN)/python examples/launch.py .aot/store
	rm -f .aot/demo.record
	$(BIN)/aot run --record .aot/demo.record -- $(BIN)/python examples/serving/smooth.py
	$(BIN)/aot build .aot/demo.record --store .aot/store --tag recorded --drop
	$(BIN)/aot run --store .aot/store --release recorded --on-miss error -- \
		$(BIN)/python examples/serving/smooth.py

# With STAY=1 it keeps running, for the dashboard, until Ctrl-C.
fleet-demo: setup
	$(BIN)/python examples/fleet_demo.py $(if $(STAY),--stay)

# What to run before each commit.
check: lint
	$(PYTEST) $(QUICK_TESTS)

# Many test programs write no bytecode, so each would compile the package's source again.
test: setup
	$(BIN)/python -m compileall -q aot worker
	$(PYTEST) -m 'not full' $(TESTS)

# Also the tests of other projects' tools and versions, and then DSL 4.8, which vLLM pins.
test-full: setup
	$(BIN)/python -m compileall -q aot worker
	$(PYTEST)
	$(BIN)/python tests/versions/matrix.py 4.8.0-cu13
	for one in 3.6.0 3.7.1 3.9.0; do AOT_TEST_TRITON=$$one $(PYTEST) tests/triton_cache || exit; done

coverage: setup
	$(PYTEST) -m 'not full' --cov

# Every supported DSL and CUDA flavour. CELLS names some, such as CELLS=4.8.0-cu13.
test-versions: setup
	$(BIN)/python tests/versions/matrix.py $(CELLS)

# The whole suite, with the lowest version of each package that pyproject.toml allows.
# TESTS holds pytest's arguments.
test-lowest: setup
	$(BIN)/uv venv --quiet --clear --seed --python $(PYTHON) $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		$(addprefix --extra ,$(EXTRAS)) > $(LOWEST)/constraints.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --compile-bytecode \
		--constraint $(LOWEST)/constraints.txt --editable '.[worker,dashboard,signing,dev]'
	$(LOWEST)/bin/python -m compileall -q aot worker
	$(LOWEST)/bin/python -m pytest $(PARALLEL) $(TESTS)

# Runs the containers of deploy/ with no container engine. It needs root.
test-deploy: setup
	PYTHONPATH=tests:examples $(BIN)/python -m deployment

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

# BENCH holds options, such as BENCH='--only start'.
bench: setup
	$(BIN)/python -m benchmarks.peers $(BENCH)

# What tests/gpu needs on a machine that has no compiler.
gpu-store: setup
	$(BIN)/python tests/gpu/prebuilt.py .aot/gpu-store
