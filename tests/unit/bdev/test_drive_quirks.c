/* SPDX-License-Identifier: BSD-3-Clause */
/* Models that need special care, on a fake controller. */
#include "tests/unit/support/drive_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void broken_write_zeroes_is_never_sent(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.vendor_id = 0x8086,
							    .device_id = 0xf1a5,
							    .breaks_on_write_zeroes = true});
	struct bdev_io io = {.operation = BDEV_WRITE_ZEROES, .first_block = 3, .block_count = 5001};

	bdev_rig_check_zeroing(rig, bdev, io);
	assert_true(bdev->can_deallocate);
	assert_int_equal(fake_drive.queue_priority, 2); /* medium, which this model needs too */
}

/* Writes and reads back, and returns how many commands the write took. */
static unsigned commands_for(struct bdev_rig *rig, struct bdev *bdev, uint64_t first,
			     uint64_t count)
{
	unsigned before = fake_drive.commands;

	bdev_rig_write(rig, bdev, first, count, first + 1);

	unsigned taken = fake_drive.commands - before;

	assert_memory_equal(fake_drive.media[0] + first * 512, rig->region, count * 512);
	bdev_rig_expect(rig, bdev, first, count, first + 1);
	return taken;
}

static void commands_stop_at_the_namespaces_boundary(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.namespaces = {{.boundary = 2048}}});

	assert_int_equal(commands_for(rig, bdev, 2040, 8), 1);
	assert_int_equal(commands_for(rig, bdev, 2041, 8), 2);
	/* The second part has the longest PRP list, as it starts within a page. */
	assert_int_equal(commands_for(rig, bdev, 2047, 1 + 2048), 3);
}

static void an_old_intel_drive_gets_its_delay_and_its_stripes(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev =
		attach(rig, (struct fake_shape){.vendor_id = 0x8086,
						.device_id = 0x0953,
						.version = 0x10000,
						.mdts = 5,
						.has_one_bit_cns = true,
						.quiet_after_function_reset = 2 * SECOND});

	assert_int_equal(bdev->hints.io_boundary, 256);
	assert_int_equal(commands_for(rig, bdev, 256, 256), 1);
	assert_int_equal(commands_for(rig, bdev, 255, 2), 2);
}

static void a_pm1725_gets_its_delay_and_its_queues(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev =
		attach(rig, (struct fake_shape){.vendor_id = 0x144d,
						.device_id = 0xa821,
						.queue_entries = 64,
						.reports_zero_mqes = true,
						.quiet_after_disable = 2300 * MILLISECOND});

	assert_int_equal(fake_drive.queues[1].entries, 64);
	assert_int_equal(commands_for(rig, bdev, 0, 8), 1);
}

static void identify_asks_only_what_the_model_answers(void **state)
{
	static const struct fake_shape shapes[] = {
		{.vendor_id = 0x1c5f, .device_id = 0x0555, .breaks_on_descriptor_list = true},
		{.vendor_id = 0x8086,
		 .device_id = 0x5845,
		 .version = 0x10100,
		 .has_one_bit_cns = true},
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		plug_in(*state, shapes[i]);
		assert_int_equal(open_drive(*state), 1);
		bdev_close(bdevs[0]);
	}
}

static void odd_queues_are_respected_or_refused(void **state)
{
	struct bdev_rig *rig = *state;

	plug_in(rig, (struct fake_shape){.vendor_id = 0x106b, .device_id = 0x2005});
	assert_int_equal(open_drive(rig), -ENOTSUP);
	bdev_rig_expect_error(rig, -ENOTSUP, "export its block device");
	plug_in(rig, (struct fake_shape){.reports_zero_mqes = true});
	assert_int_equal(open_drive(rig), -ENOTSUP);
	plug_in(rig, (struct fake_shape){.vendor_id = 0x106b, .device_id = 0x2001});
	assert_int_equal(open_drive(rig), 1);
	assert_int_equal(fake_drive.queues[1].entries, 2);
	bdev_close(bdevs[0]);

	/* A PRP list for 256 KiB fills at most half of its slot, so it never ends with a page. */
	struct bdev *bdev =
		attach(rig, (struct fake_shape){.vendor_id = 0x1217, .device_id = 0x8760});

	assert_int_equal(commands_for(rig, bdev, 0, 1024), 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DRIVE_TEST(broken_write_zeroes_is_never_sent),
		DRIVE_TEST(commands_stop_at_the_namespaces_boundary),
		DRIVE_TEST(an_old_intel_drive_gets_its_delay_and_its_stripes),
		DRIVE_TEST(a_pm1725_gets_its_delay_and_its_queues),
		DRIVE_TEST(identify_asks_only_what_the_model_answers),
		DRIVE_TEST(odd_queues_are_respected_or_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
