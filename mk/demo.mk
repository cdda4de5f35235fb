# SPDX-License-Identifier: BSD-3-Clause
# The build is a new make, because this one looked for the libraries before they were installed.

.PHONY: demo

require-root = @test "$$(id -u)" -eq 0 || { \
	echo "make $@ needs root, for network namespaces and XDP; run: sudo make $@" >&2; exit 1; }

demo:
	$(require-root)
	@scripts/install-deps demo
	@$(MAKE) --no-print-directory -j$(JOBS) all
	@/usr/bin/python3 -B tools/demo/demo.py --bin-dir=$(BUILD)/bin
