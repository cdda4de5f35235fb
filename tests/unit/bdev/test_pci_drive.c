/* SPDX-License-Identifier: BSD-3-Clause */
/* The NVMe driver against a fake controller. */
#include "nvme/bdev/core/health.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/pci/pci.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/fake_drive.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define TIMEOUT_SECONDS (DRIVE_IO_TIMEOUT / SECOND)
#define CONTROL(flags) ((uint32_t)(flags) << 16)

/* Polls, with the rig's clock standing still, until the supervisor has brought it about. */
#define poll_until(rig, condition)                                                                 \
	for (uint64_t deadline = clock_now() + 120 * SECOND; !(condition); poll_and_pause(rig))    \
	assert_true(clock_now() < deadline)

static const struct bdev_io one_write = {.operation = BDEV_WRITE, .block_count = 8};
static struct fake_drive fake;
static struct bdev *bdevs[FAKE_NAMESPACES];

static void poll_and_pause(struct bdev_rig *rig)
{
	bdev_thread_poll(rig->thread, rig->now);
	nanosleep(&(struct timespec){.tv_nsec = 100 * MICROSECOND}, NULL);
}

static void pass_seconds(struct bdev_rig *rig, unsigned seconds)
{
	while (seconds--) {
		rig->now += SECOND;
		bdev_thread_poll(rig->thread, rig->now);
	}
}

static void plug_in(struct bdev_rig *rig, struct fake_shape shape)
{
	if (fake.device.ops) {
		assert_true(fake.closed);
		assert_int_equal(fake.violations, 0);
		fake_drive_destroy(&fake);
	}
	shape.namespaces[0].block_shift = shape.namespaces[0].block_shift ?: 9;
	fake_drive_init(&fake, shape, rig->region, BDEV_RIG_REGION_SIZE);
}

static int open_drive(struct bdev_rig *rig)
{
	return drive_open(rig->set, &fake.device, &(struct bdev_options){.name = "Nvme0"}, bdevs,
			  ARRAY_SIZE(bdevs), &rig->error);
}

static struct bdev *attach(struct bdev_rig *rig, struct fake_shape shape)
{
	plug_in(rig, shape);
	assert_int_equal(open_drive(rig), 1);
	return bdev_rig_add(rig, bdevs[0]);
}

static int teardown(void **state)
{
	bdev_rig_teardown(state);
	fake_drive_destroy(&fake);
	fake.device.ops = NULL;
	return fake.closed && !fake.violations ? 0 : -1;
}

static void every_size_survives_prps_splitting_and_doorbell_stride(void **state)
{
	static const uint64_t counts[] = {1, 8, 9, 16, 17, 24, 32, 33, 1024, 1025, 4096};
	static const struct fake_shape shapes[] = {
		{.mdts = 0},
		{.mdts = 2, .doorbell_stride = 3},
		{.mdts = 1, .queue_entries = 2},
	};
	struct bdev_rig *rig = *state;

	for (size_t shape = 0; shape < ARRAY_SIZE(shapes); shape++) {
		plug_in(rig, shapes[shape]);
		assert_int_equal(open_drive(rig), 1);
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			rig->thread = bdev_set_thread(rig->set, i % BDEV_RIG_THREADS);
			bdev_rig_write(rig, bdevs[0], 7, counts[i], i + 1);
			assert_memory_equal(fake.media[0] + 7 * 512, rig->region, counts[i] * 512);
			bdev_rig_expect(rig, bdevs[0], 7, counts[i], i + 1);
		}
		bdev_close(bdevs[0]);
	}
}

static void a_batch_rings_once_and_a_full_queue_waits(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.queue_entries = 8});
	struct rig_io writes[20];

	fake.holds_commands = true;
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
		struct bdev_io io = one_write;

		io.first_block = 8 * i;
		io.buffer = rig->region + i * 4096;
		pattern_fill(io.buffer, 4096, i + 1);
		bdev_rig_submit(rig, bdev, &writes[i], io);
	}
	pass_seconds(rig, 2);
	assert_int_equal(fake.commands, 7);
	assert_int_equal(fake.doorbells, 1);
	assert_true(bdev_thread_needs_polling(rig->thread));
	fake.holds_commands = false;
	fake_drive_release(&fake);
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(bdev_rig_wait(rig, &writes[i]), NVME_SC_SUCCESS);
	assert_memory_equal(fake.media[0], rig->region, ARRAY_SIZE(writes) * 4096);
	assert_false(bdev_thread_needs_polling(rig->thread));
}

