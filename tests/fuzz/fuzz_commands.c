/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The command layer: four controllers of three hosts, two workers, and slow devices, with every
 * step in the order that the input gives.
 *
 * Every request completes exactly once, and without its queue having to end; every queue drains;
 * every change of configuration ends; no stale byte goes to a host; and a fused write lands only on
 * what its pair compared with.
 */
#include "nvme/target/core/controller.h"
#include "nvmfx/cross_reset_wire.h"
#include "tests/fuzz/support/played.h"
#include "tests/fuzz/support/reconfigure.h"

#define CONTROLLERS 4 /* the last is a second path of the first host */
#define QUEUES 3      /* of each, with its admin queue */
#define MAX_JOBS 512
#define STALE_RUN 8 /* longer than perhaps_spoil() can make one */
#define TICK (TARGET_TICK_MS * MILLISECOND)
#define PATIENCE (1200 * SECOND) /* for every job at the lowest rate limit */

struct job {
	struct fake_request *command;
	enum {
		AWAITS_RATE_LIMIT,
		AWAITS_DATA,
		EXECUTED
	} state;
	bool is_prompt; /* its data came with it */
};

static struct {
	struct fake_queue *queues[CONTROLLERS][QUEUES];
	uint16_t cntlids[CONTROLLERS];
	struct job jobs[MAX_JOBS + CONTROLLERS * QUEUES];
	unsigned job_count;
	uint64_t ticked_at;
} run;

static struct drawn drawn;

static struct fake_queue *queue_of(const struct job *job)
{
	return container_of(job->command->request.queue, struct fake_queue, queue);
}

static bool is_running(const struct job *job)
{
	return job->command->status == STILL_RUNNING;
}

static void execute(struct job *job, nvme_status_t failure)
{
	job->state = EXECUTED;
	if (failure)
		target_request_fail(&job->command->request, failure);
	else
		target_request_execute(&job->command->request);
}

static void resume(struct target_request *request, nvme_status_t status)
{
	struct job *job = run.jobs;

	while (&job->command->request != request)
		job++;
	assert_int_equal(job->state, AWAITS_RATE_LIMIT);
	assert_false(queue_of(job)->stopped);
	job->state = AWAITS_DATA;
	if (status || job->is_prompt)
		execute(job, status);
}

static unsigned count_running(const struct fake_queue *queue, bool only_executed)
{
	unsigned count = 0;

	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++)
		count += queue_of(job) == queue && is_running(job) &&
			 (!only_executed || job->state == EXECUTED);
	return count;
}

static bool is_open(const struct fake_queue *queue)
{
	return queue && !queue->stopped;
}

static struct fake_request *submit(struct fake_queue *queue)
{
	bool sends = nvme_sqe_direction(&drawn.sqe) == NVME_DIRECTION_TO_CONTROLLER;
	struct job *job = &run.jobs[run.job_count];
	uint32_t waiting = queue->queue.movable;

	*job = (struct job){fake_prepare(queue, drawn.sqe, sends ? drawn.data : NULL, drawn.length),
			    .is_prompt = !one_in(4)};
	run.job_count++;
	/* A second half that is refused at once waits for its first. */
	if (!is_running(job) || queue->queue.movable > waiting)
		job->state = EXECUTED;
	else if (!target_request_defer(&job->command->request, resume))
		resume(&job->command->request, 0);
	return job->command;
}

static void offer(struct fake_queue *queue)
{
	perhaps_spoil(&drawn);
	if (is_open(queue) && run.job_count < MAX_JOBS &&
	    (target_queue_is_ready(&queue->queue) || !count_running(queue, false)))
		submit(queue);
}

static struct fake_queue *pick_io_queue(void)
{
	return run.queues[pick(CONTROLLERS)][1 + pick(QUEUES - 1)];
}

static void send_io_command(void)
{
	draw_io_command(&drawn);
	offer(pick_io_queue());
}

static void send_pair(void)
{
	struct fake_queue *queue = pick_io_queue();

	draw_first_half(&drawn);
	offer(queue);
	draw_second_half(&drawn);
	if (!one_in(16))
		offer(queue);
}

