/* SPDX-License-Identifier: BSD-3-Clause */
/* How a connection's commands get buffers, with a real pool and target and a transport of ours. */
#include "daemon/transport/buffer_queue.h"
#include "tests/unit/support/fake_commands.h"

#include <stdlib.h>

#define RESERVE (WORKER_POOL_SIZE / 64) /* what small buffers must leave free */
#define IN_CAPSULE true

struct command {
	struct transport_request base;
	bool is_fetching;
	unsigned executed_as; /* counts from 1; 0 until it has executed */
	nvme_status_t status;
};

static struct worker worker;
static struct fake_queue *admin, *io, *other;
static struct target_transport_ops transport_ops;
static struct buffer_queue queue;
static struct command commands[8];
static unsigned command_count, executions, wake_ups;
static bool transport_refuses;
static void *taken[WORKER_POOL_SIZE / BUFFER_PAGE_SIZE];
static size_t taken_count;

static bool get_buffer(struct buffer_queue *buffers, struct transport_request *base)
{
	return !transport_refuses && buffer_queue_get(buffers, base);
}

static void fetch_data(struct buffer_queue *buffers, struct transport_request *base)
{
	assert_true(buffer_pool_owns(&buffers->user.worker->pool, base->target.data));
	container_of(base, struct command, base)->is_fetching = true;
}

static void execute(struct buffer_queue *buffers, struct transport_request *base)
{
	assert_ptr_equal(buffers, &queue);
	container_of(base, struct command, base)->executed_as = ++executions;
	transport_request_pass_to_device(base);
	if (base->failure)
		target_request_fail(&base->target, base->failure);
	else
		target_request_execute(&base->target);
}

static void queued(struct buffer_queue *buffers, bool is_first)
{
	assert_false(buffer_queue_is_empty(buffers));
	wake_ups += is_first;
}

static const struct buffer_queue_ops ops = {get_buffer, fetch_data, execute, queued,
					    buffer_queue_serve};

/* As at the end of a pass in which buffers have come back. */
static void serve(void)
{
	buffer_queue_serve(&queue);
	loop_task_cancel(&worker.buffers.serve);
	worker.buffers.serve.run(&worker.buffers.serve);
}

static void complete(struct target_request *request)
{
	struct command *command = container_of(request, struct command, base.target);

	command->status = nvme_cqe_status(&request->cqe);
	buffer_queue_put(&queue, &command->base);
}

/* Another connection takes buffers until only `bytes` are free, or gives them back. */
static void leave_free(size_t bytes)
{
	while (worker.pool.free_bytes > bytes)
		taken[taken_count++] = buffer_pool_get(&worker.pool, BUFFER_PAGE_SIZE);
	while (worker.pool.free_bytes < bytes && taken_count)
		buffer_pool_put(&worker.pool, taken[--taken_count]);
}

static int set_up(void **state)
{
	struct error error;

	fake_setup(state);
	fake_use_clock();
	admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);
	io = fake_io_queue(admin, 1);
	other = fake_io_queue(admin, 2);
	assert_int_equal(fake_write_block(other, 1, 0, 0xaa)->status, 0);
	transport_ops = *io->queue.ops;
	transport_ops.complete = complete;
	io->queue.ops = &transport_ops;
	assert_int_equal(worker_init(&worker, 0, 0,
				     aligned_alloc(BUFFER_PAGE_SIZE, WORKER_POOL_SIZE), &error),
			 0);
	queue = (struct buffer_queue){0};
	buffer_queue_init(&queue, &ops);
	buffer_user_join(&queue.user, &worker);
	command_count = executions = wake_ups = 0;
	transport_refuses = false;
	return 0;
}

/* Ends the queue as a transport does, and checks that every buffer has come back. */
static int tear_down(void **state)
{
	for (unsigned i = 0; i < command_count; i++) {
		if (commands[i].executed_as)
			continue;
		buffer_queue_remove(&commands[i].base);
		buffer_queue_put(&queue, &commands[i].base);
	}
	fake_teardown(state);
	leave_free(WORKER_POOL_SIZE);
	assert_true(buffer_queue_is_empty(&queue));
	assert_int_equal(queue.user.held, 0);
	assert_int_equal(worker.pool.free_bytes, WORKER_POOL_SIZE);
	for (unsigned i = 0; i < command_count; i++)
		assert_null(commands[i].base.heap_data);
	free(worker.pool.base);
	worker_destroy(&worker);
	return 0;
}

/* A command of one block. Its in-capsule data, if it has any, is full of `byte`. */
static struct command *submit(struct nvme_sqe sqe, bool in_capsule, uint8_t byte)
{
	struct command *command = &commands[command_count++];
	struct target_request *target = &command->base.target;

