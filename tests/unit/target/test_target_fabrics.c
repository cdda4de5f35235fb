/* SPDX-License-Identifier: BSD-3-Clause */
/* Connect, properties, and what may be sent when. */
#include "tests/unit/support/fake_transport.h"

/* The specification's offsets of the parameters; those in the data have bit 16 set. */
enum parameter {
	AT_QID = 42,
	AT_SQSIZE = 44,
	AT_HOSTID = 0x10000,
	AT_CNTLID = 0x10000 + 16,
	AT_SUBNQN = 0x10000 + 256,
	AT_HOSTNQN = 0x10000 + 512,
};

static nvme_status_t connect_status(const struct fake_connect *connect)
{
	return fake_send_connect(fake_open_queue(), connect)->status;
}

static void assert_refused(const struct fake_connect *connect, nvme_status_t status,
			   enum parameter where)
{
	struct fake_request *command = fake_send_connect(fake_open_queue(), connect);

	assert_int_equal(command->status, status);
	assert_int_equal(command->request.cqe.result, where);
}

static void assert_invalid_at(const struct fake_connect *connect, enum parameter where)
{
	assert_refused(connect, SPECIFIC_ERROR(NVME_SC_CONNECT_INVALID_PARAM), where);
}

static void assert_may_retry(const struct fake_connect *connect, enum parameter where)
{
	assert_refused(connect, SPECIFIC_RETRY(NVME_SC_CONNECT_INVALID_PARAM), where);
}

static void admin_connect_names_the_bad_parameter(void **state)
{
	(void)state;
	const struct fake_connect good = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_connect bad = fake_admin_connect("unknown", FAKE_HOST);

	assert_may_retry(&bad, AT_SUBNQN);
	memset(bad.data.subsysnqn, 'a', sizeof(bad.data.subsysnqn));
	assert_invalid_at(&bad, AT_SUBNQN);
	bad = fake_admin_connect(FAKE_SUBSYSTEM, "two\nlines");
	assert_invalid_at(&bad, AT_HOSTNQN);
	bad = fake_admin_connect(FAKE_SUBSYSTEM, "\xff");
	assert_invalid_at(&bad, AT_HOSTNQN);
	memset(bad.data.hostnqn, 'a', 224);
	assert_invalid_at(&bad, AT_HOSTNQN);
	bad.data.hostnqn[223] = '\0';
	assert_int_equal(connect_status(&bad), 0);
	bad = good;
	bad.data.cntlid = 1;
	assert_invalid_at(&bad, AT_CNTLID);
	bad = good;
	bad.sqe.cdw11 = 0;
	assert_invalid_at(&bad, AT_SQSIZE);
	bad.sqe.cdw11 = 32;
	assert_invalid_at(&bad, AT_SQSIZE);
	bad = good;
	bad.sqe.cdw10 = 1;
	assert_int_equal(connect_status(&bad), SPECIFIC_ERROR(NVME_SC_CONNECT_FORMAT));
	assert_int_equal(fake_status(fake_open_queue(), good.sqe, 512),
			 GENERIC_ERROR(NVME_SC_SGL_INVALID_DATA));
}

static void io_connect_may_omit_the_host_identifier(void **state)
{
	(void)state;
	struct fake_connect connect =
		fake_io_connect(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);

	memset(connect.data.hostid, 0, sizeof(connect.data.hostid));
	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->status, 0);
}

static void io_connect_names_the_bad_parameter(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	const struct fake_connect good = fake_io_connect(admin, FAKE_IO_QUEUES);
	struct fake_connect bad = fake_io_connect(admin, FAKE_IO_QUEUES + 1);

	assert_invalid_at(&bad, AT_QID);
	bad = good;
	bad.data.cntlid++;
	assert_may_retry(&bad, AT_CNTLID);
	bad = good;
	bad.data.hostid[15]++;
	assert_may_retry(&bad, AT_HOSTID);
	bad = good;
	bad.data.hostnqn[0]++;
	assert_may_retry(&bad, AT_HOSTNQN);
	bad = good;
	bad.sqe.cdw11 = FAKE_QUEUE_DEPTH;
	assert_invalid_at(&bad, AT_SQSIZE);
	bad = fake_io_connect(fake_controller(NVME_DISC_SUBSYS_NAME, FAKE_HOST), 1);
	assert_invalid_at(&bad, AT_QID);
	fake_set_cc(admin, 0);
	assert_may_retry(&good, AT_QID);
	fake_set_cc(admin, FAKE_CC_ENABLE + (1 << NVME_CC_IOSQES_SHIFT));
	assert_invalid_at(&good, AT_QID);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(connect_status(&good), 0);
}