static void send_admin_command(void)
{
	struct fake_queue **queues = run.queues[pick(CONTROLLERS)];
	struct fake_queue *other = queues[1 + pick(QUEUES - 1)];

	draw_admin_command(&drawn, other ? other->next_cid - 1 - pick(4) : 0);
	offer(one_in(32) ? other : queues[0]);
}

static void reset_other_controller(void)
{
	const struct target_controller *impacted =
		run.queues[pick(CONTROLLERS)][0]->queue.controller;

	drawn.sqe = SQE(.opcode = CROSS_RESET_OPCODE);
	drawn.length = drawn.filled = 0;
	if (impacted) {
		drawn.sqe.cdw10 = impacted->cntlid | impacted->instance.uniquifier << 16;
		drawn.sqe.cdw12 = impacted->instance.random;
		drawn.sqe.cdw13 = impacted->instance.random >> 32;
	}
	offer(run.queues[pick(CONTROLLERS)][0]);
}

static void connect_queue(unsigned controller, uint16_t qid)
{
	unsigned host = controller % STAGE_HOSTS;
	struct fake_connect connect = fake_admin_connect(
		one_in(32) ? NVME_DISC_SUBSYS_NAME : STAGE_SUBSYSTEM, stage_hosts[host]);

	connect.data.hostid[0] = host;
	if (qid) {
		connect.sqe.cdw10 = (uint32_t)qid << 16;
		connect.data.cntlid = run.cntlids[controller];
	} else {
		connect.sqe.cdw12 = PICK_OF(0, 5000, 5000, 500);
	}
	if (one_in(16))
		twist(&connect, sizeof(connect));
	fake.address = stage.addresses[controller / STAGE_HOSTS];

	/* The one that it replaces may live on, as over a partition. */
	struct fake_queue *queue = run.queues[controller][qid] = fake_open_queue();
	const struct fake_request *command = fake_send_connect(queue, &connect);

	if (qid || command->status)
		return;
	run.cntlids[controller] = command->request.cqe.result;
	fake_status(queue, property_set_sqe(NVME_REG_CC, FAKE_CC_ENABLE), 0);
}

static void connect_controller(unsigned controller)
{
	for (uint16_t qid = 0; qid < QUEUES; qid++)
		connect_queue(controller, qid);
}

static void reconnect(void)
{
	if (one_in(2))
		connect_queue(pick(CONTROLLERS), pick(QUEUES));
	else
		connect_controller(pick(CONTROLLERS));
}

static void lose_queue(void)
{
	fake_lose_queue(run.queues[pick(CONTROLLERS)][pick(QUEUES)]);
}

static void move_queue(void)
{
	struct fake_queue *queue = pick_io_queue();

	if (is_open(queue) && queue->queue.thread &&
	    count_running(queue, true) <= queue->queue.movable)
		fake_move(queue);
}

static bool awaits_data(const struct job *job)
{
	return job->state == AWAITS_DATA && is_open(queue_of(job));
}

static void deliver_data(void)
{
	struct job *chosen = NULL;
	unsigned skips = pick(4);

	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
		if (awaits_data(job) && (!chosen || skips--))
			chosen = job;
		if (chosen && !skips)
			break;
	}
	if (chosen)
		execute(chosen, one_in(16) ? NVME_SC_TRAN_TPORT_ERROR : 0);
}

static void ignore_end(struct bdev_io *io)
{
	(void)io;
}

static void check_fused_write(struct slow_bdev *slow, struct bdev_io *io)
{
	static uint8_t present[FAKE_MAX_IO_SIZE];

	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
		const struct target_request *second = &job->command->request;

		if (io != &second->io || !is_second_half(&second->sqe))
			continue;

		const struct job *first = job - 1;
		struct bdev_io read = {BDEV_READ, .first_block = io->first_block,
				       .block_count = io->block_count, .buffer = present,
				       .done = ignore_end};

		while (queue_of(first) != queue_of(job))
			first--;
		bdev_submit(slow->thread, slow->ram, &read);
		assert_memory_equal(present, first->command->request.data, second->length);
	}
}

