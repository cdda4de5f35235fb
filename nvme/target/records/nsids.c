/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Chooses NSIDs. An automatic one is the first of these that is free:
 *
 *   1. The one that the same data had last. A RAM or null disk has a new UUID at each start, so
 *      after a restart it gets the one that a device of its name had.
 *   2. The lowest that no host may come back for.
 *   3. The lowest. admin/stale_nsids.c keeps hosts that knew it away from the new data.
 */
#include "nvme/target/records/nsids.h"

#include "nvme/support/error.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/records/record.h"
#include "nvme/target/records/subsystem_records.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define KEY "nsid/%u/%s"

static bool is_free(const struct target_subsystem *subsystem, uint32_t nsid)
{
	return !subsystem->namespaces[nsid - 1] && !namespace_is_leaving(subsystem, nsid);
}

static struct nsid_owner owner_for(const struct namespace_state *state)
{
	const struct bdev *bdev = state->namespace.bdev;
	struct nsid_owner owner = {0};

	uuid_copy(owner.name, state->data.name);
	if (bdev->uuid_origin == BDEV_UUID_RANDOM)
		uuid_generate_sha1(owner.bdev_name, *uuid_get_template("oid"), bdev->name,
				   strlen(bdev->name));
	return owner;
}

static bool has_same_data(const struct nsid_owner *old, const struct nsid_owner *new)
{
	return memcmp(old->name, new->name, sizeof(uuid_t)) == 0;
}

static bool is_succeeded_by(const struct nsid_owner *old, const struct nsid_owner *new)
{
	return has_same_data(old, new) ||
	       (old->is_from_earlier_run && !uuid_is_null(new->bdev_name) &&
		memcmp(old->bdev_name, new->bdev_name, sizeof(uuid_t)) == 0);
}

/* 0 if there is none. */
static uint32_t former_nsid(const struct target_subsystem *subsystem,
			    const struct nsid_owner *owner)
{
	const struct subsystem_records *records = subsystem->records;
	uint32_t last = MIN(records->owner_count, subsystem->max_namespaces);

	for (uint32_t nsid = subsystem->first_free_nsid; nsid <= last; nsid++) {
		if (is_succeeded_by(&records->owners[nsid - 1], owner) && is_free(subsystem, nsid))
			return nsid;
	}
	return 0;
}

static int choose_automatically(const struct namespace_state *state, struct error *error)
{
	struct target_subsystem *subsystem = state->subsystem;
	const struct nsid_owner owner = owner_for(state);

	while (subsystem->first_free_nsid <= subsystem->max_namespaces &&
	       !is_free(subsystem, subsystem->first_free_nsid))
		subsystem->first_free_nsid++;
	if (subsystem->first_free_nsid > subsystem->max_namespaces)
		return error_set(error, -ENOSPC,
				 "subsystem %s is full at %u namespaces; raise its max_namespaces",
				 subsystem->nqn, subsystem->max_namespaces);

	uint32_t former = former_nsid(subsystem, &owner);

	if (former)
		return (int)former;
	for (uint32_t nsid = subsystem->first_free_nsid; nsid <= subsystem->max_namespaces;
	     nsid++) {
		if (is_free(subsystem, nsid) && !known_hosts_hold_nsid(subsystem->records, nsid))
			return (int)nsid;
	}
	return (int)subsystem->first_free_nsid;
}

static int check_wanted(const struct target_subsystem *subsystem, uint32_t wanted,
			struct error *error)
{
	if (wanted > subsystem->max_namespaces)
		return error_set(error, -EINVAL,
				 "subsystem %s: NSID %u is above its max_namespaces; use 1 to %u",
				 subsystem->nqn, wanted, subsystem->max_namespaces);

	const struct target_namespace *holder = subsystem->namespaces[wanted - 1];

	if (holder)
		return error_set(error, -EEXIST,
				 "subsystem %s: NSID %u is taken by %s; choose another or omit it",
				 subsystem->nqn, wanted, holder->bdev->name);
	if (namespace_is_leaving(subsystem, wanted))
		return error_set(error, -EBUSY,
				 "subsystem %s: namespace %u is still being removed; "
				 "choose another NSID, or try again when that is done",
				 subsystem->nqn, wanted);
	return (int)wanted;
}

static int make_room(struct subsystem_records *records, uint32_t nsid, struct error *error)
{
	if (nsid <= records->owner_count)
		return 0;

	struct nsid_owner *owners = reallocarray(records->owners, nsid, sizeof(*owners));

	if (!owners)
		return error_set(error, -ENOMEM, "subsystem %s: out of memory", records->nqn);
	memset(&owners[records->owner_count], 0, (nsid - records->owner_count) * sizeof(*owners));
	records->owners = owners;
	records->owner_count = nsid;
	return 0;
}

int nsid_choose(const struct namespace_state *state, uint32_t wanted, struct error *error)
{
	int nsid = wanted ? check_wanted(state->subsystem, wanted, error)
			  : choose_automatically(state, error);

	if (nsid < 0 || make_room(state->subsystem->records, nsid, error) < 0)
		return error->code;
	return nsid;
}

static void forget(struct subsystem_records *records, uint32_t nsid)
{
	if (!uuid_is_null(records->owners[nsid - 1].name))
		record_put(records->target, NULL, KEY, nsid, records->nqn);
	records->owners[nsid - 1] = (struct nsid_owner){0};
}

void nsid_note_taken(const struct namespace_state *state)
{
	struct subsystem_records *records = state->subsystem->records;
	const struct nsid_owner owner = owner_for(state);
	uint32_t nsid = state->namespace.nsid;
	bool is_stored = has_same_data(&records->owners[nsid - 1], &owner);

	records->owners[nsid - 1] = owner;
	if (is_stored)
		return;

	/* Data that is given another NSID has that one from now on. */
	uint32_t former = former_nsid(state->subsystem, &owner);
	json_object *value = json_object_new_object();

	if (former)
		forget(records, former);
	json_set_text(value, "subsystem", records->nqn);
	json_set_number(value, "nsid", nsid);
	record_set_uuid(value, "name", owner.name);
	record_set_uuid(value, "bdev_name", owner.bdev_name);
	record_put(records->target, value, KEY, nsid, records->nqn);
}

void nsids_forget(struct subsystem_records *records)
{
	for (uint32_t nsid = 1; nsid <= records->owner_count; nsid++)
		forget(records, nsid);
}

int nsid_restore(struct target *target, const json_object *value, struct error *error)
{
	struct subsystem_records *records = record_get_subsystem(target, value, error);
	struct nsid_owner owner = {.is_from_earlier_run = true};
	uint64_t nsid;

	if (!records || record_get_number(value, "nsid", 1, TARGET_MAX_NAMESPACES, &nsid, error) ||
	    record_get_uuid(value, "name", owner.name, error) ||
	    record_get_uuid(value, "bdev_name", owner.bdev_name, error) ||
	    make_room(records, nsid, error))
		return error->code;
	records->owners[nsid - 1] = owner;
	return 0;
}
