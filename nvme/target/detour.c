/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A detour is a bdev that is in no set. The namespace's `io_bdev` points to it, so a namespace
 * without one pays nothing. While some I/O goes the old way and some the new, both reach the device
 * that is the namespace. Only commands that are outstanding together can overtake each other, and
 * hosts expect no order of those.
 */
#include "nvme/target/detour.h"

#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/cache_lines.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/failover.h"
#include "nvme/target/records/first_address.h"
#include "nvme/target/reservation/records.h"
#include "nvme/target/reservation/reservations.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define CHILD_COUNT 1024

/* Hosts that were told that deallocated blocks read as zeros get this long to learn otherwise. */
#define ZEROES_GRACE (60 * SECOND)

/* Which device a restart would find to be the namespace. */
enum stored_side {
	SIDE_SOURCE,
	SIDE_EITHER,
	SIDE_DESTINATION,
};

struct detour_worker {
	_Alignas(CACHE_LINE) unsigned children; /* taken, whether submitted or held */
	struct list held;      /* what the destination has missed, while the side is either */
	struct list missed;    /* the same, once it is the namespace */
	struct list to_resend; /* those of `missed` that the last count found */
};

struct target_detour {
	struct bdev bdev;
	struct bdev_stack stack; /* its base is whichever device the namespace does not have */
	struct namespace_state *state;
	struct bdev *source, *destination, *mirror;
	bool (*is_in_step)(const struct bdev *mirror);
	_Atomic enum stored_side side;
	char name[TARGET_NQN_SIZE + sizeof("of namespace 4294967295 of ")];

	struct worker_visit visit;
	bool destination_is_hung; /* when this count began */
	unsigned direct, detoured;
	target_detour_counted_t *counted;
	void *context;

	struct detour_worker workers[];
};

static bool promises_zeros(const struct bdev *bdev)
{
	return bdev->can_deallocate && bdev->deallocated_reads_zeros;
}

static struct target_detour *detour_of(const struct bdev_child *child)
{
	return container_of(child->parent->bdev, struct target_detour, bdev);
}

static void end_child(struct bdev_io *io)
{
	const struct bdev_child *child = bdev_child_of(io);

	detour_of(child)->workers[child->home->thread->index].children--;
	bdev_child_end(io);
}

static void child_done(struct bdev_io *io)
{
	const struct bdev_child *child = bdev_child_of(io);
	struct target_detour *detour = detour_of(child);
	struct detour_worker *worker = &detour->workers[child->home->thread->index];
	/*
	 * The mirror has noted a miss before this load, and the control thread looks for one after
	 * it has changed the side. So at least one of the two sees the other.
	 */
	enum stored_side side = detour->side;

	if (side == SIDE_SOURCE || io->operation == BDEV_READ || io->status ||
	    detour->is_in_step(detour->mirror))
		end_child(io);
	else
		list_append(side == SIDE_EITHER ? &worker->held : &worker->missed, &io->waiting);
}

/* A second Flush could succeed although the first has lost writes. */
static void resend(struct bdev_io *io, struct bdev *destination)
{
	io->status = io->operation == BDEV_FLUSH ? NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_WRITE_FAULT)
						 : bdev_io_recheck(bdev_child_of(io)->parent);
	io->done = end_child;
	if (io->status)
		end_child(io);
	else
		bdev_child_submit(bdev_child_of(io), destination);
}

static void submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct target_detour *detour = container_of(io->bdev, struct target_detour, bdev);

	bdev_io_hold(io);

	struct bdev_child *child = bdev_child_take(&detour->stack, thread, io, 0);

	if (child) {
		/* Otherwise the two devices might read differently afterwards. */
		if (io->operation == BDEV_DEALLOCATE && !promises_zeros(detour->mirror)) {
			child->io.operation = BDEV_WRITE_ZEROES;
			child->io.may_deallocate = true;
			child->io.force_unit_access = false;
		}
		detour->workers[thread->index].children++;
		child->io.done = child_done;
		bdev_child_submit(child,
				  io->operation == BDEV_READ ? detour->source : detour->mirror);
	}
	bdev_io_release(io);
}

struct target_detour *target_detour_open(const struct target_detour_options *options,
					 struct error *error)
{
	struct namespace_state *state = namespace_state(options->namespace);
	unsigned worker_count = state->subsystem->target->worker_count;
	struct bdev *source = state->namespace.bdev;
	struct target_detour *detour = cache_lines_alloc_zeroed(
		sizeof(*detour) + worker_count * sizeof(struct detour_worker));

