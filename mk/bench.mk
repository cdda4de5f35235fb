# SPDX-License-Identifier: BSD-3-Clause
# The benchmark. docs/internals/benchmark.md describes it.

CEILING := $(BUILD)/bench/ceiling
RINGS := $(BUILD)/bench/rings
RINGS_LOADS := read read-data write large-read large-read-data large-write

BENCH_CHOICES = $(if $(SPDK_TGT),--spdk-tgt=$(SPDK_TGT)) $(if $(SPDK_PERF),--spdk-perf=$(SPDK_PERF)) \
	$(if $(TRANSPORT),--transport=$(TRANSPORT)) $(if $(SRQ),--srq=$(SRQ)) $(BENCH_FLAGS)

.PHONY: bench bench-congestion bench-goals bench-isolation bench-loading bench-rings bench-scale \
	bench-steering bench-studies bench-upgrade

bench-goals: STUDIES := --studies=goals
bench-studies: STUDIES := --studies=target-cores,host-cores,latency,connections --rounds=5

# A run that names its studies or its target has no use for the other parts.
bench bench-goals bench-studies:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all $(CEILING)
	@PYTHONPATH=tests /usr/bin/python3 -B -m bench --build=$(BUILD) $(STUDIES) $(BENCH_CHOICES)
	@$(if $(filter --stud% --row% --address% --from-json% --help,$(STUDIES) $(BENCH_FLAGS)),, \
		$(MAKE) --no-print-directory bench-rings bench-steering)

bench-rings:
	@scripts/install-deps bench
	@$(MAKE) --no-print-directory -j$(JOBS) $(RINGS)
	@for mtu in 9000 1500; do for load in $(RINGS_LOADS); do \
		$(RINGS) $$load $$mtu 2000 && \
		tests/bench/rings/count-instructions $(RINGS) $$load $$mtu || exit; done; done
	@for kind in read write; do $(RINGS) $$kind 9000 4 scale && \
		tests/bench/rings/shared_lines.py $(RINGS) $$kind 9000 || exit; done

bench-steering:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/steering.py --build=$(BUILD) $(STEERING_FLAGS)

bench-congestion:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests:tests/guest /usr/bin/python3 -B tests/bench/congestion.py --build=$(BUILD) \
		$(CONGESTION_FLAGS)

bench-isolation:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/isolation.py --build=$(BUILD) $(ISOLATION_FLAGS)

bench-loading:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/loading.py --build=$(BUILD) $(LOADING_FLAGS)

bench-scale:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -uB tests/bench/scale.py --build=$(BUILD) $(SCALE_FLAGS)

bench-upgrade:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -uB tests/bench/upgrade.py --build=$(BUILD) $(UPGRADE_FLAGS)

$(CEILING): $(BUILD)/obj/tests/bench/ceiling.o
	$(link)

$(RINGS): LINK_LTO := $(LTO)
$(RINGS): $(call objects,$(call sources,tests/bench/rings)) $(DAEMON_LIBRARY) $(NVME_LIBRARY)
	$(link)

# tests/e2e/test_bench.py runs the benchmark briefly.
e2e-programs: $(CEILING) $(RINGS)
