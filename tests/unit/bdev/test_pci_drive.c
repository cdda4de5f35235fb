/* SPDX-License-Identifier: BSD-3-Clause */
/* The NVMe driver against a fake controller. */
#include "nvme/bdev/core/health.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/pci/pci.h"
#include "tests/unit/support/drive_rig.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define TIMEOUT_SECONDS (DRIVE_IO_TIMEOUT / SECOND)
#define CONTROL(flags) ((uint32_t)(flags) << 16)

static void pass_seconds(struct bdev_rig *rig, unsigned seconds)
{
	while (seconds--) {
		rig->now += SECOND;
		bdev_thread_poll(rig->thread, rig->now);
	}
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
			assert_memory_equal(fake_drive.media[0] + 7 * 512, rig->region,
					    counts[i] * 512);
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

	fake_drive.holds_commands = true;
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++) {
		struct bdev_io io = one_write;

		io.first_block = 8 * i;
		io.buffer = rig->region + i * 4096;
		pattern_fill(io.buffer, 4096, i + 1);
		bdev_rig_submit(rig, bdev, &writes[i], io);
	}
	pass_seconds(rig, 2);
	assert_int_equal(fake_drive.commands, 7);
	assert_int_equal(fake_drive.doorbells, 1);
	assert_true(bdev_thread_needs_polling(rig->thread));
	fake_drive.holds_commands = false;
	fake_drive_release(&fake_drive);
	for (size_t i = 0; i < ARRAY_SIZE(writes); i++)
		assert_int_equal(bdev_rig_wait(rig, &writes[i]), NVME_SC_SUCCESS);
	assert_memory_equal(fake_drive.media[0], rig->region, ARRAY_SIZE(writes) * 4096);
	assert_false(bdev_thread_needs_polling(rig->thread));
}

static void fua_flush_and_large_block_numbers_reach_the_drive(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct bdev_io io = one_write;

	assert_true(bdev->has_write_cache);
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.last_command.cdw12, 7);
	io.force_unit_access = true;
	io.first_block = (3ULL << 32) + 5;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.last_command.cdw10, 5);
	assert_int_equal(fake_drive.last_command.cdw11, 3);
	assert_int_equal(fake_drive.last_command.cdw12, CONTROL(NVME_IO_FUA) | 7);
	io.operation = BDEV_WRITE_ZEROES;
	io.may_deallocate = true;
	assert_int_equal(bdev_rig_run(rig, bdev, io), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.last_command.opcode, nvme_cmd_write_zeroes);
	assert_int_equal(fake_drive.last_command.cdw12, CONTROL(NVME_IO_FUA | NVME_IO_DEAC) | 7);
	assert_int_equal(bdev_rig_run(rig, bdev, (struct bdev_io){.operation = BDEV_FLUSH}), 0);
	assert_int_equal(fake_drive.last_command.opcode, nvme_cmd_flush);
	assert_int_equal(fake_drive.last_command.nsid, 1);
	assert_int_equal(fake_drive.commands, 4);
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
	assert_true(fake_drive.last_command.cdw12 & CONTROL(NVME_IO_FUA));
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

	fake_drive.fail_next = unreadable | NVME_SC_MORE;
	assert_int_equal(bdev_rig_run(rig, bdev, io), unreadable);
	fake_drive.fail_next = NVME_SC_INVALID_FIELD | NVME_SC_DNR;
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
	assert_memory_equal(fake_drive.media[2] + 2 * 4096, rig->region, 3 * 4096);
	assert_false(fake_drive.shut_down);
	bdev_close(bdevs[1]);
	assert_true(fake_drive.shut_down);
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
	fake_drive.never_ready = true;
	assert_int_equal(open_drive(rig), -ETIMEDOUT);
	plug_in(rig, (struct fake_shape){0});
	fake_drive.removed = true;
	assert_int_equal(open_drive(rig), -ENODEV);
	bdev_rig_expect_error(rig, -ENODEV, "removed");
}