static void a_connect_waits_a_second_for_its_queue_id(void **state)
{
	(void)state;
	fake_pass_time(SECOND);

	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *old = fake_io_queue(admin, 1), *other = fake_io_queue(admin, 2);
	struct fake_queue *quitter = fake_open_queue(), *new = fake_open_queue();
	struct fake_connect connect = fake_io_connect(admin, 1);
	struct fake_request *abandoned = fake_send_connect(quitter, &connect);
	struct fake_request *first = fake_send_connect(new, &connect);
	struct fake_request *second = fake_send_connect(fake_open_queue(), &connect);

	fake_lose_queue(quitter);
	fake_lose_queue(other);
	fake_pass_time(900 * MILLISECOND);
	assert_int_equal(abandoned->status, NVME_SC_ABORT_QUEUE);
	assert_int_equal(first->status, STILL_RUNNING);
	fake_lose_queue(old);
	fake_settle();
	assert_int_equal(first->status, 0);
	assert_int_equal(fake_write_block(new, 1, 0, 1)->status, 0);
	assert_int_equal(second->status, STILL_RUNNING);
	fake_pass_time(200 * MILLISECOND);
	assert_int_equal(second->status, NVME_SC_CMD_SEQ_ERROR);
}

static void a_waiting_connect_is_refused_when_its_controller_ends(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_connect connect = fake_io_connect(admin, 1);

	fake_io_queue(admin, 1);

	struct fake_request *waiting = fake_send_connect(fake_open_queue(), &connect);

	fake_lose_queue(admin);
	fake_settle();
	assert_int_equal(waiting->status, SPECIFIC_RETRY(NVME_SC_CONNECT_INVALID_PARAM));
}

static void a_queue_that_takes_over_an_id_writes_after_the_old_one(void **state)
{
	(void)state;
	struct slow_bdev *slow = fake_add_slow_disk(2);
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *old = fake_io_queue(admin, 1), *new = fake_open_queue();
	struct fake_connect connect = fake_io_connect(admin, 1);
	struct fake_request *waiting = fake_send_connect(new, &connect);

	fake_write_block(old, 2, 0, 1);
	fake_lose_queue(old);
	fake_settle();
	assert_int_equal(waiting->status, 0);

	struct fake_request *write = fake_write_block(new, 1, 0, 2);

	assert_int_equal(write->status, STILL_RUNNING);
	slow_bdev_finish(slow, 0);
	fake_settle();
	assert_int_equal(write->status, 0);
}

static void connect_needs_an_allowed_host_and_a_listener(void **state)
{
	(void)state;
	struct target_subsystem *subsystem =
		fake_add_subsystem((struct target_subsystem_options){.nqn = "private"});
	struct fake_connect connect = fake_admin_connect("private", FAKE_HOST);
	struct fake_queue *queue = fake_open_queue();

	assert_int_equal(target_subsystem_allow_host(subsystem, FAKE_OTHER_HOST, &fake.error), 0);
	assert_int_equal(fake_send_connect(queue, &connect)->status,
			 SPECIFIC_RETRY(NVME_SC_CONNECT_INVALID_HOST));
	assert_int_equal(target_subsystem_allow_host(subsystem, FAKE_HOST, &fake.error), 0);
	assert_int_equal(fake_send_connect(queue, &connect)->status, 0);
	fake.address.port++;
	assert_may_retry(&connect, AT_SUBNQN);
}

static void controller_ids_stay_in_range_and_come_back(void **state)
{
	(void)state;
	fake_add_subsystem((struct target_subsystem_options){
		.nqn = "few", .allow_any_host = true, .min_cntlid = 7, .max_cntlid = 8});

	struct fake_connect connect = fake_admin_connect("few", FAKE_HOST);
	struct fake_queue *second = fake_open_queue();

	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->request.cqe.result, 7);
	assert_int_equal(fake_send_connect(second, &connect)->request.cqe.result, 8);
	assert_int_equal(connect_status(&connect),
			 NVME_STATUS(NVME_SCT_CMD_SPECIFIC, NVME_SC_CONNECT_CTRL_BUSY));
	fake_lose_queue(second);
	fake_settle();
	assert_int_equal(fake_send_connect(fake_open_queue(), &connect)->request.cqe.result, 8);
}

static void commands_out_of_sequence_are_refused(void **state)
{
	(void)state;
	const nvme_status_t out_of_sequence = GENERIC_ERROR(NVME_SC_CMD_SEQ_ERROR);
	const struct nvme_sqe identify = identify_sqe(NVME_IDENTIFY_CNS_CTRL, 0);
	const struct nvme_sqe get_status = property_get_sqe(NVME_REG_CSTS, false);
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *admin = fake_open_queue();

	assert_int_equal(fake_status(admin, identify, 4096), out_of_sequence);
	assert_int_equal(fake_status(admin, get_status, 0), out_of_sequence);

	struct fake_request *late =
		fake_prepare(admin, connect.sqe, &connect.data, sizeof(connect.data));

	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	target_request_execute(&late->request);
	assert_int_equal(late->status, out_of_sequence);
	assert_int_equal(fake_status(admin, identify, 4096), out_of_sequence);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_status(admin, identify, 4096), 0);

	struct fake_queue *io = fake_io_queue(admin, 1);

	assert_int_equal(fake_send_connect(io, &connect)->status, out_of_sequence);
	assert_int_equal(fake_status(io, get_status, 0), GENERIC_ERROR(NVME_SC_INVALID_OPCODE));
}

