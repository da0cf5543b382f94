# Each command sets up what it needs. ARGS passes options on: make demo ARGS="notes.txt -q tea"
PYTHON ?= python3
ARGS ?=

# The CuPy build that this machine's NVIDIA driver runs: cuda13, cuda12, or nothing with no GPU.
GPU ?= $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null \
	| awk -F. 'NR == 1 && $$1 + 0 >= 525 { print ($$1 >= 580 ? "cuda13" : "cuda12") }')
GPU := $(GPU)

comma := ,
CUDA_REQUIREMENTS := requirements-$(or $(GPU),simulator).txt
TEST_VENV := .venv/installed-$(or $(GPU),simulator)
DEMO_VENV := .venv-demo/installed-$(or $(GPU),cpu)
# Every core has a worker, so idle threads must not spin. The compilers spend a tenth in malloc.
# With no bytecode kept, each of the tests' many child processes would compile the package again.
PYTEST_ON_ALL_CORES := OPENBLAS_THREAD_TIMEOUT=16 OMP_WAIT_POLICY=passive \
	PYTHONDONTWRITEBYTECODE= GLIBC_TUNABLES=glibc.malloc.tcache_count=1000 \
	.venv/bin/python -m pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: demo generate train test test-quick test-slow try-install lint docs bench sweep counts gpu-check

demo: $(DEMO_VENV)
	@.venv-demo/bin/python -m examples.search $(ARGS)

generate: $(DEMO_VENV)
	@.venv-demo/bin/python -m examples.generate $(ARGS)

train: $(DEMO_VENV)
	@.venv-demo/bin/python -m examples.train $(ARGS)

test: $(TEST_VENV)
	$(PYTEST_ON_ALL_CORES) $(ARGS)

test-quick: $(TEST_VENV)
	$(PYTEST_ON_ALL_CORES) --quick $(ARGS)

# One at a time, because each takes gigabytes.
test-slow: $(TEST_VENV)
	.venv/bin/python -m pytest -m slow $(ARGS)

# In a venv that it then removes. make try-install PYTHON=python3.11 ARGS="--oldest --git"
try-install:
	@$(PYTHON) tests/project/try_install.py $(ARGS)

docs: $(TEST_VENV)
	.venv/bin/python -m mkdocs build --strict $(ARGS)

lint: $(TEST_VENV)
	.venv/bin/python -m ruff check .
	.venv/bin/python -m ruff format --check .
	.venv/bin/python -m mypy

# Some machines set these variables, which hold OpenBLAS to slower code than it would choose.
bench: .venv/peers
	@env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv/bin/python -m benchmarks.cpu $(ARGS)

sweep: $(TEST_VENV)
	@env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv/bin/python -m benchmarks.sweep $(ARGS)

counts: $(TEST_VENV)
	@.venv/bin/python -m benchmarks.counts $(ARGS)

# Installs nothing: PYTHON must have the packages already. make gpu-check ARGS=--help
gpu-check:
	@exec $(PYTHON) -m benchmarks.gpu_check $(ARGS)

define create_venv
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("This needs Python 3.11 or newer; name one with PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	@# CuPy's builds share their files, so an earlier choice must go first.
	@if ls $(@D)/installed-* >/dev/null 2>&1 && ! test -e $@; then \
		$(@D)/bin/python -m pip uninstall -qy cupy-cuda12x cupy-cuda13x; rm $(@D)/installed-*; fi
endef

$(TEST_VENV): $(wildcard requirements*.txt)
	$(create_venv)
	.venv/bin/python -m pip install -q -r requirements.txt -r $(CUDA_REQUIREMENTS)
	@touch $@

.venv/peers: $(TEST_VENV)
	.venv/bin/python -m pip install -q -c requirements.txt -r requirements-bench.txt
	@touch $@

# No torch here. The versions are the ones that the tests use.
$(DEMO_VENV): setup.cfg requirements.txt
	$(create_venv)
	.venv-demo/bin/python -m pip install -q -c requirements.txt -e ".[examples$(if $(GPU),$(comma)$(GPU))]"
	@touch $@
