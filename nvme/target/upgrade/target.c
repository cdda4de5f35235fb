/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/upgrade/target.h"

#include "nvme/parcel/members.h"
#include "nvme/target/admin/cross_reset.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/target.h"
#include "nvme/target/records/subsystem_records.h"
#include "nvme/target/reservation/records.h"
#include "nvme/target/target.h"
#include "nvme/target/upgrade/counters.h"
#include "nvme/target/upgrade/queue.h"

#include <errno.h>

static const struct parcel_member target_members[] = {
	PARCEL_NUMBER("last_namespace_generation", struct target, last_namespace_generation),
	PARCEL_NUMBER("discovery_generation", struct target, discovery_generation),
	PARCEL_NUMBER("last_port_id", struct target, last_port_id),
	PARCEL_NUMBER("is_drained", struct target, is_drained),
	PARCEL_NUMBER("started_at", struct target, started_at),
	PARCEL_NUMBER("now", struct target, now),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target, control_mailbox, workers, worker_mailboxes, worker_count,
		     subsystems, subsystem_count, subsystems_by_nqn, identifiers, reservation_files,
		     discovery, has_discovery_port, ports, port_count, referrals, referral_tree,
		     referral_count, removals, last_shutdown_number, flush_count, records,
		     authenticator, controllers, ticks, cross_resets, waiting_connects, watch,
		     hosts_to_review, review, review_is_posted, counted_hosts, counted_hosts_by_nqn,
		     counted_host_count, absent_counted_host_count, unheard_time, machine_id);

static const struct parcel_member record_members[] = {
	PARCEL_NUMBER("last_change", struct target_records, last_change),
	PARCEL_NUMBER("stored_change", struct target_records, stored_change),
	PARCEL_NUMBER("has_refused", struct target_records, has_refused),
	PARCEL_NUMBER("retry_at", struct target_records, retry_at),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_records, store, subsystems, subsystems_by_nqn, subsystem_count,
		     known_host_count, changed_hosts, waiting_requests, syncing_change, sync_ticks,
		     sync, is_syncing, reservations, reservations_by_name, reservation_count);

/* The others are configuration, or follow from that and the controllers. */
static const struct parcel_member subsystem_members[] = {
	PARCEL_TEXT("first_address", struct target_subsystem, first_address),
	PARCEL_NUMBER("last_cntlid", struct target_subsystem, last_cntlid),
	PARCEL_NUMBER("highest_nsid", struct target_subsystem, highest_nsid),
	{0},
};
PARCEL_OTHER_MEMBERS(struct target_subsystem, in_target, nqn, serial_number, model_number,
		     is_discovery, is_private, forced_ana_state, first_avoided_cntlid,
		     avoided_cntlid_count, log_filter, reports_ana, has_default_ana_group,
		     allow_any_host, admits_first_address, is_leaving, max_namespaces,
		     ana_group_count, min_cntlid, max_cntlid, listeners, allowed_hosts, target,
		     records, namespaces, first_free_nsid, listener_count, allowed_host_count,
		     controller_count, controllers, ended_controllers, leaving_namespaces, deletion,
		     references, hosts, allowed_hosts_by_nqn, controllers_by_id);

static const struct parcel_member namespace_members[] = {
	PARCEL_NUMBER("generation", struct namespace_state, generation),
	PARCEL_NUMBER("added_at", struct namespace_state, added_at),
	PARCEL_NUMBER("error_recovery_time", struct namespace_state, error_recovery_time),
	PARCEL_NUMBER("zeroes_promised_until", struct namespace_state, zeroes_promised_until),
	PARCEL_NUMBER("is_failed_over", struct namespace_state, namespace.is_failed_over),
	{0},
};
PARCEL_OTHER_MEMBERS(struct namespace_state, flags, uses, subsystem, identifiers, data, claim,
		     reservations, flush, detour, lender, borrower, in_leaving, removal_visit,
		     removal, range_locks, rate_limiter, counters);