static void an_overdue_command_is_aborted(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io stuck, slow;

	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, bdev, &stuck, one_write);
	pass_seconds(rig, 2);
	bdev_rig_submit(rig, bdev, &slow, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS);
	assert_int_equal(bdev_rig_wait(rig, &stuck), NVME_SC_INTERNAL);
	fake_drive_release(&fake_drive);
	assert_int_equal(bdev_rig_wait(rig, &slow), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.aborts, 1);
	assert_int_equal(fake_drive.resets, 0);
}

static void a_reset_keeps_buffers_and_holds_up_no_other_device(void **state)
{
	struct bdev_options options = {.name = "ram", .block_size = 512, .block_count = 8};
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct bdev *ram = bdev_rig_add(rig, bdev_open_ram(rig->set, &options, &rig->error));
	struct rig_io stuck, bystander, late;

	bdev_rig_write(rig, bdev, 0, 8, 1);
	fake_drive.holds_commands = fake_drive.ignores_aborts = fake_drive.delays_reset = true;
	bdev_rig_submit(rig, bdev, &stuck, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS + 5);
	poll_until(rig, fake_drive.aborts == 1);
	bdev_rig_submit(rig, bdev, &bystander, one_write);
	pass_seconds(rig, TIMEOUT_SECONDS - 2);
	poll_until(rig, fake_drive.resets == 1);

	/* The drive has not yet said that it has stopped. */
	bdev_rig_submit(rig, bdev, &late, one_write);
	bdev_rig_write(rig, ram, 0, 8, 2);
	pass_seconds(rig, 3 * TIMEOUT_SECONDS);
	assert_int_equal(stuck.completions + bystander.completions + late.completions, 0);

	fake_drive.holds_commands = fake_drive.delays_reset = false;
	assert_int_equal(bdev_rig_wait(rig, &stuck), NVME_SC_INTERNAL);
	assert_int_equal(bdev_rig_wait(rig, &bystander), NVME_SC_SUCCESS);
	assert_int_equal(bdev_rig_wait(rig, &late), NVME_SC_SUCCESS);
	rig->thread = bdev_set_thread(rig->set, 1);
	bdev_rig_expect(rig, bdev, 0, 8, 2);
	assert_int_equal(fake_drive.resets, 1);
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
	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, bdev, &partly_issued, write);
	bdev_rig_submit(rig, bdev, &waiting, write);
	poll_until(rig, fake_drive.commands == 3);
	pass_seconds(rig, 2);
	assert_int_equal(waiting.completions, 0);
	is_wanted = false;
	pass_seconds(rig, 2);
	assert_int_equal(bdev_rig_wait(rig, &waiting), NVME_SC_ABORT_QUEUE);
	assert_int_equal(partly_issued.completions, 0);
	fake_drive.fatal = true;
	pass_seconds(rig, 2);
	assert_int_equal(bdev_rig_wait(rig, &partly_issued), NVME_SC_ABORT_QUEUE);
	assert_int_equal(fake_drive.commands, 3);
}

static void a_command_that_crashes_the_drive_is_given_up(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io poison;

	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, bdev, &poison, one_write);
	for (unsigned attempt = 1; attempt <= 3; attempt++) {
		poll_until(rig, fake_drive.commands == attempt);
		fake_drive.fatal = true;
		pass_seconds(rig, 2);
	}
	assert_int_equal(bdev_rig_wait(rig, &poison), NVME_SC_INTERNAL);
	assert_int_equal(fake_drive.resets, 3);
	fake_drive.holds_commands = false;
	bdev_rig_expect(rig, bdev, 0, 8, 0);
}

static void removal_fails_all_io(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.mdts = 1, .queue_entries = 4});
	struct rig_io partly_issued, waiting;

	assert_int_equal(bdev_get_reach(bdev), BDEV_REACHABLE);
	assert_null(bdev_set_take_reach_change(rig->set));
	fake_drive.removed = true;
	bdev_rig_submit(rig, bdev, &partly_issued,
			(struct bdev_io){.operation = BDEV_READ, .block_count = 1024});
	bdev_rig_submit(rig, bdev, &waiting, one_write);
	pass_seconds(rig, 3);
	assert_int_equal(bdev_rig_wait(rig, &partly_issued), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_true(fake_drive.dma_stopped);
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
	fake_drive.removed = true;
	return bdev_set_close_devices(rig->set, &rig->error);
}

