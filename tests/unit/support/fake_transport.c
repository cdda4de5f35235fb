/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_transport.h"

#include "nvme/bdev/memory/memory.h"
#include "nvme/support/log.h"

#include <stdio.h>
#include <stdlib.h>

#define BUFFER_ALIGNMENT 4096
#define ADMIN_QUEUE_DEPTH 32

struct fake_target fake;

static const struct target_limits limits = {
	.max_queue_depth = FAKE_QUEUE_DEPTH,
	.max_admin_queue_depth = ADMIN_QUEUE_DEPTH,
	.max_io_queues = FAKE_IO_QUEUES,
	.in_capsule_data_size = 4 * KIB,
	.max_io_size = FAKE_MAX_IO_SIZE,
	.abort_timeout_sec = 1,
};

static struct fake_queue *fake_queue_of(struct target_queue *queue)
{
	return container_of(queue, struct fake_queue, queue);
}

static void on_complete(struct target_request *request)
{
	struct fake_request *command = container_of(request, struct fake_request, request);
	struct target_queue *queue = request->queue;

	assert_int_equal(command->status, STILL_RUNNING);
	assert_false(fake_queue_of(queue)->drained);
	assert_int_equal(request->cqe.cid, request->sqe.cid);
	assert_int_equal(request->cqe.sq_id, queue->qid ?: queue->sq_id);
	command->status = nvme_cqe_status(&request->cqe);
	if (queue->qid && !queue->thread)
		target_queue_set_thread(queue, fake.workers[queue->qid % FAKE_WORKERS]);
}

static void on_drained(struct target_queue *queue)
{
	assert_true(fake_queue_of(queue)->stopped);
	assert_false(fake_queue_of(queue)->drained);
	fake_queue_of(queue)->drained = true;
}

static void on_disconnect(struct target_queue *queue)
{
	assert_false(fake_queue_of(queue)->released);
	fake_queue_of(queue)->disconnected = true;
}

struct fake_queue *fake_open_queue(void)
{
	static const struct target_transport_ops ops = {on_complete, on_drained, on_disconnect,
							NULL, NULL};
	struct fake_queue *queue = calloc(1, sizeof(*queue));

	assert(queue);
	queue->queue.ops = &ops;
	queue->queue.limits = &limits;
	queue->queue.listen_address = queue->queue.local_address = fake.address;
	queue->queue.peer_address = fake.peer;
	target_queue_init(&queue->queue, fake.target);
	list_append(&fake.queues, &queue->in_fake);
	return queue;
}

void fake_lose_queue(struct fake_queue *queue)
{
	if (queue->stopped)
		return;
	queue->stopped = true;
	target_queue_stop(&queue->queue);
}

static bool advance_queue(struct fake_queue *queue)
{
	bool stops = queue->disconnected && !queue->stopped;

	if (stops)
		fake_lose_queue(queue);
	if (!queue->stopped || queue->released)
		return false;
	target_queue_detach(&queue->queue);
	if (queue->drained) {
		target_queue_release(&queue->queue);
		queue->released = true;
	}
	return stops || queue->released;
}

void fake_settle(void)
{
	/* Two quiet passes, because a detach may disconnect a queue that the pass has visited. */
	for (unsigned quiet_passes = 0; quiet_passes < 2;) {
		unsigned work = mailbox_deliver(&fake.control_mailbox);

		for (unsigned i = 0; i < FAKE_WORKERS; i++)
			work += mailbox_deliver(&fake.worker_mailboxes[i]);
		list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
			work += advance_queue(queue);
		quiet_passes = work ? 0 : quiet_passes + 1;
	}
}

void fake_pass_time(uint64_t duration)
{
	for (uint64_t end = fake.now + duration; fake.now < end;) {
		fake.now += TARGET_TICK_MS * MILLISECOND;
		target_tick(fake.target, fake.now);
	}
	fake_settle();
}

struct target_address fake_address(const char *host, uint16_t port)
{
	struct target_address address = {
		.transport = NVMF_TRTYPE_TCP,
		.family = strchr(host, ':') ? NVMF_ADDR_FAMILY_IP6 : NVMF_ADDR_FAMILY_IP4,
		.port = port,
	};

