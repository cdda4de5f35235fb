/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/reservation_rig.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>

#define HANG_LIMIT_MS 60000
#define REPORT_SIZE (20 * KIB)

/* Otherwise a second path is taken for a replacement of the first, and its writes wait. */
static void show_older_paths_alive(const struct fake_queue *newest)
{
	bool has_older = false;

	list_for_each(struct fake_queue, older, &fake.queues, in_fake) {
		if (older == newest || older->stopped || older->queue.qid ||
		    older->queue.host != newest->queue.host)
			continue;
		has_older = true;
		for (uint32_t i = 0; i <= older->queue.entries; i++)
			fake_csts(older);
	}
	if (has_older)
		fake_pass_time(TARGET_TICK_MS * MILLISECOND);
}

struct node node_connect(uint16_t number, uint16_t qid, uint32_t nsid)
{
	char nqn[64];

	snprintf(nqn, sizeof(nqn), FAKE_HOST "%u", number);
	return node_connect_as(nqn, number, qid, nsid);
}

struct node node_connect_as(const char *nqn, uint16_t number, uint16_t qid, uint32_t nsid)
{
	struct node node = {.admin = fake_open_queue(), .io = fake_open_queue(), .nsid = nsid};
	struct fake_connect connect = fake_admin_connect(FAKE_SUBSYSTEM, nqn);

	uuid_clear(connect.data.hostid);
	memcpy(connect.data.hostid, &number, sizeof(number));
	assert_int_equal(fake_send_connect(node.admin, &connect)->status, 0);
	fake_set_cc(node.admin, FAKE_CC_ENABLE);
	connect = fake_io_connect(node.admin, qid);
	uuid_clear(connect.data.hostid);
	assert_int_equal(fake_send_connect(node.io, &connect)->status, 0);
	show_older_paths_alive(node.admin);
	return node;
}

struct fake_request *node_start(struct node node, uint64_t verb, uint64_t key, uint64_t other_key)
{
	const struct nvme_sqe sqe = SQE(.opcode = verb, .nsid = node.nsid, .cdw10 = verb >> 8);
	const uint64_t keys[] = {key, other_key};

	return fake_submit(node.io, sqe, keys, sqe.opcode == nvme_cmd_resv_release ? 8 : 16);
}

nvme_status_t await_status(const struct fake_request *command)
{
	struct pollfd wake = {.fd = fake.control_mailbox.wake_fd, .events = POLLIN};
	eventfd_t count;

	for (fake_settle(); command->status == STILL_RUNNING; fake_settle()) {
		assert_int_equal(poll(&wake, 1, HANG_LIMIT_MS), 1);
		eventfd_read(wake.fd, &count);
	}
	return command->status;
}

nvme_status_t node_run(struct node node, uint64_t verb, uint64_t key, uint64_t other_key)
{
	return await_status(node_start(node, verb, key, other_key));
}

struct nvme_sqe report_sqe(uint32_t nsid, uint32_t length)
{
	return SQE(.opcode = nvme_cmd_resv_report, .nsid = nsid, .cdw10 = length / 4 - 1,
		   .cdw11 = 1);
}

const struct nvme_resv_status *node_report(struct node node)
{
	struct fake_request *command =
		fake_submit(node.io, report_sqe(node.nsid, REPORT_SIZE), NULL, REPORT_SIZE);

	assert_int_equal(await_status(command), 0);
	return command->request.data;
}

const char *node_summary(struct node node)
{
	static char text[4096];
	const struct nvme_resv_status *report = node_report(node);
	const struct nvme_registered_ctrl_ext *entries = (const void *)(report + 1);
	int length = snprintf(text, sizeof(text), "%u:", report->rtype);

	for (unsigned i = 0; i < report->regctl[0]; i++)
		length += snprintf(text + length, sizeof(text) - length, " %u=%u%s",
				   entries[i].hostid[0], (uint8_t)entries[i].rkey,
				   entries[i].rcsts ? "*" : "");
	return text;
}

const struct nvme_resv_notification_log *node_notification(struct node node)
{
	const size_t size = sizeof(struct nvme_resv_notification_log);

	return fake_fetch(node.admin, log_sqe(NVME_LOG_LID_RESERVATION, 0, size), size);
}

struct nvme_sqe for_namespace(struct nvme_sqe sqe, uint32_t nsid)
{
	sqe.nsid = nsid;
	return sqe;
}
