/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Removes a namespace under I/O.
 *
 * The control thread empties the namespace's slot, and then visits the workers. Once the visit has
 * reached a worker, that worker starts no more I/O there, since every command looks its namespace
 * up again when it runs. Each worker counts the I/O that it has in the backend, and the visit stays
 * until that is none. A command that waits for its host or in a write hold is not counted, and
 * fails when it does run.
 *
 * Until the visit ends, the NSID, the identifiers and the device stay taken.
 */
#include "nvme/support/error.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/target.h"
#include "nvme/target/removal.h"
#include "nvme/target/reservation/changes.h"
#include "nvme/target/target.h"

#include <errno.h>

static void finish(struct namespace_state *state)
{
	struct target_subsystem *subsystem = state->subsystem;
	struct target_removal *removal = state->removal;

	list_remove(&state->in_leaving);
	subsystem->first_free_nsid = MIN(subsystem->first_free_nsid, state->namespace.nsid);
	if (state->lender)
		state->lender->borrower = NULL;
	else
		bdev_release(state->namespace.bdev);
	namespace_destroy(state);
	removal_note_namespace_gone(subsystem);
	if (removal)
		removal->done(removal);
}

static void wait_for_worker(struct worker_visit *visit)
{
	struct namespace_state *state = container_of(visit, struct namespace_state, removal_visit);
	struct namespace_use *use = &state->uses[visit->worker];

	if (use->in_backend)
		use->removal_waits = true;
	else
		worker_visit_continue(visit);
}

static void workers_are_done(struct worker_visit *visit)
{
	reservations_when_idle(container_of(visit, struct namespace_state, removal_visit), finish);
}

void namespace_start_removal(struct namespace_state *state, struct target_removal *removal)
{
	struct target_subsystem *subsystem = state->subsystem;
	uint32_t nsid = state->namespace.nsid;

	/* Relaxed: the visit orders this before the worker's next look. */
	atomic_store_explicit(&subsystem->namespaces[nsid - 1], NULL, memory_order_relaxed);
	state->removal = removal;
	list_append(&subsystem->leaving_namespaces, &state->in_leaving);
	ns_visibility_withdraw(&state->namespace);
	target_visit_workers(subsystem->target, &state->removal_visit, wait_for_worker,
			     subsystem->target->control_mailbox, workers_are_done);
}

int target_subsystem_remove_namespace(struct target_subsystem *subsystem, uint32_t nsid,
				      struct target_removal *removal, struct error *error)
{
	const struct target_namespace *next = target_subsystem_next_namespace(subsystem, nsid - 1);

	if (namespace_is_leaving(subsystem, nsid))
		return error_set(error, -EBUSY,
				 "subsystem %s: namespace %u is being removed already, "
				 "and waits for its device to finish I/O",
				 subsystem->nqn, nsid);
	if (!next || next->nsid != nsid)
		return error_set(error, -ENOENT,
				 "subsystem %s has no namespace %u; nvmf_get_subsystems lists them",
				 subsystem->nqn, nsid);
	if (target_check_namespace_stays(next, error) < 0)
		return error->code;
	namespace_start_removal(namespace_state(next), removal);
	return 0;
}

int target_check_namespace_stays(const struct target_namespace *namespace, struct error *error)
{
	if (!namespace_state(namespace)->detour && !namespace_state(namespace)->borrower)
		return 0;
	return error_set(error, -EBUSY,
			 "namespace %u of %s is being moved; wait for that, or cancel it",
			 namespace->nsid, namespace_state(namespace)->subsystem->nqn);
}

int target_check_bdev_can_return(struct target *target, const struct bdev *bdev,
				 struct error *error)
{
	const struct namespace_state *state = namespace_of_bdev(target, bdev);

	if (bdev->is_leaving)
		return error_set(error, -EBUSY,
				 "bdev %s is being deleted, and waits for its I/O to finish",
				 bdev->name);
	if (bdev->maintenance)
		return error_set(error, -EBUSY,
				 "the drive of bdev %s is %s; try again when that is done",
				 bdev->name, bdev->maintenance);
	if (state && (list_is_linked(&state->in_leaving) || state->subsystem->is_leaving))
		return error_set(
			error, -EBUSY,
			"bdev %s is still being removed from %s; try again when that is done",
			bdev->name, state->subsystem->nqn);
	return 0;
}

int target_check_bdev_is_settled(struct target *target, const struct bdev *bdev,
				 struct error *error)
{
	const struct namespace_state *state = namespace_of_bdev(target, bdev);

	if (target_check_bdev_can_return(target, bdev, error) < 0)
		return error->code;
	return state ? target_check_namespace_stays(&state->namespace, error) : 0;
}

void target_remove_bdev_namespace(struct target *target, const struct bdev *bdev,
				  struct target_removal *removal)
{
	namespace_start_removal(namespace_of_bdev(target, bdev), removal);
}