	snprintf(address.host, sizeof(address.host), "%s", host);
	return address;
}

struct target_subsystem *fake_add_subsystem(struct target_subsystem_options options)
{
	struct target_subsystem *subsystem =
		target_add_subsystem(fake.target, &options, &fake.error);

	assert_non_null(subsystem);
	assert_int_equal(target_subsystem_add_listener(subsystem, &fake.address, &fake.error), 0);
	return subsystem;
}

static struct bdev *open_ram(void)
{
	char name[16];
	struct bdev_options options = {
		.name = name,
		.block_count = FAKE_BLOCKS,
		.block_size = FAKE_BLOCK_SIZE,
	};

	snprintf(name, sizeof(name), "disk%u", fake.disk_count++);

	struct bdev *bdev = bdev_open_ram(fake.bdevs, &options, &fake.error);

	assert_non_null(bdev);
	return bdev;
}

struct bdev *fake_open_disk(void)
{
	struct bdev *bdev = open_ram();

	assert_int_equal(bdev_set_add(fake.bdevs, bdev, &fake.error), 0);
	return bdev;
}

int fake_add_disk(struct target_subsystem *subsystem, uint32_t nsid)
{
	struct target_namespace_options options = {.bdev = fake_open_disk(), .nsid = nsid};

	return target_subsystem_add_namespace(subsystem, &options, &fake.error);
}

struct slow_bdev *fake_add_slow_disk(uint32_t nsid)
{
	struct slow_bdev *slow = slow_bdev_wrap(open_ram());
	struct target_namespace_options options = {.bdev = &slow->bdev, .nsid = nsid};

	assert_int_equal(bdev_set_add(fake.bdevs, &slow->bdev, &fake.error), 0);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error),
			 nsid);
	return slow;
}

static void set_alarm(void *alarm, uint64_t deadline)
{
	*(uint64_t *)alarm = deadline;
}

static void create_target(void)
{
	fake.target = target_create(&fake.control_mailbox, FAKE_WORKERS, &fake.error);
	assert_non_null(fake.target);
	for (unsigned i = 0; i < FAKE_WORKERS; i++) {
		fake.workers[i] = target_add_worker(fake.target, i, &fake.worker_mailboxes[i],
						    bdev_set_thread(fake.bdevs, i));
		target_thread_set_bounce_buffers(fake.workers[i], fake.bounce_memory[i]);
		fake.alarms[i] = NEVER;
		target_thread_set_alarm(fake.workers[i], set_alarm, &fake.alarms[i]);
	}
}

static void destroy_target(void)
{
	list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
		fake_lose_queue(queue);
	fake_settle();
	list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
		assert_true(queue->released);
	target_destroy(fake.target);
}

void fake_replace_target(void)
{
	destroy_target();
	list_for_each(struct bdev, bdev, bdev_set_devices(fake.bdevs), in_set)
		bdev_release(bdev);
	create_target();
}

int fake_setup(void **state)
{
	(void)state;
	log_set_level(LOG_LEVEL_ERROR);
	fake = (struct fake_target){.address = fake_address("192.0.2.1", 4420),
				    .peer = fake_address("192.0.2.100", 50000),
				    .now = SECOND};
	list_init(&fake.queues);
	list_init(&fake.requests);
	assert_int_equal(mailbox_init(&fake.control_mailbox), 0);
	fake.bdevs = bdev_set_create(FAKE_WORKERS, NULL, 0, &fake.error); /* RAM needs no DMA */
	assert_non_null(fake.bdevs);
	for (unsigned i = 0; i < FAKE_WORKERS; i++) {
		assert_int_equal(mailbox_init(&fake.worker_mailboxes[i]), 0);
		fake.bounce_memory[i] = aligned_alloc(BUFFER_ALIGNMENT, TARGET_BOUNCE_MEMORY_SIZE);
	}
	create_target();
	fake.subsystem = fake_add_subsystem(
		(struct target_subsystem_options){.nqn = FAKE_SUBSYSTEM, .allow_any_host = true});
	assert_int_equal(fake_add_disk(fake.subsystem, 0), 1);
	return 0;
}

