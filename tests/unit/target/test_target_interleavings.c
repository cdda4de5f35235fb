/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Random commands on a few blocks, with every step in a random order: whose data comes, which
 * worker reads its mailbox, which I/O the device finishes, and which queue moves or is lost.
 *
 * A model follows the device. When a pair's write lands, the model must hold what the pair compared
 * with. In every other run hosts are also masked, preempted, reset and replaced, and the namespace
 * is removed: no write may land after what forbids it has completed.
 *
 * NVMFX_SEED repeats one run; NVMFX_SOAK makes many more.
 */
#include "nvme/bdev/core/backend.h"
#include "nvme/target/access.h"
#include "nvme/target/core/controller.h"
#include "tests/unit/support/fake_commands.h"
#include "tests/unit/support/reservation_rig.h"

#include <stdio.h>
#include <stdlib.h>

#define NSID 2
#define BLOCKS 8
#define VALUES 2 /* so that compares often succeed */
#define QUEUES 4
#define IN_FLIGHT 24
#define STEPS 4000

/* A pair, or one command in `second`. */
struct job {
	struct fake_pair pair;
	struct fake_queue *queue;
	bool has_started[2];
	bool was_equal, has_written;
	const struct fake_request *abort; /* the first Preempt and Abort since it began */
};

static struct {
	unsigned short random[3];
	struct slow_bdev *slow;
	struct fake_queue *admins[QUEUES], *queues[QUEUES];
	struct job jobs[IN_FLIGHT];
	uint8_t model[BLOCKS];

	struct node victim, survivor; /* the victim has the host identifier of all the queues */
	const struct fake_request *abort;
	struct access_change masking; /* of FAKE_HOST */
	struct target_removal removal;
	enum {
		SERVED,
		MASKING,
		MASKED,
		REMOVING,
		REMOVED
	} stage;
} run;

static unsigned seed, swaps, miscompares;

static unsigned below(unsigned bound)
{
	return nrand48(run.random) % bound;
}

static struct fake_request *prepare_other(struct fake_queue *queue, uint64_t block, uint32_t count)
{
	const struct nvme_dsm_range range = {.slba = block, .nlb = count};
	const struct nvme_copy_range source = {.slba = (block + BLOCKS / 2) % BLOCKS};
	uint8_t data[2 * FAKE_BLOCK_SIZE];

	memset(data, (int)below(VALUES), sizeof(data));
	switch (below(5)) {
	case 0:
		return fake_prepare(queue, block_sqe(nvme_cmd_write_zeroes, NSID, block, count),
				    NULL, 0);
	case 1:
		return fake_prepare(
			queue, SQE(.opcode = nvme_cmd_dsm, .nsid = NSID, .cdw11 = NVME_DSMGMT_AD),
			&range, sizeof(range));
	case 2:
		return fake_prepare(queue, copy_sqe(NSID, block, 1), &source, sizeof(source));
	default:
		return fake_prepare(queue, block_sqe(nvme_cmd_write, NSID, block, count), data,
				    count * FAKE_BLOCK_SIZE);
	}
}

static void begin_job(struct job *job)
{
	*job = (struct job){.queue = run.queues[below(QUEUES)]};
	if (below(2)) {
		uint64_t block = below(BLOCKS);
		uint8_t old = below(VALUES);

		job->pair = fake_prepare_pair(job->queue, NSID, block, old, (old + 1) % VALUES);
	} else {
		uint32_t count = 1 + below(2);

		job->pair.second = prepare_other(job->queue, below(BLOCKS - 1), count);
		job->has_started[0] = true;
	}
}

/* Odd queues defer, as TCP does, and so in the order of arrival. */
static void deliver_data(struct job *job, unsigned half)
{
	struct fake_request *command = half ? job->pair.second : job->pair.first;

	if (job->has_started[half] || job->queue->stopped)
		return;
	job->has_started[half] = true;
	if (command->status != STILL_RUNNING || (job->pair.first && !command->request.data))
		return; /* refused as it arrived */
	if (below(30) == 0)
		target_request_fail(&command->request, NVME_SC_TRAN_TPORT_ERROR);
	else if (job->queue->queue.qid % 2 && (!half || job->has_started[0]))
		fake_start(command);
	else
		target_request_execute(&command->request);
}

static bool is_over(const struct job *job)
{
	return job->queue->drained || job->pair.second->status != STILL_RUNNING;
}

