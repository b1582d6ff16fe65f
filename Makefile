# PYTHON=... uses an existing environment and installs nothing. ARGS=... passes flags on.
VENV := .venv
ifeq ($(origin PYTHON),command line)
SETUP :=
else
PYTHON := $(VENV)/bin/python
SETUP := $(VENV)/.installed
endif
export PYTHONPATH := $(CURDIR)/harness$(if $(PYTHONPATH),:$(PYTHONPATH))

BASELINE ?= results/h100
NATIVE_SOURCES = $(shell find kernels tests docs -name '*.cpp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')
CLANG_FORMAT = $(PYTHON) -c 'import clang_format; clang_format.clang_format()'
LINT_IMPORTS = $(PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-logo
# Idle OpenMP threads would spin on the cores that the other workers need.
PYTEST = OMP_WAIT_POLICY=passive $(PYTHON) -m pytest -n logical --maxprocesses 8 --dist worksteal
# Stock CUB's top-k is named too: racecheck crashes on a cluster launch that it was told to skip.
# API errors are left to the code, since cuda-bindings provokes some as it probes the driver.
SANITIZER = compute-sanitizer --error-exitcode 1 --report-api-errors no \
	--kernel-name kns=fairlap --kernel-name kns=batched_topk

.PHONY: bench peers regress microbench report test test-fast lint format sanitize

bench: $(SETUP)
	$(PYTHON) -m fairlap run --report $(ARGS)

peers: $(SETUP)
	$(PYTHON) -m fairlap peers

regress: RUN := results/$(shell date -u +%Y%m%d-%H%M%S)
regress: $(SETUP)
ifdef BASE
	$(PYTHON) -m fairlap regress --base "$(BASE)" $(ARGS) $(COMPARE_ARGS)
else
	@test -f "$(BASELINE)/run.json" || { echo "BASELINE=$(BASELINE) is not a run" >&2; exit 2; }
	$(PYTHON) -m fairlap run --out "$(RUN)" $(ARGS)
	$(PYTHON) -m fairlap compare "$(BASELINE)" "$(RUN)" $(COMPARE_ARGS)
endif

microbench: $(SETUP)
	$(PYTHON) -m pytest harness/fairlap/microbench $(ARGS)

report: $(SETUP)
	$(PYTHON) -m fairlap report results/h100 $(ARGS)
	$(PYTHON) -m fairlap report results/cccl-10834
	$(PYTHON) docs/generate.py

test: lint
	$(PYTEST) $(ARGS)

test-fast: lint
	$(PYTEST) -m "not slow and not gpu" $(ARGS)

lint: $(SETUP)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(LINT_IMPORTS)
	@echo clang-format
	@$(CLANG_FORMAT) --dry-run --Werror $(NATIVE_SOURCES)

format: $(SETUP)
	$(PYTHON) -m ruff format .
	$(PYTHON) -m ruff check --fix .
	$(CLANG_FORMAT) -i $(NATIVE_SOURCES)

# Without torch's caching allocator each tensor is its own allocation, whose edges memcheck can see.
sanitize: export PYTORCH_NO_CUDA_MEMORY_CACHING := 1
sanitize: $(SETUP)
	$(SANITIZER) --tool memcheck $(PYTHON) -m pytest -m "sanitize and gpu" --require-gpu $(ARGS)
	$(SANITIZER) --tool racecheck $(PYTHON) -m pytest -m "sanitize and gpu" --require-gpu $(ARGS)

# With its own nvcc, so that a machine's other toolkits cannot change the figures.
$(VENV)/.installed: pyproject.toml constraints.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]' \
		'cuda-toolkit[crt,cudart,nvcc,nvvm]'
	touch $@
