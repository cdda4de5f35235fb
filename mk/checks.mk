# SPDX-License-Identifier: BSD-3-Clause
# Tests, linters and formatters. docs/internals/development.md describes them.
#
# Each public target installs what is missing and then starts a new make, because this one looked
# for the compiler and the libraries before they were there.

JOBS ?= $(shell nproc)
PYTEST ?= /usr/bin/python3 -B -m pytest -q --tb=short
RUFF := build/venv/bin/ruff
SANITIZED := BUILD=$(BUILD)/asan SANITIZE=address,undefined
SUBMAKE_FLAGS := --no-print-directory WERROR=1

SOURCE_FOLDERS := $(wildcard bpf daemon include nvme tools tests)
C_FILES = $(sort $(shell find $(SOURCE_FOLDERS) -name '*.[ch]'))
SHELL_SCRIPTS = $(sort $(shell grep -rlIE '^.!/(usr/)?bin/(env |busybox )?(ba)?sh' \
	.ci scripts $(SOURCE_FOLDERS) --exclude='*.py' --exclude='*.md'))
TIDY_RUNS = $(addprefix tidy/,$(filter %.c,$(C_FILES)))

.PHONY: test test-unit test-e2e test-guest lint format test-packages lint-packages
.PHONY: e2e-programs guest-programs run-unit run-e2e run-guest
.PHONY: lint-format lint-structure lint-shell lint-python

test-packages lint-packages: %-packages:
	@scripts/install-deps $*

# Every stage runs, even after a failure. The guest, and the end-to-end tests under sanitizers, spend
# much of their time waiting and share nothing, so they run beside the others, which take turns.
# What they need is built first, and their output comes last.
test: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) guest-programs e2e-programs
	@$(call run_pytest,guest) >$(BUILD)/guest.log 2>&1 & guest=$$!; sanitized=; failed=; \
	trap 'kill $$guest $$sanitized; exit 1' INT TERM; \
	$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) e2e-programs || failed=yes; \
	$(call run_pytest,e2e,/asan) >$(BUILD)/sanitized.log 2>&1 & sanitized=$$!; \
	$(MAKE) $(SUBMAKE_FLAGS) -j1 --keep-going run-e2e test-unit test-tsan test-fio test-install \
		test-fuzz || failed=yes; \
	wait $$sanitized || failed=yes; \
	wait $$guest || failed=yes; \
	cat $(BUILD)/sanitized.log $(BUILD)/guest.log; test -z "$$failed"
	@echo "All tests passed."

test-unit: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-unit
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) run-unit

test-e2e: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-e2e
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(SANITIZED) run-e2e

test-guest: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-guest

run-unit: $(UNIT_TESTS)
	@failed=; for test in $^; do \
		if timeout 600 $$test >$$test.log 2>&1; then echo "  PASS $$test"; \
		else cat $$test.log; echo "  FAIL $$test"; failed=yes; fi; \
	done; test -z "$$failed"

run_pytest = $(PYTEST) tests/$(1) --bin-dir=$(BUILD)$(2)/bin $(PYTEST_FLAGS)

e2e-programs guest-programs: $(PROGRAMS)

run-e2e run-guest: run-%: %-programs
	$(call run_pytest,$*)

lint: lint-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) --keep-going --output-sync \
		lint-format lint-structure lint-shell lint-python $(TIDY_RUNS)
	@echo "Lint passed."

lint-format:
	@clang-format --dry-run --Werror $(C_FILES)

lint-structure:
	@scripts/check_structure.py

lint-shell:
	@shellcheck $(SHELL_SCRIPTS) packaging/completion.bash

lint-python:
	@$(RUFF) check --quiet .
	@$(RUFF) format --quiet --diff .
	@/usr/bin/python3 -m mypy --no-error-summary

# Even a quiet clang-tidy counts the warnings that it hid, so show its output only on failure.
tidy = @output=$$(clang-tidy --quiet $< -- $(1) 2>&1) || { printf '%s\n' "$$output"; exit 1; }

tidy/bpf/%.c: bpf/%.c
	$(call tidy,$(BPF_FLAGS))

tidy/%.c: %.c $(SKELETONS)
	$(call tidy,$(LANGUAGE))

format: lint-packages
	@clang-format -i $(C_FILES)
	@$(RUFF) check --quiet --select I --fix .
	@$(RUFF) format --quiet .
