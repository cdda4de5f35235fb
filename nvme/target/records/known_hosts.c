/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hosts that may come back: those that saw a namespace and have not shut their controller down.
 *
 * A host's controllers reconnect and rescan each on its own, so there is a record for each path: an
 * NQN, a host identifier, and the addresses at both ends. Any but the NQN may change while the host
 * keeps its disks. A path that is new therefore starts from the latest record of its NQN.
 */
#include "nvme/target/records/known_hosts.h"

#include "nvme/parcel/members.h"
#include "nvme/support/error.h"
#include "nvme/support/log.h"
#include "nvme/target/core/controller.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/namespace_state.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/target.h"
#include "nvme/target/records/record.h"
#include "nvme/target/records/seen_set.h"
#include "nvme/target/records/subsystem_records.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define MAX_IN_SUBSYSTEM 4096
#define MAX_IN_TARGET 65536
#define PATH_SIZE (2 * TARGET_IP_SIZE + 16)
#define KEY "host/%" PRIu64

/* Its strings are padded with zeros, so that keys compare as bytes. */
struct host_key {
	char nqn[TARGET_NQN_SIZE];
	uuid_t host_id;
	char path[PATH_SIZE];
};

/*
 * The records of one NQN: all of them if the key's path is empty, or else those with that path.
 * Hosts without an NQN are grouped by their identifier. Each list has the latest change last.
 */
struct host_group {
	struct host_key key;
	unsigned references;
	struct list holding; /* of an NQN: those that hold a namespace */
	struct list unused;  /* of an NQN: those with no namespace and no controller */
	struct list on_path;
};

struct known_host {
	struct host_key key;
	struct list in_subsystem, in_changed;
	struct list in_nqn_group, in_path_group;
	struct list in_absent; /* while it has no controller, in the order of leaving */
	struct subsystem_records *records;
	struct host_group *nqn_group, *path_group;
	uint64_t id;	      /* unique in the target */
	uint64_t last_change; /* in terms of the records' `last_change` */
	uint64_t last_gain;   /* the last change that added a namespace */
	uint64_t departure;   /* the records' `last_change` when it left */
	unsigned controller_count;
	struct seen_set seen;
};

static struct target_records *all_records(const struct known_host *host)
{
	return &host->records->target->records;
}

static int compare_keys(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(struct host_key));
}

static struct host_group *hold_group(const struct known_host *host, bool of_path)
{
	struct host_group *group = calloc(1, sizeof(*group));

	if (!group)
		return NULL;
	group->key = host->key;
	if (*group->key.nqn)
		uuid_clear(group->key.host_id);
	if (!of_path)
		memset(group->key.path, 0, sizeof(group->key.path));
	list_init(&group->holding);
	list_init(&group->unused);
	list_init(&group->on_path);

	struct host_group **found = tsearch(group, &host->records->host_groups, compare_keys);

	if (!found || *found != group)
		free(group);
	if (!found)
		return NULL;
	(*found)->references++;
	return *found;
}

static void release_group(struct subsystem_records *records, struct host_group *group)
{
	if (!group || --group->references)
		return;
	tdelete(group, &records->host_groups, compare_keys);
	free(group);
}

static void make_latest(struct known_host *host)
{
	list_remove(&host->in_path_group);
	list_append(&host->path_group->on_path, &host->in_path_group);
	list_remove(&host->in_nqn_group);
	if (host->seen.count)
		list_append(&host->nqn_group->holding, &host->in_nqn_group);
	else if (!host->controller_count)
		list_append(&host->nqn_group->unused, &host->in_nqn_group);
}

static void note_absent(struct known_host *host)
{
	list_remove(&host->in_absent);
	list_append(&host->records->absent_hosts, &host->in_absent);
}

/* The record is encoded at the next Identify or tick, so once for any number of new namespaces. */
static void note_changed(struct known_host *host)
{
	host->last_change = ++all_records(host)->last_change;
	make_latest(host);
	if (!list_is_linked(&host->in_changed))
		list_append(&all_records(host)->changed_hosts, &host->in_changed);
}

static void destroy(struct known_host *host)
{
	struct subsystem_records *records = host->records;

	tdelete(host, &records->hosts_by_key, compare_keys);
	list_remove(&host->in_subsystem);
	list_remove(&host->in_changed);
	list_remove(&host->in_nqn_group);
	list_remove(&host->in_path_group);
	list_remove(&host->in_absent);
	release_group(records, host->nqn_group);
	release_group(records, host->path_group);
	records->known_host_count--;
	all_records(host)->known_host_count--;
	free(host->seen.entries);
	free(host);
}

