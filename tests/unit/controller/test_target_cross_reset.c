/* SPDX-License-Identifier: BSD-3-Clause */
/* Cross-Controller Reset and CQT. The numbers are written out, to check those of the target. */
#include "tests/unit/support/fake_transport.h"

#define SLOW_NSID 2
#define INVALID_FIELD GENERIC_ERROR(NVME_SC_INVALID_FIELD)
#define LOG 0x1e
#define LOG_AND_REMOVE 0x11e
#define IMMEDIATE 1

static uint8_t *identify(struct fake_queue *admin)
{
	return fake_fetch(admin, identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0), NVME_IDENTIFY_DATA_SIZE);
}

static struct nvme_sqe reset_of(struct fake_queue *admin)
{
	const uint8_t *id = identify(admin);
	struct nvme_sqe sqe = SQE(.opcode = 0x38, .cdw10 = id[78] | id[79] << 8 | id[135] << 16);

	memcpy(&sqe.cdw12, id + 136, 4);
	memcpy(&sqe.cdw13, id + 140, 4);
	return sqe;
}

static uint8_t *read_log(struct fake_queue *admin, uint16_t id_and_flags)
{
	return fake_fetch(admin, log_sqe(id_and_flags, 0, 4096), 4096);
}

static struct fake_queue *connect_host(void)
{
	return fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
}

static struct fake_queue *connect_with_slow_write(void)
{
	struct fake_queue *admin = connect_host();

	fake_write_block(fake_io_queue(admin, 1), SLOW_NSID, 0, 1);
	fake_settle();
	return admin;
}

static void identify_names_the_instance(void **state)
{
	(void)state;
	struct fake_queue *admin = connect_host();
	const uint8_t *before = identify(admin);
	const uint8_t *discovery = identify(fake_controller(NVME_DISC_SUBSYS_NAME, FAKE_HOST));

	assert_int_equal(before[386] | before[387] << 8, 5000);
	assert_int_equal(before[1807], 4);
	assert_true(((const struct nvme_id_ctrl *)before)->oaes & 1 << 20);
	assert_int_equal(discovery[386], 1);
	assert_int_equal(discovery[135] | discovery[1807], 0);
	for (unsigned i = 0; i < 256; i++) {
		fake_set_cc(admin, 0);
		fake_set_cc(admin, FAKE_CC_ENABLE);

		const uint8_t *after = identify(admin);

		assert_int_equal(after[135], before[135] == 255 ? 1 : before[135] + 1);
		assert_memory_not_equal(after + 136, before + 136, 8);
		before = after;
	}
}

static void a_reset_succeeds_only_when_the_last_write_has_ended(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct fake_queue *impacted = connect_with_slow_write(), *source = connect_host();
	struct fake_request *event = fake_request_event(source);
	struct nvme_sqe reset = reset_of(impacted);
	uint8_t entry[16] = {1, [8] = reset.cdw10, 0, reset.cdw10 >> 16, 0, 0xff, 0xff, 0, 3};

	assert_int_equal(fake_result(source, reset), 0);
	assert_true(impacted->disconnected);
	fake_pass_time(60 * SECOND);
	assert_int_equal(fake_status(source, reset, 0), SPECIFIC_ERROR(0x3f));
	assert_memory_equal(read_log(source, LOG_AND_REMOVE), entry, sizeof(entry));
	assert_int_equal(event->status, STILL_RUNNING);

	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(event->status, 0);
	assert_int_equal(event->request.cqe.result, 0x1ef402);
	entry[14] = 1;
	assert_memory_equal(read_log(source, LOG), entry, sizeof(entry));
	assert_memory_equal(read_log(source, LOG_AND_REMOVE), entry, sizeof(entry));
	assert_all_bytes(read_log(source, LOG), 4096, 0);
	assert_int_equal(fake_result(source, reset), IMMEDIATE);
}

static void an_ended_controller_with_a_write_in_a_backend_is_waited_for(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(SLOW_NSID);
	struct fake_queue *impacted = connect_with_slow_write();
	struct fake_queue *source = connect_host(), *quitter = connect_host();
	struct nvme_sqe reset = reset_of(impacted);

	fake_lose_queue(impacted);
	fake_settle();
	assert_int_equal(fake_result(source, reset), 0);
	assert_int_equal(fake_result(quitter, reset), 0);
	fake_lose_queue(quitter);
	fake_pass_time(SECOND);
	assert_int_equal(read_log(source, LOG)[14], 0);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(read_log(source, LOG)[14], 1);
}