static void closing_fails_if_the_drive_went_with_writes_in_its_cache(void **state)
{
	assert_int_equal(close_removed_drive(*state, true), 0);
	assert_int_equal(close_removed_drive(*state, false), -EIO);
	bdev_rig_expect_error(*state, -EIO, "may be lost");
	bdev_rig_expect_error(*state, -EIO, fake_drive.device.address);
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
	fake_drive.critical_warning = NVME_SMART_CRIT_SPARE;
	poll_until(rig, health_of(bdev).log.critical_warning == NVME_SMART_CRIT_SPARE);
	/* However often we asked, the drive was asked at most once a second. */
	assert_true(fake_drive.log_pages <= 2 + (clock_now() - first.read_at) / SECOND);
	assert_false(health_of(bdev).has_failed);

	fake_drive.removed = true;
	poll_until(rig, health_of(bdev).has_failed);
}

static void a_log_page_that_never_comes_holds_up_nobody(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});

	fake_drive.holds_log_pages = true;

	unsigned answered = fake_drive.log_pages;

	poll_until(rig, health_of(bdev).read_at && fake_drive.log_pages > answered);
	assert_int_equal(health_of(bdev).log.percent_used, FAKE_PERCENT_USED);
	assert_int_equal(bdev_rig_run(rig, bdev, one_write), NVME_SC_SUCCESS);
}

static void a_drive_without_a_smart_log_is_served(void **state)
{
	struct bdev_rig *rig = *state;

	plug_in(rig, (struct fake_shape){0});
	fake_drive.refuses_log_pages = true;
	assert_int_equal(open_drive(rig), 1);
	assert_int_equal(health_of(bdev_rig_add(rig, bdevs[0])).read_at, 0);
	assert_int_equal(bdev_rig_run(rig, bdevs[0], one_write), NVME_SC_SUCCESS);
}

static void a_namespace_is_opened_late_beside_io_without_a_reset(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *first = attach(rig, (struct fake_shape){0});
	unsigned resets = fake_drive.resets;
	struct bdev_io io = one_write;
	struct rig_io held;

	io.buffer = rig->region;
	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, first, &held, io);
	poll_until(rig, fake_drive.held_count == 1);
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "namespace 2: it is gone"));
	fake_drive.shape.namespaces[1] =
		(struct fake_namespace){.block_shift = 12, .metadata_size = 8};
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "metadata"));
	fake_drive.shape.namespaces[1] = (struct fake_namespace){.block_shift = 12, .uuid = {7}};

	struct bdev *second = bdev_open_sibling(first, "Nvme0", 2, &rig->error);

	assert_non_null(second);
	assert_string_equal(second->name, "Nvme0n2");
	assert_memory_equal(second->uuid, fake_drive.shape.namespaces[1].uuid, 16);
	fake_drive.holds_commands = false;
	fake_drive_release(&fake_drive);
	assert_int_equal(bdev_rig_wait(rig, &held), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.commands, 1);
	assert_int_equal(fake_drive.resets, resets);

	/* The late one keeps the drive open too. */
	bdev_set_remove(rig->set, first);
	bdev_close(first);
	bdev_rig_write(rig, bdev_rig_add(rig, second), 0, 1, 5);
	assert_memory_equal(fake_drive.media[1], rig->region, 4096);
}

static void a_drive_that_has_gone_opens_no_namespace(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *first = attach(rig, (struct fake_shape){0});

	fake_drive.shape.namespaces[1].block_shift = 9;
	fake_drive.removed = true;
	assert_null(bdev_open_sibling(first, "Nvme0", 2, &rig->error));
	assert_non_null(strstr(rig->error.text, "failed or gone"));
}

static void crto_extends_the_wait_for_ready(void **state)
{
	attach(*state, (struct fake_shape){.ready_after = 700 * MILLISECOND});
	assert_int_equal(fake_drive.function_resets, 0);
}

