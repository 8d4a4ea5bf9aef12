# The short way to everything. CMake does the building; scripts/setup installs what is missing.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
# A fresh build compiles each folder as one unit, in about a third of the time. `make UNITY=OFF`
# switches to a unit for each file, which is quicker when you edit and rebuild.
UNITY ?=
FUZZ_SECONDS ?= 60
CUDA_ARCHS ?= 80 86 89 90
export VENV ?= .venv
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: all configure configure-python python wheel docs serve test test-cluster asan tsan fuzz lint format clean
.PHONY: vulkan vulkan-test vulkan-matrix vulkan-pack
.PHONY: cuda cuda-test gpu-pack test-arm test-agents schema-suite

all: configure
	cmake --build build --target programs

configure:
	@scripts/setup build
	@test -f build/build.ninja -a -z "$(UNITY)" || \
	  cmake --preset release -DCMAKE_UNITY_BUILD=$(or $(UNITY),ON)

serve: all
	build/bin/relight serve $(MODEL) $(ARGS)

# The Python package, in build/python.
python: configure-python
	cmake --build build --target programs _native

configure-python: configure
	@scripts/setup test
	@grep -q RELIGHT_PYTHON_MODULE:BOOL=ON build/CMakeCache.txt || \
	  cmake -B build -DRELIGHT_PYTHON_MODULE=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python

wheel:
	@scripts/setup build test
	scripts/wheel $(ARGS)

docs: all
	build/bin/relight serve --help=markdown > docs/flags.md

test: configure-python
	cmake --build build
	ctest --preset release
	$(VENV)/bin/pytest $(ARGS)

# Several hosts in network namespaces, and a local Ray cluster. Making a namespace needs root.
test-cluster: all
	@scripts/setup test hosts
	$$([ $$(id -u) = 0 ] || echo sudo) $(VENV)/bin/python -B -m pytest -p no:cacheprovider \
	  tests/cluster $(ARGS)

# Downloads SmolVLM.
.PHONY: test-pictures
test-pictures: all
	@scripts/setup test
	$(VENV)/bin/pytest tests/clients/pictures.py $(ARGS)

# Codex, Claude Code and opencode from npm, in a network namespace that has only loopback.
test-agents: all
	@scripts/setup test hosts agents
	mkdir -p build/agents && cp tests/clients/package.json build/agents
	npm install --prefix build/agents --ignore-scripts --no-audit --no-fund
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
	  $(VENV)/bin/pytest tests/clients/agents.py $(ARGS)

# The CPU back end's tests for 64-bit Arm, under emulation. Without -R, qemu never reuses an
# address, and its records of them fill the memory.
test-arm:
	@scripts/setup build arm
	cmake -S tests/worker/backend/cpu/arm -B build-arm -G Ninja
	cmake --build build-arm
	qemu-aarch64 -cpu max -R 32G build-arm/cpu_test --gtest_brief=1 $(ARGS)

# These three are described in docs/cuda.md.
cuda: configure
	@scripts/setup-cuda >/dev/null
	cmake --preset release -DRELIGHT_CUDA=ON -DRELIGHT_CUDA_ARCHS="$(CUDA_ARCHS)"
	cmake --build build --target programs

cuda-test: cuda
	@scripts/setup test
	cmake --build build --target cuda_test cuda_card_test cuda_stand_in_worker cuda_stand_in_roofline
	ctest --preset release --tests-regex ^cuda
	$(VENV)/bin/pytest tests/e2e/test_doctor.py
	scripts/gpu-check --stand-in recovery features

gpu-pack: cuda
	@scripts/setup test pack
	cmake --build build --target cuda_card_test cuda_card_roofline
	scripts/gpu-check --pack

# These four are described in docs/vulkan.md.
vulkan: configure
	@scripts/setup-vulkan >/dev/null
	@grep -q RELIGHT_VULKAN:BOOL=ON build/CMakeCache.txt || cmake -B build -DRELIGHT_VULKAN=ON
	cmake --build build --target programs $(VULKAN_TARGETS)

vulkan-test vulkan-matrix vulkan-pack: VULKAN_TARGETS = \
  vulkan_card_test vulkan_card_roofline vulkan_faulty_loader
vulkan-test vulkan-matrix: vulkan
	@scripts/setup test
	tests/gpu/on-lavapipe $(@:vulkan-%=%)

vulkan-pack: vulkan
	@scripts/setup test pack
	scripts/gpu-check --device vulkan --pack

# The same tests under the address and undefined-behaviour sanitizers, or the thread sanitizer.
asan tsan:
	@scripts/setup build test
	cmake --preset $@
	cmake --build build-$@
	ctest --preset $@
	RELIGHT_BIN=build-$@/bin RELIGHT_TEST_PATIENCE=10 $(VENV)/bin/pytest tests/e2e $(ARGS)

fuzz:
	@scripts/setup build fuzz
	cmake --preset fuzz
	cmake --build build-fuzz --target fuzzers
	@set -e; for fuzzer in build-fuzz/fuzz/*_fuzzer; do \
	  mkdir -p $$fuzzer.corpus; \
	  $$fuzzer $$fuzzer.corpus -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$$fuzzer. $(ARGS); \
	done

# The checks and measurements of docs/reliability.md, speculation.md, kv-tiers.md and operating.md.
.PHONY: soak bench-edge bench-recovery bench-overhead bench-speculation bench-fairness bench-tiers planted-bugs check-deploy
soak bench-edge bench-recovery bench-overhead bench-speculation bench-fairness bench-tiers: all
	@scripts/setup test
	PYTHONPATH=tests/e2e $(VENV)/bin/python tests/reliability/$(subst -,_,$@).py $(ARGS)

# Described in docs/models.md. The servers' logs go to a file.
.PHONY: real-size
real-size: all
	@scripts/setup test
	PYTHONPATH=tests/e2e $(VENV)/bin/python tests/worker/models/real_size.py $(ARGS) >build/real-size.log

# Described in docs/retrieval.md. They need PyTorch, so they have an environment of their own.
.PHONY: test-retrieval bench-retrieval
build/retrieval/requirements.txt: tests/clients/retrieval-requirements.txt
	@scripts/setup test
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	$(@D)/bin/pip uninstall --quiet --yes openvino-telemetry
	cp $< $@

test-retrieval: all build/retrieval/requirements.txt
	PYTHONPATH=tests/e2e build/retrieval/bin/pytest tests/clients/retrieval.py $(ARGS)

bench-retrieval: all build/retrieval/requirements.txt
	build/retrieval/bin/python benchmarks/retrieval.py $(ARGS)

planted-bugs:
	@scripts/setup build
	python3 tests/reliability/plant_bugs.py $(ARGS)

check-deploy: all
	@scripts/setup test
	$(VENV)/bin/pytest tests/deploy/check_deploy.py $(ARGS)

schema-suite: all
	@scripts/setup test
	PYTHONPATH=tests/e2e $(VENV)/bin/python tests/clients/schema_suite.py

lint:
	@scripts/setup build test lint
	scripts/lint

format:
	@scripts/setup build test lint
	scripts/lint --format

clean:
	rm -rf build build-*/ dist
