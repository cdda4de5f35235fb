# SPDX-License-Identifier: BSD-3-Clause
# The daemon with the unit tests' fake drive in place of vfio, for tests/e2e/test_drive_*.py.

FAKE_DRIVE_DAEMON := $(BUILD)/tests/fake_drive/nvmfxd

$(FAKE_DRIVE_DAEMON): $(call objects,daemon/main.c tests/e2e/fake_vfio.c \
		tests/unit/support/fake_drive.c tests/unit/support/fake_service.c) \
		$(DAEMON_LIBRARY) $(NVME_LIBRARY)
	$(link)

e2e-programs: $(FAKE_DRIVE_DAEMON)
