# SPDX-License-Identifier: BSD-3-Clause
# The RDMA host that the guest tests have break the rules.

$(BUILD)/tests/verbs_host: $(BUILD)/obj/tests/guest/verbs_host.o
	$(link)

run-guest: $(BUILD)/tests/verbs_host