static struct known_host *create(struct subsystem_records *records, const struct host_key *key)
{
	struct known_host *host = calloc(1, sizeof(*host));

	if (!host)
		return NULL;
	host->key = *key;
	host->records = records;
	list_init(&host->in_changed);
	list_init(&host->in_nqn_group);
	list_init(&host->in_path_group);
	list_init(&host->in_absent);
	note_absent(host);
	list_append(&records->known_hosts, &host->in_subsystem);
	records->known_host_count++;
	all_records(host)->known_host_count++;
	host->nqn_group = hold_group(host, false);
	host->path_group = hold_group(host, true);
	if (host->nqn_group && host->path_group &&
	    tsearch(host, &records->hosts_by_key, compare_keys))
		return host;
	destroy(host);
	return NULL;
}

void known_hosts_destroy(struct subsystem_records *records)
{
	list_for_each_safe(struct known_host, host, &records->known_hosts, in_subsystem)
		destroy(host);
}

static void forget(struct known_host *host)
{
	record_put(host->records->target, NULL, KEY, host->id);
	destroy(host);
}

static int compare_last_changes(const void *left, const void *right)
{
	uint64_t one = (*(struct known_host *const *)left)->last_change;
	uint64_t other = (*(struct known_host *const *)right)->last_change;

	return (one > other) - (one < other);
}

/* The store gives records in any order. Returns false if there is no memory. */
static bool sort_restored(struct subsystem_records *records)
{
	struct known_host **hosts =
		calloc(records->known_host_count + 1, sizeof(struct known_host *));
	size_t count = 0;

	if (!hosts)
		return false;
	list_for_each(struct known_host, host, &records->absent_hosts, in_absent)
		hosts[count++] = host;
	qsort(hosts, count, sizeof(struct known_host *), compare_last_changes);
	for (size_t i = 0; i < count; i++) {
		make_latest(hosts[i]);
		note_absent(hosts[i]);
	}
	free(hosts);
	records->has_unsorted_hosts = false;
	return true;
}

static struct known_host *oldest_absent(struct subsystem_records *records,
					struct known_host *oldest)
{
	if (list_is_empty(&records->absent_hosts) ||
	    (records->has_unsorted_hosts && !sort_restored(records)))
		return oldest;

	struct known_host *first = list_first(&records->absent_hosts, struct known_host, in_absent);

	return !oldest || first->departure < oldest->departure ? first : oldest;
}

/*
 * Forgets the longest absent host when there are too many. Tools make up an NQN for each run, and
 * one that is killed never shuts down.
 */
static void make_room(struct subsystem_records *records)
{
	const struct target_records *all = &records->target->records;
	struct known_host *oldest = NULL;

	if (records->known_host_count > MAX_IN_SUBSYSTEM) {
		oldest = oldest_absent(records, NULL);
	} else if (all->known_host_count > MAX_IN_TARGET) {
		list_for_each(struct subsystem_records, each, &all->subsystems, in_target)
			oldest = oldest_absent(each, oldest);
	}
	if (!oldest)
		return;
	records = oldest->records;
	log_warning("%s: forgetting host %s: too many hosts have left without a shutdown, and it "
		    "has been away the longest",
		    records->nqn, oldest->key.nqn);
	forget(oldest);
	subsystem_records_prune(records);
}

/*
 * The record that a new path starts from: the latest with the same addresses, or else the latest
 * that holds any namespace.
 */
static struct known_host *find_predecessor(const struct known_host *host)
{
	const struct list *on_path = &host->path_group->on_path,
			  *holding = &host->nqn_group->holding;

	if (!list_is_empty(on_path))
		return container_of(on_path->previous, struct known_host, in_path_group);
	if (!list_is_empty(holding))
		return container_of(holding->previous, struct known_host, in_nqn_group);
	return NULL;
}

static struct known_host *find_or_add(const struct target_controller *controller)
{
	struct subsystem_records *records = controller->subsystem->records;
	const struct target_queue *queue = controller->admin_queue;
	struct host_key key = {0};

	snprintf(key.nqn, sizeof(key.nqn), "%s", controller->host->nqn);
	uuid_copy(key.host_id, controller->host_id);
	snprintf(key.path, sizeof(key.path), "%s %s %u %u", queue->peer_address.host,
		 queue->local_address.host, queue->local_address.port,
		 (uint8_t)queue->local_address.transport);

	struct known_host **known = tfind(&key, &records->hosts_by_key, compare_keys);

	if (known)
		return *known;

	struct known_host *host = create(records, &key);

	if (!host)
		return NULL;
	host->id = ++all_records(host)->last_change;

	struct known_host *predecessor = find_predecessor(host);