static const struct parcel_member data_members[] = {
	PARCEL_BYTES("data_name", struct data_identity, name),
	PARCEL_NUMBER("instance", struct data_identity, instance),
	PARCEL_NUMBER("block_size", struct data_identity, block_size),
	{0},
};
PARCEL_OTHER_MEMBERS(struct data_identity);

static const struct parcel_member reservation_members[] = {
	PARCEL_NUMBER("masked_notices", struct reservations, masked_notices),
	PARCEL_NUMBER("is_in_file", struct reservations, is_in_file),
	{0},
};
PARCEL_OTHER_MEMBERS(struct reservations, table, record, changes, when_idle, became_idle, path,
		     real_path, in_target);

static const struct parcel_member limiter_members[] = {
	PARCEL_NUMBER("rate_generation", struct rate_limiter, generation),
	PARCEL_NUMBER("ios_until", struct rate_limiter, reserved_until[BDEV_LIMIT_IOS]),
	PARCEL_NUMBER("bytes_until", struct rate_limiter, reserved_until[BDEV_LIMIT_MIB]),
	PARCEL_NUMBER("reads_until", struct rate_limiter, reserved_until[BDEV_LIMIT_READ_MIB]),
	PARCEL_NUMBER("writes_until", struct rate_limiter, reserved_until[BDEV_LIMIT_WRITE_MIB]),
	{0},
};
PARCEL_OTHER_MEMBERS(struct rate_limiter, rates);

const char *target_describe_unfinished_work(struct target *target)
{
	cross_resets_advance(target);
	if (target->flush_count)
		return "a device is too slow in flushing for a host's shutdown";
	if (!list_is_empty(&target->cross_resets))
		return "a cross-controller reset is in progress";
	return list_is_empty(&target->removals) ? NULL : "a removal is waiting for its hosts' I/O";
}

/* Saving. */

static void save_namespace(const struct namespace_state *state, struct parcel *parcel)
{
	parcel_begin(parcel, "namespace");
	parcel_put_number(parcel, "nsid", state->namespace.nsid);
	parcel_put_members(parcel, data_members, &state->data);
	parcel_put_members(parcel, namespace_members, state);
	parcel_put_members(parcel, reservation_members, &state->reservations);
	parcel_put_members(parcel, limiter_members, &state->rate_limiter);
	parcel_put_number(parcel, "had_preempt_abort", (state->flags & NS_HAD_PREEMPT_ABORT) != 0);
	namespace_counters_save(state, parcel);
	reservation_record_save(state, parcel);
	parcel_end(parcel);
}

static void save_subsystem(const struct target_subsystem *subsystem, struct parcel *parcel)
{
	parcel_begin(parcel, "subsystem");
	parcel_put_text(parcel, "nqn", subsystem->nqn);
	parcel_put_members(parcel, subsystem_members, subsystem);
	list_for_each(struct target_listener, listener, &subsystem->listeners, in_subsystem) {
		parcel_begin(parcel, "listener");
		target_address_save(&listener->address, "address", parcel);
		parcel_put_number(parcel, "port_id", listener->port_id);
		parcel_put_bytes(parcel, "ana_states", listener->ana_states,
				 subsystem->ana_group_count);
		parcel_end(parcel);
	}
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		save_namespace(namespace_state(each), parcel);
	parcel_end(parcel);
}

void target_save(const struct target *target, struct parcel *parcel)
{
	parcel_put_members(parcel, target_members, target);
	parcel_put_members(parcel, record_members, &target->records);
	subsystem_records_save_all(target, parcel);
	reservation_records_save(target, parcel);
	counted_hosts_save(target, parcel);
	list_for_each(struct target_subsystem, subsystem, &target->subsystems, in_target)
		save_subsystem(subsystem, parcel);
}

/* Loading. */