static void end_job(struct job *job)
{
	const struct fake_request *first = job->pair.first, *second = job->pair.second;

	if (first) {
		assert_true(first->status != STILL_RUNNING || job->queue->stopped);
		assert_int_equal(second->status == 0, job->has_written);
		assert_int_equal(first->status == 0, job->has_written);
		assert_false(first->status == COMPARE_FAILED && job->was_equal);
		swaps += job->has_written;
		miscompares += first->status == COMPARE_FAILED;
	}
	job->queue = NULL;
}

static void advance_job(struct job *job)
{
	if (!job->queue)
		begin_job(job);
	else if (is_over(job))
		end_job(job);
	else
		deliver_data(job, below(2));
}

static void check_pair_step(struct job *job, const struct bdev_io *io)
{
	uint8_t expected = *(uint8_t *)job->pair.first->request.data;

	if (io == &job->pair.first->request.io) {
		job->was_equal = run.model[io->first_block] == expected;
	} else if (io == &job->pair.second->request.io) {
		assert_int_equal(run.model[io->first_block], expected);
		job->has_written = true;
	}
}

static void check_may_land(const struct job *job)
{
	assert_true(!job->abort || job->abort->status == STILL_RUNNING);
	assert_int_not_equal(run.stage, REMOVED);
	if (run.stage == MASKED)
		assert_string_not_equal(job->queue->queue.host->nqn, FAKE_HOST);
}

static void finish_some_io(void)
{
	if (!run.slow->waiting_count)
		return;
	for (unsigned skips = below(run.slow->waiting_count); skips; skips--)
		list_append(&run.slow->waiting, list_take_first(&run.slow->waiting));

	const struct bdev_io *io = slow_bdev_oldest(run.slow);

	for (struct job *job = run.jobs; job < run.jobs + IN_FLIGHT; job++) {
		if (job->queue && job->pair.first && job->pair.first->request.data)
			check_pair_step(job, io);
		if (job->queue && io == &job->pair.second->request.io)
			check_may_land(job);
	}
	if (io->operation != BDEV_READ)
		memset(&run.model[io->first_block],
		       io->operation == BDEV_WRITE ? *(uint8_t *)io->buffer : 0, io->block_count);
	slow_bdev_finish(run.slow, 0);
}

static void disturb(unsigned index)
{
	struct fake_queue *queue = run.queues[index];
	const struct job *job = &run.jobs[below(IN_FLIGHT)];
	const uint64_t limits[BDEV_LIMIT_COUNT] = {below(2) * 200ULL};

	switch (below(4)) {
	case 0:
		fake_lose_queue(queue);
		fake_settle();
		run.queues[index] = fake_io_queue(run.admins[index], queue->queue.qid);
		break;
	case 1: /* if all that executes is in a wait that can move */
		if (queue->queue.references == counter_read(&queue->queue.cancellable_waits))
			fake_move(queue);
		break;
	case 2:
		if (job->queue == queue)
			fake_abort(run.admins[index], job->pair.first ?: job->pair.second);
		break;
	default:
		target_set_rate_limits(fake.target, &run.slow->bdev, limits);
	}
}

static void masked(struct access_change *change)
{
	(void)change;
	run.stage = run.stage == MASKING ? MASKED : SERVED;
}

static void removed(struct target_removal *removal)
{
	(void)removal;
	run.stage = REMOVED;
}

static void show(const char *host_nqn, bool visible)
{
	run.masking.done = masked;
	assert_int_equal(target_namespace_show_to_host(fake.subsystem, NSID, host_nqn, visible,
						       &run.masking, &fake.error),
			 0);
}

static void add_masked_namespace(void)
{
	struct target_namespace_options options = {.bdev = &run.slow->bdev, .is_masked = true};

	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error),
			 NSID);
	show(FAKE_HOST, true);
	show(FAKE_OTHER_HOST, true);
	show(run.survivor.io->queue.host->nqn, true);
}

static void remove_namespace(void)
{
	run.stage = REMOVING;
	run.removal.done = removed;
	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, NSID, &run.removal, &fake.error),
		0);
}

static void preempt_and_abort(void)
{
	assert_runs(run.victim, REGISTER, 0, 10);
	assert_runs(run.survivor, REGISTER, 0, 20);
	run.abort = node_start(run.survivor, ABORT(WERO), 20, 10);
	for (struct job *job = run.jobs; job < run.jobs + IN_FLIGHT; job++) {
		if (job->queue && job->queue->queue.host == run.victim.io->queue.host)
			job->abort = job->abort ?: run.abort;
	}
}

