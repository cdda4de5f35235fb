/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/job.h"

#include "nvme/signature.h"
#include "nvme/support/clock.h"
#include "tools/nvmfxperf/pattern.h"

#include <errno.h>
#include <inttypes.h>
#include <nvme/util.h>
#include <stdlib.h>
#include <string.h>

struct slot {
	uint32_t generation; /* 0: not written */
	bool is_busy;
};

/* One of the I/Os that a job keeps in flight. */
struct task {
	struct nvmfx_io io;
	uint64_t slot;
	uint64_t started;
	uint32_t queue_index;
};

static int divide_namespace(struct job *job, struct error *error)
{
	const struct options *options = job->options;

	if (options->io_size % job->ns.block_size)
		return error_set(error, -EINVAL,
				 "its blocks have %u bytes; make -o a multiple of that",
				 job->ns.block_size);
	job->blocks_per_io = options->io_size / job->ns.block_size;
	job->slot_count = job->ns.block_count / job->blocks_per_io;
	if (options->verify) {
		job->slot_count /= job->share_count;
		job->first_lba = job->share * job->slot_count * job->blocks_per_io;
	}
	if (!job->slot_count)
		return error_set(error, -EINVAL, "it is too small for I/O of %u bytes; lower -o",
				 options->io_size);
	job->ios_left = options->io_limit ?: UINT64_MAX;
	if (options->io_limit_is_percent)
		job->ios_left =
			MAX((unsigned __int128)job->slot_count * options->io_limit / 100, 1);
	if (options->working_set)
		job->slot_count = MIN(job->slot_count, options->working_set / options->io_size);
	job->depth = options->verify ? MIN(options->depth, job->slot_count) : options->depth;
	zipf_init(&job->zipf, job->slot_count, options->zipf_theta);
	return 0;
}

static struct stamp stamp_for(const struct job *job, const struct task *task, uint32_t generation)
{
	return (struct stamp){task->io.lba, job->options->seed, generation, job->index};
}

static int name_namespace(const struct job *job, struct error *error)
{
	return job->device ? error->code : error_prefix(error, "namespace %u", job->ns.id);
}

int job_open(struct job *job, struct error *error)
{
	const struct options *options = job->options;
	uint64_t seed = options->seed + ((uint64_t)job->index << 32);
	size_t alignment = options->buffer_alignment,
	       stride = align_up(options->io_size, alignment);

	if (divide_namespace(job, error))
		return name_namespace(job, error);

	job->random_state = random_next(&seed);
	/* The memory starts on a page, so only a larger alignment needs room. */
	job->buffers = nvmfx_buffer_allocate(
		job->depth * stride + alignment - MIN(alignment, 4 * KIB), error);
	if (!job->buffers)
		return error_prefix(error, "buffers for -q times -o bytes");
	job->tasks = calloc(job->depth, sizeof(*job->tasks));
	job->queues = calloc(options->queues_per_job + options->unused_queues_per_job,
			     sizeof(struct nvmfx_queue *));
	job->slots = options->verify ? calloc(job->slot_count, sizeof(*job->slots)) : NULL;
	if (!job->tasks || !job->queues || (options->verify && !job->slots))
		return error_set(error, -ENOMEM, "out of memory; lower -q, -o or --working-set");
	for (uint32_t i = 0; i < job->depth; i++) {
		struct task *task = &job->tasks[i];

		task->io.ns = &job->ns;
		task->io.length = options->io_size;
		task->io.buffer =
			job->buffers + (-(uintptr_t)job->buffers & (alignment - 1)) + i * stride;
		task->queue_index = i % options->queues_per_job;
		pattern_fill(task->io.buffer, job->ns.block_size, job->blocks_per_io,
			     stamp_for(job, task, 0));
	}
	if (job->device) {
		job->ring = ring_open(job->device, job->depth, error);
		if (!job->ring)
			return error->code;
	}
	return 0;
}

int job_add_queue(struct job *job, struct error *error)
{
	uint64_t tasks = howmany(job->depth, job->options->queues_per_job);
	uint64_t commands = tasks * howmany(job->options->io_size, job->ns.max_command_length);
	struct nvmfx_queue *queue = nvmfx_queue_open(
		job->controller, MIN(commands, job->options->queue_entries - 1), error);

	if (!queue)
		return error->code;
	if (job->queue_count < job->options->queues_per_job)
		job->queues[job->queue_count++] = queue;
	else
		job->queues[job->queue_count + job->unused_queue_count++] = queue;
	return 0;
}

