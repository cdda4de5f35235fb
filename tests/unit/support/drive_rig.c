/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/drive_rig.h"

#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/pci/pci.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

const struct bdev_io one_write = {.operation = BDEV_WRITE, .block_count = 8};
struct fake_drive fake_drive;
struct bdev *bdevs[FAKE_NAMESPACES];

void poll_and_pause(struct bdev_rig *rig)
{
	bdev_thread_poll(rig->thread, rig->now);
	nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
}

void plug_in(struct bdev_rig *rig, struct fake_shape shape)
{
	if (fake_drive.device.ops) {
		assert_true(fake_drive.closed);
		assert_int_equal(fake_drive.violations, 0);
		fake_drive_destroy(&fake_drive);
	}
	shape.namespaces[0].block_shift = shape.namespaces[0].block_shift ?: 9;
	fake_drive_init(&fake_drive, shape, rig->region, rig->set->dma_size);
}

int open_drive(struct bdev_rig *rig)
{
	return drive_open(rig->set, &fake_drive.device, &(struct bdev_options){.name = "Nvme0"},
			  bdevs, ARRAY_SIZE(bdevs), &rig->error);
}

struct bdev *attach(struct bdev_rig *rig, struct fake_shape shape)
{
	plug_in(rig, shape);
	assert_int_equal(open_drive(rig), 1);
	return bdev_rig_add(rig, bdevs[0]);
}

int drive_rig_teardown(void **state)
{
	bdev_rig_teardown(state);
	fake_drive_destroy(&fake_drive);
	fake_drive.device.ops = NULL;
	return fake_drive.closed && !fake_drive.violations ? 0 : -1;
}