static void change_access(void)
{
	bool is_aborting = run.abort && run.abort->status == STILL_RUNNING;

	if (run.stage == MASKED) {
		show(FAKE_HOST, true);
	} else if (run.stage == REMOVED) {
		add_masked_namespace();
	} else if (run.stage == SERVED && below(3) == 0) {
		run.stage = MASKING;
		show(FAKE_HOST, false);
	} else if (run.stage == SERVED && !is_aborting) {
		(below(3) ? preempt_and_abort : remove_namespace)();
	}
}

/* The old controller may go on unnoticed, with the commands that it has. */
static void replace_controller(unsigned index)
{
	if (below(2))
		fake_set_cc(run.admins[index], 0);
	run.admins[index] = run.admins[index + 1] =
		fake_controller(FAKE_SUBSYSTEM, index ? FAKE_OTHER_HOST : FAKE_HOST);
	for (unsigned i = index; i < index + 2; i++)
		run.queues[i] = fake_io_queue(run.admins[i], 1 + i);
}

static void disturb_hosts(void)
{
	unsigned choice = below(10);

	mailbox_deliver(&fake.control_mailbox);
	if (choice < 4)
		change_access();
	else if (choice < 9)
		fake_pass_time(TARGET_TICK_MS * MILLISECOND);
	else
		replace_controller(2 * below(2));
}

static void take_a_step(void)
{
	unsigned choice = below(100);

	if (choice < 45)
		advance_job(&run.jobs[below(IN_FLIGHT)]);
	else if (choice < 75)
		mailbox_deliver(&fake.worker_mailboxes[below(FAKE_WORKERS)]);
	else if (choice < 92)
		finish_some_io();
	else if (choice < 98)
		fake_sleep(MILLISECOND);
	else if (seed % 2 && below(2))
		disturb_hosts();
	else
		disturb(below(QUEUES));
}

/* Nothing may be left waiting for something that will not come. */
static void wind_down(void)
{
	for (unsigned step = 0, live = 1; live; step++) {
		assert_true(step < STEPS);
		fake_pass_time(TARGET_TICK_MS * MILLISECOND);
		finish_some_io();
		fake_sleep(MILLISECOND);
		live = 0;
		for (struct job *job = run.jobs; job < run.jobs + IN_FLIGHT; job++) {
			if (job->queue)
				advance_job(job);
			live += job->queue != NULL;
		}
	}
}

static void prepare_fencing(void)
{
	struct fake_queue *admin = fake_controller(FAKE_SUBSYSTEM, FAKE_HOST);

	run.victim = (struct node){admin, fake_io_queue(admin, 1), NSID};
	run.survivor = node_connect(2, 2, NSID);
	remove_namespace();
	fake_settle();
	add_masked_namespace();
}

static void run_seed(void)
{
	memset(&run, 0, sizeof(run));
	memcpy(run.random, &seed, sizeof(seed));
	fake_setup(NULL);
	fake_use_clock();
	run.slow = fake_add_slow_disk(NSID);
	for (unsigned i = 0; i < QUEUES; i++) {
		run.admins[i] =
			i % 2 ? run.admins[i - 1]
			      : fake_controller(FAKE_SUBSYSTEM, i ? FAKE_OTHER_HOST : FAKE_HOST);
		run.queues[i] = fake_io_queue(run.admins[i], 1 + i);
	}
	if (seed % 2)
		prepare_fencing();
	for (unsigned step = 0; step < STEPS; step++)
		take_a_step();
	wind_down();
	fake_teardown(NULL);
}

static void pairs_are_atomic_and_everything_ends(void **state)
{
	(void)state;
	const char *chosen = getenv("NVMFX_SEED");
	unsigned runs = getenv("NVMFX_SOAK") ? 20000 : 100;

	seed = chosen ? strtoul(chosen, NULL, 10) : 0;
	for (unsigned end = seed + (chosen ? 1 : runs); seed < end; seed++)
		run_seed();
	assert_true(swaps > 0 && miscompares > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(pairs_are_atomic_and_everything_ends)};
	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	if (failures)
		fprintf(stderr, "repeat with NVMFX_SEED=%u\n", seed);
	return failures;
}
