/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/copy.h"

#include "daemon/mirrors/copy_target.h"
#include "daemon/move/inherited.h"
#include "daemon/volume_stores.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/mirror/mirror.h"
#include "nvme/support/log.h"
#include "nvme/target/detour.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define DESTINATION_SLOT 1
#define FIRST_COUNT_INTERVAL MILLISECOND
#define LONGEST_COUNT_INTERVAL (100 * MILLISECOND)

enum copy_step {
	AWAITING_DIRECT_IO, /* that began before the detour */
	RUNNING,
	AWAITING_DETOURED_IO,
	STOPPING_MIRROR,
	ENDED,
};

struct ns_copy {
	struct list in_all;
	struct loop *loop;
	struct bdev *destination;
	uint64_t size, resets;
	bool outlasts_failures;
	struct mirror *mirror;
	struct target_detour *detour;

	enum copy_step step;
	bool is_counting, count_is_outdated;
	uint64_t count_interval;
	struct loop_timer next_count;

	struct mirror_call flush, stop;
	ns_copy_done_t *flushed, *stopped;
	void *flush_context, *stop_context;
	bool is_disowned; /* ns_copy_stop() has been called */
};

static struct list all_copies = {&all_copies, &all_copies};

static void end(struct ns_copy *copy)
{
	ns_copy_done_t *stopped = copy->stopped;
	void *context = copy->stop_context;

	list_remove(&copy->in_all);
	free(copy);
	if (stopped)
		stopped(context, NULL);
}

/* A failure only means that the next opening has more to copy. */
static void mirror_stopped(struct mirror_call *call)
{
	struct ns_copy *copy = container_of(call, struct ns_copy, stop);

	bdev_close(mirror_bdev(copy->mirror));
	target_detour_close(copy->detour);
	copy->step = ENDED;
	if (copy->is_disowned)
		end(copy);
}

static void counted(void *context, unsigned direct, unsigned detoured)
{
	struct ns_copy *copy = context;

	copy->is_counting = false;
	if (copy->count_is_outdated || (copy->step == AWAITING_DIRECT_IO ? direct : detoured)) {
		loop_timer_set(copy->loop, &copy->next_count, clock_now() + copy->count_interval);
		copy->count_interval = MIN(2 * copy->count_interval, LONGEST_COUNT_INTERVAL);
	} else if (copy->step == AWAITING_DIRECT_IO) {
		copy->step = RUNNING;
		mirror_start_copying(copy->mirror);
	} else {
		copy->step = STOPPING_MIRROR;
		copy->stop = (struct mirror_call){.reply_to = &copy->loop->mailbox,
						  .done = mirror_stopped};
		mirror_stop(copy->mirror, &copy->stop);
	}
}

static void count(struct loop_timer *timer)
{
	struct ns_copy *copy = container_of(timer, struct ns_copy, next_count);

	if (copy->step == ENDED) {
		end(copy);
		return;
	}
	copy->is_counting = true;
	copy->count_is_outdated = false;
	target_detour_count(copy->detour, counted, copy);
}

static void await_io(struct ns_copy *copy, enum copy_step step)
{
	copy->step = step;
	copy->count_interval = FIRST_COUNT_INTERVAL;
	copy->count_is_outdated = true;
	if (!copy->is_counting)
		loop_timer_set(copy->loop, &copy->next_count, 0);
}

/* A change of its size that is under way could end under the copy. */
static int check_source_is_idle(struct rpc_service *service, const struct bdev *source,
				struct error *error)
{
	bool is_changing = source->is_being_measured;

	list_for_each(struct volume_job, job, &server_volume_stores(service->server)->jobs,
		      in_stores)
		is_changing |= job->volume && job->volume == volume_of(source);
	if (is_changing)
		return error_set(error, -EBUSY,
				 "bdev %s is being changed; try again when that is done",
				 source->name);
	return target_check_bdev_is_settled(server_target(service->server), source, error);
}

static int check_source(struct rpc_service *service, const struct target_namespace *namespace,
			struct error *error)
{
	if (namespace->is_pending)
		return error_set(error, -ENODEV,
				 "namespace %u is pending; `nvmfxd status` says why",
				 namespace->nsid);
	if (namespace->is_shared)
		return error_set(
			error, -EINVAL,
			"namespace %u is shared, and a copy would miss what the other daemon "
			"writes; export it from one daemon alone, without --shared",
			namespace->nsid);
	return check_source_is_idle(service, namespace->bdev, error);
}

