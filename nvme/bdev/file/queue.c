/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/file/queue.h"

#include "nvme/bdev/file/steps.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct file_ring_set {
	struct bdev_shared shared;
	struct offload offload;
	unsigned count;
	struct file_ring rings[]; /* by thread */
};

static const unsigned lane_depths[] = {[LANE_TRANSFER] = 256,
				       [LANE_POLLED] = 256,
				       [LANE_BLOCKING] = 8,
				       [LANE_CHAINED] = 256,
				       [LANE_OFFLOAD] = FILE_JOB_COUNT};

static int run_job(struct offload_job *offloaded)
{
	const struct file_job *job = container_of(offloaded, struct file_job, job);

	return file_step_call(job->io);
}

static void finish_job(struct message *message)
{
	struct file_job *job = container_of(message, struct file_job, job.message);
	const struct file_ring *ring = container_of(job->job.reply_to, struct file_ring, mailbox);
	struct bdev_io *io = job->io;

	job->io = NULL;
	file_step_done(io, ring->thread->index, job->job.result);
}

static void start_job(struct file_queue *queue, struct bdev_io *io)
{
	struct file_job *job = queue->jobs;

	while (job->io)
		job++;
	*job = (struct file_job){
		{.call = run_job, .reply_to = &queue->ring->mailbox, .done = finish_job}, io};
	file_ring_await_message(queue->ring);
	offload_submit(queue->offload, &job->job);
}

static void issue(struct file_queue *queue, struct bdev_io *io, enum file_lane lane)
{
	if (unlikely(lane == LANE_OFFLOAD))
		start_job(queue, io);
	else if (lane == LANE_POLLED)
		file_ring_issue(&file_disk_of(io->bdev)->polled_rings[queue->ring->thread->index],
				io);
	else
		file_ring_issue(queue->ring, io);
}

static struct bdev_io *take_waiting(struct file_queue *queue, enum file_lane lane)
{
	return container_of(list_take_first(&queue->waiting[lane]), struct bdev_io, waiting);
}

/*
 * A batch takes one kernel thread. It starts once it is as large as all that is under way, so the
 * file is never left idle, and has few threads even when it hangs.
 */
static void start_batch(struct file_queue *queue)
{
	unsigned *started = &queue->started[LANE_CHAINED];

	if (queue->next_batch < *started || *started > lane_depths[LANE_CHAINED] / 2)
		return;
	for (; queue->next_batch && *started < lane_depths[LANE_CHAINED]; queue->next_batch--) {
		++*started;
		file_ring_issue(queue->ring, take_waiting(queue, LANE_CHAINED));
	}
}

void file_queue_start(struct file_queue *queue, struct bdev_io *io, enum file_lane lane)
{
	if (lane == LANE_CHAINED) {
		list_append(&queue->waiting[lane], &io->waiting);
		queue->next_batch++;
		start_batch(queue);
	} else if (queue->started[lane] == lane_depths[lane]) {
		list_append(&queue->waiting[lane], &io->waiting);
	} else {
		queue->started[lane]++;
		issue(queue, io, lane);
	}
}

void file_queue_end(struct file_queue *queue, enum file_lane lane)
{
	if (lane == LANE_CHAINED) {
		queue->started[lane]--;
		start_batch(queue);
	} else if (list_is_empty(&queue->waiting[lane])) {
		queue->started[lane]--;
	} else {
		issue(queue, take_waiting(queue, lane), lane);
	}
}

static void stop_rings(struct bdev_shared *shared)
{
	struct file_ring_set *all = container_of(shared, struct file_ring_set, shared);

	offload_stop(&all->offload);
	while (all->count)
		file_ring_stop(&all->rings[--all->count]);
}

static void destroy_rings(struct bdev_shared *shared)
{
	stop_rings(shared);
	free(container_of(shared, struct file_ring_set, shared));
}