static void fua_flush_and_large_block_numbers_reach_the_drive(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct bdev_io io = one_write;

	assert_true(bdev->has_write_cache);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake.last_command.cdw12, 7);
	io.force_unit_access = true;
	io.first_block = (3ULL << 32) + 5;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake.last_command.cdw10, 5);
	assert_int_equal(fake.last_command.cdw11, 3);
	assert_int_equal(fake.last_command.cdw12, CONTROL(NVME_IO_FUA) | 7);
	io.operation = BDEV_WRITE_ZEROES;
	io.may_deallocate = true;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake.last_command.opcode, nvme_cmd_write_zeroes);
	assert_int_equal(fake.last_command.cdw12, CONTROL(NVME_IO_FUA | NVME_IO_DEAC) | 7);
	assert_int_equal(bdev_rig_run(rig, bdev, (struct bdev_io){.operation = BDEV_FLUSH}), 0);
	assert_int_equal(fake.last_command.opcode, nvme_cmd_flush);
	assert_int_equal(fake.last_command.nsid, 1);
	assert_int_equal(fake.commands, 4);
}

static void zeroing_is_split_at_the_drives_limits(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.mdts = 3, .deallocate_limit = 100});
	struct bdev_io io = {.operation = BDEV_WRITE_ZEROES, .first_block = 3, .block_count = 5001};

	bdev_rig_check_zeroing(rig, bdev, io);
	io.operation = BDEV_DEALLOCATE;
	bdev_rig_check_zeroing(rig, bdev, io);
}

static void write_zeroes_is_emulated(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.lacks_optional_commands = true});
	struct bdev_io io = {.operation = BDEV_WRITE_ZEROES, .first_block = 3, .block_count = 5001};

	bdev_rig_check_zeroing(rig, bdev, io);
	io.force_unit_access = true;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_true(fake.last_command.cdw12 & CONTROL(NVME_IO_FUA));
	assert_false(bdev->can_deallocate);
	io.operation = BDEV_DEALLOCATE;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
}

static void one_failed_part_fails_the_io(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.mdts = 1, .queue_entries = 4});
	struct bdev_io io = {.operation = BDEV_READ, .block_count = 1024};
	nvme_status_t unreadable = NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_READ_ERROR) | NVME_SC_DNR;

	fake.fail_next = unreadable | NVME_SC_MORE;
	assert_int_equal(bdev_rig_run(rig, bdev, io), unreadable);
	fake.fail_next = NVME_SC_INVALID_FIELD | NVME_SC_DNR;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_INTERNAL | NVME_SC_DNR);
	bdev_rig_expect(rig, bdev, 0, 1024, 0);
}

static void namespaces_keep_their_formats_and_identifiers(void **state)
{
	struct fake_shape shape = {
		.namespaces = {{.block_shift = 9, .uuid = {1}, .nguid = {2}},
			       {.block_shift = 9, .metadata_size = 8},
			       {.block_shift = 12, .nguid = {3}}},
	};
	struct bdev_rig *rig = *state;

	plug_in(rig, shape);
	assert_int_equal(open_drive(rig), 2);
	assert_string_equal(bdevs[1]->name, "Nvme0n3");
	assert_int_equal(bdevs[1]->block_size, 4096);
	assert_memory_equal(bdevs[0]->uuid, shape.namespaces[0].uuid, 16);
	assert_memory_equal(bdevs[0]->nguid, shape.namespaces[0].nguid, 16);
	assert_memory_equal(bdevs[1]->uuid, shape.namespaces[2].nguid, 16);
	bdev_close(bdevs[0]);
	bdev_rig_write(rig, bdevs[1], 2, 3, 1);
	assert_memory_equal(fake.media[2] + 2 * 4096, rig->region, 3 * 4096);
	assert_false(fake.shut_down);
	bdev_close(bdevs[1]);
	assert_true(fake.shut_down);
}