	if (!detour) {
		error_set(error, -ENOMEM, "%s: out of memory", source->name);
		return NULL;
	}
	snprintf(detour->name, sizeof(detour->name), "of namespace %u of %s", state->namespace.nsid,
		 state->subsystem->nqn);
	detour->stack.noun = "the move";
	detour->stack.name = detour->name;
	detour->stack.child_count = CHILD_COUNT;
	if (bdev_stack_init(&detour->stack, source->set, &options->destination, 1, error) < 0 ||
	    bdev_stack_claim(&detour->stack, error) < 0) {
		bdev_stack_destroy(&detour->stack);
		free(detour);
		return NULL;
	}
	for (unsigned i = 0; i < worker_count; i++) {
		list_init(&detour->workers[i].held);
		list_init(&detour->workers[i].missed);
		list_init(&detour->workers[i].to_resend);
	}
	detour->bdev.submit = submit;
	detour->bdev.block_size = source->block_size;
	detour->bdev.has_write_cache = true;
	/* Deallocation is advice, unless hosts were promised zeros. */
	detour->bdev.can_deallocate = promises_zeros(source);
	detour->state = state;
	detour->source = source;
	detour->destination = options->destination;
	detour->mirror = options->mirror;
	detour->is_in_step = options->is_in_step;
	state->detour = detour;
	return detour;
}

void target_detour_enter(struct target_detour *detour)
{
	detour->state->namespace.io_bdev = &detour->bdev;
}

static void keep_what_hosts_know(struct namespace_state *state, struct bdev *old)
{
	struct target_namespace *namespace = &state->namespace;
	struct bdev *bdev = namespace->bdev;

	namespace->size_limit =
		bdev->block_count > namespace->block_count ? namespace->block_count : 0;
	namespace->instance_mask = state->data.instance ^ bdev->instance;
	memcpy(bdev->rate_limits, old->rate_limits, sizeof(bdev->rate_limits));
	memset(old->rate_limits, 0, sizeof(old->rate_limits));
	/* Those of a RAM disk have not been stored so far. */
	if (state->reservations.record)
		reservation_record_put(state, reservations_table(state));
}

void target_detour_swap(struct target_detour *detour)
{
	struct namespace_state *state = detour->state;
	struct bdev *old = state->namespace.bdev, *bdev = detour->stack.bases[0];
	struct error impossible;

	detour->side = SIDE_EITHER;
	bdev_stack_release(&detour->stack);
	bdev_release(old);
	bdev_claim(bdev, &state->claim, state->subsystem->target);
	detour->stack.bases[0] = old;
	bdev_stack_claim(&detour->stack, &impossible);
	state->namespace.bdev = bdev;
	keep_what_hosts_know(state, old);
	first_address_note_device(state->subsystem, bdev);
	ns_visibility_update(&state->namespace);
}

void target_detour_leave(struct target_detour *detour)
{
	struct namespace_state *state = detour->state;
	struct bdev *bdev = state->namespace.bdev;
	bool was_swapped = detour->side == SIDE_EITHER;

	if (promises_zeros(detour->source) && !promises_zeros(bdev))
		state->zeroes_promised_until = clock_now() + ZEROES_GRACE;
	detour->side = bdev == detour->source ? SIDE_SOURCE : SIDE_DESTINATION;
	state->namespace.io_bdev = bdev;
	if (!was_swapped)
		return;
	failover_admit_device(state);
	/* Its preferred sizes, thin provisioning and deallocation may all be different now. */
	events_note_namespace_changed(state->subsystem, state->namespace.nsid);
}

static void count_on_worker(struct worker_visit *visit)
{
	struct target_detour *detour = container_of(visit, struct target_detour, visit);
	struct detour_worker *worker = &detour->workers[visit->worker];
	const struct namespace_use *use = &detour->state->uses[visit->worker];
	struct bdev_channel *channel = &detour->stack.children[visit->worker].channel;

	while (detour->side != SIDE_EITHER && !list_is_empty(&worker->held))
		child_done(container_of(list_take_first(&worker->held), struct bdev_io, waiting));
	/* A write that the mirror gave up on may yet land, so its host must not go on before that.
	 */
	while (!detour->destination_is_hung && !list_is_empty(&worker->to_resend))
		resend(container_of(list_take_first(&worker->to_resend), struct bdev_io, waiting),
		       detour->destination);
	list_move_all(&worker->to_resend, &worker->missed);

	unsigned detoured = worker->children;

	list_for_each(struct bdev_io, io, &channel->waiting, waiting)
		detoured++;
	detour->direct += use->in_backend - use->holds - detoured;
	detour->detoured += detoured;
	worker_visit_continue(visit);
}

static void finish_counting(struct worker_visit *visit)
{
	struct target_detour *detour = container_of(visit, struct target_detour, visit);

	detour->counted(detour->context, detour->direct, detour->detoured);
}

void target_detour_count(struct target_detour *detour, target_detour_counted_t *done, void *context)
{
	const struct target *target = detour->state->subsystem->target;
	struct error why;

	detour->destination_is_hung = bdev_check_not_hung(detour->destination, &why) < 0;
	detour->direct = detour->detoured = 0;
	detour->counted = done;
	detour->context = context;
	target_visit_workers(target, &detour->visit, count_on_worker, target->control_mailbox,
			     finish_counting);
}

void target_detour_close(struct target_detour *detour)
{
	detour->state->detour = NULL;
	bdev_stack_release(&detour->stack);
	bdev_stack_destroy(&detour->stack);
	free(detour);
}
