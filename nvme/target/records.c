/* SPDX-License-Identifier: BSD-3-Clause */
/* What all records share. A key starts with the record's kind, and its value is a JSON object. */
#include "nvme/support/log.h"
#include "nvme/target/controller.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>

/* A caller that replays its own calls may never bring a subsystem back, nor delete it. */
#define MAX_SUBSYSTEM_RECORDS (2 * TARGET_MAX_SUBSYSTEMS)

void records_init(struct target_records *records)
{
	list_init(&records->subsystems);
	list_init(&records->changed_hosts);
	list_init(&records->waiting_requests);
	list_init(&records->reservations);
}

void target_set_store(struct target *target, struct target_store *store)
{
	target->records.store = store;
}

void record_put(struct target *target, json_object *value, const char *key_format, ...)
{
	struct target_store *store = target->records.store;
	char key[TARGET_NQN_SIZE + 32];
	va_list arguments;

	if (store) {
		const char *text = json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN);

		va_start(arguments, key_format);
		vsnprintf(key, sizeof(key), key_format, arguments);
		va_end(arguments);
		if (text)
			store->put(store, key, value ? text : NULL);
		else
			log_error("cannot store the record %s: out of memory", key);
	}
	json_object_put(value);
}

/* The tree's keys are the `nqn` arrays. */
static int compare_nqns(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void destroy(struct subsystem_records *records)
{
	struct target_records *all = &records->target->records;

	known_hosts_destroy(records);
	tdelete(records->nqn, &all->subsystems_by_nqn, compare_nqns);
	list_remove(&records->in_target);
	all->subsystem_count--;
	free(records->owners);
	free(records);
}

void records_destroy(struct target *target)
{
	list_for_each_safe(struct subsystem_records, each, &target->records.subsystems, in_target)
		destroy(each);
	reservation_records_destroy(target);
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
	char **found = tfind(nqn, &all->subsystems_by_nqn, compare_nqns);

	if (found)
		return container_of(*found, struct subsystem_records, nqn);

	struct subsystem_records *records = calloc(1, sizeof(*records));

	if (!records)
		return NULL;
	snprintf(records->nqn, sizeof(records->nqn), "%s", nqn);
	if (!tsearch(records->nqn, &all->subsystems_by_nqn, compare_nqns)) {
		free(records);
		return NULL;
	}
	records->target = target;
	list_init(&records->known_hosts);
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

int record_get_text(const json_object *value, const char *member, char *text, size_t size,
		    struct error *error)
{
	if (!json_object_is_type(json_get(value, member), json_type_string) ||
	    (size_t)snprintf(text, size, "%s", json_get_text(value, member)) >= size)
		return error_set(error, -EBADMSG, "\"%s\" must be text of up to %zu bytes", member,
				 size - 1);
	return 0;
}

int record_get_number(const json_object *value, const char *member, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct error *error)
{
	const json_object *found = json_get(value, member);

	*number = json_get_number(value, member);
	if (!json_object_is_type(found, json_type_int) || json_object_get_int64(found) < 0 ||
	    *number < minimum || *number > maximum)
		return error_set(error, -EBADMSG,
				 "\"%s\" must be a number from %" PRIu64 " to %" PRIu64, member,
				 minimum, maximum);
	return 0;
}

int record_get_uuid(const json_object *value, const char *member, uuid_t uuid, struct error *error)
{
	if (uuid_parse(json_get_text(value, member), uuid) < 0)
		return error_set(error, -EBADMSG, "\"%s\" must be a UUID", member);
	return 0;
}

void record_set_uuid(json_object *value, const char *member, const uuid_t uuid)
{
	char text[UUID_STR_LEN];

	uuid_unparse_lower(uuid, text);
	json_set_text(value, member, text);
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

static int restore(struct target *target, const char *key, const json_object *value,
		   struct error *error)
{
	static const struct {
		const char *prefix;
		int (*restore)(struct target *target, const json_object *value,
			       struct error *error);
	} kinds[] = {
		{"cntlid/", cntlids_restore},
		{"first_address/", first_address_restore},
		{"nsid/", nsid_restore},
		{"host/", known_host_restore},
		{"reservations/", reservation_record_restore},
	};

	if (!json_object_is_type(value, json_type_object))
		return error_set(error, -EBADMSG, "it is no JSON object");
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		if (strncmp(key, kinds[i].prefix, strlen(kinds[i].prefix)) == 0)
			return kinds[i].restore(target, value, error);
	}
	return error_set(error, -ENOTSUP, "nvmfxd " NVMFX_VERSION " does not know its kind");
}

int target_restore_record(struct target *target, const char *key, const char *value,
			  struct error *error)
{
	json_object *parsed = json_tokener_parse(value);
	int result = restore(target, key, parsed, error);

	json_object_put(parsed);
	return result < 0 ? error_prefix(error, "the record %.300s", key) : 0;
}