static void without_identifiers_the_serial_number_decides(void **state)
{
	static const char *const serials[] = {"one", "two", "one"};
	struct bdev_rig *rig = *state;
	uint8_t uuids[ARRAY_SIZE(serials)][16];
	char ids[ARRAY_SIZE(serials)][BDEV_STORAGE_ID_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(serials); i++) {
		plug_in(rig, (struct fake_shape){.serial = serials[i]});
		assert_int_equal(open_drive(rig), 1);
		memcpy(uuids[i], bdevs[0]->uuid, 16);
		memcpy(ids[i], bdevs[0]->storage_id, sizeof(ids[i]));
		bdev_close(bdevs[0]);
	}
	assert_memory_not_equal(uuids[0], uuids[1], 16);
	assert_memory_equal(uuids[0], uuids[2], 16);
	assert_string_not_equal(ids[0], ids[1]);
	assert_string_equal(ids[0], ids[2]);
}

static void unfit_drives_are_refused(void **state)
{
	struct bdev_rig *rig = *state;

	plug_in(rig, (struct fake_shape){.queue_count = 1});
	assert_int_equal(open_drive(rig), -ENOSPC);
	bdev_rig_expect_error(rig, -ENOSPC, "0000:0f:00.0: the drive has 1 I/O queue,");
	plug_in(rig, (struct fake_shape){.namespaces = {{.block_shift = 8}}});
	assert_int_equal(open_drive(rig), -ENODEV);
	bdev_rig_expect_error(rig, -ENODEV, "no usable namespace");
	plug_in(rig, (struct fake_shape){0});
	fake.never_ready = true;
	assert_int_equal(open_drive(rig), -ETIMEDOUT);
	plug_in(rig, (struct fake_shape){0});
	fake.removed = true;
	assert_int_equal(open_drive(rig), -ENODEV);
	bdev_rig_expect_error(rig, -ENODEV, "removed");
}

static void an_overdue_command_is_aborted(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io stuck, slow;

	fake.holds_commands = true;
	bdev_rig_submit(rig, bdev, &stuck, one_write);
	pass_seconds(rig, 2);
	bdev_rig_submit(rig, bdev, &slow, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS);
	assert_int_equal(bdev_rig_wait(rig, &stuck), NVME_SC_INTERNAL);
	fake_drive_release(&fake);
	assert_int_equal(bdev_rig_wait(rig, &slow), NVME_SC_SUCCESS);
	assert_int_equal(fake.aborts, 1);
	assert_int_equal(fake.resets, 0);
}

static void a_reset_keeps_buffers_and_holds_up_no_other_device(void **state)
{
	struct bdev_options options = {.name = "ram", .block_size = 512, .block_count = 8};
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct bdev *ram = bdev_rig_add(rig, bdev_open_ram(rig->set, &options, &rig->error));
	struct rig_io stuck, bystander, late;

	bdev_rig_write(rig, bdev, 0, 8, 1);
	fake.holds_commands = fake.ignores_aborts = fake.delays_reset = true;
	bdev_rig_submit(rig, bdev, &stuck, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS + 5);
	poll_until(rig, fake.aborts == 1);
	bdev_rig_submit(rig, bdev, &bystander, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS - 2);
	poll_until(rig, fake.resets == 1);

	/* The drive has not yet said that it has stopped. */
	bdev_rig_submit(rig, bdev, &late, one_write);
	bdev_rig_write(rig, ram, 0, 8, 2);
	pass_seconds(rig, 3 * TIMEOUT_SECONDS);
	assert_int_equal(stuck.completions + bystander.completions + late.completions, 0);

	fake.holds_commands = fake.delays_reset = false;
	assert_int_equal(bdev_rig_wait(rig, &stuck), NVME_SC_INTERNAL);
	assert_int_equal(bdev_rig_wait(rig, &bystander), NVME_SC_SUCCESS);
	assert_int_equal(bdev_rig_wait(rig, &late), NVME_SC_SUCCESS);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_expect(rig, bdev, 0, 8, 2);
	assert_int_equal(fake.resets, 1);
}

static bool is_wanted;

static nvme_status_t recheck(const struct bdev_io *io)
{
	(void)io;
	return is_wanted ? NVME_SC_SUCCESS : NVME_SC_ABORT_QUEUE;
}

