/* SPDX-License-Identifier: BSD-3-Clause */
/* Discovery controllers and their log. */
#include "tests/unit/support/fake_transport.h"

#define LOG_ROOM (8 * KIB)
#define DISCOVERY_CHANGED 0x70f002

static struct fake_queue *open_discovery(const char *host_nqn)
{
	return fake_controller(NVME_DISC_SUBSYS_NAME, host_nqn);
}

static struct nvmf_discovery_log *read_log(struct fake_queue *admin)
{
	return fake_fetch(admin, log_sqe(NVME_LOG_LID_DISCOVER, 0, LOG_ROOM), LOG_ROOM);
}

static void listen_at(struct target_subsystem *subsystem, const char *host, uint16_t port)
{
	struct target_address address = fake_address(host, port);

	assert_int_equal(target_subsystem_add_listener(subsystem, &address, &fake.error), 0);
}

static void assert_padded(const char *field, size_t size, const char *text)
{
	assert_memory_equal(field, text, strlen(text));
	assert_all_bytes(field + strlen(text), size - strlen(text), 0);
}

static void assert_entry(const struct nvmf_disc_log_entry *entry, const char *nqn, const char *host,
			 const char *port)
{
	assert_string_equal(entry->subnqn, nqn);
	assert_padded(entry->traddr, sizeof(entry->traddr), host);
	assert_padded(entry->trsvcid, sizeof(entry->trsvcid), port);
	assert_int_equal(entry->trtype, NVMF_TRTYPE_TCP);
	assert_int_equal(entry->adrfam, fake_address(host, 0).family);
	assert_int_equal(entry->subtype,
			 strcmp(nqn, NVME_DISC_SUBSYS_NAME) ? NVME_NQN_NVME : NVME_NQN_CURR);
	assert_int_equal(entry->cntlid, 0xffff);
}

static void the_log_shows_a_host_only_what_it_may_use(void **state)
{
	(void)state;
	struct target_subsystem *private =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "private"});

	assert_int_equal(target_subsystem_allow_host(private, FAKE_HOST, &fake.error), 0);
	listen_at(private, "fe80::1%eth0", 4421);

	struct nvmf_discovery_log *log = read_log(open_discovery(FAKE_HOST));

	assert_int_equal(log->numrec, 4);
	assert_entry(&log->entries[0], NVME_DISC_SUBSYS_NAME, "192.0.2.1", "4420");
	assert_entry(&log->entries[1], FAKE_SUBSYSTEM, "192.0.2.1", "4420");
	assert_entry(&log->entries[2], "private", "192.0.2.1", "4420");
	assert_entry(&log->entries[3], "private", "fe80::1", "4421");
	assert_int_equal(log->entries[0].portid, log->entries[2].portid);
	assert_int_not_equal(log->entries[2].portid, log->entries[3].portid);
	log = read_log(open_discovery(FAKE_OTHER_HOST));
	assert_int_equal(log->numrec, 2);
	assert_all_bytes(&log->entries[2], LOG_ROOM - 3 * KIB, 0);
}

static void a_wildcard_is_reported_as_the_address_reached(void **state)
{
	(void)state;
	struct fake_connect connect = fake_admin_connect(NVME_DISC_SUBSYS_NAME, FAKE_HOST);
	struct fake_queue *admin = fake_open_queue();

	listen_at(target_find_subsystem(fake.target, NVME_DISC_SUBSYS_NAME), "0.0.0.0", 8009);
	listen_at(fake.subsystem, "0.0.0.0", 4430);
	listen_at(fake.subsystem, "::", 4430);
	admin->queue.listen_address = fake_address("0.0.0.0", 8009);
	admin->queue.local_address = fake_address("192.0.2.9", 8009);
	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);

	struct nvmf_discovery_log *log = read_log(admin);

	assert_int_equal(log->numrec, 3);
	assert_entry(&log->entries[0], NVME_DISC_SUBSYS_NAME, "192.0.2.9", "8009");
	assert_entry(&log->entries[2], FAKE_SUBSYSTEM, "192.0.2.9", "4430");
}

static void any_part_of_the_log_matches_the_whole(void **state)
{
	(void)state;
	const uint32_t part = 300, size = 3 * KIB;
	struct fake_queue *admin = open_discovery(FAKE_HOST);
	uint8_t *whole = (uint8_t *)read_log(admin);

	for (uint32_t offset = 0; offset <= size; offset += 4)
		assert_memory_equal(
			fake_fetch(admin, log_sqe(NVME_LOG_LID_DISCOVER, offset, part), part),
			whole + offset, part);
	assert_int_equal(fake_status(admin, log_sqe(NVME_LOG_LID_DISCOVER, size + 4, 4), 4),
			 GENERIC_ERROR(NVME_SC_INVALID_FIELD));
}