int ns_copy_check(struct rpc_service *service, const struct ns_copy_options *options,
		  struct error *error)
{
	const struct target_namespace *namespace = options->namespace;
	const struct copy_needs needs = {.size = namespace->block_count * namespace->block_size,
					 .block_size = namespace->block_size,
					 .overwrites = options->overwrites};

	return check_source(service, namespace, error)
		       ?: copy_target_check(service, options->destination, &needs, error);
}

static struct mirror *open_mirror(const struct ns_copy_options *wanted, struct error *error)
{
	struct bdev_set *set = wanted->destination->set;
	const struct mirror_options options = {
		.name = wanted->namespace->bdev->name,
		.members = {wanted->namespace->bdev, wanted->destination},
		.record_path = wanted->record_path,
		.is_move = true,
		.max_rate = wanted->max_rate,
		.block_count = wanted->namespace->block_count,
	};

	if (!wanted->record_path)
		return mirror_create(set, &options, error);

	struct mirror *mirror =
		inherited_mirror_take(&options) ?: mirror_open(set, &options, error);

	if (mirror && mirror_find_member(mirror, wanted->destination) == DESTINATION_SLOT)
		return mirror;
	if (mirror)
		bdev_close(mirror_bdev(mirror));
	else if (error->code != -ENOENT)
		log_warning("%s; the copy starts from the beginning", error->text);
	return mirror_create(set, &options, error);
}

static bool destination_is_current(const struct bdev *mirror)
{
	return mirror_is_current(mirror_of(mirror), DESTINATION_SLOT);
}

struct ns_copy *ns_copy_start(struct rpc_service *service, const struct ns_copy_options *options,
			      struct error *error)
{
	if (options->is_destination_checked ? check_source(service, options->namespace, error)
					    : ns_copy_check(service, options, error))
		return NULL;

	struct ns_copy *copy = calloc(1, sizeof(*copy));

	if (!copy) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	copy->mirror = open_mirror(options, error);
	if (copy->mirror)
		copy->detour = target_detour_open(
			&(struct target_detour_options){
				options->namespace, mirror_bdev(copy->mirror), options->destination,
				destination_is_current},
			error);
	if (!copy->detour) {
		bdev_close(copy->mirror ? mirror_bdev(copy->mirror) : NULL);
		free(copy);
		return NULL;
	}
	mirror_start(copy->mirror);
	target_detour_enter(copy->detour);
	copy->loop = server_loop(service->server);
	copy->destination = options->destination;
	copy->size = options->namespace->block_count * options->namespace->block_size;
	copy->outlasts_failures = options->outlasts_failures;
	copy->resets = bdev_count_resets(copy->destination);
	loop_timer_init(&copy->next_count, count);
	list_append(&all_copies, &copy->in_all);
	await_io(copy, AWAITING_DIRECT_IO);
	return copy;
}

void ns_copy_get_progress(struct ns_copy *copy, struct ns_copy_progress *progress)
{
	*progress = (struct ns_copy_progress){.state = NS_COPY_FAILED, .total = copy->size};
	if (copy->step > RUNNING) {
		error_set(&progress->cause, -ECANCELED, "the copy has been stopped");
		return;
	}

	/* First: if the mirror has dropped the destination and taken it back, `drops` shows it. */
	bool is_current = mirror_is_current(copy->mirror, DESTINATION_SLOT);
	struct mirror_info info;
	const struct mirror_member_info *member = &info.members[DESTINATION_SLOT];

	mirror_get_info(copy->mirror, &info);

	/* `bytes_behind` falls only when the copy is flushed. */
	uint64_t left = info.copy_total ? info.copy_total - info.copy_done : member->bytes_behind;

	progress->copied = copy->size - MIN(left, copy->size);
	progress->failures = member->drops;
	if (copy->outlasts_failures ? member->state == MIRROR_FAILED : member->drops)
		error_set(&progress->cause, -EIO, "the destination has failed or is full: %s",
			  member->why_dropped ?: "it was dropped");
	else if (!copy->outlasts_failures && bdev_count_resets(copy->destination) != copy->resets)
		error_set(&progress->cause, -ECONNRESET,
			  "the destination was reset or reconnected, and may have lost writes");
	else if (copy->step == RUNNING && is_current && info.is_in_step)
		progress->state = NS_COPY_IN_STEP;
	else
		progress->state = NS_COPY_COPYING;
	if (progress->state == NS_COPY_FAILED && copy->outlasts_failures)
		progress->state = NS_COPY_COPYING;
	if (progress->state == NS_COPY_COPYING && info.unreadable_bytes)
		error_set(&progress->cause, -EIO,
			  "%" PRIu64 " bytes of the source cannot be read, and are tried again",
			  info.unreadable_bytes);
}