	*command = (struct command){.status = STILL_RUNNING};
	transport_request_init(&command->base, &io->queue, &queue);
	target->sqe = sqe;
	target->sqe.cid = command_count;
	target->sqe.sgl.kind = in_capsule ? NVME_SGL_IN_CAPSULE : NVME_SGL_TRANSPORT;
	target->length = FAKE_BLOCK_SIZE;
	command->base.device = target_queue_device(&io->queue, &sqe);
	if (in_capsule) {
		uint8_t data[FAKE_BLOCK_SIZE];

		memset(data, byte, sizeof(data));
		if (buffer_queue_get_for_input(&queue, &command->base, &sqe, sizeof(data), false))
			memcpy(target->data, data, sizeof(data));
		else
			assert_true(transport_request_spill(&command->base, data, sizeof(data)));
		buffer_waiter_cancel(&queue.input);
	}
	command->base.failure = target_request_prepare(target);

	bool has_started = buffer_queue_submit(&queue, &command->base, &ops);

	assert_int_equal(has_started, command->executed_as || command->is_fetching);
	return command;
}

static struct command *read_block(void)
{
	return submit(block_sqe(nvme_cmd_read, 1, 0, 1), !IN_CAPSULE, 0);
}

static struct command *write_block(bool in_capsule, uint8_t byte)
{
	return submit(block_sqe(nvme_cmd_write, 1, 0, 1), in_capsule, byte);
}

static struct command *fused(enum nvme_sqe_flags which, uint32_t nsid, bool in_capsule,
			     uint8_t byte)
{
	return submit(half_sqe(which, nsid, 0, 1), in_capsule, byte);
}

static void send_data(struct command *command, uint8_t byte)
{
	assert_true(command->is_fetching);
	memset(command->base.target.data, byte, FAKE_BLOCK_SIZE);
	execute(&queue, &command->base);
	fake_settle();
}

static void limit_ios_per_second(uint64_t rate)
{
	target_set_rate_limits(fake.target,
			       target_subsystem_next_namespace(fake.subsystem, 0)->bdev,
			       (const uint64_t[BDEV_LIMIT_COUNT]){[BDEV_LIMIT_IOS] = rate});
	fake_settle();
}

/* The next command has a whole second to wait. */
static void use_up_rate_limit(void)
{
	limit_ios_per_second(1);
	assert_int_equal(read_block()->status, 0);
}

static void with_free_buffers_nothing_waits(void **state)
{
	(void)state;
	assert_int_equal(read_block()->status, 0);
	assert_int_equal(write_block(IN_CAPSULE, 1)->status, 0);
	assert_int_equal(fake_read_block(other, 1, 0), 1);

	struct command *write = write_block(!IN_CAPSULE, 0);

	assert_int_equal(queue.user.held, BUFFER_PAGE_SIZE);
	send_data(write, 2);
	assert_int_equal(fake_read_block(other, 1, 0), 2);
	assert_int_equal(wake_ups, 0);
}

static void commands_get_buffers_in_order_of_arrival(void **state)
{
	(void)state;
	leave_free(RESERVE);

	struct command *write = write_block(!IN_CAPSULE, 0);

	assert_true(buffer_waiter_is_waiting(&write->base.waiter));
	leave_free(RESERVE + BUFFER_PAGE_SIZE);

	struct command *first_read = read_block(), *second_read = read_block();

	assert_int_equal(wake_ups, 1);
	serve();
	assert_int_equal(executions, 0);
	send_data(write, 1);
	serve();
	assert_int_equal(first_read->executed_as, 2);
	assert_int_equal(second_read->executed_as, 3);
}

static void commands_that_need_no_buffer_pass_a_lane(void **state)
{
	(void)state;
	transport_refuses = true;
	read_block();
	assert_int_equal(write_block(IN_CAPSULE, 1)->executed_as, 1);
	assert_int_equal(
		submit(block_sqe(nvme_cmd_read, 1, FAKE_BLOCKS, 1), !IN_CAPSULE, 0)->status,
		GENERIC_ERROR(NVME_SC_LBA_RANGE));
}

static void commands_for_another_device_pass_a_lane(void **state)
{
	(void)state;
	fake_add_disk(fake.subsystem, 2);
	transport_refuses = true;
	read_block();
	transport_refuses = false;
	assert_int_equal(read_block()->status, STILL_RUNNING);
	assert_int_equal(submit(block_sqe(nvme_cmd_read, 2, 0, 1), !IN_CAPSULE, 0)->status, 0);
}

static void a_transport_can_hold_commands_back(void **state)
{
	(void)state;
	transport_refuses = true;

	struct command *read = read_block();

	serve();
	assert_int_equal(read->status, STILL_RUNNING);
	assert_false(buffer_waiter_is_waiting(&read->base.waiter));
	transport_refuses = false;
	serve();
	assert_int_equal(read->status, 0);
}

