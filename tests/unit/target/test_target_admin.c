/* SPDX-License-Identifier: BSD-3-Clause */
/* Identify, features, log pages and asynchronous events. */
#include "nvmfx/cross_reset_wire.h"
#include "tests/unit/support/fake_transport.h"

#define INVALID_FIELD GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define INVALID_NAMESPACE GENERIC_ERROR(NVME_SC_INVALID_NS)
#define NAMESPACE_CHANGED 0x040002
#define TEMPERATURE_REACHED 0x020101

static struct fake_queue *open_admin(void)
{
	return fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
}

static void *identify(struct fake_queue *admin, uint8_t cns, uint32_t nsid)
{
	return fake_fetch(admin, identify_sqe(cns, nsid), NVME_IDENTIFY_DATA_SIZE);
}

static void *read_log(struct fake_queue *admin, uint16_t id_and_flags)
{
	return fake_fetch(admin, log_sqe(id_and_flags, 0, 4096), 4096);
}

static void identify_describes_the_controller(void **state)
{
	(void)state;
	fake_add_subsystem((struct target_subsystem_options){.nqn = "named",
							     .serial_number = "S1",
							     .model_number = "M",
							     .allow_any_host = true,
							     .max_namespaces = 5});

	struct fake_queue *admin = fake_controller("named", FAKE_HOST);
	struct nvme_id_ctrl *id = identify(admin, NVME_IDENTIFY_CNS_CTRL, 0);

	assert_memory_equal(id->sn, "S1                  M ", 22);
	assert_string_equal(id->subnqn, "named");
	assert_int_equal(id->cntlid, target_queue_identify(&admin->queue).cntlid);
	assert_int_equal(id->cntrltype, NVME_CTRL_CNTRLTYPE_IO);
	assert_int_equal(4096 << id->mdts, FAKE_MAX_IO_SIZE);
	assert_int_equal(id->ioccsz * 16, 64 + 4096);
	assert_int_equal(id->iorcsz, 1);
	assert_int_equal(id->maxcmd, FAKE_QUEUE_DEPTH);
	assert_int_equal(id->sqes, 0x66);
	assert_int_equal(id->cqes, 0x44);
	assert_int_equal(id->nn, 5);
	assert_int_equal(id->oaes, NVME_CTRL_OAES_NA | CROSS_RESET_NOTICE_BIT);
	assert_all_bytes(id->vs, sizeof(id->vs), 0);
}

static void ana_starts_as_one_optimized_group_where_it_is_asked_for(void **state)
{
	(void)state;
	struct target_subsystem *subsystem =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "ana",
								     .allow_any_host = true,
								     .has_default_ana_group = true,
								     .max_namespaces = 5});
	struct fake_queue *admin = fake_controller("ana", FAKE_HOST);
	struct nvme_id_ctrl *id = identify(admin, NVME_IDENTIFY_CNS_CTRL, 0);
	struct nvme_ana_log *empty = read_log(admin, NVME_LOG_LID_ANA);

	fake_add_disk(subsystem, 2);
	fake_add_disk(subsystem, 5);

	struct nvme_id_ns *namespace = identify(admin, NVME_IDENTIFY_CNS_NS, 5);
	struct nvme_ana_log *log = read_log(admin, NVME_LOG_LID_ANA);
	struct nvme_ana_log *groups_only = read_log(admin, NVME_LOG_LID_ANA | 1 << 8);

	assert_true(id->cmic & NVME_CTRL_CMIC_MULTI_ANA_REPORTING);
	assert_int_equal(id->mnan, 5);
	assert_int_equal(id->anagrpmax, TARGET_LINUX_ANA_GROUPS + 1);
	assert_int_equal(namespace->anagrpid, 1);
	assert_int_equal(empty->ngrps, 0);
	assert_true(log->chgcnt > empty->chgcnt);
	assert_int_equal(log->descs->grpid, 1);
	assert_int_equal(log->descs->state, NVME_ANA_STATE_OPTIMIZED);
	assert_int_equal(log->descs->nnsids, 2);
	assert_memory_equal(log->descs->nsids, ((uint32_t[]){2, 5}), 2 * sizeof(uint32_t));
	assert_int_equal(groups_only->descs->nnsids, 0);
	assert_all_bytes(fake_fetch(admin, log_sqe(NVME_LOG_LID_ANA, 64, 4), 4), 4, 0);
	id = identify(open_admin(), NVME_IDENTIFY_CNS_CTRL, 0);
	assert_false(id->cmic & NVME_CTRL_CMIC_MULTI_ANA_REPORTING);
}

