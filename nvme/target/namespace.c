/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Namespaces. A host takes equal identifiers to mean equal data, whichever subsystems they are in,
 * so each is unique in the whole target.
 */
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/error.h"
#include "nvme/target/access_change.h"
#include "nvme/target/admin/ns_visibility.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/target.h"
#include "nvme/target/nvm/rate_limit.h"
#include "nvme/target/records/first_address.h"
#include "nvme/target/records/nsids.h"
#include "nvme/target/removal.h"
#include "nvme/target/reservation/reservations.h"
#include "nvme/target/target.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

static const char *const identifier_names[] = {
	[NVME_NIDT_EUI64] = "EUI64",
	[NVME_NIDT_NGUID] = "NGUID",
	[NVME_NIDT_UUID] = "UUID",
};

static int compare_identifiers(const void *left_key, const void *right_key)
{
	const struct namespace_identifier *left = left_key, *right = right_key;

	if (left->type != right->type)
		return (int)left->type - (int)right->type;
	return memcmp(left->bytes, right->bytes, left->length);
}

static void set_identifier(struct namespace_state *state, enum nvme_ns_id_desc_nidt type,
			   uint8_t *field, const uint8_t *bytes, uint8_t length)
{
	static const uint8_t zeros[NVME_NIDT_UUID_LEN];

	memcpy(field, bytes, length);
	state->identifiers[type - NVME_NIDT_EUI64] = (struct namespace_identifier){
		.type = type,
		.length = memcmp(bytes, zeros, length) == 0 ? 0 : length,
		.bytes = field,
		.owner = state,
	};
}

/* Gives up the first `count` of the namespace's identifiers. */
static void unregister_identifiers(struct namespace_state *state, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (state->identifiers[i].length)
			tdelete(&state->identifiers[i], &state->subsystem->target->identifiers,
				compare_identifiers);
	}
}

static int register_identifiers(struct namespace_state *state, struct error *error)
{
	const char *name = state->namespace.bdev->name;

	for (size_t i = 0; i < NAMESPACE_IDENTIFIER_TYPES; i++) {
		const struct namespace_identifier *identifier = &state->identifiers[i];

		if (!identifier->length)
			continue;

		const struct namespace_identifier **entry = tsearch(
			identifier, &state->subsystem->target->identifiers, compare_identifiers);

		if (entry && *entry == identifier)
			continue;

		const struct namespace_state *owner = entry ? (*entry)->owner : NULL;

		unregister_identifiers(state, i);
		if (!owner)
			return error_set(error, -ENOMEM, "%s: out of memory", name);
		return error_set(error, -EEXIST,
				 "%s: namespace %u of %s has the same %s, so hosts would take them "
				 "for one disk; give it another",
				 name, owner->namespace.nsid, owner->subsystem->nqn,
				 identifier_names[identifier->type]);
	}
	return 0;
}

/* Leaves the device alone: it may have been closed already. */
void namespace_destroy(struct namespace_state *state)
{
	unregister_identifiers(state, NAMESPACE_IDENTIFIER_TYPES);
	access_destroy_namespace(state);
	reservations_destroy(state);
	io_counters_free(state->counters, state->subsystem->target->worker_count);
	free(state->range_locks);
	free(state);
}

/* A namespace may have been imported with no identifier at all. */
static void identify_data(struct namespace_state *state)
{
	const struct target_namespace *namespace = &state->namespace;
	struct {
		uint8_t uuid[16], nguid[16], eui64[8], device[16];
	} all = {0};

	memcpy(all.uuid, namespace->uuid, sizeof(all.uuid));
	memcpy(all.nguid, namespace->nguid, sizeof(all.nguid));
	memcpy(all.eui64, namespace->eui64, sizeof(all.eui64));
	if (!state->identifiers[0].length && !state->identifiers[1].length &&
	    !state->identifiers[2].length)
		memcpy(all.device, namespace->bdev->uuid, sizeof(all.device));
	uuid_generate_sha1(state->data.name, *uuid_get_template("oid"), (const char *)&all,
			   sizeof(all));
	state->data.instance = namespace->bdev->instance ^ namespace->instance_mask;
	state->data.block_size = namespace->bdev->block_size;
}

