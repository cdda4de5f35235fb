/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Records go by the identifiers of the namespace, and outlast it. So removing a namespace and
 * adding it again lets no fenced host back in.
 */
#include "nvme/target/reservation/records.h"

#include "nvme/parcel/members.h"
#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/records/record.h"
#include "nvme/target/reservation/file.h"
#include "nvme/target/reservation/reservations.h"
#include "nvme/target/reservation/table.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define MAX_RECORDS (2 * BDEV_MAX_DEVICES)

struct reservation_record {
	uuid_t name; /* first, since it is the tree's key; see struct data_identity */
	struct list in_target;
	struct reservation_table *table; /* NULL while its namespace exists, and has the table */
	bool is_in_file;		 /* the last change also went to a ptpl_file */
};

static int compare_names(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(uuid_t));
}

static struct reservation_record *find(struct target_records *all, const uuid_t name)
{
	struct reservation_record **found = tfind(name, &all->reservations_by_name, compare_names);

	return found ? *found : NULL;
}

static void destroy(struct target_records *all, struct reservation_record *record)
{
	tdelete(record, &all->reservations_by_name, compare_names);
	list_remove(&record->in_target);
	all->reservation_count--;
	free(record->table);
	free(record);
}

void reservation_records_destroy(struct target *target)
{
	list_for_each_safe(struct reservation_record, record, &target->records.reservations,
			   in_target)
		destroy(&target->records, record);
}

static void put(struct target *target, const uuid_t name, json_object *value)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(name, text);
	record_put(target, value, "reservations/%s", text);
}

static void make_room(struct target *target)
{
	list_for_each(struct reservation_record, record, &target->records.reservations, in_target) {
		if (!record->table)
			continue;
		log_warning("forgetting the reservations of a namespace that was removed: those of "
			    "%d are kept",
			    MAX_RECORDS);
		put(target, record->name, NULL);
		destroy(&target->records, record);
		return;
	}
}

static struct reservation_record *add(struct target_records *all, const uuid_t name)
{
	struct reservation_record *record = calloc(1, sizeof(*record));

	if (!record)
		return NULL;
	uuid_copy(record->name, name);
	if (!tsearch(record, &all->reservations_by_name, compare_names)) {
		free(record);
		return NULL;
	}
	list_append(&all->reservations, &record->in_target);
	all->reservation_count++;
	return record;
}

const struct reservation_table *reservation_record_find(const struct namespace_state *state,
							bool *is_in_file)
{
	const struct reservation_record *record =
		find(&state->subsystem->target->records, state->data.name);

	*is_in_file = record && record->is_in_file;
	return record ? record->table : NULL;
}

bool reservation_record_take(struct namespace_state *state)
{
	struct target *target = state->subsystem->target;
	struct reservation_record *record = state->reservations.record;

	if (record)
		return true;
	record =
		find(&target->records, state->data.name) ?: add(&target->records, state->data.name);
	if (!record)
		return false;
	free(record->table);
	record->table = NULL;
	state->reservations.record = record;
	if (target->records.reservation_count > MAX_RECORDS)
		make_room(target);
	return true;
}

void reservation_record_give_back(struct namespace_state *state, struct reservation_table *table)
{
	struct target_records *all = &state->subsystem->target->records;
	struct reservation_record *record = state->reservations.record;

	record->table = table;
	record->is_in_file = state->reservations.is_in_file;
	list_remove(&record->in_target);
	list_append(&all->reservations, &record->in_target);
	if (!table)
		destroy(all, record);
}

bool reservation_record_put(const struct namespace_state *state,
			    const struct reservation_table *table)
{
	struct target *target = state->subsystem->target;

	if (!target->records.store || !reservations_can_outlast(state))
		return false;

	json_object *value = reservation_table_encode(table, reservations_owner(state));

	record_set_uuid(value, "name", state->data.name);
	json_set_flag(value, "is_in_file", state->reservations.is_in_file);
	put(target, state->data.name, value);
	return true;
}

static int restore(struct target_records *all, const json_object *value,
		   struct reservation_file *decoded, struct error *error)
{
	uuid_t name;

	if (record_get_uuid(value, "name", name, error) ||
	    reservation_decode(value, decoded, error))
		return error->code;
	if (find(all, name))
		return error_set(error, -EBADMSG, "another has the same \"name\"");

	struct reservation_table *table = reservation_table_shrink(&decoded->table);
	struct reservation_record *record = table ? add(all, name) : NULL;

