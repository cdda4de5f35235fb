/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The state database alone says which side is the namespace. The switch pauses nothing:
 *
 *   1. The copy is in step, and is flushed. Every write still goes to both sides.
 *   2. The namespace gets the destination, and that is stored. Until it is durable, a write that
 *      the destination misses is not acknowledged, so a kill may leave either side.
 *   3. If the destination is still in step, I/O goes there alone. If not, the namespace gets the
 *      source back, and once that is durable too, I/O goes there alone.
 *
 * The file of the copy's progress is true only while every write goes through the copy. So a move
 * is stored as given up, or that file is deleted, before hosts write to the source directly.
 */
#include "daemon/move/move.h"

#include "daemon/move/identifiers.h"
#include "daemon/rpc/bdev.h"
#include "daemon/state/devices.h"
#include "daemon/state/volumes.h"
#include "nvme/bdev/volume/device.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define TICK (20 * MILLISECOND)
#define PAUSE_POLL_INTERVAL (100 * MICROSECOND)
#define STORE_RETRY_INTERVAL SECOND
#define ERASE_RETRY_INTERVAL (5 * SECOND)
#define CLOSE_TIMEOUT (15 * SECOND) /* in which a mirror gives up on a destination that hangs */
#define SLOW_STOP (15 * SECOND)
#define MAX_ENDED_MOVES 32

static struct {
	struct list all;
	struct state *state;
	struct loop_timer tick;
	bool is_held;
} moves = {.all = {&moves.all, &moves.all}};

static void advance(struct move *move);

struct list *moves_all(void)
{
	return &moves.all;
}

static struct server *server_of(const struct move *move)
{
	return move->state->service->server;
}

static void forget(struct move *move)
{
	list_remove(&move->in_all);
	free(move);
}

static void forget_oldest_ended(void)
{
	struct move *oldest = NULL;
	unsigned count = 0;

	list_for_each(struct move, move, &moves.all, in_all)
		if (move_has_ended(&move->record) && !move->is_syncing && count++ == 0)
			oldest = move;
	if (!oldest || count <= MAX_ENDED_MOVES)
		return;
	move_record_delete(oldest->state, &oldest->record);
	forget(oldest);
}

static void tick(struct loop_timer *timer)
{
	bool is_needed = false;

	if (moves.is_held)
		return;
	list_for_each(struct move, move, &moves.all, in_all) {
		advance(move);
		is_needed |= !move_has_ended(&move->record);
	}
	forget_oldest_ended();
	if (is_needed)
		loop_timer_set(server_loop(moves.state->service->server), timer,
			       clock_now() + TICK);
}

static void tick_soon(struct state *state)
{
	if (!moves.state)
		loop_timer_init(&moves.tick, tick);
	moves.state = state;
	loop_timer_set(server_loop(state->service->server), &moves.tick, 0);
}

void move_hold_device(struct bdev_stack *stack, struct bdev **bdev)
{
	struct error never;

	*stack = (struct bdev_stack){.noun = "a namespace's",
				     .name = "move",
				     .set = (*bdev)->set,
				     .bases = bdev,
				     .base_count = 1};
	list_init(&stack->devices);
	list_init(&stack->in_set);
	bdev_stack_claim(stack, &never);
}

static const struct target_namespace *find_namespace(const struct move *move)
{
	const struct bdev *source = move_end_find(move->state, &move->record.source);
	const struct target_namespace *namespace =
		source ? target_namespace_of_bdev(server_target(server_of(move)), source) : NULL;

	return namespace && uuid_compare(namespace->uuid, move->record.uuid) == 0 ? namespace
										  : NULL;
}

/* Storing. */

static void stored(struct target_store_sync *sync, const struct error *failure);

static void sync_record(struct move *move)
{
	if (move->is_syncing)
		return;
	move->is_syncing = true;
	move->is_unstored = false;
	move->sync.done = stored;
	rpc_service_hold(move->state->service);
	store_sync(move->state->store, &move->sync, STORE_ESSENTIAL);
}