void ns_copy_set_rate(struct ns_copy *copy, uint64_t max_rate)
{
	if (copy->step <= RUNNING)
		mirror_set_max_rate(copy->mirror, max_rate);
}

static void mirror_flushed(struct mirror_call *call)
{
	struct ns_copy *copy = container_of(call, struct ns_copy, flush);
	struct ns_copy_progress progress;

	ns_copy_get_progress(copy, &progress);
	if (progress.state != NS_COPY_FAILED && call->result < 0)
		progress.cause = call->error;
	else if (progress.state == NS_COPY_COPYING && !progress.cause.code)
		error_set(&progress.cause, -EAGAIN, "the copy is not complete");
	copy->flushed(copy->flush_context, progress.cause.code ? &progress.cause : NULL);
}

static void refuse_flush(struct message *message)
{
	mirror_flushed(container_of(message, struct mirror_call, message));
}

void ns_copy_flush(struct ns_copy *copy, ns_copy_done_t *done, void *context)
{
	copy->flushed = done;
	copy->flush_context = context;
	copy->flush =
		(struct mirror_call){.reply_to = &copy->loop->mailbox, .done = mirror_flushed};
	if (copy->step <= RUNNING)
		mirror_sync(copy->mirror, &copy->flush);
	else
		mailbox_post(&copy->loop->mailbox, &copy->flush.message, refuse_flush);
}

/* The destination will get writes that the source lacks, so it must never be caught up again. */
void ns_copy_swap(struct ns_copy *copy)
{
	mirror_stop_copying(copy->mirror);
	target_detour_swap(copy->detour);
}

static void leave_detour(struct ns_copy *copy)
{
	if (copy->step > RUNNING)
		return;
	mirror_stop_copying(copy->mirror);
	mirror_expect_stop(copy->mirror);
	target_detour_leave(copy->detour);
	await_io(copy, AWAITING_DETOURED_IO);
}

void ns_copy_stop(struct ns_copy *copy, ns_copy_done_t *done, void *context)
{
	copy->is_disowned = true;
	copy->stopped = done;
	copy->stop_context = context;
	leave_detour(copy);
	if (copy->step == ENDED)
		loop_timer_set(copy->loop, &copy->next_count, 0);
}

int ns_copies_pause(struct error *error)
{
	list_for_each(struct ns_copy, copy, &all_copies, in_all) {
		if (copy->step != RUNNING)
			return error_set(error, -EAGAIN,
					 "a move is starting or ending, and waits for I/O");
		/* A flush that is under way ends by itself. */
		if (mirror_upgrade_ops.pause(mirror_bdev(copy->mirror), error) < 0)
			return error->code = -EAGAIN;
	}
	return 0;
}

int ns_copies_save(struct parcel *parcel, struct error *error)
{
	list_for_each(struct ns_copy, copy, &all_copies, in_all)
		if (inherited_mirror_save(copy->mirror, parcel, error) < 0)
			return error->code;
	return 0;
}

void ns_copies_resume(void)
{
	list_for_each(struct ns_copy, copy, &all_copies, in_all)
		if (copy->step < STOPPING_MIRROR)
			mirror_upgrade_ops.resume(mirror_bdev(copy->mirror));
}

bool ns_copies_end(void)
{
	bool have_ended = true;

	list_for_each(struct ns_copy, copy, &all_copies, in_all) {
		leave_detour(copy);
		have_ended &= copy->step == ENDED && !copy->is_disowned;
	}
	if (have_ended)
		list_for_each_safe(struct ns_copy, copy, &all_copies, in_all)
			end(copy);
	return have_ended;
}
