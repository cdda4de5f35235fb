/* SPDX-License-Identifier: BSD-3-Clause */
/* Resets, firmware, raw commands and erasures, on a fake controller. */
#include "nvme/bdev/pci/service.h"
#include "tests/unit/support/drive_rig.h"

#include <errno.h>
#include <nvme/ioctl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define COMMAND_STATUS(code) NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code)
#define THREE_SLOTS (3 << 1)
#define UPDATABLE                                                                                  \
	.oacs = NVME_CTRL_OACS_FW,                                                                 \
	.frmw = THREE_SLOTS | NVME_CTRL_FRMW_1ST_RO | NVME_CTRL_FRMW_FW_ACT_NO_RESET

static struct drive *drive;
static _Alignas(uint64_t) uint8_t image[40 * KIB + 16];

/* What runs on a thread of its own, while the test plays the worker. */
static struct {
	pthread_t thread;
	struct drive_firmware_update *update; /* NULL for a reset */
	atomic_bool is_done;
	int result;
	struct error error;
} service;

static void *serve(void *unused)
{
	service.result = service.update
				 ? drive_update_firmware(drive, service.update, &service.error)
				 : drive_reset(drive, &service.error);
	service.is_done = true;
	return unused;
}

static void start_service(struct drive_firmware_update *update)
{
	service.update = update;
	service.is_done = false;
	assert_int_equal(pthread_create(&service.thread, NULL, serve, NULL), 0);
}

static int finish_service(struct bdev_rig *rig)
{
	poll_until(rig, service.is_done);
	pthread_join(service.thread, NULL);
	rig->error = service.error;
	return service.result;
}

static struct bdev *attach_for_service(struct bdev_rig *rig, struct fake_shape shape)
{
	plug_in(rig, shape);

	int count = open_drive(rig);

	assert_true(count > 0);
	for (int i = 0; i < count; i++)
		bdev_rig_add(rig, bdevs[i]);
	drive = drive_of_bdev(bdevs[0]);
	pattern_fill(image, sizeof(image), 1);
	memcpy(image, "2.0     ", sizeof(fake_drive.service.revision));
	return bdevs[0];
}

static void assert_firmware(const char *revision)
{
	struct drive_summary summary;

	drive_get_summary(drive, &summary);
	assert_string_equal(summary.firmware, revision);
}

static struct drive_firmware_update update_to(unsigned slot, enum drive_activation activation)
{
	return (struct drive_firmware_update){
		.image = image, .size = sizeof(image), .slot = slot, .activation = activation};
}

static void no_number_of_resets_fails_an_io(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){0});

	for (unsigned round = 1; round <= 20; round++) {
		start_service(NULL);
		do {
			bdev_rig_write(rig, bdev, 0, 2048, round);
			bdev_rig_expect(rig, bdev, 0, 2048, round);
		} while (!service.is_done);
		assert_int_equal(finish_service(rig), 0);
		assert_int_equal(fake_drive.resets, round);
	}
}

/* Submits writes until one is not passed on, which shows that the pause has begun. */
static unsigned write_until_paused(struct bdev_rig *rig, struct rig_io *writes, unsigned count)
{
	for (;;
	     nanosleep(&(struct timespec){.tv_nsec = (long)(count * count * MILLISECOND)}, NULL)) {
		assert_true(count < FAKE_MAX_HELD);
		bdev_rig_submit(rig, bdevs[0], &writes[count++], one_write);
		bdev_thread_poll(rig->thread, rig->now);
		if (fake_drive.commands < count)
			return count;
	}
}

static void a_reset_waits_for_commands_and_sends_none_twice(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){0});
	struct rig_io writes[FAKE_MAX_HELD];

	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, bdev, &writes[0], one_write);
	poll_until(rig, fake_drive.held_count == 1);
	start_service(NULL);

	unsigned count = write_until_paused(rig, writes, 1);

	fake_drive.holds_commands = false;
	fake_drive_release(&fake_drive);
	assert_int_equal(finish_service(rig), 0);
	for (unsigned i = 0; i < count; i++)
		assert_int_equal(bdev_rig_wait(rig, &writes[i]), 0);
	assert_int_equal(fake_drive.commands, count);
}

static void a_command_that_is_stuck_is_sent_again_after_the_reset(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){0});
	struct rig_io write;

	fake_drive.holds_commands = true;
	bdev_rig_submit(rig, bdev, &write, one_write);
	poll_until(rig, fake_drive.held_count == 1);
	fake_drive.holds_commands = false;
	start_service(NULL);
	assert_int_equal(finish_service(rig), 0);
	assert_int_equal(bdev_rig_wait(rig, &write), 0);
	assert_int_equal(fake_drive.commands, 2);
}