static void enter_stage(struct move *move, enum move_stage stage)
{
	move->record.stage = stage;
	move->delay.code = 0;
	move->is_unstored = true;
	move_record_put(move->state, &move->record);
	sync_record(move);
}

/* Gives the namespace of `old` the other side, and puts all that this changes in one commit. */
static void swap(struct move *move, const struct bdev *old)
{
	struct state *state = move->state;
	struct target *target = server_target(server_of(move));
	const struct target_namespace *namespace = target_namespace_of_bdev(target, old);
	const struct target_subsystem *subsystem = target_subsystem_of_bdev(target, old);
	struct error ignored;

	ns_copy_swap(move->copy);
	identifiers_note_move(state, namespace, old);
	volumes_note_export(state->service, namespace->bdev);
	if (!state->keeps_objects)
		return;

	json_object *model = json_object_new_object();

	model_add_subsystem(model, subsystem);
	model_add_device(model, state->service, namespace->bdev, &ignored);
	state_put_object(state, model, MODEL_SUBSYSTEMS, subsystem->nqn);
	state_put_object(state, model, MODEL_LIMITS, namespace->bdev->name);
	state_put_object(state, model, MODEL_LIMITS, old->name);
	json_object_put(model);
}

void move_give_up(struct move *move, const struct error *failure)
{
	struct move_record *record = &move->record;

	if (failure)
		record->failure = *failure;
	log_at(failure ? LOG_LEVEL_ERROR : LOG_LEVEL_INFO,
	       "%s: namespace %u stays on %s, and its move to %s %s%s", record->nqn, record->nsid,
	       record->source.backend, record->destination.backend,
	       failure ? "has failed: " : "is cancelled", record->failure.text);
	enter_stage(move, MOVE_ERASING);
}

static void copy_stopped(void *context, const struct error *failure)
{
	struct move *move = context;

	(void)failure;
	move->is_busy = false;
	move->stopping_since = 0;
	move->delay.code = 0;
	tick_soon(move->state);
}

/* Takes the switch back, and returns false, if the destination has missed anything so far. */
static bool keep_switch(struct move *move)
{
	struct ns_copy_progress progress;

	ns_copy_get_progress(move->copy, &progress);
	if (progress.state == NS_COPY_IN_STEP)
		return true;
	if (!progress.cause.code)
		error_set(&progress.cause, -EIO, "the destination has missed a write");
	swap(move, move_end_find(move->state, &move->record.destination));
	move_give_up(move, &progress.cause);
	return false;
}

/* This goes on while moves are held too, since writes may be waiting for it. */
static void act_on_stored_stage(struct move *move)
{
	const struct move_record *record = &move->record;

	if (!move->copy || record->stage == MOVE_COPYING ||
	    (record->stage == MOVE_SWITCHED && !keep_switch(move)))
		return;
	if (record->stage == MOVE_SWITCHED)
		log_info("%s: namespace %u has moved from %s to %s", record->nqn, record->nsid,
			 record->source.backend, record->destination.backend);
	move->is_busy = true;
	move->stopping_since = clock_now();
	ns_copy_stop(move->copy, copy_stopped, move);
	move->copy = NULL;
}

static void stored(struct target_store_sync *sync, const struct error *failure)
{
	struct move *move = container_of(sync, struct move, sync);
	struct rpc_service *service = move->state->service;

	move->is_syncing = false;
	failure = failure ?: store_failure(move->state->store);
	if (failure) {
		error_set(&move->delay, failure->code, "its next step cannot be stored: %.600s",
			  failure->text);
		move->is_unstored = true;
		move->next_attempt = clock_now() + STORE_RETRY_INTERVAL;
	} else if (move->is_unstored) {
		sync_record(move);
	} else {
		move->delay.code = 0;
		act_on_stored_stage(move);
	}
	tick_soon(move->state);
	rpc_service_release(service);
}

/* Copying. */

