# SPDX-License-Identifier: BSD-3-Clause
# The benchmark. docs/performance.md describes it.

CEILING := $(BUILD)/bench/ceiling

.PHONY: bench bench-loading bench-steering

bench:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all $(CEILING)
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/bench.py --build=$(BUILD) $(BENCH_FLAGS)
	@$(MAKE) --no-print-directory bench-steering

bench-steering:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/steering.py --build=$(BUILD) $(STEERING_FLAGS)

bench-loading:
	$(require-root)
	@scripts/install-deps test
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@PYTHONPATH=tests /usr/bin/python3 -B tests/bench/loading.py --build=$(BUILD) $(LOADING_FLAGS)

$(CEILING): $(BUILD)/obj/tests/bench/ceiling.o
	$(link)

# tests/e2e/test_demo.py runs the benchmark briefly.
run-e2e: $(CEILING)