	if (predecessor && !seen_copy(&host->seen, &predecessor->seen)) {
		destroy(host);
		return NULL;
	}
	if (host->seen.count)
		host->last_gain = host->id;
	if (predecessor && !predecessor->seen.count && !predecessor->controller_count)
		forget(predecessor);
	return host;
}

bool known_host_join(struct target_controller *controller)
{
	struct subsystem_records *records = controller->subsystem->records;
	struct known_host *host = !records->has_unsorted_hosts || sort_restored(records)
					  ? find_or_add(controller)
					  : NULL;

	controller->seen.count = 0;
	if (!host || !seen_copy(&controller->seen, &host->seen))
		return false;
	controller->known_host = host;
	controller->has_old_disks = host->seen.count;
	host->controller_count++;
	list_remove(&host->in_absent);
	note_changed(host);
	make_room(host->records);
	return true;
}

/*
 * While another path of the NQN holds something, an empty record stays. Otherwise a host that has
 * shut down would start from that other path's record at every connection.
 */
static void forget_if_all_are_empty(struct known_host *host)
{
	list_remove(&host->in_nqn_group);
	if (*host->key.nqn && !list_is_empty(&host->nqn_group->holding)) {
		note_changed(host);
		return;
	}
	list_for_each_safe(struct known_host, other, &host->nqn_group->unused, in_nqn_group)
		forget(other);
	forget(host);
}

void known_host_leave(struct target_controller *controller, bool is_shut_down)
{
	struct known_host *host = controller->known_host;

	controller->known_host = NULL;
	if (!host || --host->controller_count)
		return;
	note_absent(host);
	host->departure = all_records(host)->last_change;
	if (is_shut_down)
		host->seen.count = 0;
	if (!host->seen.count)
		forget_if_all_are_empty(host);
}

bool known_host_note_seen(struct known_host *host, const struct seen_namespace *seen)
{
	struct seen_namespace *entry = seen_find_or_add(&host->seen, seen->nsid);

	if (!entry)
		return false;
	if (!data_is_same(&entry->data, &seen->data) ||
	    uuid_compare(entry->device, seen->device) != 0) {
		*entry = *seen;
		note_changed(host);
		host->last_gain = host->last_change;
	}
	return true;
}

void known_host_note_released(struct known_host *host, const struct seen_namespace *seen)
{
	const struct seen_namespace *entry = seen_find(&host->seen, seen->nsid);

	/* Another controller on the same path may have gone on to the new data. */
	if (entry && data_is_same(&entry->data, &seen->data)) {
		seen_remove(&host->seen, seen->nsid);
		note_changed(host);
	}
}

bool known_host_has_disks_elsewhere(const struct known_host *host)
{
	list_for_each(struct known_host, other, &host->nqn_group->holding, in_nqn_group) {
		if (other != host)
			return true;
	}
	return false;
}

bool known_hosts_hold_nsid(const struct subsystem_records *records, uint32_t nsid)
{
	list_for_each(struct known_host, host, &records->known_hosts, in_subsystem) {
		if (seen_find(&host->seen, nsid))
			return true;
	}
	return false;
}

bool known_host_has_same_identifiers_elsewhere(const struct known_host *host,
					       const struct namespace_state *state)
{
	list_for_each(struct known_host, other, &host->nqn_group->holding, in_nqn_group) {
		const struct seen_namespace *seen = seen_find(&other->seen, state->namespace.nsid);

		if (seen && !data_is_same(&seen->data, &state->data) &&
		    uuid_compare(seen->data.name, state->data.name) == 0 &&
		    host->path_group != other->path_group)
			return true;
	}
	return false;
}

static bool holds_device(const struct known_host *host, const uuid_t device)
{
	for (uint32_t i = 0; i < host->seen.count; i++) {
		if (memcmp(host->seen.entries[i].device, device, sizeof(uuid_t)) == 0)
			return true;
	}
	return false;
}

const char *target_find_host_of_device(const struct target *target, const uint8_t uuid[16])
{
	list_for_each(struct subsystem_records, records, &target->records.subsystems, in_target) {
		list_for_each(struct known_host, host, &records->known_hosts, in_subsystem) {
			if (holds_device(host, uuid))
				return host->key.nqn;
		}
	}
	return NULL;
}

void target_subsystem_visit_absent_hosts(const struct target_subsystem *subsystem,
					 void (*visit)(void *context, const char *nqn,
						       const struct seen_set *seen),
					 void *context)
{
	list_for_each(struct known_host, host, &subsystem->records->known_hosts, in_subsystem)
		if (!host->controller_count && host->seen.count)
			visit(context, host->key.nqn, &host->seen);
}