static void a_reset_that_fails_gives_the_drive_up(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){0});

	fake_drive.never_ready = fake_drive.lacks_function_reset = true;
	assert_int_equal(drive_reset(drive, &rig->error), -ETIMEDOUT);
	assert_true(fake_drive.dma_stopped);
	assert_int_equal(bdev_rig_run(rig, bdev, one_write), NVME_SC_INTERNAL | NVME_SC_DNR);
	assert_null(drive_survey(drive, &rig->error));
	bdev_rig_expect_error(rig, -EIO, "attach it again");
}

static void an_image_arrives_whole_in_the_drives_pieces(void **state)
{
	static const uint8_t granularities[] = {0, 1, 3, 16, 0xff};
	struct bdev_rig *rig = *state;

	attach_for_service(rig, (struct fake_shape){.mdts = 4, .abilities = {UPDATABLE}});
	for (size_t i = 0; i < ARRAY_SIZE(granularities); i++) {
		struct drive_firmware_update update = update_to(2, DRIVE_ACTIVATE_NEVER);

		fake_drive.shape.abilities.fwug = granularities[i];
		memset(fake_drive.service.image, 0, sizeof(fake_drive.service.image));
		assert_int_equal(drive_update_firmware(drive, &update, &rig->error), 0);
		assert_int_equal(fake_drive.service.image_size, sizeof(image));
		assert_memory_equal(fake_drive.service.image, image, sizeof(image));
		assert_null(update.awaits);
	}
	assert_int_equal(drive_reset(drive, &rig->error), 0);
	assert_firmware("1.0");
}

static void a_bad_update_sends_nothing(void **state)
{
	static const struct {
		struct drive_firmware_update update;
		struct fake_abilities abilities;
		const char *text;
	} cases[] = {
		{{.image = image, .size = 8}, {.frmw = THREE_SLOTS}, "no commands"},
		{{.image = image, .size = 6}, {UPDATABLE}, "multiple of 4"},
		{{.image = image, .size = 8, .slot = 4}, {UPDATABLE}, "no slot 4"},
		{{.image = image, .size = 8, .slot = 1}, {UPDATABLE}, "read-only"},
		{{.image = image, .size = 8}, {UPDATABLE, .fwug = 17}, "pieces of 69632"},
		{{.slot = 0}, {UPDATABLE}, "give an image"},
		{{.slot = 1, .activation = DRIVE_ACTIVATE_IMMEDIATELY},
		 {.oacs = NVME_CTRL_OACS_FW, .frmw = THREE_SLOTS},
		 "without a reset"},
	};
	struct bdev_rig *rig = *state;

	attach_for_service(rig, (struct fake_shape){.mdts = 4});
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct drive_firmware_update update = cases[i].update;

		fake_drive.shape.abilities = cases[i].abilities;
		assert_true(drive_update_firmware(drive, &update, &rig->error) < 0);
		assert_non_null(strstr(rig->error.text, cases[i].text));
	}
	assert_int_equal(
		fake_drive.service.image_size + fake_drive.service.commits + fake_drive.resets, 0);
}

static void each_answer_to_a_commit_gets_its_reset(void **state)
{
	static const struct {
		enum drive_activation activation;
		uint8_t code;
		unsigned commits, resets;
		const char *revision, *awaits;
	} cases[] = {
		{DRIVE_ACTIVATE_BY_RESET, 0, 1, 1, "2.0", ""},
		{DRIVE_ACTIVATE_BY_RESET, NVME_SC_FW_NEEDS_RESET, 1, 1, "2.0", ""},
		{DRIVE_ACTIVATE_BY_RESET, NVME_SC_FW_NEEDS_CONV_RESET, 1, 0, "1.0",
		 "conventional reset"},
		{DRIVE_ACTIVATE_BY_RESET, NVME_SC_FIRMWARE_IMAGE, 1, 0, "1.0", ""},
		{DRIVE_ACTIVATE_IMMEDIATELY, 0, 1, 0, "2.0", ""},
		{DRIVE_ACTIVATE_IMMEDIATELY, NVME_SC_FW_NEEDS_RESET, 1, 1, "2.0", ""},
		{DRIVE_ACTIVATE_IMMEDIATELY, NVME_SC_FW_NEEDS_MAX_TIME, 2, 1, "2.0", ""},
		{DRIVE_ACTIVATE_IMMEDIATELY, NVME_SC_FW_NEEDS_SUBSYS_RESET, 1, 0, "1.0",
		 "NVM subsystem reset"},
		{DRIVE_ACTIVATE_IMMEDIATELY, NVME_SC_FIRMWARE_IMAGE, 1, 0, "1.0", ""},
		{DRIVE_ACTIVATE_AT_NEXT_RESET, 0, 1, 0, "1.0", "controller reset"},
	};
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){.abilities = {UPDATABLE}});

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct drive_firmware_update update = update_to(2, cases[i].activation);
		struct drive_firmware_update back = {.slot = 1};

		bdev_rig_write(rig, bdev, 0, 8, i + 1);
		fake_drive.service.commits = fake_drive.resets = 0;
		fake_drive.service.next_commit_status =
			cases[i].code ? COMMAND_STATUS(cases[i].code) : 0;
		start_service(&update);
		assert_int_equal(finish_service(rig),
				 cases[i].code == NVME_SC_FIRMWARE_IMAGE ? -EIO : 0);
		assert_int_equal(fake_drive.service.commits, cases[i].commits);
		assert_int_equal(fake_drive.resets, cases[i].resets);
		assert_int_equal(update.was_reset, cases[i].resets);
		assert_string_equal(update.awaits ?: "", cases[i].awaits);
		assert_firmware(cases[i].revision);
		bdev_rig_expect(rig, bdev, 0, 8, i + 1);

		start_service(&back);
		assert_int_equal(finish_service(rig), 0);
		assert_firmware("1.0");
	}
}

