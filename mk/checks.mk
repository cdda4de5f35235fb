# SPDX-License-Identifier: BSD-3-Clause
# Tests, linters and formatters. docs/internals/development.md describes them.
#
# Each public target installs what is missing and then starts a new make, because this one looked
# for the compiler and the libraries before they were there.

JOBS ?= $(shell nproc)
PYTEST ?= /usr/bin/python3 -B -m pytest -q --tb=short
RUFF := build/venv/bin/ruff
# These flags shorten the builds. The optimized build is the one that fails on warnings.
QUICK_LINKER := $(if $(shell command -v ld.gold),-fuse-ld=gold)
QUICKLY := CFLAGS='-O1 -g1' WERROR=
SANITIZED := BUILD=$(BUILD)/asan SANITIZE=address,undefined $(QUICKLY) LDFLAGS=$(QUICK_LINKER)
THREAD_SANITIZED := BUILD=$(BUILD)/tsan SANITIZE=thread $(QUICKLY)
SUBMAKE_FLAGS := --no-print-directory WERROR=1

SOURCE_FOLDERS := $(wildcard bpf daemon include nvme tools tests)
C_FILES = $(sort $(shell find $(SOURCE_FOLDERS) -name '*.[ch]'))
SHELL_SCRIPTS = $(sort $(shell grep -rlIE '^.!/(usr/)?bin/(env |busybox )?(ba)?sh' \
	.ci scripts $(SOURCE_FOLDERS) --exclude='*.py' --exclude='*.md'))
TIDY_RUNS = $(addprefix tidy/,$(filter %.c,$(C_FILES)))
# The end-to-end tests spend about half their time waiting. A file's tests share daemons.
IN_PARALLEL = --numprocesses=$(shell expr $(JOBS) + 1) --dist=loadfile
NIC_TESTS := tests/guest/test_nics.py

.PHONY: check test test-unit test-e2e test-guest lint format
.PHONY: test-packages lint-packages e2e-programs guest-programs sanitized-programs
.PHONY: run-unit run-e2e run-guest lint-format lint-structure lint-shell lint-python

test-packages lint-packages: %-packages:
	@scripts/install-deps $*

run_pytest = $(PYTEST) $(1) --bin-dir=$(BUILD)/bin $(PYTEST_FLAGS)

check:
	$(require-root)
	@scripts/install-deps check
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(PROGRAMS) run-unit
	@$(call run_pytest,tests/e2e/test_data_path.py tests/e2e/test_fast_path.py -m smoke)
	@echo "Check passed."

# $(call beside_guest,GUEST TESTS,TARGETS) makes the targets one at a time while the guest runs.
# Each runs even after a failure, and the guest's output comes last.
beside_guest = $(call run_pytest,$(1)) >$(BUILD)/guest.log 2>&1 & guest=$$!; \
	trap 'kill $$guest; exit 1' INT TERM; \
	$(MAKE) $(SUBMAKE_FLAGS) -j1 --keep-going $(2) || failed=yes; \
	wait $$guest || failed=yes; \
	cat $(BUILD)/guest.log

# The NICs' guest runs at the highest priority, and so starves any worker that is pinned to the same
# core. Only work without deadlines runs beside it.
test: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) guest-programs e2e-programs
	@failed=; \
	$(call beside_guest,$(NIC_TESTS),sanitized-programs test-fuzz); \
	$(call beside_guest,tests/guest --ignore=$(NIC_TESTS),\
		test-e2e test-unit test-tsan test-fio test-install); \
	test -z "$$failed"
	@echo "All tests passed."

sanitized-programs:
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) e2e-programs unit-tests
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(THREAD_SANITIZED) tsan-programs

test-unit: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-unit
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) run-unit

# `make soak` runs all of them without sanitizers.
test-e2e: test-packages
	@failed=; \
	$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) run-e2e || failed=yes; \
	$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) E2E_MARKS=optimized run-e2e && test -z "$$failed"

test-guest: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-guest

e2e-programs guest-programs: $(PROGRAMS)

run-unit: $(UNIT_TESTS)
	@printf '%s\n' $^ | xargs -P $(JOBS) -n 1 sh -c ' \
		if timeout 600 "$$0" >"$$0.log" 2>&1; then echo "  PASS $$0"; \
		else cat "$$0.log"; echo "  FAIL $$0"; exit 1; fi'

run-e2e: e2e-programs
	$(call run_pytest,tests/e2e $(IN_PARALLEL) -m '$(E2E_MARKS)')

run-guest: guest-programs
	$(call run_pytest,tests/guest)

lint: lint-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) --keep-going --output-sync \
		lint-format lint-structure lint-shell lint-python $(TIDY_RUNS)
	@echo "Lint passed."

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-structure:
	@scripts/check_structure.py
	@scripts/check_upgrade_members.py

lint-shell:
	@shellcheck $(SHELL_SCRIPTS) packaging/completion.bash

lint-python:
	@$(RUFF) check --quiet .
	@$(RUFF) format --quiet --diff .
	@/usr/bin/python3 -m mypy --no-error-summary

# How far the analyzer explores each function. Its own default, 225000, takes twice as long. A test
# has few paths that can happen, and runs them under ASan.
TIDY_NODES := 75000
tidy/tests/%: TIDY_NODES := 10000

# Even a quiet clang-tidy counts the warnings that it hid, so show its output only on failure.
tidy = @output=$$(clang-tidy --quiet $< -- $(1) \
	-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) 2>&1) || { printf '%s\n' "$$output"; exit 1; }

tidy/bpf/%.c: bpf/%.c
	$(call tidy,$(BPF_FLAGS))

tidy/%.c: %.c $(SKELETONS)
	$(call tidy,$(LANGUAGE))

format: lint-packages
	@clang-format -i $(C_FILES)
	@$(RUFF) check --quiet --select I --fix .
	@$(RUFF) format --quiet .
