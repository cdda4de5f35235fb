# SPDX-License-Identifier: BSD-3-Clause
# Tests that take too long for `make test`. docs/internals/development.md describes them.

SOAKING_UNIT_TESTS := $(addprefix $(BUILD)/tests/test_,target_interleavings volume_power_cuts)

.PHONY: soak run-soak blktests run-blktests

soak: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-soak

run-soak: e2e-programs guest-programs $(SOAKING_UNIT_TESTS)
	@export NVMFX_SOAK=1; failed=; \
	for program in $(SOAKING_UNIT_TESTS); do $$program || failed=yes; done; \
	for folder in e2e guest; do $(call run_pytest,tests/$$folder) || failed=yes; done; \
	test -z "$$failed"

blktests: test-packages
	@test -x "$(BLKTESTS)/check" || { echo "make blktests: BLKTESTS='$(BLKTESTS)' is not a" \
		"checkout of blktests; clone it outside this tree, and give BLKTESTS=DIR" >&2; exit 1; }
	@command -v udevadm >/dev/null || { echo "make blktests: blktests needs udevadm;" \
		"install Debian's udev" >&2; exit 1; }
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) run-blktests

run-blktests: $(PROGRAMS)
	BLKTESTS="$(abspath $(BLKTESTS))" $(call run_pytest,-vv tests/guest/run_blktests.py)