static void identify_describes_namespaces(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	const struct target_namespace *first = target_subsystem_next_namespace(fake.subsystem, 0);
	struct nvme_id_ns *id = identify(admin, NVME_IDENTIFY_CNS_NS, 1);
	uint8_t *descriptors = identify(admin, NVME_IDENTIFY_CNS_NS_DESC_LIST, 1);

	assert_int_equal(id->nsze, FAKE_BLOCKS);
	assert_int_equal(1 << id->lbaf[0].ds, FAKE_BLOCK_SIZE);
	assert_int_equal(id->dlfeat, NVME_NS_DLFEAT_RB_ALL_0S | NVME_NS_DLFEAT_WRITE_ZEROES);
	assert_memory_equal(id->nguid, first->bdev->nguid, 16);
	assert_memory_equal(descriptors, "\x02\x10\0\0", 4); /* no EUI64, since it is zero */
	assert_memory_equal(descriptors + 20, "\x03\x10\0\0", 4);
	assert_memory_equal(descriptors + 24, first->bdev->uuid, 16);
	assert_memory_equal(descriptors + 40, "\x04\x01", 2);
	assert_all_bytes(descriptors + 42, 4096 - 42, 0);
	assert_all_bytes(identify(admin, NVME_IDENTIFY_CNS_NS, 2), 4096, 0);
	fake_add_disk(fake.subsystem, 1024);
	assert_memory_equal(identify(admin, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0),
			    ((uint32_t[]){1, 1024, 0}), 12);
	assert_memory_equal(identify(admin, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 1),
			    ((uint32_t[]){1024, 0}), 8);
}

static void bad_admin_commands_get_their_status(void **state)
{
	(void)state;
	struct nvme_sqe saved = set_feature_sqe(NVME_FEAT_FID_VOLATILE_WC, 0),
			per_namespace = saved;

	saved.cdw10 |= 1U << 31;
	per_namespace.nsid = 1;

	const struct {
		struct nvme_sqe sqe;
		uint32_t length;
		nvme_status_t status;
	} cases[] = {
		{SQE(.opcode = nvme_admin_create_sq), 0, GENERIC_ERROR(NVME_SC_INVALID_OPCODE)},
		{identify_sqe(NVME_IDENTIFY_CNS_NS, 0), 4096, INVALID_NAMESPACE},
		{identify_sqe(NVME_IDENTIFY_CNS_NS, 1025), 4096, INVALID_NAMESPACE},
		{identify_sqe(NVME_IDENTIFY_CNS_NS_DESC_LIST, 2), 4096, INVALID_FIELD},
		{identify_sqe(NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0xfffffffe), 4096,
		 INVALID_NAMESPACE},
		{identify_sqe(0x7f, 0), 4096, INVALID_FIELD},
		{identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), 512,
		 GENERIC_ERROR(NVME_SC_SGL_INVALID_DATA)},
		{log_sqe(NVME_LOG_LID_DISCOVER, 0, 1024), 1024, INVALID_FIELD},
		{log_sqe(NVME_LOG_LID_SMART, 2, 4), 4, INVALID_FIELD},
		{log_sqe(NVME_LOG_LID_SMART, 516, 4), 4, INVALID_FIELD},
		{log_sqe(NVME_LOG_LID_SMART, UINT64_MAX - 3, 512), 512, INVALID_FIELD},
		{log_sqe(NVME_LOG_LID_SMART, 0, 256 * KIB), 256 * KIB, INVALID_FIELD},
		{log_sqe(NVME_LOG_LID_SMART, 0, 0), 0, INVALID_FIELD}, /* asks for 4 GiB */
		{get_feature_sqe(NVME_FEAT_FID_IRQ_COALESCE, 0), 0, INVALID_FIELD},
		{get_feature_sqe(NVME_FEAT_FID_KATO, 4), 0, INVALID_FIELD},
		{get_feature_sqe(NVME_FEAT_FID_HOST_ID, 0), 8, INVALID_FIELD},
		{get_feature_sqe(NVME_FEAT_FID_ERR_RECOVERY, 0), 0, INVALID_NAMESPACE},
		{set_feature_sqe(NVME_FEAT_FID_POWER_MGMT, 1), 0, INVALID_FIELD},
		{set_feature_sqe(NVME_FEAT_FID_TEMP_THRESH, 1 << 16), 0, INVALID_FIELD},
		{set_feature_sqe(NVME_FEAT_FID_NUM_QUEUES, 0xffff), 0, INVALID_FIELD},
		{set_feature_sqe(NVME_FEAT_FID_HOST_ID, 1), 16,
		 GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR)},
		{saved, 0, SPECIFIC_ERROR(NVME_SC_FEATURE_NOT_SAVEABLE)},
		{per_namespace, 0, SPECIFIC_ERROR(NVME_SC_FEATURE_NOT_PER_NS)},
	};
	struct fake_queue *admin = open_admin();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(fake_status(admin, cases[i].sqe, cases[i].length),
				 cases[i].status);
}