static int load_namespace(struct target_subsystem *subsystem, struct parcel_node *saved,
			  struct error *error)
{
	uint32_t nsid = parcel_get_at_most(saved, "nsid", subsystem->max_namespaces);
	const struct target_namespace *namespace = nsid ? subsystem->namespaces[nsid - 1] : NULL;
	struct data_identity data = {0};

	parcel_get_members(saved, data_members, &data);
	if (!namespace || !data_is_same(&namespace_state(namespace)->data, &data))
		return error_set(error, -ESTALE,
				 "namespace %u would not be the one that hosts know", nsid);

	struct namespace_state *state = namespace_state(namespace);

	parcel_get_members(saved, namespace_members, state);
	parcel_get_members(saved, reservation_members, &state->reservations);
	parcel_get_members(saved, limiter_members, &state->rate_limiter);
	namespace_set_flag(state, NS_HAD_PREEMPT_ABORT,
			   parcel_get_number(saved, "had_preempt_abort"));
	if (!namespace_counters_load(state, saved) || !reservation_record_load(state, saved))
		return error_set(error, -ENOMEM, "out of memory");
	return 0;
}

static int load_listener(struct target_subsystem *subsystem, struct parcel_node *saved,
			 struct error *error)
{
	const struct target_address address = target_address_load(saved, "address");
	struct target_listener *listener = subsystem_find_listener(subsystem, &address, error);

	if (!listener)
		return error->code;
	listener_set_port_id(subsystem, listener, parcel_get_at_most(saved, "port_id", UINT16_MAX));
	parcel_get_array(saved, "ana_states", listener->ana_states, subsystem->ana_group_count);
	for (uint32_t i = 0; i < subsystem->ana_group_count; i++)
		if (listener->ana_states[i] > NVME_ANA_STATE_CHANGE)
			return error_set(error, -EBADMSG, "subsystem %s has an unknown ANA state",
					 subsystem->nqn);
	list_remove(&listener->in_subsystem);
	list_append(&subsystem->listeners, &listener->in_subsystem);
	return 0;
}

/* Subsystems and listeners keep their order, since the discovery log keeps its generation. */
static int load_subsystem(struct target_subsystem *subsystem, struct parcel_node *saved,
			  struct error *error)
{
	uint32_t highest_nsid = subsystem->highest_nsid;

	list_remove(&subsystem->in_target);
	list_append(&subsystem->target->subsystems, &subsystem->in_target);
	parcel_get_members(saved, subsystem_members, subsystem);
	subsystem->highest_nsid =
		MIN(MAX(subsystem->highest_nsid, highest_nsid), subsystem->max_namespaces);
	parcel_for_each(each, saved, "listener")
		if (load_listener(subsystem, &each, error) < 0)
			return error->code;
	parcel_for_each(each, saved, "namespace")
		if (load_namespace(subsystem, &each, error) < 0)
			return error_prefix(error, "subsystem %s", subsystem->nqn);
	return 0;
}

int target_load(struct target *target, struct parcel_node *saved, struct error *error)
{
	parcel_get_members(saved, target_members, target);
	parcel_get_members(saved, record_members, &target->records);
	if (!subsystem_records_load_all(target, saved) ||
	    !reservation_records_load(target, saved) || !counted_hosts_load(target, saved))
		return error_set(error, -ENOMEM, "out of memory for the target's records");
	parcel_for_each(each, saved, "subsystem") {
		const char *nqn = parcel_get_text(&each, "nqn") ?: "";
		struct target_subsystem *subsystem = target_find_subsystem(target, nqn);

		if (!subsystem)
			return error_set(error, -ENOENT, "subsystem %.250s would be missing", nqn);
		if (load_subsystem(subsystem, &each, error) < 0)
			return error->code;
	}
	return 0;
}

void target_review_inherited(struct target *target)
{
	list_for_each(struct target_subsystem, subsystem, &target->subsystems, in_target) {
		for (const struct target_namespace *each =
			     target_subsystem_next_namespace(subsystem, 0);
		     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
			target_review_reach(target, each->bdev);
	}
}
