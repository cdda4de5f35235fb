# SPDX-License-Identifier: BSD-3-Clause
# For the guest's RDMA tests: a host that breaks the rules, and a device with other traits.

$(BUILD)/tests/verbs_host: $(BUILD)/obj/tests/guest/verbs_host.o
	$(link)

$(BUILD)/tests/odd_device.so: tests/guest/odd_device.c
	@mkdir -p $(@D)
	@echo "  CC   $<"
	@$(CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -shared -fPIC -o $@ $<

guest-programs: $(BUILD)/tests/verbs_host $(BUILD)/tests/odd_device.so
