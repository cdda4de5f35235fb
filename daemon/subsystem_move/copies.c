/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Each copy keeps its progress in a file, which is true only while every write goes through that
 * copy. So a file is used only at a start, before hosts are served, and is deleted durably before
 * they can write without its copy.
 */
#include "daemon/subsystem_move/copies.h"

#include "daemon/move/copy.h"
#include "daemon/state/volume_records.h"
#include "nvme/bdev/core/health.h"
#include "nvme/bdev/remote/remote.h"
#include "nvme/support/clock.h"
#include "nvme/support/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REVIEW_PERIOD (50 * MILLISECOND)
#define FILE_PREFIX "subsystem-move-"
#define FILE_FORMAT FILE_PREFIX "%s-%u" /* the move's id and the NSID */

struct copy_slot {
	struct subsystem_copies *owner;
	struct ns_copy *copy; /* NULL while the slot is free */
	uint32_t nsid;
	bool is_stopping;
	char path[PATH_MAX]; /* of its progress; may be empty */
};

struct subsystem_copies {
	struct list in_all;
	char nqn[TARGET_NQN_SIZE], id[UUID_STR_LEN];
	bool is_wanted;
	uint64_t max_rate;

	struct copy_slot **slots;
	unsigned count;
	struct error cause; /* why the next copy cannot start */

	unsigned flushes; /* under way */
	struct error flush_failure;
	subsystem_flushed_t *flushed; /* NULL once it is abandoned */
	void *context;
};

static struct {
	struct rpc_service *service; /* NULL while paused */
	struct list all;
	struct loop_timer timer;
} mover = {.all = {&mover.all, &mover.all}};

static struct subsystem_copies *find(const char *nqn)
{
	list_for_each(struct subsystem_copies, copies, &mover.all, in_all)
		if (strcmp(copies->nqn, nqn) == 0)
			return copies;
	return NULL;
}

static struct copy_slot *find_slot(const struct subsystem_copies *copies, uint32_t nsid)
{
	for (unsigned i = 0; copies && i < copies->count; i++)
		if (copies->slots[i]->nsid == nsid)
			return copies->slots[i];
	return NULL;
}

static void stopped(void *context, const struct error *failure)
{
	struct copy_slot *slot = context;
	struct subsystem_copies *copies = slot->owner;
	unsigned index = 0;

	(void)failure;
	while (copies->slots[index] != slot)
		index++;
	copies->slots[index] = copies->slots[--copies->count];
	unlink(slot->path);
	free(slot);
}

static void stop(struct copy_slot *slot)
{
	if (slot->is_stopping)
		return;
	slot->is_stopping = true;
	ns_copy_stop(slot->copy, stopped, slot);
}

static void note_cause(struct subsystem_copies *copies, const struct error *cause)
{
	if (strcmp(copies->cause.text, cause->text) != 0)
		log_warning("%s: its move waits: %s", copies->nqn, cause->text);
	copies->cause = *cause;
}

static struct bdev *find_link(const struct subsystem_copies *copies, uint32_t nsid,
			      struct error *error)
{
	char name[BDEV_NAME_SIZE];

	snprintf(name, sizeof(name), SUBSYSTEM_MOVE_LINK_FORMAT "n%u", copies->id, nsid);

	struct bdev *link = bdev_set_find(server_bdevs(mover.service->server), name);

	if (link && !link->placeholder_for && bdev_get_reach(link) == BDEV_REACHABLE)
		return link;
	if (link)
		error_set(error, -ENOTCONN, "the destination is out of reach");
	else
		error_set(error, -ENODEV,
			  "namespace %u has no link to the destination; run `nvmfxd subsystem "
			  "move` again",
			  nsid);
	return NULL;
}

static int start(struct subsystem_copies *copies, const struct target_namespace *namespace,
		 bool resumes, struct error *error)
{
	struct ns_copy_options options = {
		.namespace = namespace,
		.destination = find_link(copies, namespace->nsid, error),
		.max_rate = copies->max_rate,
		.outlasts_failures = true,
	};

	if (!options.destination)
		return error->code;

	struct copy_slot **slots =
		reallocarray(copies->slots, copies->count + 1, sizeof(struct copy_slot *));
	struct copy_slot *slot = slots ? malloc(sizeof(*slot)) : NULL;

	copies->slots = slots ?: copies->slots;
	if (!slot)
		return error_set(error, -ENOMEM, "out of memory");
	/* It gets hosts' data, which must never be taken for a volume store. */
	volume_records_note_export(mover.service->state, options.destination);
	remote_bdev_mark_as_copy(options.destination);
	*slot = (struct copy_slot){copies, .nsid = namespace->nsid};
	/* A RAM disk may keep its UUID across a restart, though not its data. */
	if (namespace->bdev->retention == BDEV_KEEPS_DATA) {
		snprintf(slot->path, sizeof(slot->path), "%.3900s/" FILE_FORMAT,
			 mover.service->state->directory.path, copies->id, namespace->nsid);
		options.record_path = slot->path;
		if (!resumes)
			unlink(slot->path);
	}
	slot->copy = ns_copy_start(mover.service, &options, error);
	if (!slot->copy) {
		free(slot);
		return error->code;
	}
	copies->slots[copies->count++] = slot;
	return 0;
}