static int find_ends(struct move *move, struct ns_copy_options *options, struct error *error)
{
	const struct move_record *record = &move->record;

	options->namespace = find_namespace(move);
	options->destination = move_end_find(move->state, &record->destination);
	if (!options->namespace)
		return error_set(error, -ENOENT, "the namespace has gone, or has other data now");
	if (!options->destination)
		return error_set(error, -ENOENT, "the destination has gone");
	if (options->namespace->is_pending || options->destination->placeholder_for)
		return error_set(error, -EAGAIN, "the %s is pending",
				 options->namespace->is_pending ? "source" : "destination");
	if (options->namespace->block_count != record->block_count ||
	    options->destination->block_count < record->block_count ||
	    options->destination->block_size != options->namespace->block_size ||
	    options->destination->is_read_only)
		return error_set(error, -EINVAL,
				 "the namespace or the destination has another size or access now");
	return 0;
}

static void start_copying(struct move *move)
{
	char path[PATH_MAX];
	struct ns_copy_options options = {
		.max_rate = move->record.max_rate,
		.record_path = move_progress_path(move->state, &move->record, path),
		.is_destination_checked = true,
	};
	struct error error;

	if (find_ends(move, &options, &error) == 0)
		move->copy = ns_copy_start(move->state->service, &options, &error);
	move->delay.code = 0;
	if (move->copy)
		return;

	bool may_wait = error.code == -EAGAIN || error.code == -EBUSY;

	if (move_progress_forget(move->state, &move->record, &error) < 0 || !may_wait)
		move_give_up(move, &error);
	else
		move->delay = error;
}

static void flushed(void *context, const struct error *failure)
{
	struct move *move = context;

	if (move->record.stage != MOVE_COPYING || !move->copy)
		return;
	move->is_busy = false;
	move->is_flushed = !failure;
	move->flush_failure = failure ? *failure : (struct error){0};
	tick_soon(move->state);
}

static void go_on_copying(struct move *move)
{
	struct ns_copy_progress progress;

	ns_copy_get_progress(move->copy, &progress);
	move->delay = progress.cause;
	if (progress.state == NS_COPY_FAILED) {
		move_give_up(move, &progress.cause);
	} else if (move->flush_failure.code) {
		move_give_up(move, &move->flush_failure);
	} else if (progress.state == NS_COPY_IN_STEP && !move->is_flushed) {
		move->is_busy = true;
		ns_copy_flush(move->copy, flushed, move);
	} else if (progress.state == NS_COPY_IN_STEP) {
		swap(move, find_namespace(move)->bdev);
		/* A write that it missed just before the swap has been acknowledged. */
		if (keep_switch(move))
			enter_stage(move, MOVE_SWITCHED);
	}
}

/* Ending. */

static void end(struct move *move)
{
	struct move_record *record = &move->record;
	char path[PATH_MAX];

	if (move_progress_path(move->state, record, path))
		unlink(path);
	if (record->stage == MOVE_SWITCHED)
		enter_stage(move, MOVE_DONE);
	else
		enter_stage(move, record->failure.code ? MOVE_FAILED : MOVE_CANCELLED);
}

static struct move_end *unused_end(struct move *move)
{
	return move->record.stage == MOVE_SWITCHED ? &move->record.source
						   : &move->record.destination;
}

static void closed(void *context, json_object *result, const struct error *failure)
{
	struct move *move = context;
	struct move_end *unused = unused_end(move);

	json_object_put(result);
	move->is_busy = false;
	unused->is_to_be_closed = false;
	unused->was_closed = !move_end_find(move->state, unused);
	if (failure)
		log_warning("after a move: %s", failure->text);
	if (unused->was_closed)
		end(move);
	else
		move_record_put(move->state, &move->record);
	tick_soon(move->state);
}

static bool controller_is_in_use(struct move *move, const char *name)
{
	list_for_each(struct bdev, bdev, bdev_set_devices(server_bdevs(server_of(move))), in_set)
		if (rpc_bdev_is_of_controller(bdev, name) &&
		    (bdev->claim || volumes_has_store(move->state->service, bdev)))
			return true;
	return false;
}