	if (!record) {
		free(table);
		return error_set(error, -ENOMEM, "out of memory");
	}
	record->table = table;
	record->is_in_file = json_get_flag(value, "is_in_file");
	return 0;
}

int reservation_record_restore(struct target *target, const json_object *value, struct error *error)
{
	struct reservation_file *decoded = calloc(1, sizeof(*decoded));
	int result = decoded ? restore(&target->records, value, decoded, error)
			     : error_set(error, -ENOMEM, "out of memory");

	free(decoded);
	return result;
}

/* Across an upgrade. */

static const struct parcel_member record_members[] = {
	PARCEL_BYTES("name", struct reservation_record, name),
	PARCEL_NUMBER("is_in_file", struct reservation_record, is_in_file),
	{0},
};
PARCEL_OTHER_MEMBERS(struct reservation_record, in_target, table);

static const struct parcel_member table_members[] = {
	PARCEL_NUMBER("type", struct reservation_table, type),
	PARCEL_NUMBER("persists", struct reservation_table, persists),
	PARCEL_NUMBER("generation", struct reservation_table, generation),
	{0},
};
PARCEL_OTHER_MEMBERS(struct reservation_table, count, registrants);

static const struct parcel_member registrant_members[] = {
	PARCEL_BYTES("host_id", struct registrant, host_id),
	PARCEL_NUMBER("key", struct registrant, key),
	PARCEL_NUMBER("is_holder", struct registrant, is_holder),
	PARCEL_NUMBER("has_nqn", struct registrant, has_nqn),
	PARCEL_TEXT("nqn", struct registrant, nqn),
	{0},
};
PARCEL_OTHER_MEMBERS(struct registrant);

static void save_table(const struct reservation_table *table, struct parcel *parcel)
{
	parcel_put_members(parcel, table_members, table);
	for (unsigned i = 0; i < table->count; i++)
		parcel_put_struct(parcel, "registrant", registrant_members, &table->registrants[i]);
}

/* A group that is missing gives an empty table. */
static struct reservation_table *load_table(struct parcel_node *saved)
{
	unsigned count = 0;

	parcel_for_each(each, saved, "registrant")
		count++;

	struct reservation_table *table =
		count > RESERVATION_MAX_REGISTRANTS
			? NULL
			: calloc(1, offsetof(struct reservation_table, registrants) +
					    count * sizeof(struct registrant));

	if (!table)
		return NULL;
	parcel_get_members(saved, table_members, table);
	parcel_for_each(each, saved, "registrant")
		parcel_get_members(&each, registrant_members, &table->registrants[table->count++]);
	return table;
}

void reservation_records_save(const struct target *target, struct parcel *parcel)
{
	list_for_each(struct reservation_record, record, &target->records.reservations, in_target) {
		if (!record->table)
			continue;
		parcel_begin(parcel, "reservations");
		parcel_put_members(parcel, record_members, record);
		save_table(record->table, parcel);
		parcel_end(parcel);
	}
}

bool reservation_records_load(struct target *target, struct parcel_node *saved)
{
	struct target_records *all = &target->records;

	list_for_each_safe(struct reservation_record, record, &all->reservations, in_target) {
		if (record->table)
			destroy(all, record);
	}
	parcel_for_each(each, saved, "reservations") {
		struct reservation_record loaded = {0};

		parcel_get_members(&each, record_members, &loaded);

		struct reservation_record *record =
			find(all, loaded.name) ? NULL : add(all, loaded.name);

		if (!record || !(record->table = load_table(&each)))
			return false;
		record->is_in_file = loaded.is_in_file;
	}
	return true;
}

void reservation_record_save(const struct namespace_state *state, struct parcel *parcel)
{
	if (!state->reservations.record)
		return;
	parcel_begin(parcel, "reservations");
	save_table(reservations_table(state), parcel);
	parcel_end(parcel);
}

bool reservation_record_load(struct namespace_state *state, struct parcel_node *saved)
{
	struct parcel_node group = parcel_get_group(saved, "reservations");
	struct reservation_table *replaced = reservations_table(state);

	if (!parcel_exists(&group) && !state->reservations.record)
		return true;

	struct reservation_table *table = load_table(&group);

	if (!table || !reservation_record_take(state)) {
		free(table);
		return false;
	}
	reservations_publish(state, table);
	reservations_free_table(replaced);
	return true;
}