static void fuse_and_data_pointer_bits_are_checked(void **state)
{
	(void)state;
	static const uint8_t bad_flags[] = {0x00, 0xc0, 0x41, 0x42, 0x43};
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	struct fake_queue *io = fake_io_queue(admin, 1);
	struct nvme_sqe keep_alive = SQE(.opcode = nvme_admin_keep_alive);
	struct nvme_sqe read = block_sqe(nvme_cmd_read, 1, 0, 1);
	struct nvme_sqe fabrics = property_get_sqe(NVME_REG_VS, false);

	for (size_t i = 0; i < ARRAY_SIZE(bad_flags); i++) {
		keep_alive.flags = read.flags = bad_flags[i];
		assert_int_equal(fake_status(admin, keep_alive, 0),
				 GENERIC_ERROR(NVME_SC_INVALID_FIELD));
		assert_int_equal(fake_status(io, read, 512), GENERIC_ERROR(NVME_SC_INVALID_FIELD));
	}
	read.flags = 0x80;
	assert_int_equal(fake_status(io, read, 512), 0);
	fabrics.flags = 0;
	assert_int_equal(fake_status(admin, fabrics, 0), 0);
	fabrics.flags = 1;
	assert_int_equal(fake_status(admin, fabrics, 0), GENERIC_ERROR(NVME_SC_INVALID_FIELD));
}

static void properties_have_their_values_and_sizes(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	uint64_t capabilities = fake_result(admin, property_get_sqe(NVME_REG_CAP, true));
	const struct nvme_sqe bad[] = {
		property_get_sqe(NVME_REG_CAP, false),	property_get_sqe(NVME_REG_CC, true),
		property_get_sqe(NVME_REG_AQA, false),	property_set_sqe(NVME_REG_VS, 0),
		property_set_sqe(NVME_REG_CC, 3 << 14),
	};

	assert_int_equal(NVME_CAP_MQES(capabilities), FAKE_QUEUE_DEPTH - 1);
	assert_int_equal(NVME_CAP_CQR(capabilities), 1);
	assert_int_equal(NVME_CAP_CSS(capabilities), NVME_CAP_CSS_NVM | NVME_CAP_CSS_CSI);
	assert_int_equal(fake_result(admin, property_get_sqe(NVME_REG_VS, false)), 0x10400);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(fake_status(admin, bad[i], 0),
				 GENERIC_ERROR(NVME_SC_INVALID_FIELD));
	assert_int_equal(fake_result(admin, property_get_sqe(NVME_REG_CC, false)), FAKE_CC_ENABLE);
}

static void an_unsupported_configuration_is_fatal_until_reset(void **state)
{
	(void)state;
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	fake_set_cc(admin, 0);
	fake_set_cc(admin, FAKE_CC_ENABLE | 1 << NVME_CC_MPS_SHIFT);
	assert_int_equal(fake_csts(admin), 1 << NVME_CSTS_CFS_SHIFT);
	fake_set_cc(admin, 0);
	assert_int_equal(fake_csts(admin), 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_csts(admin), 1);
}

static void the_head_moves_once_for_each_completion(void **state)
{
	(void)state;
	struct fake_connect connect =
		fake_io_connect(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
	struct fake_queue *io = fake_open_queue();

	connect.sqe.cdw11 = 2;
	assert_int_equal(fake_send_connect(io, &connect)->request.cqe.sq_head, 1);
	for (unsigned count = 2; count < 9; count++) {
		uint32_t nsid = 1 + count % 2; /* every other one fails */

		assert_int_equal(fake_write_block(io, nsid, 0, 0)->request.cqe.sq_head, count % 3);
	}
}

static void flow_control_can_be_disabled(void **state)
{
	(void)state;
	struct fake_connect connect =
		fake_io_connect(fake_controller(FAKE_SUBSYSTEM, FAKE_HOST), 1);
	struct fake_queue *io = fake_open_queue();

	connect.sqe.cdw11 |= 1 << 18;
	assert_int_equal(fake_send_connect(io, &connect)->request.cqe.sq_head, 0xffff);
	assert_true(io->queue.flow_control_disabled);
	assert_int_equal(fake_write_block(io, 1, 0, 0)->request.cqe.sq_head, 0xffff);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TARGET_TEST(admin_connect_names_the_bad_parameter),
		TARGET_TEST(io_connect_may_omit_the_host_identifier),
		TARGET_TEST(io_connect_names_the_bad_parameter),
		TARGET_TEST(a_connect_waits_a_second_for_its_queue_id),
		TARGET_TEST(a_waiting_connect_is_refused_when_its_controller_ends),
		TARGET_TEST(a_queue_that_takes_over_an_id_writes_after_the_old_one),
		TARGET_TEST(connect_needs_an_allowed_host_and_a_listener),
		TARGET_TEST(controller_ids_stay_in_range_and_come_back),
		TARGET_TEST(commands_out_of_sequence_are_refused),
		TARGET_TEST(fuse_and_data_pointer_bits_are_checked),
		TARGET_TEST(properties_have_their_values_and_sizes),
		TARGET_TEST(an_unsupported_configuration_is_fatal_until_reset),
		TARGET_TEST(the_head_moves_once_for_each_completion),
		TARGET_TEST(flow_control_can_be_disabled),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