int fake_teardown(void **state)
{
	(void)state;
	destroy_target();
	list_for_each_safe(struct fake_queue, queue, &fake.queues, in_fake)
		free(queue);
	list_for_each_safe(struct fake_request, command, &fake.requests, in_fake) {
		free(command->request.data);
		free(command);
	}
	bdev_set_destroy(fake.bdevs);
	mailbox_destroy(&fake.control_mailbox);
	for (unsigned i = 0; i < FAKE_WORKERS; i++) {
		mailbox_destroy(&fake.worker_mailboxes[i]);
		free(fake.bounce_memory[i]);
	}
	return 0;
}

struct fake_request *fake_prepare(struct fake_queue *queue, struct nvme_sqe sqe, const void *data,
				  uint32_t length)
{
	struct fake_request *command = malloc(sizeof(*command));

	assert(command);
	memset(command, FAKE_STALE_BYTE, sizeof(*command)); /* transports reuse requests */
	list_append(&fake.requests, &command->in_fake);
	command->status = STILL_RUNNING;

	struct target_request *request = &command->request;

	request->sqe = sqe;
	request->sqe.cid = queue->next_cid++;
	request->queue = &queue->queue;
	request->length = length;
	request->data = NULL;

	nvme_status_t status = target_request_prepare(request);

	if (status) {
		target_request_fail(request, status);
		return command;
	}
	assert_true(request->length == length || request->length == 0);
	assert_true(request->length <= queue->queue.limits->max_io_size);
	if (request->length == 0)
		return command;
	/* Of the exact size, so that the sanitizer sees an overrun. */
	if (posix_memalign(&request->data, BUFFER_ALIGNMENT, length) != 0)
		abort();
	if (data)
		memcpy(request->data, data, length);
	else
		memset(request->data, FAKE_STALE_BYTE, length);
	return command;
}

struct fake_request *fake_submit(struct fake_queue *queue, struct nvme_sqe sqe, const void *data,
				 uint32_t length)
{
	struct fake_request *command = fake_prepare(queue, sqe, data, length);

	if (command->status == STILL_RUNNING)
		target_request_execute(&command->request);
	return command;
}

nvme_status_t fake_status(struct fake_queue *queue, struct nvme_sqe sqe, uint32_t length)
{
	return fake_submit(queue, sqe, NULL, length)->status;
}

uint64_t fake_result(struct fake_queue *queue, struct nvme_sqe sqe)
{
	struct fake_request *command = fake_submit(queue, sqe, NULL, 0);

	assert_int_equal(command->status, 0);
	return command->request.cqe.result;
}

void *fake_fetch(struct fake_queue *queue, struct nvme_sqe sqe, uint32_t length)
{
	struct fake_request *command = fake_submit(queue, sqe, NULL, length);

	assert_int_equal(command->status, 0);
	assert_int_equal(command->request.length, length);
	return command->request.data;
}

struct fake_connect fake_admin_connect(const char *subsystem_nqn, const char *host_nqn)
{
	struct fake_connect connect = {
		.sqe = SQE(.opcode = nvme_admin_fabrics, .fctype = nvme_fabrics_type_connect,
			   .cdw11 = ADMIN_QUEUE_DEPTH - 1),
		.data = {.hostid = {1, 2, 3, [15] = 16}, .cntlid = 0xffff},
	};

	snprintf(connect.data.subsysnqn, sizeof(connect.data.subsysnqn), "%s", subsystem_nqn);
	snprintf(connect.data.hostnqn, sizeof(connect.data.hostnqn), "%s", host_nqn);
	return connect;
}

struct fake_connect fake_io_connect(struct fake_queue *admin, uint16_t qid)
{
	struct target_queue_identity identity = target_queue_identify(&admin->queue);
	struct fake_connect connect = fake_admin_connect(identity.subsystem_nqn, identity.host_nqn);

	connect.sqe.cdw10 = (uint32_t)qid << 16;
	connect.sqe.cdw11 = FAKE_QUEUE_DEPTH - 1;
	connect.data.cntlid = identity.cntlid;
	return connect;
}