static void features_keep_their_value_and_their_default(void **state)
{
	(void)state;
	static const struct {
		uint8_t id;
		uint32_t initial, changed;
	} cases[] = {
		{NVME_FEAT_FID_ARBITRATION, 7, 0x01020303},
		{NVME_FEAT_FID_POWER_MGMT, 0, 1 << 5},
		{NVME_FEAT_FID_TEMP_THRESH, 343, 350},
		{NVME_FEAT_FID_VOLATILE_WC, 1, 0},
		{NVME_FEAT_FID_WRITE_ATOMIC, 0, 1},
		{NVME_FEAT_FID_ASYNC_EVENT, 0x100100, 0x1f},
		{NVME_FEAT_FID_KATO, 0, 5000},
	};
	struct fake_queue *admin = open_admin();

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint8_t id = cases[i].id;

		assert_int_equal(fake_result(admin, get_feature_sqe(id, 0)), cases[i].initial);
		fake_result(admin, set_feature_sqe(id, cases[i].changed));
		assert_int_equal(fake_result(admin, get_feature_sqe(id, 0)), cases[i].changed);
		assert_int_equal(fake_result(admin, get_feature_sqe(id, 1)), cases[i].initial);
		assert_int_equal(fake_result(admin, get_feature_sqe(id, 2)), cases[i].initial);
		assert_int_equal(fake_result(admin, get_feature_sqe(id, 3)), 4);
	}
}

static void error_recovery_is_per_namespace(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	struct nvme_sqe set = set_feature_sqe(NVME_FEAT_FID_ERR_RECOVERY, 70);
	struct nvme_sqe get = get_feature_sqe(NVME_FEAT_FID_ERR_RECOVERY, 0);

	get.nsid = fake_add_disk(fake.subsystem, 0);
	set.nsid = 1;
	fake_result(admin, set);
	assert_int_equal(fake_result(admin, get), 0);
	set.nsid = NVME_NSID_ALL;
	fake_result(admin, set);
	assert_int_equal(fake_result(admin, get), 70);
}

static void the_queue_count_and_host_id_come_from_the_connection(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	struct nvme_sqe set_count = set_feature_sqe(NVME_FEAT_FID_NUM_QUEUES, 0x00630063);
	struct nvme_sqe get_id = get_feature_sqe(NVME_FEAT_FID_HOST_ID, 0);
	struct fake_connect connect = fake_io_connect(admin, 1);

	assert_int_equal(fake_result(admin, set_count), (FAKE_IO_QUEUES - 1) * 0x10001);
	fake_io_queue(admin, 1);
	assert_int_equal(fake_status(admin, set_count, 0), GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR));
	get_id.cdw11 = 1;
	assert_memory_equal(fake_fetch(admin, get_id, 16), connect.data.hostid, 16);
}

