/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/records/subsystem_records.h"

#include "nvme/parcel/members.h"
#include "nvme/support/error.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/nqn_tree.h"
#include "nvme/target/core/target.h"
#include "nvme/target/records/cntlids.h"
#include "nvme/target/records/first_address.h"
#include "nvme/target/records/known_hosts.h"
#include "nvme/target/records/nsids.h"
#include "nvme/target/records/record.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Under --empty, a caller may neither bring a subsystem back nor delete it, so records need a
 * bound.
 */
#define MAX_SUBSYSTEM_RECORDS (2 * TARGET_MAX_SUBSYSTEMS)

static void destroy(struct subsystem_records *records)
{
	struct target_records *all = &records->target->records;

	known_hosts_destroy(records);
	nqn_tree_remove(&all->subsystems_by_nqn, records->nqn);
	list_remove(&records->in_target);
	all->subsystem_count--;
	free(records->owners);
	free(records);
}

void subsystem_records_destroy_all(struct target *target)
{
	list_for_each_safe(struct subsystem_records, each, &target->records.subsystems, in_target)
		destroy(each);
}

static bool is_needed(const struct subsystem_records *records)
{
	return records->is_in_use || records->known_host_count;
}

void subsystem_records_prune(struct subsystem_records *records)
{
	if (is_needed(records))
		return;
	cntlids_forget(records);
	first_address_forget(records);
	nsids_forget(records);
	destroy(records);
}

static void make_room(struct target_records *all)
{
	list_for_each(struct subsystem_records, each, &all->subsystems, in_target) {
		if (!is_needed(each)) {
			subsystem_records_prune(each);
			return;
		}
	}
}

static struct subsystem_records *find_or_add(struct target *target, const char *nqn)
{
	struct target_records *all = &target->records;
	struct subsystem_records *records =
		nqn_tree_find(&all->subsystems_by_nqn, nqn, struct subsystem_records);

	if (records)
		return records;
	records = calloc(1, sizeof(*records));
	if (!records)
		return NULL;
	snprintf(records->nqn, sizeof(records->nqn), "%s", nqn);
	if (!nqn_tree_add(&all->subsystems_by_nqn, records->nqn)) {
		free(records);
		return NULL;
	}
	records->target = target;
	list_init(&records->known_hosts);
	list_init(&records->absent_hosts);
	list_append(&all->subsystems, &records->in_target);
	all->subsystem_count++;
	return records;
}

struct subsystem_records *subsystem_records_get(struct target *target, const char *nqn)
{
	struct subsystem_records *records = find_or_add(target, nqn);

	if (!records)
		return NULL;
	records->is_in_use = true;
	if (target->records.subsystem_count > MAX_SUBSYSTEM_RECORDS)
		make_room(&target->records);
	return records;
}

struct subsystem_records *record_get_subsystem(struct target *target, const json_object *value,
					       struct error *error)
{
	char nqn[TARGET_NQN_SIZE];

	if (record_get_text(value, "subsystem", nqn, sizeof(nqn), error) < 0)
		return NULL;

	struct subsystem_records *records = find_or_add(target, nqn);

	if (!records)
		error_set(error, -ENOMEM, "out of memory");
	return records;
}

/* Across an upgrade. */

static const struct parcel_member record_members[] = {
	PARCEL_TEXT("first_address", struct subsystem_records, first_address),
	PARCEL_NUMBER("reserved_cntlid", struct subsystem_records, reserved_cntlid),
	PARCEL_NUMBER("cntlids_left", struct subsystem_records, cntlids_left),
	{0},
};
PARCEL_OTHER_MEMBERS(struct subsystem_records, nqn, in_target, target, is_in_use, owners,
		     owner_count, known_hosts, absent_hosts, has_unsorted_hosts, hosts_by_key,
		     host_groups, known_host_count);

static const struct parcel_member owner_members[] = {
	PARCEL_BYTES("name", struct nsid_owner, name),
	PARCEL_BYTES("bdev_name", struct nsid_owner, bdev_name),
	PARCEL_NUMBER("is_from_earlier_run", struct nsid_owner, is_from_earlier_run),
	{0},
};
PARCEL_OTHER_MEMBERS(struct nsid_owner);

void subsystem_records_save_all(const struct target *target, struct parcel *parcel)
{
	list_for_each(struct subsystem_records, records, &target->records.subsystems, in_target) {
		parcel_begin(parcel, "subsystem_records");
		parcel_put_text(parcel, "nqn", records->nqn);
		parcel_put_members(parcel, record_members, records);
		parcel_put_number(parcel, "owner_count", records->owner_count);
		for (uint32_t i = 0; i < records->owner_count; i++) {
			if (uuid_is_null(records->owners[i].name))
				continue;
			parcel_begin(parcel, "owner");
			parcel_put_number(parcel, "index", i);
			parcel_put_members(parcel, owner_members, &records->owners[i]);
			parcel_end(parcel);
		}
		known_hosts_save(records, parcel);
		parcel_end(parcel);
	}
}

static bool load(struct subsystem_records *records, struct parcel_node *saved)
{
	parcel_get_members(saved, record_members, records);

	uint32_t count = parcel_get_at_most(saved, "owner_count", TARGET_MAX_NAMESPACES);

	free(records->owners);
	records->owners = calloc(MAX(count, 1), sizeof(*records->owners));
	records->owner_count = records->owners ? count : 0;
	if (!records->owners)
		return false;
	parcel_for_each(each, saved, "owner")
		parcel_get_members(
			&each, owner_members,
			&records->owners[parcel_get_at_most(&each, "index", MAX(count, 1) - 1)]);
	return known_hosts_load(records, saved);
}

bool subsystem_records_load_all(struct target *target, struct parcel_node *saved)
{
	list_for_each_safe(struct subsystem_records, each, &target->records.subsystems, in_target) {
		if (each->is_in_use)
			known_hosts_destroy(each);
		else
			destroy(each);
	}
	parcel_for_each(each, saved, "subsystem_records") {
		struct subsystem_records *records =
			find_or_add(target, parcel_get_text(&each, "nqn") ?: "");

		if (!records || !load(records, &each))
			return false;
	}
	return true;
}