static void note_removed(struct target_removal *removal)
{
	(void)removal;
}

static void a_read_in_parts_goes_on_in_the_log_as_it_has_become(void **state)
{
	(void)state;
	struct target_subsystem *second = fake_add_subsystem(
		(struct target_subsystem_options){.nqn = "second", .allow_any_host = true});
	struct fake_queue *admin = open_discovery(FAKE_HOST);
	struct target_removal removal = {.done = note_removed};
	const struct nvme_sqe third_entry = log_sqe(NVME_LOG_LID_DISCOVER, 3 * KIB, KIB);

	assert_entry(fake_fetch(admin, third_entry, KIB), "second", "192.0.2.1", "4420");
	target_delete_subsystem(second, &removal);
	fake_settle();
	assert_all_bytes(fake_fetch(admin, third_entry, KIB), KIB, 0);
	listen_at(fake.subsystem, "192.0.2.2", 4420);
	assert_entry(fake_fetch(admin, third_entry, KIB), FAKE_SUBSYSTEM, "192.0.2.2", "4420");
	assert_entry(fake_fetch(admin, log_sqe(NVME_LOG_LID_DISCOVER, KIB, KIB), KIB),
		     NVME_DISC_SUBSYS_NAME, "192.0.2.1", "4420");
}

static void changes_reach_the_hosts_that_they_concern(void **state)
{
	(void)state;
	struct fake_queue *admin = open_discovery(FAKE_HOST);
	struct fake_request *event = fake_request_event(admin);
	struct fake_request *strangers = fake_request_event(open_discovery(FAKE_OTHER_HOST));
	struct target_subsystem *private =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "private"});
	uint64_t generation = read_log(admin)->genctr;

	assert_int_equal(event->status, STILL_RUNNING);
	assert_int_equal(target_subsystem_allow_host(private, FAKE_HOST, &fake.error), 0);
	assert_int_equal(event->request.cqe.result, DISCOVERY_CHANGED);
	event = fake_request_event(admin);
	fake_fetch(admin, log_sqe(NVME_LOG_LID_DISCOVER | FAKE_RETAIN_EVENT, 0, 16), 16);
	listen_at(private, "192.0.2.2", 4420);
	assert_int_equal(event->status, STILL_RUNNING);
	assert_int_equal(read_log(admin)->genctr, generation + 2);
	listen_at(private, "192.0.2.3", 4420);
	assert_int_equal(event->request.cqe.result, DISCOVERY_CHANGED);
	assert_int_equal(strangers->status, STILL_RUNNING);
}

static void only_a_persistent_controller_outlasts_two_minutes(void **state)
{
	(void)state;
	struct fake_queue *idle = open_discovery(FAKE_HOST),
			  *persistent = open_discovery(FAKE_HOST);

	fake_result(persistent, set_feature_sqe(NVME_FEAT_FID_KATO, 30000));
	for (unsigned i = 0; i < 5; i++) {
		assert_false(idle->disconnected);
		fake_pass_time(25 * SECOND);
		fake_result(persistent, SQE(.opcode = nvme_admin_keep_alive));
	}
	assert_true(idle->disconnected);
	assert_false(persistent->disconnected);
	fake_pass_time(31 * SECOND);
	assert_true(persistent->disconnected);
}

static void a_discovery_controller_offers_nothing_else(void **state)
{
	(void)state;
	const nvme_status_t invalid = GENERIC_ERROR(NVME_SC_INVALID_FIELD);
	struct fake_queue *admin = open_discovery(FAKE_HOST);
	struct nvme_id_ctrl *id = fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), 4096);

	assert_int_equal(id->cntrltype, NVME_CTRL_CNTRLTYPE_DISCOVERY);
	assert_int_equal(id->oaes, 1U << 31);
	assert_int_equal(id->nn, 0);
	assert_int_equal(fake_status(admin, identify_sqe(NVME_IDENTIFY_CNS_NS, 1), 4096), invalid);
	assert_int_equal(fake_status(admin, log_sqe(NVME_LOG_LID_SMART, 0, 512), 512), invalid);
	assert_int_equal(fake_status(admin, set_feature_sqe(NVME_FEAT_FID_NUM_QUEUES, 0), 0),
			 invalid);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(the_log_shows_a_host_only_what_it_may_use),
		TARGET_TEST(a_wildcard_is_reported_as_the_address_reached),
		TARGET_TEST(any_part_of_the_log_matches_the_whole),
		TARGET_TEST(a_read_in_parts_goes_on_in_the_log_as_it_has_become),
		TARGET_TEST(changes_reach_the_hosts_that_they_concern),
		TARGET_TEST(only_a_persistent_controller_outlasts_two_minutes),
		TARGET_TEST(a_discovery_controller_offers_nothing_else),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