static void the_error_log_has_the_newest_failure_first(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin(), *io = fake_io_queue(admin, 3);
	struct nvme_error_log_page *entries = read_log(admin, NVME_LOG_LID_ERROR);

	assert_all_bytes(entries, 4096, 0);
	for (unsigned i = 1; i <= 40; i++)
		fake_write_block(io, 1, FAKE_BLOCKS + i, 0);
	entries = read_log(admin, NVME_LOG_LID_ERROR);
	for (unsigned age = 0; age < 32; age++) {
		assert_int_equal(entries[age].error_count, 40 - age);
		assert_int_equal(entries[age].cmdid, 40 - age);
		assert_int_equal(entries[age].lba, FAKE_BLOCKS + 40 - age);
		assert_int_equal(entries[age].sqid, 3);
		assert_int_equal(entries[age].nsid, 1);
		assert_int_equal(entries[age].status_field >> 1, GENERIC_ERROR(NVME_SC_LBA_RANGE));
	}
	assert_all_bytes(&entries[32], 2048, 0);
}

static void the_logs_list_exactly_what_works(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin(), *io = fake_io_queue(admin, 1);
	struct nvme_supported_log_pages *pages = read_log(admin, NVME_LOG_LID_SUPPORTED_LOG_PAGES);
	struct nvme_cmd_effects_log *effects = read_log(admin, NVME_LOG_LID_CMD_EFFECTS);
	const nvme_status_t unknown = GENERIC_ERROR(NVME_SC_INVALID_OPCODE);

	for (unsigned code = 0; code < 256; code++) {
		assert_int_equal(pages->lid_support[code],
				 fake_status(admin, log_sqe(code, 0, 4), 4) == 0);
		assert_int_equal(pages->lid_support[code],
				 code <= NVME_LOG_LID_CMD_EFFECTS || code == CROSS_RESET_LOG_ID ||
					 code == NVME_LOG_LID_RESERVATION);
		assert_int_equal(effects->iocs[code] & 1,
				 fake_status(io, SQE(.opcode = code), 0) != unknown);
		if (code != nvme_admin_fabrics)
			assert_int_equal(effects->acs[code],
					 fake_status(admin, SQE(.opcode = code), 0) != unknown);
	}
	assert_true(effects->iocs[nvme_cmd_write] & NVME_CMD_EFFECTS_LBCC);
	assert_memory_equal(fake_fetch(admin, log_sqe(NVME_LOG_LID_FW_SLOT, 8, 8), 8),
			    NVMFX_VERSION, strlen(NVMFX_VERSION));
}

static void the_zoned_command_set_has_effects_but_no_io_commands(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	struct nvme_cmd_effects_log *effects;
	struct nvme_sqe sqe = log_sqe(NVME_LOG_LID_CMD_EFFECTS, 0, sizeof(*effects));

	sqe.cdw14 = NVME_CSI_ZNS << 24;
	effects = fake_fetch(admin, sqe, sizeof(*effects));
	assert_int_equal(effects->acs[nvme_admin_identify], NVME_CMD_EFFECTS_CSUPP);
	for (size_t opcode = 0; opcode < ARRAY_SIZE(effects->iocs); opcode++)
		assert_int_equal(effects->iocs[opcode], 0);
	sqe.cdw14 = 1 << 24;
	assert_int_equal(fake_status(admin, sqe, sizeof(*effects)),
			 GENERIC_ERROR(NVME_SC_INVALID_FIELD));
}

static void event_requests_are_limited_and_can_be_aborted(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	struct fake_request *first = fake_request_event(admin);
	struct nvme_sqe abort_it =
		SQE(.opcode = nvme_admin_abort_cmd, .cdw10 = first->request.sqe.cid << 16 | 1);

	for (unsigned i = 1; i < 4; i++)
		assert_int_equal(fake_request_event(admin)->status, STILL_RUNNING);
	assert_int_equal(fake_request_event(admin)->status, SPECIFIC_ERROR(NVME_SC_ASYNC_LIMIT));
	assert_int_equal(fake_result(admin, abort_it), 1); /* that id, but on queue 1 */
	abort_it.cdw10--;
	assert_int_equal(fake_result(admin, abort_it), 0);
	assert_int_equal(first->status, NVME_SC_ABORT_REQ);
	assert_int_equal(fake_result(admin, abort_it), 1);
	assert_int_equal(fake_request_event(admin)->status, STILL_RUNNING);
}

