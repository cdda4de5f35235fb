/* SPDX-License-Identifier: BSD-3-Clause */
/* What hosts other than Linux send, and fields that a command must not have. */
#include "tests/unit/support/fake_transport.h"

#define INVALID_FIELD GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define CC_WITH(command_sets) (FAKE_CC_ENABLE | (command_sets) << NVME_CC_CSS_SHIFT)

static struct nvme_sqe with_nsid(struct nvme_sqe sqe, uint32_t nsid)
{
	sqe.nsid = nsid;
	return sqe;
}

static void *identify(struct fake_queue *admin, uint8_t cns)
{
	return fake_fetch(admin, identify_sqe(cns, 0), NVME_IDENTIFY_DATA_SIZE);
}

static void all_supported_command_sets_can_be_enabled(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	for (unsigned sets = 0; sets <= NVME_CC_CSS_MASK; sets++) {
		fake_set_cc(admin, 0);
		fake_set_cc(admin, CC_WITH(sets));
		assert_int_equal(fake_csts(admin), sets == 0 || sets == 6 ? 1 : 2);
	}
	fake_set_cc(admin, 0);
	fake_set_cc(admin, CC_WITH(6));

	uint8_t *combinations = identify(admin, NVME_IDENTIFY_CNS_COMMAND_SET_STRUCTURE);

	assert_int_equal(combinations[0], 1);
	assert_all_bytes(combinations + 1, NVME_IDENTIFY_DATA_SIZE - 1, 0);
	assert_int_equal(fake_result(admin, get_feature_sqe(NVME_FEAT_FID_IOCS_PROFILE, 0)), 0);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_IOCS_PROFILE, 0));
	assert_int_equal(fake_status(admin, set_feature_sqe(NVME_FEAT_FID_IOCS_PROFILE, 256), 0),
			 SPECIFIC_ERROR(NVME_SC_IOCS_COMBINATION_REJECTED));
	assert_int_equal(fake_write_block(fake_io_queue(admin, 1), 1, 0, 1)->status, 0);
}

static void a_command_that_uses_no_nsid_refuses_one(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	const struct nvme_sqe commands[] = {
		SQE(.opcode = nvme_admin_keep_alive),
		SQE(.opcode = nvme_admin_abort_cmd),
		SQE(.opcode = nvme_admin_async_event),
		identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0),
		identify_sqe(NVME_IDENTIFY_CNS_CSI_CTRL, 0),
		identify_sqe(NVME_IDENTIFY_CNS_COMMAND_SET_STRUCTURE, 0),
	};

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		struct nvme_sqe sqe = commands[i];

		assert_int_equal(fake_status(admin, with_nsid(sqe, 1), 4096), INVALID_FIELD);
		assert_int_equal(fake_status(admin, with_nsid(sqe, NVME_NSID_ALL), 4096),
				 INVALID_FIELD);
		assert_int_equal(fake_status(admin, sqe, 4096),
				 sqe.opcode == nvme_admin_async_event ? STILL_RUNNING : 0);
	}
}

static void only_the_smart_log_is_for_one_namespace(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	const struct nvme_supported_log_pages *pages =
		fake_fetch(admin, log_sqe(0, 0, sizeof(*pages)), sizeof(*pages));

	for (size_t id = 0; id < ARRAY_SIZE(pages->lid_support); id++) {
		struct nvme_sqe sqe = log_sqe(id, 0, 64);

		if (!pages->lid_support[id])
			continue;
		fake_fetch(admin, with_nsid(sqe, 0), 64);
		fake_fetch(admin, with_nsid(sqe, NVME_NSID_ALL), 64);
		assert_int_equal(fake_status(admin, with_nsid(sqe, 1), 64),
				 id == NVME_LOG_LID_SMART ? 0 : INVALID_FIELD);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(all_supported_command_sets_can_be_enabled),
		TARGET_TEST(a_command_that_uses_no_nsid_refuses_one),
		TARGET_TEST(only_the_smart_log_is_for_one_namespace),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