static const struct target_subsystem *find_subsystem(struct rpc_service *service, const char *nqn)
{
	const struct target_subsystem *subsystem =
		target_find_subsystem(server_target(service->server), nqn);

	return subsystem && !subsystem->is_leaving ? subsystem : NULL;
}

static void start_next(struct subsystem_copies *copies)
{
	const struct target_subsystem *subsystem = find_subsystem(mover.service, copies->nqn);
	const struct target_namespace *next =
		subsystem ? target_subsystem_next_namespace(subsystem, 0) : NULL;
	struct error cause;

	while (next && find_slot(copies, next->nsid))
		next = target_subsystem_next_namespace(subsystem, next->nsid);
	if (!subsystem) {
		error_set(&cause, -ENOENT, "the subsystem has been removed; cancel the move");
		note_cause(copies, &cause);
	} else if (next && start(copies, next, false, &cause) < 0) {
		note_cause(copies, &cause);
	} else {
		copies->cause = (struct error){0};
	}
}

static void advance(struct subsystem_copies *copies)
{
	bool is_busy = copies->flushes;

	for (unsigned i = 0; i < copies->count; i++) {
		struct copy_slot *slot = copies->slots[i];
		struct ns_copy_progress progress = {.state = NS_COPY_COPYING};

		if (!slot->is_stopping)
			ns_copy_get_progress(slot->copy, &progress);
		is_busy |= progress.state != NS_COPY_IN_STEP;
	}
	if (is_busy)
		return;
	if (!copies->is_wanted) {
		list_remove(&copies->in_all);
		free(copies->slots);
		free(copies);
	} else {
		start_next(copies);
	}
}

static void advance_all(struct loop_timer *timer)
{
	list_for_each_safe(struct subsystem_copies, copies, &mover.all, in_all)
		advance(copies);
	if (!list_is_empty(&mover.all))
		loop_timer_set(server_loop(mover.service->server), timer,
			       clock_now() + REVIEW_PERIOD);
}

static struct subsystem_copies *add(const char *nqn)
{
	struct subsystem_copies *copies = calloc(1, sizeof(*copies));

	if (!copies) {
		log_error("%s: its move cannot go on: out of memory", nqn);
		return NULL;
	}
	snprintf(copies->nqn, sizeof(copies->nqn), "%s", nqn);
	list_append(&mover.all, &copies->in_all);
	return copies;
}

void subsystem_copies_review(struct rpc_service *service, const char *nqn)
{
	json_object *record = subsystem_move_get(service->state, nqn);
	bool is_wanted = subsystem_move_phase(record) == SUBSYSTEM_COPYING;
	struct subsystem_copies *copies = find(nqn) ?: is_wanted ? add(nqn) : NULL;

	if (copies) {
		copies->is_wanted = is_wanted;
		copies->max_rate = json_get_number(record, "max_rate");
		snprintf(copies->id, sizeof(copies->id), "%s", json_get_text(record, "id"));
		for (unsigned i = 0; i < copies->count; i++) {
			if (!is_wanted)
				stop(copies->slots[i]);
			else if (!copies->slots[i]->is_stopping)
				ns_copy_set_rate(copies->slots[i]->copy, copies->max_rate);
		}
	}
	if (copies && mover.service)
		loop_timer_set(server_loop(service->server), &mover.timer, clock_now());
	json_object_put(record);
}

void subsystem_copies_resume(struct rpc_service *service)
{
	if (!mover.service)
		loop_timer_init(&mover.timer, advance_all);
	mover.service = service;
	model_for_each(nqn, text, subsystem_moves(service->state))
		subsystem_copies_review(service, nqn);
}

static bool is_in_use(const char *name)
{
	char own[NAME_MAX];

	list_for_each(struct subsystem_copies, copies, &mover.all, in_all) {
		for (unsigned i = 0; i < copies->count; i++) {
			snprintf(own, sizeof(own), FILE_FORMAT, copies->id, copies->slots[i]->nsid);
			if (*copies->slots[i]->path && strcmp(own, name) == 0)
				return true;
		}
	}
	return false;
}