/*
 * Ends the move, after closing the side that is not the namespace if that was asked for. Closing a
 * device that lies on others would lose its data, so of those only a destination volume goes.
 */
static void close_and_end(struct move *move)
{
	const struct move_end *unused = unused_end(move);
	const struct bdev *bdev = move_end_find(move->state, unused);
	const char *method = NULL;
	char name[BDEV_NAME_SIZE];

	if (bdev && unused->is_to_be_closed && !bdev->claim) {
		const struct bdev_kind *kind = bdev->placeholder_for ?: bdev->kind;

		snprintf(name, sizeof(name), "%.*s",
			 (int)(bdev->drive_nsid ? rpc_controller_name_length(bdev)
						: sizeof(name) - 1),
			 bdev->name);
		if (volume_of(bdev) && move->record.stage == MOVE_ERASING)
			method = "bdev_lvol_delete";
		else if (!kind->lies_on_bdevs && !controller_is_in_use(move, name))
			method = kind->delete_method;
	}
	if (!method) {
		end(move);
		return;
	}

	json_object *params = json_object_new_object();

	json_set_text(params, "name", name);
	move_record_free_destination(move->state, &move->record);
	move->is_busy = true;
	state_call_start(move->state->service, method, params, closed, move);
}

static void delay_erasing(struct move *move, const char *cause)
{
	if (!move->delay.code)
		log_warning("%s has part of the data of namespace %u of %s, and cannot be erased "
			    "yet: %s",
			    move->record.destination.backend, move->record.nsid, move->record.nqn,
			    cause);
	error_set(&move->delay, -EIO, "the destination cannot be erased yet: %.600s", cause);
}

static void erased(struct eraser *eraser, nvme_status_t status)
{
	struct move *move = container_of(eraser, struct move, eraser);

	bdev_stack_release(&move->hold);
	move->is_busy = move->is_erasing = false;
	if (status) {
		delay_erasing(move, base_status_text(status));
		move->next_attempt = clock_now() + ERASE_RETRY_INTERVAL;
	}
	tick_soon(move->state);
}

static void erase(struct move *move)
{
	const struct move_record *record = &move->record;
	struct bdev *bdev = move_end_find(move->state, &record->destination);
	struct error error;

	/* It may be in other use by the time it is opened again, so it is not waited for. */
	if (!bdev) {
		log_warning("%s has gone before it was erased, and may have part of the data of "
			    "namespace %u of %s",
			    record->destination.backend, record->nsid, record->nqn);
		end(move);
	} else if (bdev->placeholder_for) {
		delay_erasing(move, "it is pending");
	} else if (bdev_check_unclaimed(bdev, &error) < 0 ||
		   target_check_bdev_is_settled(server_target(server_of(move)), bdev, &error) < 0) {
		delay_erasing(move, error.text);
	} else if (move->eraser.is_complete ||
		   (volume_of(bdev) && record->destination.is_to_be_closed)) {
		close_and_end(move);
	} else {
		move->held = bdev;
		move_hold_device(&move->hold, &move->held);
		move->is_busy = move->is_erasing = true;
		move->eraser.done = erased;
		eraser_start(&move->eraser, server_of(move), bdev, record->block_count);
	}
}

static void explain_slow_stop(struct move *move)
{
	if (move->stopping_since && clock_now() - move->stopping_since > SLOW_STOP)
		error_set(&move->delay, -ETIMEDOUT,
			  "a device has not finished its I/O, and the move ends only when it has");
}

static void advance(struct move *move)
{
	if (move_has_ended(&move->record) || move->is_syncing || clock_now() < move->next_attempt)
		return;
	if (move->is_unstored)
		sync_record(move);
	else if (move->is_busy)
		explain_slow_stop(move);
	else if (move->record.stage == MOVE_SWITCHED)
		close_and_end(move);
	else if (move->record.stage == MOVE_ERASING)
		erase(move);
	else if (move->copy)
		go_on_copying(move);
	else
		start_copying(move);
}