static void unwanted_io_is_not_sent_after_a_stall_or_reset(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.mdts = 1, .queue_entries = 4});
	struct bdev_io write = {.operation = BDEV_WRITE, .block_count = 1024, .recheck = recheck};
	struct rig_io partly_issued, waiting;

	is_wanted = true;
	fake.holds_commands = true;
	bdev_rig_submit(rig, bdev, &partly_issued, write);
	bdev_rig_submit(rig, bdev, &waiting, write);
	poll_until(rig, fake.commands == 3);
	pass_seconds(rig, 2);
	assert_int_equal(waiting.completions, 0);
	is_wanted = false;
	pass_seconds(rig, 2);
	assert_int_equal(bdev_rig_wait(rig, &waiting), NVME_SC_ABORT_QUEUE);
	assert_int_equal(partly_issued.completions, 0);
	fake.fatal = true;
	pass_seconds(rig, 2);
	assert_int_equal(bdev_rig_wait(rig, &partly_issued), NVME_SC_ABORT_QUEUE);
	assert_int_equal(fake.commands, 3);
}

static void a_command_that_crashes_the_drive_is_given_up(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io poison;

	fake.holds_commands = true;
	bdev_rig_submit(rig, bdev, &poison, one_write);
	for (unsigned attempt = 1; attempt <= 3; attempt++) {
		poll_until(rig, fake.commands == attempt);
		fake.fatal = true;
		pass_seconds(rig, 2);
	}
	assert_int_equal(bdev_rig_wait(rig, &poison), NVME_SC_INTERNAL);
	assert_int_equal(fake.resets, 3);
	fake.holds_commands = false;
	bdev_rig_expect(rig, bdev, 0, 8, 0);
}

static void removal_fails_all_io(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.mdts = 1, .queue_entries = 4});
	struct rig_io partly_issued, waiting;

	assert_int_equal(bdev_get_reach(bdev), BDEV_REACHABLE);
	assert_null(bdev_set_take_reach_change(rig->set));
	fake.removed = true;
	bdev_rig_submit(rig, bdev, &partly_issued,
			(struct bdev_io){.operation = BDEV_READ, .block_count = 1024});
	bdev_rig_submit(rig, bdev, &waiting, one_write);
	pass_seconds(rig, 3);
	assert_int_equal(bdev_rig_wait(rig, &partly_issued), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_true(fake.dma_stopped);
	assert_int_equal(bdev_get_reach(bdev), BDEV_LOST);
	poll_until(rig, bdev_set_take_reach_change(rig->set) == bdev);
	assert_null(bdev_set_take_reach_change(rig->set));
	assert_int_equal(bdev_rig_wait(rig, &waiting), NVME_SC_INTERNAL | NVME_SC_DNR);
	rig->thread = bdev_set_thread(rig->set, 1);
	assert_int_equal(bdev_rig_run(rig, bdev, one_write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_false(bdev_thread_needs_polling(rig->thread));
}

static int close_removed_drive(struct bdev_rig *rig, bool is_flushed)
{
	struct bdev *bdev = attach(rig, (struct fake_shape){0});

	assert_int_equal(bdev_rig_run(rig, bdev, one_write), NVME_SC_SUCCESS);
	if (is_flushed)
		assert_int_equal(bdev_rig_run(rig, bdev, (struct bdev_io){.operation = BDEV_FLUSH}),
				 NVME_SC_SUCCESS);
	fake.removed = true;
	return bdev_set_close_devices(rig->set, &rig->error);
}

static void closing_fails_if_the_drive_went_with_writes_in_its_cache(void **state)
{
	assert_int_equal(close_removed_drive(*state, true), 0);
	assert_int_equal(close_removed_drive(*state, false), -EIO);
	bdev_rig_expect_error(*state, -EIO, "may be lost");
	bdev_rig_expect_error(*state, -EIO, fake.device.address);
}

static struct bdev_health health_of(struct bdev *bdev)
{
	struct bdev_health health;

	assert_true(bdev_get_health(bdev, &health));
	return health;
}

static void health_is_known_at_once_and_follows_the_drive(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct bdev_health first = health_of(bdev);

	assert_int_equal(smart_temperature(&first.log), FAKE_TEMPERATURE);
	assert_int_equal(first.log.percent_used, FAKE_PERCENT_USED);
	assert_int_equal(first.log.critical_warning, 0);
	fake.critical_warning = NVME_SMART_CRIT_SPARE;
	poll_until(rig, health_of(bdev).log.critical_warning == NVME_SMART_CRIT_SPARE);
	/* However often we asked, the drive was asked at most once a second. */
	assert_true(fake.log_pages <= 2 + (clock_now() - first.read_at) / SECOND);
	assert_false(health_of(bdev).has_failed);

	fake.removed = true;
	poll_until(rig, health_of(bdev).has_failed);
}

static void a_log_page_that_never_comes_holds_up_nobody(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});

	fake.holds_log_pages = true;

	unsigned answered = fake.log_pages;

	poll_until(rig, health_of(bdev).read_at && fake.log_pages > answered);
	assert_int_equal(health_of(bdev).log.percent_used, FAKE_PERCENT_USED);
	assert_int_equal(bdev_rig_run(rig, bdev, one_write), NVME_SC_SUCCESS);
}

