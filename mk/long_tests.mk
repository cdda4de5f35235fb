# SPDX-License-Identifier: BSD-3-Clause
# Tests that take too long for `make test`. docs/internals/development.md describes them.

SOAKING_UNIT_TESTS = $(addprefix $(BUILD)/tests/,\
	$(basename $(notdir $(shell grep -l NVMFX_SOAK $(UNIT_SOURCES)))))
EVENT_TESTS := tests/e2e/test_events.py
# `make test` runs the guests' other tests at the same size, against the same build.
GROWN := -m '(soak or repeat) and not timed'

.PHONY: soak soak-programs blktests run-blktests

# $(call soak_stages,NAMES) runs them one at a time, and each even after a failure.
soak_stages = $(MAKE) $(SUBMAKE_FLAGS) -j1 --keep-going $(addprefix soak-,$(1))
# $(call soak_side_by_side,NAMES,NAMES)
soak_side_by_side = $(call soak_stages,$(1)) & first=$$!; \
	trap 'kill $$first; exit 1' INT TERM; \
	$(call soak_stages,$(2)) || failed=yes; \
	wait $$first || failed=yes

# As in `make test`, only work without deadlines runs beside the NICs' guest.
soak: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) soak-programs
	@rm -rf $(BUILD)/soak; failed=; \
	$(call soak_side_by_side,nics,unit); \
	$(call soak_side_by_side,guest,e2e events); \
	$(call soak_stages,timed timed-guest) || failed=yes; \
	echo; cat $(BUILD)/soak/summary; test -z "$$failed"
	@echo "The soak passed."

soak-programs: e2e-programs guest-programs $$(SOAKING_UNIT_TESTS)

SOAK_unit = sh -c 'for test; do "$$test" || failed=yes; done; test -z "$$failed"' sh \
	$(SOAKING_UNIT_TESTS)
SOAK_nics = $(call run_pytest,$(NIC_TESTS) $(GROWN))
SOAK_guest = $(call run_pytest,tests/guest --ignore=$(NIC_TESTS) $(GROWN))
SOAK_e2e = $(call run_pytest,tests/e2e --ignore=$(EVENT_TESTS) $(IN_PARALLEL) -m 'not timed')
SOAK_events = $(call run_pytest,$(EVENT_TESTS) --numprocesses=4 -rP)
SOAK_timed = $(call run_pytest,tests/e2e -m timed)
SOAK_timed-guest = $(call run_pytest,tests/guest -m timed)

$(addprefix soak-,unit nics guest e2e events timed timed-guest): soak-%: soak-programs
	@scripts/soak-stage $(BUILD)/soak $* $(SOAK_$*)

blktests: test-packages
	@test -x "$(BLKTESTS)/check" || { echo "make blktests: BLKTESTS='$(BLKTESTS)' is not a" \
		"checkout of blktests; clone it outside this tree, and give BLKTESTS=DIR" >&2; exit 1; }
	@command -v udevadm >/dev/null || { echo "make blktests: blktests needs udevadm;" \
		"install Debian's udev" >&2; exit 1; }
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-blktests

run-blktests: $(PROGRAMS)
	BLKTESTS="$(abspath $(BLKTESTS))" $(call run_pytest,-vv tests/guest/run_blktests.py)