static struct namespace_state *create_state(struct target_subsystem *subsystem,
					    const struct target_namespace_options *options)
{
	size_t uses_offset =
		align_up(sizeof(struct namespace_state) +
				 subsystem->target->worker_count * sizeof(io_counters_slot),
			 CACHE_LINE);
	size_t size = uses_offset + subsystem->target->worker_count * sizeof(struct namespace_use);
	struct namespace_state *state = cache_lines_alloc_zeroed(size);
	struct bdev *bdev = options->bdev;

	if (!state)
		return NULL;
	state->subsystem = subsystem;
	state->generation = ++subsystem->target->last_namespace_generation;
	state->uses = (struct namespace_use *)((char *)state + uses_offset);
	for (unsigned i = 0; i < subsystem->target->worker_count; i++) {
		list_init(&state->uses[i].bounce_waiters);
		list_init(&state->uses[i].in_waiting_uses);
	}
	list_init(&state->in_leaving);
	reservations_init(state);
	state->namespace.bdev = state->namespace.io_bdev = bdev;
	state->namespace.block_size = bdev->block_size;
	state->namespace.size_limit = options->size_limit;
	state->namespace.instance_mask = options->instance_mask;
	namespace_update_size(&state->namespace);
	state->added_at = subsystem->target->now;
	set_identifier(state, NVME_NIDT_EUI64, state->namespace.eui64,
		       options->eui64 ?: bdev->eui64, NVME_NIDT_EUI64_LEN);
	set_identifier(state, NVME_NIDT_NGUID, state->namespace.nguid,
		       options->nguid ?: bdev->nguid, NVME_NIDT_NGUID_LEN);
	set_identifier(state, NVME_NIDT_UUID, state->namespace.uuid, options->uuid ?: bdev->uuid,
		       NVME_NIDT_UUID_LEN);
	identify_data(state);
	return state;
}

/*
 * Only a namespace that no host can reach lends its device. After the switch it is the borrower
 * that none can reach, and a restart or an upgrade must still restore it.
 */
static int check_can_borrow(const struct target_subsystem *borrower, const struct bdev *bdev,
			    struct error *error)
{
	const struct namespace_state *lender = namespace_of_bdev(borrower->target, bdev);

	if (lender && (lender->subsystem->forced_ana_state == NVME_ANA_STATE_INACCESSIBLE ||
		       borrower->forced_ana_state == NVME_ANA_STATE_PERSISTENT_LOSS))
		return 0;
	return error_set(error, -EINVAL,
			 "%s: a private subsystem takes only the devices of one that is arriving",
			 bdev->name);
}

static void take_device(struct namespace_state *state)
{
	struct target *target = state->subsystem->target;

	if (state->subsystem->is_private) {
		state->lender = namespace_of_bdev(target, state->namespace.bdev);
		state->lender->borrower = state;
		return;
	}
	bdev_claim(state->namespace.bdev, &state->claim, target);
	rate_limit_apply(state);
}

int target_subsystem_add_namespace(struct target_subsystem *subsystem,
				   const struct target_namespace_options *options,
				   struct error *error)
{
	struct bdev *bdev = options->bdev;

	if (subsystem->is_discovery)
		return error_set(error, -EINVAL,
				 "%s: the discovery subsystem has no namespaces; use another",
				 bdev->name);
	if (target_check_bdev_is_settled(subsystem->target, bdev, error))
		return error->code;
	if (access_check_options(subsystem, options, error))
		return error->code;
	if (bdev_stack_above(bdev))
		return bdev_check_unclaimed(bdev, error);
	if (bdev_check_not_hung(bdev, error) < 0)
		return error->code;
	if (subsystem->is_private && check_can_borrow(subsystem, bdev, error))
		return error->code;
	if (!subsystem->is_private && bdev->claim)
		return error_set(error, -EBUSY,
				 "%s is a namespace already; to share it, allow more hosts there",
				 bdev->name);

	struct namespace_state *state = create_state(subsystem, options);

	if (!state)
		return error_set(error, -ENOMEM, "%s: out of memory", bdev->name);

	int nsid = nsid_choose(state, options->nsid, error);