/* Returns once the worker has seen the fatal status. */
static void crash_under(struct bdev_rig *rig, struct bdev *bdev, struct rig_io *write)
{
	fake_drive.fatal = true;
	bdev_rig_submit(rig, bdev, write, one_write);
	pass_seconds(rig, 3);
}

static void closing_does_not_wait_out_crto(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.ready_after = 1});

	fake_drive.never_ready = fake_drive.fatal = true;
	poll_until(rig, !health_of(bdev).has_failed && fake_drive.resets == 1);
	assert_int_equal(bdev_set_close_devices(rig->set, &rig->error), 0);
	assert_int_equal(fake_drive.function_resets, 0);
}

static void a_changed_timeout_is_no_removal(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){.changes_timeout = true});
	struct rig_io write;

	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.resets, 1);
}

static void smaller_queues_after_a_reset_stop_the_drive(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	pthread_mutex_lock(&fake_drive.lock);
	fake_drive.shape.queue_entries = 64;
	fake_drive.registers[NVME_REG_CAP / 4] = 63;
	pthread_mutex_unlock(&fake_drive.lock);
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
}

static void a_drive_that_reads_as_zeros_is_gone(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	fake_drive.reads_zeros = fake_drive.removed = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_int_equal(fake_drive.function_resets, 0);
}

static void a_failed_reset_is_followed_by_one_of_the_function(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach(rig, (struct fake_shape){0});
	struct rig_io write;

	bdev_rig_write(rig, bdev, 8, 8, 1);
	fake_drive.is_wedged = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_SUCCESS);
	assert_int_equal(fake_drive.function_resets, 1);
	bdev_rig_expect(rig, bdev, 8, 8, 1);

	fake_drive.is_wedged = fake_drive.lacks_function_reset = true;
	crash_under(rig, bdev, &write);
	assert_int_equal(bdev_rig_wait(rig, &write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_true(fake_drive.dma_stopped);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DRIVE_TEST(every_size_survives_prps_splitting_and_doorbell_stride),
		DRIVE_TEST(a_batch_rings_once_and_a_full_queue_waits),
		DRIVE_TEST(fua_flush_and_large_block_numbers_reach_the_drive),
		DRIVE_TEST(zeroing_is_split_at_the_drives_limits),
		DRIVE_TEST(write_zeroes_is_emulated),
		DRIVE_TEST(one_failed_part_fails_the_io),
		DRIVE_TEST(namespaces_keep_their_formats_and_identifiers),
		DRIVE_TEST(without_identifiers_the_serial_number_decides),
		DRIVE_TEST(unfit_drives_are_refused),
		DRIVE_TEST(an_overdue_command_is_aborted),
		DRIVE_TEST(a_reset_keeps_buffers_and_holds_up_no_other_device),
		DRIVE_TEST(unwanted_io_is_not_sent_after_a_stall_or_reset),
		DRIVE_TEST(a_command_that_crashes_the_drive_is_given_up),
		DRIVE_TEST(removal_fails_all_io),
		DRIVE_TEST(closing_fails_if_the_drive_went_with_writes_in_its_cache),
		DRIVE_TEST(health_is_known_at_once_and_follows_the_drive),
		DRIVE_TEST(a_log_page_that_never_comes_holds_up_nobody),
		DRIVE_TEST(a_drive_without_a_smart_log_is_served),
		DRIVE_TEST(a_namespace_is_opened_late_beside_io_without_a_reset),
		DRIVE_TEST(a_drive_that_has_gone_opens_no_namespace),
		DRIVE_TEST(crto_extends_the_wait_for_ready),
		DRIVE_TEST(closing_does_not_wait_out_crto),
		DRIVE_TEST(a_changed_timeout_is_no_removal),
		DRIVE_TEST(smaller_queues_after_a_reset_stop_the_drive),
		DRIVE_TEST(a_drive_that_reads_as_zeros_is_gone),
		DRIVE_TEST(a_failed_reset_is_followed_by_one_of_the_function),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