static void a_drive_without_a_smart_log_is_served(void **state)
{
	struct bdev_rig *rig = *state;

	plug_in(rig, (struct fake_shape){0});
	fake.refuses_log_pages = true;
	assert_int_equal(open_drive(rig), 1);
	assert_int_equal(health_of(bdev_rig_add(rig, bdevs[0])).read_at, 0);
	assert_int_equal(bdev_rig_run(rig, bdevs[0], one_write), NVME_SC_SUCCESS);
}

static void a_namespace_is_opened_late_beside_io_without_a_reset(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *first = attach(rig, (struct fake_shape){0});
	unsigned resets = fake.resets;
	struct bdev_io io = one_write;
	struct rig_io held;

	io.buffer = rig->region;
	fake.holds_commands = true;
	bdev_rig_submit(rig, first, &held, io);
	poll_until(rig, fake.held_count == 1);
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "namespace 2: it is gone"));
	fake.shape.namespaces[1] = (struct fake_namespace){.block_shift = 12, .metadata_size = 8};
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "metadata"));
	fake.shape.namespaces[1] = (struct fake_namespace){.block_shift = 12, .uuid = {7}};

	struct bdev *second = bdev_open_sibling(first, "Nvme0", 2, &rig->error);

	assert_non_null(second);
	assert_string_equal(second->name, "Nvme0n2");
	assert_memory_equal(second->uuid, fake.shape.namespaces[1].uuid, 16);
	fake.holds_commands = false;
	fake_drive_release(&fake);
	assert_int_equal(bdev_rig_wait(rig, &held), NVME_SC_SUCCESS);
	assert_int_equal(fake.commands, 1);
	assert_int_equal(fake.resets, resets);

	/* The late one keeps the drive open too. */
	bdev_set_remove(rig->set, first);
	bdev_close(first);
	bdev_rig_write(rig, bdev_rig_add(rig, second), 0, 1, 5);
	assert_memory_equal(fake.media[1], rig->region, 4096);
}

static void a_drive_that_has_gone_opens_no_namespace(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *first = attach(rig, (struct fake_shape){0});

	fake.shape.namespaces[1].block_shift = 9;
	fake.removed = true;
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "failed or gone"));
}

static void broken_write_zeroes_is_never_sent(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.vendor_id = 0x8086,
							    .device_id = 0xf1a5,
							    .breaks_on_write_zeroes = true});
	struct bdev_io io = {.operation = BDEV_WRITE_ZEROES, .first_block = 3, .block_count = 5001};

	bdev_rig_check_zeroing(rig, bdev, io);
	assert_true(bdev->can_deallocate);
	assert_int_equal(fake.queue_priority, 2); /* medium, which this model needs too */
}

/* Writes and reads back, and returns how many commands the write took. */
static unsigned commands_for(struct bdev_rig *rig, struct bdev *bdev, uint64_t first,
			     uint64_t count)
{
	unsigned before = fake.commands;

	bdev_rig_write(rig, bdev, first, count, first + 1);

	unsigned taken = fake.commands - before;

	assert_memory_equal(fake.media[0] + first * 512, rig->region, count * 512);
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

	assert_int_equal(fake.queues[1].entries, 64);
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
	assert_int_equal(fake.queues[1].entries, 2);
	bdev_close(bdevs[0]);

	/* A PRP list for 256 KiB fills at most half of its slot, so it never ends with a page. */
	struct bdev *bdev =
		attach(rig, (struct fake_shape){.vendor_id = 0x1217, .device_id = 0x8760});

	assert_int_equal(commands_for(rig, bdev, 0, 1024), 2);
}