int job_check_signatures(const struct job *job, struct error *error)
{
	const struct signature_disk disk = {
		.ns = &job->ns,
		.queue = job->device ? NULL : job->queues[0],
		.fd = job->device ? job->device->fd : -1,
		.is_test_data = pattern_is_ours,
	};

	if (!signature_check_absent(&disk, error))
		return 0;

	const struct error cause = *error;

	error_set(error, cause.code, "%s; nothing was written. To overwrite it, add --force",
		  cause.text);
	return name_namespace(job, error);
}

void job_close(struct job *job)
{
	for (uint32_t i = 0; i < job->queue_count + job->unused_queue_count; i++)
		nvmfx_queue_close(job->queues[i]);
	if (job->ring)
		ring_close(job->ring);
	free(job->queues);
	free(job->slots);
	free(job->tasks);
	if (job->buffers)
		nvmfx_buffer_free(job->buffers);
}

static void count_error(struct job *job, const struct error *error)
{
	if (!job->stats.errors++) {
		job->error = *error;
		name_namespace(job, &job->error);
		error_prefix(&job->error, "%s", job->target_name);
	}
}

static void fail(struct job *job, const struct error *error)
{
	count_error(job, error);
	job->has_failed = true;
	job->deadline = 0;
}

static uint64_t random_below(struct job *job, uint64_t limit)
{
	return (unsigned __int128)random_next(&job->random_state) * limit >> 64;
}

static uint64_t random_slot(struct job *job)
{
	return unlikely(job->zipf.theta > 0) ? zipf_next(&job->zipf, &job->random_state)
					     : random_below(job, job->slot_count);
}

static uint64_t slot_after(const struct job *job, uint64_t slot)
{
	return slot + 1 == job->slot_count ? 0 : slot + 1;
}

static void choose_measured_io(struct job *job, struct task *task)
{
	const struct options *options = job->options;
	uint64_t slot = options->is_random ? random_slot(job) : job->next_slot;
	bool is_read =
		options->read_percent == 100 || random_below(job, 100) < options->read_percent;

	/* However short a verified run is, it must have something to verify. */
	if (unlikely(job->slots && !job->has_written && load_writes(options)))
		is_read = false;
	/* A slot is always free, since there are no more tasks than slots. */
	while (job->slots && job->slots[slot].is_busy)
		slot = slot_after(job, slot);
	job->next_slot = slot_after(job, slot);
	task->slot = slot;
	task->io.opcode = is_read ? nvme_cmd_read : nvme_cmd_write;
}

/* Returns false when the phase has no more I/O. */
static bool choose_io(struct job *job, struct task *task)
{
	if (likely(job->phase == PHASE_MEASURE)) {
		if (unlikely(!job->ios_left))
			return false;
		job->ios_left--;
		choose_measured_io(job, task);
		return true;
	}

	bool wants_written = job->phase == PHASE_READ_BACK;

	while (job->next_slot < job->slot_count &&
	       (job->slots[job->next_slot].generation != 0) != wants_written)
		job->next_slot++;
	if (job->next_slot == job->slot_count)
		return false;
	task->slot = job->next_slot++;
	task->io.opcode = wants_written ? nvme_cmd_read : nvme_cmd_write;
	return true;
}

static void prepare_verified_io(struct job *job, struct task *task)
{
	struct slot *slot = &job->slots[task->slot];

	slot->is_busy = true;
	if (task->io.opcode == nvme_cmd_write) {
		job->has_written = true;
		slot->generation = slot->generation % UINT32_MAX + 1;
		pattern_fill(task->io.buffer, job->ns.block_size, job->blocks_per_io,
			     stamp_for(job, task, slot->generation));
		return;
	}
	/* Spoil the stamps, so that the buffer's old contents cannot pass for what was read. */
	for (size_t offset = 0; offset < task->io.length; offset += job->ns.block_size)
		memset((uint8_t *)task->io.buffer + offset, 0xff, sizeof(struct stamp));
}

static void start_task(struct job *job, struct task *task, uint64_t now)
{
	if (now >= job->deadline || !choose_io(job, task))
		return;
	task->io.lba = job->first_lba + task->slot * job->blocks_per_io;
	task->started = now;
	if (job->slots)
		prepare_verified_io(job, task);
	job->in_flight++;
	if (job->ring) {
		ring_submit(job->ring, &task->io);
		return;
	}
	/* A task stays on one queue, for larger batches, unless that would leave queues idle. */
	if (unlikely(job->depth < job->queue_count))
		task->queue_index = (task->queue_index + job->depth) % job->queue_count;
	nvmfx_queue_submit(job->queues[task->queue_index], &task->io);
}