	if (nsid < 0 || register_identifiers(state, error)) {
		free(state);
		return error->code;
	}
	state->namespace.nsid = nsid;
	if (reservations_restore(state, options->reservation_file,
				 options->is_shared || bdev->is_shared, error)) {
		namespace_destroy(state);
		return error->code;
	}
	take_device(state);
	access_admit_namespace(state, options);
	subsystem->highest_nsid = MAX(subsystem->highest_nsid, (uint32_t)nsid);
	/* Release: a worker that sees the pointer sees the whole namespace. */
	atomic_store_explicit(&subsystem->namespaces[nsid - 1], &state->namespace,
			      memory_order_release);
	nsid_note_taken(state);
	first_address_note_device(subsystem, bdev);
	ns_visibility_update(&state->namespace);
	return nsid;
}

static int check_revival(const struct namespace_state *state, const struct bdev *bdev,
			 struct error *error)
{
	const struct bdev *placeholder = state->namespace.bdev;

	if (bdev->claim)
		return error_set(error, -EBUSY, "%s is a namespace already", bdev->name);
	if (uuid_compare(bdev->uuid, placeholder->uuid) != 0 ||
	    bdev->block_size != placeholder->block_size)
		return error_set(
			error, -EINVAL,
			"%s: its UUID or block size is not what hosts saw as namespace %u of "
			"%s; remove that namespace, and add the device as a new one",
			bdev->name, state->namespace.nsid, state->subsystem->nqn);
	return target_check_bdev_can_return(state->subsystem->target, placeholder, error);
}

int target_revive_namespace(struct target *target, struct bdev *placeholder, struct bdev *bdev,
			    struct error *error)
{
	struct namespace_state *state = namespace_of_bdev(target, placeholder);

	if (!state || !state->namespace.is_pending)
		return error_set(error, -ENOENT, "%s is no pending namespace", placeholder->name);
	if (check_revival(state, bdev, error))
		return error->code;
	bdev_release(placeholder);
	bdev_claim(bdev, &state->claim, target);
	memcpy(bdev->rate_limits, placeholder->rate_limits, sizeof(bdev->rate_limits));
	for (; state; state = state->borrower) {
		state->namespace.bdev = state->namespace.io_bdev = bdev;
		namespace_update_size(&state->namespace);
		access_revive_namespace(state);
	}
	return 0;
}

static void follow_size(struct target *target, const struct bdev *bdev)
{
	struct namespace_state *state = namespace_of_bdev(target, bdev);

	if (!state)
		return;
	/* A move's mirror has a fixed size, though what lies under the source may grow. */
	if (state->detour && bdev->block_count > state->namespace.block_count) {
		state->namespace.size_limit = state->namespace.block_count;
		return;
	}
	state->namespace.size_limit = 0;
	if (state->namespace.block_count == bdev->block_count)
		return;
	namespace_update_size(&state->namespace);
	events_note_namespace_changed(state->subsystem, state->namespace.nsid);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void target_expand_namespace(struct target *target, const struct bdev *bdev)
{
	const struct bdev_stack *above = bdev_stack_above(bdev);

	follow_size(target, bdev);
	if (above && above->follows_base_size)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			target_expand_namespace(target, upper);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
void target_resize_bdev(struct target *target, struct bdev *bdev, uint64_t block_count)
{
	const struct bdev_stack *above = bdev_stack_above(bdev);

	if (bdev->block_count == block_count)
		return;
	bdev->block_count = block_count;
	follow_size(target, bdev);
	if (above && above->follows_base_size)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			target_resize_bdev(target, upper, block_count);
}

void namespaces_destroy(struct target_subsystem *subsystem)
{
	for (uint32_t nsid = 1; nsid <= subsystem->highest_nsid; nsid++) {
		struct target_namespace *namespace = subsystem->namespaces[nsid - 1];

		if (namespace)
			namespace_destroy(namespace_state(namespace));
	}
}

void target_set_rate_limits(struct target *target, struct bdev *bdev,
			    const uint64_t limits[BDEV_LIMIT_COUNT])
{
	struct namespace_state *state = namespace_of_bdev(target, bdev);

	/* Resetting the clocks would allow another burst. */
	if (memcmp(bdev->rate_limits, limits, sizeof(bdev->rate_limits)) == 0)
		return;
	memcpy(bdev->rate_limits, limits, sizeof(bdev->rate_limits));
	if (state)
		rate_limit_apply(state);
}