/* Those of one move, or with a NULL `id` all that no copy has open. */
static int delete_files(const struct state *state, const char *id, struct error *error)
{
	DIR *folder = opendir(state->directory.path);
	bool has_deleted = false, has_failed = !folder;

	for (const struct dirent *entry; !has_failed && (entry = readdir(folder));) {
		const char *name = entry->d_name;

		if (strncmp(name, FILE_PREFIX, strlen(FILE_PREFIX)) != 0 ||
		    (id ? !strstr(name, id) : is_in_use(name)))
			continue;
		has_failed = unlinkat(dirfd(folder), name, 0) < 0;
		has_deleted = true;
	}
	has_failed = has_failed || (has_deleted && fsync(dirfd(folder)) < 0);
	if (has_failed)
		error_set(error, -errno, "%.500s: cannot delete the progress of a move: %m",
			  state->directory.path);
	if (folder)
		closedir(folder);
	return has_failed ? error->code : 0;
}

int subsystem_copies_forget_progress(const struct state *state, const char *id, struct error *error)
{
	return delete_files(state, id, error);
}

static void resume_from_files(struct subsystem_copies *copies)
{
	const struct target_subsystem *subsystem = find_subsystem(mover.service, copies->nqn);
	char name[NAME_MAX];
	struct error ignored;

	for (const struct target_namespace *each =
		     subsystem ? target_subsystem_next_namespace(subsystem, 0) : NULL;
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		snprintf(name, sizeof(name), FILE_FORMAT, copies->id, each->nsid);
		if (faccessat(mover.service->state->directory.fd, name, F_OK, 0) == 0)
			start(copies, each, true, &ignored);
	}
}

int subsystem_copies_restore(struct rpc_service *service, struct error *error)
{
	subsystem_copies_resume(service);
	list_for_each(struct subsystem_copies, copies, &mover.all, in_all)
		resume_from_files(copies);
	return *service->state->directory.path ? delete_files(service->state, NULL, error) : 0;
}

void subsystem_copies_pause(void)
{
	if (mover.service)
		loop_timer_cancel(&mover.timer);
	mover.service = NULL;
}

void subsystem_copies_get_progress(struct rpc_service *service, const char *nqn,
				   struct subsystem_progress *progress)
{
	const struct target_subsystem *subsystem = find_subsystem(service, nqn);
	const struct subsystem_copies *copies = find(nqn);

	*progress = (struct subsystem_progress){.is_in_step = copies && subsystem};
	if (copies) {
		progress->is_active = copies->count;
		progress->cause = copies->cause;
	}
	for (const struct target_namespace *each =
		     subsystem ? target_subsystem_next_namespace(subsystem, 0) : NULL;
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid)) {
		const struct copy_slot *slot = find_slot(copies, each->nsid);
		struct ns_copy_progress one = {.state = NS_COPY_COPYING};

		if (slot && !slot->is_stopping && mover.service)
			ns_copy_get_progress(slot->copy, &one);
		progress->total += each->block_count * each->block_size;
		progress->copied += one.copied;
		progress->failures += one.failures;
		if (one.cause.code)
			progress->cause = one.cause;
		progress->is_in_step &= one.state == NS_COPY_IN_STEP;
	}
}

static void one_flushed(void *context, const struct error *failure)
{
	struct copy_slot *slot = context;
	struct subsystem_copies *copies = slot->owner;

	if (failure)
		copies->flush_failure = *failure;
	if (--copies->flushes == 0 && copies->flushed)
		copies->flushed(copies->context,
				copies->flush_failure.code ? &copies->flush_failure : NULL);
}

int subsystem_copies_flush(struct rpc_service *service, const char *nqn, subsystem_flushed_t *done,
			   void *context, struct error *error)
{
	struct subsystem_copies *copies = find(nqn);
	struct subsystem_progress progress;

	subsystem_copies_get_progress(service, nqn, &progress);
	if (!copies || !copies->count || !progress.is_in_step)
		return error_set(error, -EAGAIN, "the destination is not in step");
	if (copies->flushes)
		return error_set(error, -EAGAIN, "the destination has yet to answer a Flush");
	copies->flushed = done;
	copies->context = context;
	copies->flush_failure = (struct error){0};
	copies->flushes = copies->count;
	for (unsigned i = 0; i < copies->count; i++)
		ns_copy_flush(copies->slots[i]->copy, one_flushed, copies->slots[i]);
	return 0;
}

void subsystem_copies_abandon_flush(const char *nqn)
{
	struct subsystem_copies *copies = find(nqn);

	if (copies)
		copies->flushed = NULL;
}