struct move *move_start(struct state *state, const struct move_record *record, struct error *error)
{
	struct move *move = calloc(1, sizeof(*move));

	if (!move) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	move->state = state;
	move->record = *record;
	list_append(&moves.all, &move->in_all);
	if (record->stage == MOVE_COPYING)
		start_copying(move);
	tick_soon(state);
	return move;
}

/* Starts, upgrades and stops. */

int moves_check_records(const struct state *state, struct error *error)
{
	struct move_record record;

	model_for_each(id, text, move_record_list(state))
		if (move_record_get(state, id, &record, error) < 0)
			return error_prefix(error, "%s", state->directory.path);
	return 0;
}

static int restore(struct state *state, const char *id, bool is_successor, struct error *error)
{
	struct move_record record;

	if (move_record_get(state, id, &record, error) < 0)
		return error->code;
	/* With --empty, hosts may write to the source of a move that a later start goes on with. */
	if (!record.is_transient && !state->keeps_objects)
		return move_progress_forget(state, &record, error);
	if (record.is_transient && !is_successor && record.stage == MOVE_COPYING) {
		error_set(&record.failure, -ECANCELED, "the daemon was restarted with --empty");
		record.stage = MOVE_ERASING;
	}
	if (!is_successor && record.is_transient)
		record.source.is_to_be_closed = record.destination.is_to_be_closed = false;
	if (!move_has_ended(&record))
		move_record_put(state, &record);
	return move_start(state, &record, error) ? 0 : error->code;
}

int moves_restore(struct state *state, bool is_successor, struct error *error)
{
	model_for_each(id, text, move_record_list(state))
		if (restore(state, id, is_successor, error) < 0)
			return error_prefix(error, "%s", state->directory.path);
	return 0;
}

void moves_hold(struct state *state, bool is_held)
{
	moves.is_held = is_held;
	tick_soon(state);
}

int moves_check_are_stored(struct error *error)
{
	list_for_each(struct move, move, &moves.all, in_all)
		if (move->is_unstored && !move_has_ended(&move->record))
			return error_set(error, -EBUSY,
					 "the move of namespace %u of %s waits: %.500s",
					 move->record.nsid, move->record.nqn, move->delay.text);
	return 0;
}

static int interrupt_erasers(struct error *error)
{
	int result = 0;

	list_for_each(struct move, move, &moves.all, in_all) {
		move->eraser.is_interrupted = true;
		if (move->is_erasing)
			result =
				error_set(error, -EAGAIN, "%s is being erased, and does not answer",
					  move->record.destination.backend);
	}
	return result;
}

static void stop_loop(struct loop_timer *timer)
{
	(void)timer;
	loop_stop(server_loop(moves.state->service->server));
}

static void run_loop_briefly(void)
{
	struct loop *loop = server_loop(moves.state->service->server);
	struct loop_timer timer;

	loop_timer_init(&timer, stop_loop);
	loop_timer_set(loop, &timer, clock_now() + PAUSE_POLL_INTERVAL);
	loop_run(loop);
	loop_timer_cancel(&timer);
}

int moves_pause(uint64_t deadline, struct error *error)
{
	int result;

	while ((result = interrupt_erasers(error) ?: ns_copies_pause(error)) == -EAGAIN &&
	       clock_now() < deadline)
		run_loop_briefly();
	return result;
}

void moves_close(struct state *state)
{
	uint64_t deadline = clock_now() + CLOSE_TIMEOUT;
	struct error ignored;

	moves_hold(state, true);
	list_for_each(struct move, move, &moves.all, in_all)
		move->copy = NULL;
	while ((interrupt_erasers(&ignored) < 0 || !ns_copies_end()) && clock_now() < deadline)
		run_loop_briefly();
	if (!ns_copies_end())
		log_warning("a device of a move does not answer, so the next start copies more");
	loop_timer_cancel(&moves.tick);
	list_for_each_safe(struct move, move, &moves.all, in_all)
		if (!move->is_busy && !move->is_syncing)
			forget(move);
}