static void put(const struct known_host *host)
{
	json_object *value = json_object_new_object();

	json_set_number(value, "id", host->id);
	json_set_number(value, "last_change", host->last_change);
	json_set_text(value, "subsystem", host->records->nqn);
	json_set_text(value, "nqn", host->key.nqn);
	record_set_uuid(value, "host_id", host->key.host_id);
	json_set_text(value, "path", host->key.path);
	json_set(value, "seen", seen_encode(&host->seen));
	record_put(host->records->target, value, KEY, host->id);
}

void known_hosts_put_changed(struct target *target)
{
	list_for_each_safe(struct known_host, host, &target->records.changed_hosts, in_changed) {
		list_remove(&host->in_changed);
		if (target->records.store)
			put(host);
	}
}

uint64_t known_host_last_gain(const struct known_host *host)
{
	return host->last_gain;
}

int known_host_restore(struct target *target, const json_object *value, struct error *error)
{
	struct subsystem_records *records = record_get_subsystem(target, value, error);
	struct target_records *all = &target->records;
	struct host_key key = {0};

	if (!records || record_get_text(value, "nqn", key.nqn, sizeof(key.nqn), error) ||
	    record_get_uuid(value, "host_id", key.host_id, error) ||
	    record_get_text(value, "path", key.path, sizeof(key.path), error))
		return error->code;

	struct known_host *host = create(records, &key);

	if (!host)
		return error_set(error, -ENOMEM, "out of memory");
	if (record_get_number(value, "id", 1, INT64_MAX, &host->id, error) ||
	    record_get_number(value, "last_change", host->id, INT64_MAX, &host->last_change,
			      error) ||
	    seen_decode(&host->seen, json_get(value, "seen"), error)) {
		destroy(host);
		return error->code;
	}
	host->departure = host->last_change;
	records->has_unsorted_hosts = true;
	all->last_change = all->stored_change = MAX(all->last_change, host->last_change);
	return 0;
}

/* Across an upgrade. */

static const struct parcel_member key_members[] = {
	PARCEL_TEXT("nqn", struct host_key, nqn),
	PARCEL_BYTES("host_id", struct host_key, host_id),
	PARCEL_TEXT("path", struct host_key, path),
	{0},
};
PARCEL_OTHER_MEMBERS(struct host_key);

static const struct parcel_member host_members[] = {
	PARCEL_NUMBER("id", struct known_host, id),
	PARCEL_NUMBER("last_change", struct known_host, last_change),
	PARCEL_NUMBER("last_gain", struct known_host, last_gain),
	PARCEL_NUMBER("departure", struct known_host, departure),
	{0},
};
PARCEL_OTHER_MEMBERS(struct known_host, key, in_subsystem, in_changed, in_nqn_group, in_path_group,
		     in_absent, records, nqn_group, path_group, controller_count, seen);

void known_hosts_save(const struct subsystem_records *records, struct parcel *parcel)
{
	list_for_each(struct known_host, host, &records->known_hosts, in_subsystem) {
		parcel_begin(parcel, "known_host");
		parcel_put_members(parcel, key_members, &host->key);
		parcel_put_members(parcel, host_members, host);
		parcel_put_number(parcel, "is_changed", list_is_linked(&host->in_changed));
		seen_save(&host->seen, parcel);
		parcel_end(parcel);
	}
}

bool known_hosts_load(struct subsystem_records *records, struct parcel_node *saved)
{
	parcel_for_each(each, saved, "known_host") {
		struct host_key key = {0};

		parcel_get_members(&each, key_members, &key);

		struct known_host *host = create(records, &key);

		if (!host)
			return false;
		parcel_get_members(&each, host_members, host);
		if (parcel_get_number(&each, "is_changed"))
			list_append(&all_records(host)->changed_hosts, &host->in_changed);
		if (!seen_load(&host->seen, &each))
			return false;
	}
	return sort_restored(records);
}

void known_host_save_link(const struct target_controller *controller, struct parcel *parcel)
{
	if (controller->known_host)
		parcel_put_struct(parcel, "known_host", key_members, &controller->known_host->key);
}

bool known_host_load_link(struct target_controller *controller, struct parcel_node *saved)
{
	struct subsystem_records *records = controller->subsystem->records;
	struct host_key key = {0};

	if (!parcel_has(saved, "known_host"))
		return true;
	parcel_get_struct(saved, "known_host", key_members, &key);

	struct known_host **known =
		records ? tfind(&key, &records->hosts_by_key, compare_keys) : NULL;

	if (!known)
		return false;
	controller->known_host = *known;
	(*known)->controller_count++;
	list_remove(&(*known)->in_absent);
	if (!(*known)->seen.count)
		list_remove(&(*known)->in_nqn_group);
	return true;
}