static void a_second_fused_command_passes_its_lane_and_the_reserve(void **state)
{
	(void)state;
	transport_refuses = true;

	struct command *read = read_block();
	struct command *first = fused(NVME_SQE_FUSE_FIRST, 1, IN_CAPSULE, 0xaa);

	transport_refuses = false;
	leave_free(BUFFER_PAGE_SIZE);

	struct command *second = fused(NVME_SQE_FUSE_SECOND, 1, !IN_CAPSULE, 0);

	assert_int_equal(queue.user.held, 2 * BUFFER_PAGE_SIZE);
	assert_int_equal(read->executed_as, 0);
	send_data(second, 1);
	assert_int_equal(first->status, 0);
	assert_int_equal(second->status, 0);
	assert_int_equal(fake_read_block(other, 1, 0), 1);
}

static void a_second_fused_command_waits_directly_behind_the_first(void **state)
{
	(void)state;
	leave_free(RESERVE);

	struct command *first = fused(NVME_SQE_FUSE_FIRST, 1, IN_CAPSULE, 0xaa);
	struct command *second = fused(NVME_SQE_FUSE_SECOND, 1, IN_CAPSULE, 1);
	struct command *read = read_block();

	serve();
	assert_int_equal(second->executed_as, 0);
	leave_free(RESERVE + BUFFER_PAGE_SIZE);
	serve();
	fake_settle();
	assert_int_equal(second->executed_as, first->executed_as + 1);
	assert_int_equal(fake_read_block(other, 1, 0), 1);
	serve();
	assert_int_equal(read->status, 0);
}

static void a_rate_limited_command_waits_without_a_buffer(void **state)
{
	(void)state;
	use_up_rate_limit();

	struct command *write = write_block(!IN_CAPSULE, 0);

	serve();
	assert_int_equal(worker.pool.free_bytes, WORKER_POOL_SIZE);
	fake_sleep(SECOND);
	send_data(write, 1);
	assert_int_equal(write->status, 0);
}

static void spilled_data_gets_a_buffer_after_its_rate_limit(void **state)
{
	(void)state;
	use_up_rate_limit();
	leave_free(RESERVE + BUFFER_PAGE_SIZE);

	struct command *in_pool = write_block(IN_CAPSULE, 1), *on_heap = write_block(IN_CAPSULE, 2);

	assert_null(in_pool->base.heap_data);
	assert_null(on_heap->base.target.data);
	assert_int_equal(queue.user.held, 0);
	fake_sleep(2 * SECOND);
	assert_int_equal(on_heap->status, 0);
	assert_int_equal(worker.buffers.spilled, 0);
	limit_ios_per_second(0);
	assert_int_equal(fake_read_block(other, 1, 0), 2);
}

static void an_aborted_command_fails_without_getting_a_buffer(void **state)
{
	(void)state;
	use_up_rate_limit();
	leave_free(RESERVE);

	struct command *write = write_block(IN_CAPSULE, 1);

	assert_non_null(write->base.heap_data);
	fake_submit(
		admin,
		SQE(.opcode = nvme_admin_abort_cmd, .cdw10 = write->base.target.sqe.cid << 16 | 1),
		NULL, 0);
	fake_settle();
	assert_int_equal(write->status, NVME_SC_ABORT_REQ);
}

static void a_paused_queue_starts_nothing_and_lets_ready_commands_pass(void **state)
{
	(void)state;
	use_up_rate_limit();

	struct command *read = read_block(), *write = write_block(IN_CAPSULE, 1);

	queue.is_paused = true;
	fake_sleep(2 * SECOND);
	assert_int_equal(executions, 1);
	queue.is_paused = false;
	leave_free(RESERVE / 2);
	serve();
	assert_int_equal(write->status, 0);
	assert_int_equal(read->status, STILL_RUNNING);
}

static void a_heap_buffer_is_freed_and_never_given_to_the_pool(void **state)
{
	(void)state;
	struct transport_request request = {0};

	transport_request_init(&request, &io->queue, &queue);
	assert_true(transport_request_use_heap(&request, 1024));
	assert_false(buffer_pool_owns(&worker.pool, request.target.data));
	buffer_queue_put(&queue, &request);
	assert_null(request.target.data);
	assert_null(request.heap_data);
	assert_int_equal(mailbox_deliver(&worker.loop.mailbox), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(with_free_buffers_nothing_waits),
		TEST(commands_get_buffers_in_order_of_arrival),
		TEST(commands_that_need_no_buffer_pass_a_lane),
		TEST(commands_for_another_device_pass_a_lane),
		TEST(a_transport_can_hold_commands_back),
		TEST(a_second_fused_command_passes_its_lane_and_the_reserve),
		TEST(a_second_fused_command_waits_directly_behind_the_first),
		TEST(a_rate_limited_command_waits_without_a_buffer),
		TEST(spilled_data_gets_a_buffer_after_its_rate_limit),
		TEST(an_aborted_command_fails_without_getting_a_buffer),
		TEST(a_paused_queue_starts_nothing_and_lets_ready_commands_pass),
		TEST(a_heap_buffer_is_freed_and_never_given_to_the_pool),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