static void a_namespace_event_is_masked_until_its_log_is_read(void **state)
{
	(void)state;
	static const uint32_t changed[] = {3, 5, 9, 0};
	struct fake_queue *admin = open_admin();

	fake_add_disk(fake.subsystem, 9);
	assert_int_equal(fake_request_event(admin)->request.cqe.result, NAMESPACE_CHANGED);

	struct fake_request *event = fake_request_event(admin);

	fake_add_disk(fake.subsystem, 3);
	read_log(admin, NVME_LOG_LID_CHANGED_NS | FAKE_RETAIN_EVENT);
	fake_add_disk(fake.subsystem, 5);
	assert_memory_equal(read_log(admin, NVME_LOG_LID_CHANGED_NS), changed, sizeof(changed));
	assert_all_bytes(read_log(admin, NVME_LOG_LID_CHANGED_NS), 4096, 0);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_ASYNC_EVENT, 0));
	fake_add_disk(fake.subsystem, 0);
	assert_int_equal(event->status, STILL_RUNNING);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_ASYNC_EVENT, NVME_CTRL_OAES_NA));
	fake_add_disk(fake.subsystem, 0);
	assert_int_equal(event->status, 0);
	assert_int_equal(event->request.cqe.result, NAMESPACE_CHANGED);
}

static void too_many_changed_namespaces_are_reported_as_all(void **state)
{
	(void)state;
	struct target_subsystem *subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = "big", .allow_any_host = true, .max_namespaces = 2000});
	struct fake_queue *admin = fake_controller("big", FAKE_HOST);

	for (unsigned i = 0; i < 1024; i++)
		fake_add_disk(subsystem, 0);

	uint32_t *nsids = read_log(admin, NVME_LOG_LID_CHANGED_NS | FAKE_RETAIN_EVENT);

	assert_int_equal(nsids[1023], 1024);
	fake_add_disk(subsystem, 0);
	fake_add_disk(subsystem, 0);
	nsids = read_log(admin, NVME_LOG_LID_CHANGED_NS);
	assert_int_equal(nsids[0], NVME_NSID_ALL);
	assert_all_bytes(&nsids[1], 4092, 0);
}

static void crossing_a_temperature_threshold_is_an_event(void **state)
{
	(void)state;
	struct fake_queue *admin = open_admin();
	struct fake_request *event = fake_request_event(admin);

	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_ASYNC_EVENT, NVME_SMART_CRIT_TEMPERATURE));
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_TEMP_THRESH, 300));
	assert_int_equal(event->status, STILL_RUNNING);
	fake_result(admin, set_feature_sqe(NVME_FEAT_FID_TEMP_THRESH, 1 << 20 | 299));
	assert_int_equal(event->request.cqe.result, TEMPERATURE_REACHED);

	struct nvme_smart_log *smart = read_log(admin, NVME_LOG_LID_SMART);

	assert_int_equal(smart->critical_warning, NVME_SMART_CRIT_TEMPERATURE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(identify_describes_the_controller),
		TARGET_TEST(ana_starts_as_one_optimized_group_where_it_is_asked_for),
		TARGET_TEST(identify_describes_namespaces),
		TARGET_TEST(bad_admin_commands_get_their_status),
		TARGET_TEST(features_keep_their_value_and_their_default),
		TARGET_TEST(error_recovery_is_per_namespace),
		TARGET_TEST(the_queue_count_and_host_id_come_from_the_connection),
		TARGET_TEST(the_error_log_has_the_newest_failure_first),
		TARGET_TEST(the_logs_list_exactly_what_works),
		TARGET_TEST(the_zoned_command_set_has_effects_but_no_io_commands),
		TARGET_TEST(event_requests_are_limited_and_can_be_aborted),
		TARGET_TEST(a_namespace_event_is_masked_until_its_log_is_read),
		TARGET_TEST(too_many_changed_namespaces_are_reported_as_all),
		TARGET_TEST(crossing_a_temperature_threshold_is_an_event),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
