# SPDX-License-Identifier: BSD-3-Clause
# The benchmarks of volumes and of mirrors. docs/internals/benchmark.md describes them.

VOLUME_BENCH_PROGRAMS := $(BUILD)/bench/first_writes $(BUILD)/bench/fill_store

.PHONY: bench-volumes bench-mirrors

bench-volumes: BENCH_SCRIPT_FLAGS = $(VOLUMES_FLAGS)
bench-mirrors: BENCH_SCRIPT_FLAGS = $(MIRRORS_FLAGS)
bench-volumes bench-mirrors: bench-%:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all $(VOLUME_BENCH_PROGRAMS)
	@PYTHONPATH=tests /usr/bin/python3 -uB tests/bench/$*.py --build=$(BUILD) \
		$(if $(SPDK_TGT),--spdk-tgt=$(SPDK_TGT)) $(BENCH_SCRIPT_FLAGS)

$(VOLUME_BENCH_PROGRAMS): $(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(NVME_LIBRARY)
	$(link)

# tests/e2e/test_bench_volumes.py and test_bench_mirrors.py run them briefly.
e2e-programs: $(VOLUME_BENCH_PROGRAMS)