static void io_waits_while_the_drive_has_paused(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(
		rig, (struct fake_shape){.abilities = {UPDATABLE, .mtfa = UINT16_MAX}});
	struct drive_firmware_update update = update_to(0, DRIVE_ACTIVATE_IMMEDIATELY);
	struct rig_io write;

	fake_drive.service.stays_paused = true;
	start_service(&update);
	poll_until(rig, fake_drive.service.is_paused);
	bdev_rig_submit(rig, bdev, &write, one_write);
	for (unsigned second = 0; second < 100; second++)
		bdev_thread_poll(rig->thread, rig->now += SECOND);
	assert_int_equal(fake_drive.commands + write.completions, 0);
	fake_drive.service.stays_paused = false;
	assert_int_equal(finish_service(rig), 0);
	assert_int_equal(bdev_rig_wait(rig, &write), 0);
	assert_int_equal(fake_drive.resets, 0);
}

static void a_pause_beyond_mtfa_ends_with_a_reset(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev =
		attach_for_service(rig, (struct fake_shape){.abilities = {UPDATABLE, .mtfa = 1}});
	struct drive_firmware_update update = update_to(0, DRIVE_ACTIVATE_IMMEDIATELY);

	fake_drive.service.stays_paused = true;
	assert_int_equal(drive_update_firmware(drive, &update, &rig->error), 0);
	assert_true(update.was_reset);
	bdev_rig_write(rig, bdev, 0, 8, 1);
}

static void io_is_split_at_the_new_firmwares_limit(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *bdev = attach_for_service(rig, (struct fake_shape){.abilities = {UPDATABLE}});

	for (uint8_t mdts = 4; mdts >= 3; mdts--) {
		struct drive_firmware_update update = update_to(
			2, mdts % 2 ? DRIVE_ACTIVATE_IMMEDIATELY : DRIVE_ACTIVATE_BY_RESET);

		fake_drive.service.new_mdts = mdts;
		fake_drive.commands = 0;
		start_service(&update);
		assert_int_equal(finish_service(rig), 0);
		bdev_rig_write(rig, bdev, 0, 512 * KIB / 512, 1);
		assert_int_equal(fake_drive.commands, 512 * KIB / (4 * KIB << mdts));
	}
}

static void only_harmless_raw_commands_reach_the_drive(void **state)
{
	static uint8_t data[8 * KIB];
	struct bdev_rig *rig = *state;
	char passed[64] = "";

	attach_for_service(rig, (struct fake_shape){0});
	for (unsigned opcode = 0; opcode <= UINT8_MAX; opcode++) {
		/* As a feature this is Arbitration, and as a log the errors. */
		struct drive_raw_command raw = {
			{.opcode = opcode, .cdw10 = 1}, .data = data, .size = sizeof(data)};

		if (drive_send_raw_command(drive, &raw, &rig->error) == 0)
			passed[strlen(passed)] = (char)opcode;
	}
	assert_string_equal(passed, "\x02\x06\x0a\x14");

	struct drive_raw_command queues = {
		.command = {.opcode = nvme_admin_set_features, .cdw10 = NVME_FEAT_FID_NUM_QUEUES}};

	assert_int_equal(drive_send_raw_command(drive, &queues, &rig->error), -EPERM);
	queues.command.cdw10 = NVME_FEAT_FID_HOST_MEM_BUF;
	assert_int_equal(drive_send_raw_command(drive, &queues, &rig->error), -EPERM);
	queues.command.cdw10 = NVME_FEAT_FID_TEMP_THRESH;
	assert_int_equal(drive_send_raw_command(drive, &queues, &rig->error), 0);
}