static int check_data(const struct job *job, const struct task *task, struct error *error)
{
	const struct options *options = job->options;

	if (!load_writes(options))
		return pattern_check_earlier(task->io.buffer, job->ns.block_size,
					     job->blocks_per_io, task->io.lba,
					     options->has_seed ? &options->seed : NULL, error);
	return pattern_check(task->io.buffer, job->ns.block_size, job->blocks_per_io,
			     stamp_for(job, task, job->slots[task->slot].generation), error);
}

static void check_verified_io(struct job *job, const struct task *task)
{
	struct slot *slot = &job->slots[task->slot];
	struct error error;

	slot->is_busy = false;
	if (task->io.opcode != nvme_cmd_read || (!slot->generation && load_writes(job->options)))
		return;
	if (check_data(job, task, &error))
		fail(job, &error);
	else
		job->stats.verified_blocks += job->blocks_per_io;
}

static void fail_io(struct job *job, const struct nvmfx_io *io)
{
	const char *action = io->opcode == nvme_cmd_read ? "read" : "write";
	struct error error;

	if (job->ring)
		error_set(&error, -EIO, "%s at LBA %" PRIu64 " failed: %s", action, io->lba,
			  io->result ? strerror((int)io->result) : "it was cut short");
	else
		error_set(&error, -EREMOTEIO, "%s at LBA %" PRIu64 " failed with status 0x%x (%s)",
			  action, io->lba, io->status, nvme_status_to_string(io->status, false));
	(job->options->continues_on_error ? count_error : fail)(job, &error);
}

static void finish_task(struct job *job, const struct task *task, uint64_t now)
{
	job->in_flight--;
	if (unlikely(task->io.status != NVME_SC_SUCCESS)) {
		fail_io(job, &task->io);
		return;
	}
	if (likely(now >= job->counted_from)) {
		job->stats.reads += task->io.opcode == nvme_cmd_read;
		job->stats.writes += task->io.opcode == nvme_cmd_write;
		histogram_add(&job->stats.latency, now - task->started);
	}
	if (job->slots)
		check_verified_io(job, task);
}

void job_begin(struct job *job, enum phase phase, uint64_t counted_from, uint64_t deadline)
{
	uint64_t now = clock_now();

	job->phase = phase;
	job->counted_from = counted_from;
	/* However late this thread was scheduled, it does one round of I/O. */
	job->deadline = MAX(deadline, now + 1);
	job->next_slot = 0;
	for (uint32_t i = 0; i < job->depth; i++)
		start_task(job, &job->tasks[i], now);
}

static struct nvmfx_io *next_finished(struct job *job, struct nvmfx_queue *queue)
{
	return queue ? nvmfx_queue_reap(queue) : ring_reap(job->ring);
}

/* Reaps `queue`, or the ring if it is NULL. The clock is read once for the whole batch. */
static bool reap(struct job *job, struct nvmfx_queue *queue)
{
	struct nvmfx_io *io = next_finished(job, queue);

	if (!io)
		return false;

	uint64_t finished = atomic_load_explicit(&job->finished, memory_order_relaxed);

	for (uint64_t now = clock_now(); io; io = next_finished(job, queue), finished++) {
		struct task *task = container_of(io, struct task, io);

		finish_task(job, task, now);
		start_task(job, task, now);
	}
	atomic_store_explicit(&job->finished, finished, memory_order_relaxed);
	if (queue)
		nvmfx_queue_flush(queue);
	return true;
}

static bool abandon(struct job *job, const struct error *error)
{
	fail(job, error);
	job->in_flight = 0;
	return true;
}

bool job_poll(struct job *job)
{
	bool progressed = false;
	struct error error;

	if (job->ring && job->in_flight)
		return ring_flush(job->ring, &error) ? abandon(job, &error) : reap(job, NULL);
	for (uint32_t i = 0; i < job->queue_count && job->in_flight; i++) {
		if (unlikely(nvmfx_queue_poll(job->queues[i], &error)))
			return abandon(job, &error);
		progressed |= reap(job, job->queues[i]);
	}
	return progressed;
}
