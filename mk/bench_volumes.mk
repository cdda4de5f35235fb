# SPDX-License-Identifier: BSD-3-Clause
# The benchmark of volumes. docs/internals/benchmark.md describes it.

VOLUME_BENCH_PROGRAMS := $(BUILD)/bench/first_writes $(BUILD)/bench/fill_store

.PHONY: bench-volumes

bench-volumes:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all $(VOLUME_BENCH_PROGRAMS)
	@PYTHONPATH=tests /usr/bin/python3 -uB tests/bench/volumes.py --build=$(BUILD) \
		$(if $(SPDK_TGT),--spdk-tgt=$(SPDK_TGT)) $(VOLUMES_FLAGS)

$(VOLUME_BENCH_PROGRAMS): $(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(NVME_LIBRARY)
	$(link)

# tests/e2e/test_bench_volumes.py runs the benchmark briefly.
e2e-programs: $(VOLUME_BENCH_PROGRAMS)
