# Each target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-cpus test-platforms test-cuda bench programs lint wheel clean

demo: $(VENV)/installed
	$(BIN)/cliffless run zoo:mobilenetv2
	$(BIN)/cliffless bench zoo:mobilenetv2

test: $(VENV)/installed-dev
	$(PYTEST) $(PYTEST_FLAGS)

# Repeats as other x86 CPUs the tests that `make test` found to depend on the CPU. Without that run, it repeats all.
test-cpus: $(VENV)/installed-dev
	$(PYTEST) --host-dependent --cpu avx2 --ignore tests/cuda $(PYTEST_FLAGS)
	$(PYTEST) --host-dependent --cpu avx512-vnni --ignore tests/cuda $(PYTEST_FLAGS)

# Runs the engine under Wine, under qemu and on a stand-in for macOS. It needs x86-64 Linux, set up as in .ci/run.
test-platforms: export CLIFFLESS_TEST_PLATFORMS = windows arm macos
test-platforms: $(VENV)/installed-platforms
	$(BIN)/python -m pytest tests/platforms $(PYTEST_FLAGS)

# `make test` runs these against a stand-in for NVIDIA's driver. This needs a real GPU.
# The sanitizer leaves out failed calls of the driver, which some tests cause on purpose.
SANITIZER := compute-sanitizer --error-exitcode 1 --report-api-errors no --target-processes application-only
test-cuda: export CLIFFLESS_TEST_GPU = 1
test-cuda: $(VENV)/installed-dev
	$(BIN)/python -c 'from cliffless.runtime.cuda.gpu import open_gpu; print(open_gpu(0).name)'
	$(BIN)/python -m pytest tests/cuda $(PYTEST_FLAGS)
ifneq ($(shell command -v compute-sanitizer),)
	$(SANITIZER) --tool memcheck $(BIN)/python -m pytest tests/cuda/kernels $(PYTEST_FLAGS)
	$(SANITIZER) --tool racecheck $(BIN)/python -m pytest tests/cuda/kernels $(PYTEST_FLAGS)
endif

# TRAINED may name a folder of the trained models that docs/performance.md lists.
bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/peers.py $(if $(TRAINED),--trained $(TRAINED))
	$(BIN)/python benchmarks/language.py

# Runs published libraries on ONNX Runtime and on cliffless. It installs PyTorch, and downloads models.
LIBRARIES := build/libraries
programs: $(LIBRARIES)/installed
	$(LIBRARIES)/bin/python benchmarks/programs.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --follow-imports silent src/cliffless/runtime/systems/win*.py
	$(BIN)/lint-imports

wheel: $(VENV)/installed-dev
	$(BIN)/python scripts/check_install.py

clean:
	rm -rf $(VENV) dist build

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed requirements-dev.txt requirements-programs.txt
	$(PIP) --requirement requirements-dev.txt
	$(PIP) --no-deps --requirement requirements-programs.txt
	touch $@

$(LIBRARIES)/installed: pyproject.toml benchmarks/requirements-libraries.txt
	$(PYTHON) -m venv $(LIBRARIES)
	$(LIBRARIES)/bin/python -m pip install --quiet --editable . --requirement benchmarks/requirements-libraries.txt
	$(LIBRARIES)/bin/python -m pip install --quiet --no-deps insightface==2.1
	touch $@

$(VENV)/installed-platforms: $(VENV)/installed-dev $(addprefix tests/platforms/,prepare.py requirements.txt macos/lib_system.c)
	$(BIN)/python -m tests.platforms.prepare
	touch $@