static void only_that_instance_of_the_hosts_own_controller_is_reset(void **state)
{
	(void)state;
	struct fake_queue *impacted = connect_host(), *source = connect_host();
	struct nvme_sqe reset = reset_of(impacted), wrong[] = {reset, reset, reset};

	wrong[0].cdw10 ^= 1 << 16;
	wrong[1].cdw12 ^= 1;
	wrong[2].cdw13 ^= 1;
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		assert_int_equal(fake_result(source, wrong[i]), IMMEDIATE);
	assert_int_equal(fake_status(impacted, reset, 0), INVALID_FIELD);
	assert_int_equal(fake_status(fake_controller(FAKE_SUBSYSTEM, FAKE_OTHER_HOST), reset, 0),
			 INVALID_FIELD);
	fake_set_cc(impacted, 0);
	fake_set_cc(impacted, FAKE_CC_ENABLE);
	assert_int_equal(fake_result(source, reset), IMMEDIATE);
	assert_false(impacted->disconnected);
}

static void a_controller_that_another_daemon_may_have_is_not_vouched_for(void **state)
{
	(void)state;
	struct target_subsystem *subsystem = fake_add_subsystem((struct target_subsystem_options){
		.nqn = "half", .allow_any_host = true, .min_cntlid = 10, .max_cntlid = 19});
	struct fake_queue *source = fake_controller("half", FAKE_HOST);

	assert_int_equal(fake_status(source, SQE(.opcode = 0x38, .cdw10 = 9), 0), INVALID_FIELD);
	assert_int_equal(fake_status(source, SQE(.opcode = 0x38, .cdw10 = 20), 0), INVALID_FIELD);
	assert_int_equal(fake_result(source, SQE(.opcode = 0x38, .cdw10 = 19)), IMMEDIATE);
	assert_int_equal(fake_add_disk(subsystem, 1), 1);
	atomic_load(&subsystem->namespaces[0])->is_shared = true;
	assert_int_equal(fake_status(source, SQE(.opcode = 0x38, .cdw10 = 19), 0), INVALID_FIELD);
	assert_int_equal(fake_result(source, reset_of(fake_controller("half", FAKE_HOST))), 0);
}

static void resets_in_progress_and_in_the_log_are_limited(void **state)
{
	(void)state;
	struct fake_queue *source = connect_host(), *spared = connect_host();

	for (unsigned count = 1; count <= 511; count++) {
		assert_int_equal(fake_result(source, reset_of(connect_host())), 0);
		if (count % 4)
			continue;
		assert_int_equal(fake_status(source, reset_of(spared), 0), SPECIFIC_RETRY(0x41));
		fake_settle();
	}
	fake_settle();
	assert_int_equal(fake_status(source, reset_of(spared), 0), SPECIFIC_RETRY(0x40));
	assert_false(spared->disconnected);
	assert_int_equal(read_log(source, LOG_AND_REMOVE)[4094], 1);
	assert_int_equal(fake_result(source, reset_of(spared)), 0);
}

/* A host waits for three Keep Alive timeouts and the CQT. All but a second of that is the
 * backend's. */
static void a_silent_controller_stops_within_two_timeouts_and_a_second(void **state)
{
	(void)state;
	for (uint64_t phase = 0; phase <= 2 * SECOND; phase += TARGET_TICK_MS * MILLISECOND) {
		struct fake_queue *admin = connect_host(), *io = fake_io_queue(admin, 1);

		fake_result(admin, set_feature_sqe(NVME_FEAT_FID_KATO, 2000));
		fake_pass_time(phase);
		fake_read_block(io, 1, 0);
		fake_pass_time(2 * (2 * SECOND) + SECOND);
		assert_true(io->drained);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(identify_names_the_instance),
		TARGET_TEST(a_reset_succeeds_only_when_the_last_write_has_ended),
		TARGET_TEST(an_ended_controller_with_a_write_in_a_backend_is_waited_for),
		TARGET_TEST(only_that_instance_of_the_hosts_own_controller_is_reset),
		TARGET_TEST(a_controller_that_another_daemon_may_have_is_not_vouched_for),
		TARGET_TEST(resets_in_progress_and_in_the_log_are_limited),
		TARGET_TEST(a_silent_controller_stops_within_two_timeouts_and_a_second),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
