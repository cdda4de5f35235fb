/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_commands.h"

#include <stdio.h>

#include "nvme/target/core/statistics.h"

struct nvme_sqe half_sqe(enum nvme_sqe_flags half, uint32_t nsid, uint64_t block, uint32_t count)
{
	struct nvme_sqe sqe =
		block_sqe(half == NVME_SQE_FUSE_FIRST ? nvme_cmd_compare : nvme_cmd_write, nsid,
			  block, count);

	sqe.flags |= half;
	return sqe;
}

struct nvme_sqe copy_sqe(uint32_t nsid, uint64_t destination, uint32_t range_count)
{
	return block_sqe(nvme_cmd_copy, nsid, destination, range_count);
}

struct fake_request *fake_prepare_half(struct fake_queue *queue, enum nvme_sqe_flags half,
				       uint32_t nsid, uint64_t block, uint8_t byte)
{
	uint8_t data[FAKE_BLOCK_SIZE];

	memset(data, byte, sizeof(data));
	return fake_prepare(queue, half_sqe(half, nsid, block, 1), data, sizeof(data));
}

struct fake_pair fake_prepare_pair(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				   uint8_t old, uint8_t new)
{
	struct fake_pair pair;

	pair.first = fake_prepare_half(queue, NVME_SQE_FUSE_FIRST, nsid, block, old);
	pair.second = fake_prepare_half(queue, NVME_SQE_FUSE_SECOND, nsid, block, new);
	return pair;
}

struct fake_pair fake_submit_pair(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				  uint8_t old, uint8_t new)
{
	struct fake_pair pair = fake_prepare_pair(queue, nsid, block, old, new);

	fake_start(pair.first);
	fake_start(pair.second);
	return pair;
}

void assert_pair(struct fake_pair pair, nvme_status_t first, nvme_status_t second)
{
	fake_settle();
	assert_int_equal(pair.first->status, first);
	assert_int_equal(pair.second->status, second);
}

static void resume(struct target_request *request, nvme_status_t status)
{
	if (status)
		target_request_fail(request, status);
	else
		target_request_execute(request);
}

struct fake_request *fake_start(struct fake_request *command)
{
	assert_int_equal(command->status, STILL_RUNNING);
	if (!target_request_defer(&command->request, resume))
		target_request_execute(&command->request);
	return command;
}

bool fake_abort(struct fake_queue *admin, const struct fake_request *victim)
{
	uint32_t which = victim->request.queue->qid | (uint32_t)victim->request.sqe.cid << 16;
	struct fake_request *command =
		fake_submit(admin, SQE(.opcode = nvme_admin_abort_cmd, .cdw10 = which), NULL, 0);

	fake_settle();
	assert_int_equal(command->status, 0);
	return !(command->request.cqe.result & 1);
}

void fake_move(struct fake_queue *queue)
{
	target_queue_leave_thread(&queue->queue);
	target_queue_set_thread(&queue->queue,
				fake.workers[queue->queue.thread == fake.workers[0]]);
}

void fake_drain(struct slow_bdev *slow)
{
	for (fake_settle(); slow->waiting_count; fake_settle())
		slow_bdev_finish(slow, 0);
}

void fake_use_clock(void)
{
	for (unsigned i = 0; i < FAKE_WORKERS; i++)
		target_thread_set_clock(fake.workers[i], &fake.now);
}

unsigned fake_sleep(uint64_t duration)
{
	unsigned wakes = 0;

	for (uint64_t end = fake.now + duration; fake.now < end;) {
		fake.now += MILLISECOND;
		for (unsigned i = 0; i < FAKE_WORKERS; i++) {
			if (fake.alarms[i] > fake.now)
				continue;
			fake.alarms[i] = NEVER;
			target_thread_wake(fake.workers[i]);
			wakes++;
		}
	}
	return wakes;
}

/* An Identify may wait for a store, which answers by a message. */
static const void *identify(struct fake_queue *admin, uint8_t cns, uint32_t nsid)
{
	struct fake_request *command =
		fake_submit(admin, identify_sqe(cns, nsid), NULL, NVME_IDENTIFY_DATA_SIZE);

	fake_settle();
	assert_int_equal(command->status, 0);
	return command->request.data;
}

static const char *list_namespaces(struct fake_queue *admin, bool identifies_each)
{
	static char text[256];
	const uint32_t *nsids = identify(admin, NVME_IDENTIFY_CNS_NS_ACTIVE_LIST, 0);
	int length = 0;

	text[0] = '\0';
	for (; *nsids; nsids++) {
		length += snprintf(text + length, sizeof(text) - length, length ? " %u" : "%u",
				   *nsids);
		if (identifies_each)
			identify(admin, NVME_IDENTIFY_CNS_NS_DESC_LIST, *nsids);
	}
	return text;
}

const char *fake_list(struct fake_queue *admin)
{
	return list_namespaces(admin, false);
}

const char *fake_scan(struct fake_queue *admin)
{
	const size_t size = sizeof(struct nvme_ns_list);

	fake_fetch(admin, log_sqe(NVME_LOG_LID_CHANGED_NS, 0, size), size);
	return list_namespaces(admin, true);
}