static int start_rings(struct file_ring_set *all, const struct bdev_set *set)
{
	for (; all->count < set->thread_count; all->count++) {
		int result =
			file_ring_start(&all->rings[all->count], &set->threads[all->count], false);

		if (result < 0)
			return result;
	}
	return offload_start(&all->offload);
}

static struct bdev_shared *create_rings(struct bdev_set *set, struct error *error)
{
	struct file_ring_set *all =
		aligned_alloc(CACHE_LINE, sizeof(*all) + set->thread_count * sizeof(all->rings[0]));
	int result = -ENOMEM;

	if (all) {
		*all = (struct file_ring_set){0};
		result = start_rings(all, set);
		if (result >= 0)
			return &all->shared;
		destroy_rings(&all->shared);
	}
	error_set(error, result, "files need io_uring, which cannot start: %s; %s",
		  strerror(-result),
		  result == -EPERM || result == -ENOSYS
			  ? "allow it (sysctl kernel.io_uring_disabled, or the seccomp profile)"
			  : "raise the limits on locked memory, open files and threads");
	return NULL;
}

/*
 * A polled ring takes nothing but transfers. Each device has its own, since Linux may report their
 * completions in order, and so hold one device's behind another's that hangs.
 */
static int start_polled_rings(struct file_disk *disk, const struct bdev_set *set)
{
	disk->polled_rings =
		aligned_alloc(CACHE_LINE, set->thread_count * sizeof(*disk->polled_rings));
	if (!disk->polled_rings)
		return -ENOMEM;
	for (unsigned i = 0; i < set->thread_count; i++, disk->polled_ring_count++) {
		int result = file_ring_start(&disk->polled_rings[i], &set->threads[i], true);

		if (result < 0)
			return result;
	}
	return 0;
}

static void stop_polled_rings(struct file_disk *disk)
{
	while (disk->polled_ring_count)
		file_ring_stop(&disk->polled_rings[--disk->polled_ring_count]);
}

static void poll_if_possible(struct file_disk *disk, const struct bdev_set *set)
{
	int result = start_polled_rings(disk, set);

	disk->is_polled = result == 0;
	if (disk->is_polled) {
		log_info("%s: it has poll queues, so reads and writes need no interrupts",
			 disk->bdev.source);
		return;
	}
	stop_polled_rings(disk);
	log_warning("%s: using interrupts, since a ring for its poll queues cannot start: %s; "
		    "raise the limits on locked memory and open files",
		    disk->bdev.source, strerror(-result));
}

void file_queues_destroy(struct file_disk *disk)
{
	stop_polled_rings(disk);
	free(disk->polled_rings);
	free(disk->queues);
}

int file_queues_create(struct file_disk *disk, struct bdev_set *set, struct error *error)
{
	static const struct bdev_shared_ops ops = {
		.create = create_rings, .stop = stop_rings, .destroy = destroy_rings};
	struct bdev_shared *shared = bdev_set_get_shared(set, &ops, error);

	if (!shared)
		return error_prefix(error, "%s", disk->bdev.source);
	disk->queues = aligned_alloc(CACHE_LINE, set->thread_count * sizeof(*disk->queues));
	if (!disk->queues)
		return error_set(error, -ENOMEM, "%s: out of memory", disk->bdev.source);

	struct file_ring_set *all = container_of(shared, struct file_ring_set, shared);

	for (unsigned i = 0; i < set->thread_count; i++) {
		struct file_queue *queue = &disk->queues[i];

		*queue = (struct file_queue){.ring = &all->rings[i], .offload = &all->offload};
		for (unsigned lane = 0; lane < LANE_COUNT; lane++)
			list_init(&queue->waiting[lane]);
		list_init(&queue->syncs.next);
		list_init(&queue->syncs.served);
		list_init(&queue->syncs.unconfirmed);
	}
	if (disk->is_polled)
		poll_if_possible(disk, set);
	return 0;
}