static void crto_extends_the_wait_for_ready(void **state)
{
	attach(*state, (struct fake_shape){.ready_after = 700 * MILLISECOND});
	assert_int_equal(fake.function_resets, 0);
}

/* Returns once the worker has seen the fatal status. */
static void crash_under(struct bdev_rig *rig, struct bdev *bdev, struct rig_io *write)
{
	fake.fatal = true;
	bdev_rig_submit(rig, bdev, write, one_write);
	pass_seconds(rig, 3);
}

static void closing_does_not_wait_out_crto(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.ready_after = 1});

	fake.never_ready = fake.fatal = true;
	poll_until(rig, !health_of(bdev).has_failed && fake.resets == 1);
	assert_int_equal(bdev_set_close_devices(rig->set, &rig->error), 0);
	assert_int_equal(fake.function_resets, 0);
}

static void a_changed_timeout_is_no_removal(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.changes_timeout = true});
	struct rig_io write;

	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_SUCCESS);
	assert_int_equal(fake.resets, 1);
}

static void smaller_queues_after_a_reset_stop_the_drive(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	pthread_mutex_lock(&fake.lock);
	fake.shape.queue_entries = 64;
	fake.registers[NVME_REG_CAP / 4] = 63;
	pthread_mutex_unlock(&fake.lock);
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
}

static void a_drive_that_reads_as_zeros_is_gone(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	fake.reads_zeros = fake.removed = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_int_equal(fake.function_resets, 0);
}

static void a_failed_reset_is_followed_by_one_of_the_function(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	bdev_rig_write(rig, bdev, 8, 8, 1);
	fake.is_wedged = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_SUCCESS);
	assert_int_equal(fake.function_resets, 1);
	bdev_rig_expect(rig, bdev, 8, 8, 1);

	fake.is_wedged = fake.lacks_function_reset = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_true(fake.dma_stopped);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, bdev_rig_setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_survives_prps_splitting_and_doorbell_stride),
		TEST(a_batch_rings_once_and_a_full_queue_waits),
		TEST(fua_flush_and_large_block_numbers_reach_the_drive),
		TEST(zeroing_is_split_at_the_drives_limits),
		TEST(write_zeroes_is_emulated),
		TEST(one_failed_part_fails_the_io),
		TEST(namespaces_keep_their_formats_and_identifiers),
		TEST(without_identifiers_the_serial_number_decides),
		TEST(unfit_drives_are_refused),
		TEST(an_overdue_command_is_aborted),
		TEST(a_reset_keeps_buffers_and_holds_up_no_other_device),
		TEST(unwanted_io_is_not_sent_after_a_stall_or_reset),
		TEST(a_command_that_crashes_the_drive_is_given_up),
		TEST(removal_fails_all_io),
		TEST(closing_fails_if_the_drive_went_with_writes_in_its_cache),
		TEST(health_is_known_at_once_and_follows_the_drive),
		TEST(a_log_page_that_never_comes_holds_up_nobody),
		TEST(a_drive_without_a_smart_log_is_served),
		TEST(a_namespace_is_opened_late_beside_io_without_a_reset),
		TEST(a_drive_that_has_gone_opens_no_namespace),
		TEST(broken_write_zeroes_is_never_sent),
		TEST(commands_stop_at_the_namespaces_boundary),
		TEST(an_old_intel_drive_gets_its_delay_and_its_stripes),
		TEST(a_pm1725_gets_its_delay_and_its_queues),
		TEST(identify_asks_only_what_the_model_answers),
		TEST(odd_queues_are_respected_or_refused),
		TEST(crto_extends_the_wait_for_ready),
		TEST(closing_does_not_wait_out_crto),
		TEST(a_changed_timeout_is_no_removal),
		TEST(smaller_queues_after_a_reset_stop_the_drive),
		TEST(a_drive_that_reads_as_zeros_is_gone),
		TEST(a_failed_reset_is_followed_by_one_of_the_function),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