static void finish_io(void)
{
	finish_any_io(stage.disks[PICK_OF(1, 1, 1, 1, 2, 0)], check_fused_write);
}

static void deliver_messages(void)
{
	unsigned thread = pick(FAKE_WORKERS + 2);

	if (thread < FAKE_WORKERS)
		mailbox_deliver(&fake.worker_mailboxes[thread]);
	else if (thread == FAKE_WORKERS)
		mailbox_deliver(&fake.control_mailbox);
	else
		played_thread_run();
}

static void advance_clock(uint64_t duration)
{
	fake.now += duration - MILLISECOND;
	played_now = fake.now + MILLISECOND;
	fake_sleep(MILLISECOND);
	if (fake.now - run.ticked_at < TICK)
		return;
	run.ticked_at = fake.now;
	target_tick(fake.target, fake.now);
}

static void pass_time(void)
{
	uint64_t duration = PICK_OF(1, 1, 4, 10, 10, 50, 100, 100, 300, 700, 3000) * MILLISECOND;

	for (; duration > TICK; duration -= TICK)
		advance_clock(TICK);
	advance_clock(duration);
}

/* Returns whether anything is still owed an end. */
static bool let_everything_go_on(void)
{
	bool owes = false;

	played_thread_run();
	fake_settle();
	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
		if (awaits_data(job))
			execute(job, 0);
	}
	for (unsigned i = 0; i < DRAWN_NAMESPACES; i++) {
		for (; stage.disks[i]->waiting_count; owes = true)
			finish_any_io(stage.disks[i], check_fused_write);
	}
	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
		const struct fake_queue *queue = queue_of(job);

		if (queue->stopped)
			owes |= !queue->released || (job->state == EXECUTED && is_running(job));
		else
			owes |= is_running(job) &&
				job->command->request.sqe.opcode != nvme_admin_async_event;
	}
	return owes || stage.changes_under_way;
}

static void await_every_end(void)
{
	for (uint64_t end = fake.now + PATIENCE; let_everything_go_on(); advance_clock(TICK)) {
		assert_true(fake.now < end);
		/* Or the end of a controller would hide a command that is stuck. */
		list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
			counter_add(&queue->queue.arrivals,
				    is_open(queue) && fake.now % SECOND < TICK);
	}
}

static void wind_down(void)
{
	static const uint8_t stale[STALE_RUN] = {[0 ... STALE_RUN - 1] = FAKE_STALE_BYTE};

	/* Half a pair may wait for the next command for ever. */
	list_for_each(struct fake_queue, queue, &fake.queues, in_fake) {
		if (is_open(queue) && queue->queue.expects_second_half)
			fake_status(queue, SQE(.opcode = nvme_cmd_flush), 0);
	}
	await_every_end();
	list_for_each(struct fake_queue, queue, &fake.queues, in_fake)
		fake_lose_queue(queue);
	await_every_end();
	for (struct job *job = run.jobs; job < run.jobs + run.job_count; job++) {
		const struct target_request *request = &job->command->request;

		if (!job->command->status && request->length)
			assert_null(memmem(request->data, request->length, stale, sizeof(stale)));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct step steps[] = {
		{send_io_command, 24},
		{send_pair, 10},
		{send_admin_command, 8},
		{deliver_data, 8},
		{finish_io, 26},
		{deliver_messages, 24},
		{fake_settle, 6},
		{pass_time, 8},
		{stage_reconfigure, 7},
		{move_queue, 3},
		{reconnect, 3},
		{lose_queue, 1},
		{reset_other_controller, 1},
	};

	input_begin(data, 0); /* so that the first connections are sound */
	memset(&run, 0, sizeof(run));
	fake_setup(NULL);
	fake_use_clock();
	advance_clock(TICK);
	stage_set_up();
	for (unsigned i = 0; i < CONTROLLERS; i++)
		connect_controller(i);
	assert_true(target_queue_is_ready(&run.queues[CONTROLLERS - 1][QUEUES - 1]->queue));
	for (input_begin(data, size); input_has_more();)
		take_a_step(steps, ARRAY_SIZE(steps));
	wind_down();
	return fake_teardown(NULL);
}