static void a_raw_command_reaches_only_its_own_data(void **state)
{
	static const size_t sizes[] = {4, 4096, 4100, 8192, 8196, DRIVE_MAX_DATA};
	static uint8_t data[DRIVE_MAX_DATA];
	struct bdev_rig *rig = *state;
	uint64_t buffers = 1ULL << 33; /* where the fake sees the hosts' data */

	attach_for_service(rig, (struct fake_shape){0});
	memset(rig->region, 0xff, PCI_PAGE_SIZE);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		uint32_t last = sizes[i] / 4 - 1;
		struct drive_raw_command raw = {
			.command = {.opcode = nvme_admin_get_log_page,
				    .flags = NVME_SQE_PSDT_SGL | NVME_SQE_FUSE_FIRST,
				    .metadata = buffers,
				    .prp = {buffers, buffers},
				    .cdw10 = last << 16 | 0xc0,
				    .cdw11 = last >> 16},
			.data = data,
			.size = sizeof(data),
		};

		assert_int_equal(drive_send_raw_command(drive, &raw, &rig->error), 0);
		for (size_t at = 0; at < sizeof(data); at++)
			assert_int_equal(data[at], at < sizes[i] ? at % 251 : 0);
		raw.size = sizes[i] - 1;
		assert_int_equal(drive_send_raw_command(drive, &raw, &rig->error), -EINVAL);
	}
	assert_int_equal(rig->region[0], 0xff);
}

static void what_a_format_is_said_to_reach_is_what_it_erases(void **state)
{
	struct bdev_rig *rig = *state;

	attach_for_service(rig, (struct fake_shape){.namespaces[1].block_shift = 9,
						    .abilities.oacs = NVME_CTRL_OACS_FORMAT});
	for (uint8_t bits = 0; bits < 8; bits++) {
		struct nvme_sqe command;
		struct nvme_cqe completion;

		fake_drive.shape.abilities.fna = bits & 3;
		fake_drive.media[0][0] = fake_drive.media[1][0] = 1;

		struct drive_survey *survey = drive_survey(drive, &rig->error);

		assert_int_equal(drive_make_format(survey, &survey->namespaces[1], 4096, bits >> 2,
						   &command, &rig->error),
				 0);
		assert_int_equal(drive_check_erasure(survey, &command, &rig->error), 0);
		assert_int_equal(drive_erase(drive, &command, &completion, &rig->error), 0);
		for (uint32_t nsid = 1; nsid <= 2; nsid++)
			assert_int_equal(drive_erasure_reaches(survey, &command, nsid),
					 !fake_drive.media[nsid - 1][0]);
		assert_int_equal(fake_drive.shape.namespaces[1].block_shift, 12);
		free(survey);
	}
}

static void a_namespace_that_cannot_be_identified_is_not_erased(void **state)
{
	struct bdev_rig *rig = *state;
	struct nvme_sqe format = {.opcode = nvme_admin_format_nvm, .nsid = 1};

	attach_for_service(rig, (struct fake_shape){.namespaces[1].block_shift = 9,
						    .abilities.oacs = NVME_CTRL_OACS_FORMAT});
	fake_drive.unidentified_nsid = 2;

	struct drive_survey *survey = drive_survey(drive, &rig->error);

	format.cdw10 = survey->namespaces[0].format;
	assert_int_equal(drive_check_erasure(survey, &format, &rig->error), 0);
	format.nsid = NVME_NSID_ALL;
	assert_int_equal(drive_check_erasure(survey, &format, &rig->error), -EIO);
	bdev_rig_expect_error(rig, -EIO, "fails to identify namespace 2");
	free(survey);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		DRIVE_TEST(no_number_of_resets_fails_an_io),
		DRIVE_TEST(a_reset_waits_for_commands_and_sends_none_twice),
		DRIVE_TEST(a_command_that_is_stuck_is_sent_again_after_the_reset),
		DRIVE_TEST(a_reset_that_fails_gives_the_drive_up),
		DRIVE_TEST(an_image_arrives_whole_in_the_drives_pieces),
		DRIVE_TEST(a_bad_update_sends_nothing),
		DRIVE_TEST(each_answer_to_a_commit_gets_its_reset),
		DRIVE_TEST(io_waits_while_the_drive_has_paused),
		DRIVE_TEST(a_pause_beyond_mtfa_ends_with_a_reset),
		DRIVE_TEST(io_is_split_at_the_new_firmwares_limit),
		DRIVE_TEST(only_harmless_raw_commands_reach_the_drive),
		DRIVE_TEST(a_raw_command_reaches_only_its_own_data),
		DRIVE_TEST(what_a_format_is_said_to_reach_is_what_it_erases),
		DRIVE_TEST(a_namespace_that_cannot_be_identified_is_not_erased),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