struct fake_request *fake_send_connect(struct fake_queue *queue, const struct fake_connect *connect)
{
	return fake_submit(queue, connect->sqe, &connect->data, sizeof(connect->data));
}

struct fake_queue *fake_controller(const char *subsystem_nqn, const char *host_nqn)
{
	struct fake_connect connect = fake_admin_connect(subsystem_nqn, host_nqn);
	struct fake_queue *admin = fake_open_queue();

	assert_int_equal(fake_send_connect(admin, &connect)->status, 0);
	fake_set_cc(admin, FAKE_CC_ENABLE);
	assert_int_equal(fake_csts(admin), 1);
	return admin;
}

struct fake_queue *fake_io_queue(struct fake_queue *admin, uint16_t qid)
{
	struct fake_connect connect = fake_io_connect(admin, qid);
	struct fake_queue *queue = fake_open_queue();

	assert_int_equal(fake_send_connect(queue, &connect)->status, 0);
	return queue;
}

void fake_set_cc(struct fake_queue *admin, uint32_t value)
{
	fake_result(admin, property_set_sqe(NVME_REG_CC, value));
}

uint32_t fake_csts(struct fake_queue *admin)
{
	return fake_result(admin, property_get_sqe(NVME_REG_CSTS, false));
}

struct nvme_sqe property_get_sqe(uint32_t offset, bool is_64_bit)
{
	return SQE(.opcode = nvme_admin_fabrics, .fctype = nvme_fabrics_type_property_get,
		   .cdw10 = is_64_bit, .cdw11 = offset);
}

struct nvme_sqe property_set_sqe(uint32_t offset, uint32_t value)
{
	return SQE(.opcode = nvme_admin_fabrics, .fctype = nvme_fabrics_type_property_set,
		   .cdw11 = offset, .cdw12 = value);
}

struct nvme_sqe identify_sqe(uint8_t cns, uint32_t nsid)
{
	return SQE(.opcode = nvme_admin_identify, .nsid = nsid, .cdw10 = cns);
}

struct nvme_sqe get_feature_sqe(uint8_t id, uint8_t selection)
{
	return SQE(.opcode = nvme_admin_get_features, .cdw10 = id | selection << 8);
}

struct nvme_sqe set_feature_sqe(uint8_t id, uint32_t value)
{
	return SQE(.opcode = nvme_admin_set_features, .cdw10 = id, .cdw11 = value);
}

struct nvme_sqe log_sqe(uint16_t id_and_flags, uint64_t offset, uint32_t length)
{
	uint32_t last_dword = length / 4 - 1;

	return SQE(.opcode = nvme_admin_get_log_page, .cdw10 = id_and_flags | last_dword << 16,
		   .cdw11 = last_dword >> 16, .cdw12 = offset, .cdw13 = offset >> 32);
}

struct nvme_sqe block_sqe(uint8_t opcode, uint32_t nsid, uint64_t first_block, uint32_t count)
{
	return SQE(.opcode = opcode, .nsid = nsid, .cdw10 = first_block, .cdw11 = first_block >> 32,
		   .cdw12 = count - 1);
}

struct fake_request *fake_request_event(struct fake_queue *admin)
{
	return fake_submit(admin, SQE(.opcode = nvme_admin_async_event), NULL, 0);
}

struct fake_request *fake_write_block(struct fake_queue *queue, uint32_t nsid, uint64_t block,
				      uint8_t byte)
{
	uint8_t data[FAKE_BLOCK_SIZE];

	memset(data, byte, sizeof(data));
	return fake_submit(queue, block_sqe(nvme_cmd_write, nsid, block, 1), data, sizeof(data));
}

uint8_t fake_read_block(struct fake_queue *queue, uint32_t nsid, uint64_t block)
{
	uint8_t *data =
		fake_fetch(queue, block_sqe(nvme_cmd_read, nsid, block, 1), FAKE_BLOCK_SIZE);

	assert_all_bytes(data, FAKE_BLOCK_SIZE, data[0]);
	return data[0];
}

void assert_all_bytes(const void *bytes, size_t size, uint8_t expected)
{
	for (size_t i = 0; i < size; i++)
		assert_int_equal(((const uint8_t *)bytes)[i], expected);
}
