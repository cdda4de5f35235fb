# SPDX-License-Identifier: BSD-3-Clause
# The libFuzzer targets in tests/fuzz/. docs/internals/development.md describes them.

FUZZERS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_TARGET ?= $(FUZZERS)
FUZZ_SECONDS ?= 600
FUZZ_SUPPORT_LIBRARY := $(BUILD)/lib/libfuzz.a
FUZZ_PROGRAMS := $(addprefix $(BUILD)/bin/fuzz_,$(FUZZERS))

# Inputs in a brief run: a few seconds' worth.
FUZZ_RUNS_pdu := 200
FUZZ_RUNS_engine := 500
FUZZ_RUNS_commands := 300
FUZZ_RUNS_auth := 200
FUZZ_RUNS_backup := 500
FUZZ_RUNS_rpc := 150
FUZZ_RUNS_config := 500
FUZZ_RUNS_reservation_file := 1000
FUZZ_RUNS_volume_store := 500
FUZZ_RUNS_mirror_record := 300
FUZZ_RUNS_tls_identity := 300
FUZZ_RUNS_tls_record := 500

.PHONY: test-fuzz fuzz

fuzz_build = BUILD=$(BUILD)/$(1) CC=$(CLANG) CFLAGS='$(2) -gline-tables-only' \
	SANITIZE=address,undefined,fuzzer-no-link

# Optimizing would take longer than the brief runs do.
test-fuzz: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) --keep-going $(call fuzz_build,fuzz-brief,-O0) \
		$(addprefix fuzz-briefly/,$(FUZZ_TARGET))

fuzz: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) --keep-going $(call fuzz_build,fuzz,-O1) \
		$(addprefix fuzz-long/,$(FUZZ_TARGET))

$(FUZZ_SUPPORT_LIBRARY): $(call objects,$(call sources,tests/fuzz/support))

$(FUZZ_PROGRAMS): $(BUILD)/bin/%: $(BUILD)/obj/tests/fuzz/%.o $(FUZZ_SUPPORT_LIBRARY) \
		$(UNIT_SUPPORT_LIBRARY) $(DAEMON_LIBRARY) $(NVME_LIBRARY)
	$(call link,-fsanitize=fuzzer -lcmocka)

# Runs in the target's own folder, which gets its corpus, its log and any input that fails.
define run_fuzzer
@mkdir -p $(BUILD)/runs/$*/corpus
@cd $(BUILD)/runs/$* && if $(abspath $<) -max_len=8192 -timeout=120 $(1) $(FUZZ_FLAGS) \
	$(addprefix -dict=,$(abspath $(wildcard tests/fuzz/dictionaries/$*.dict))) \
	corpus $(abspath tests/fuzz/seeds/$*) >log 2>&1; \
then echo "  PASS $< ($$(grep '^Done' log))"; \
else tail -n 100 log; echo "  FAIL $<: see $(BUILD)/runs/$*"; exit 1; fi
endef

# Compared values include addresses, which would make each run differ.
fuzz-briefly/%: $(BUILD)/bin/fuzz_%
	@rm -rf $(BUILD)/runs/$*
	$(call run_fuzzer,-seed=1 -runs=$(FUZZ_RUNS_$*) -reload=0 -use_cmp=0)

fuzz-long/%: $(BUILD)/bin/fuzz_%
	$(call run_fuzzer,-max_total_time=$(FUZZ_SECONDS) -len_control=20)
