/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Hosts that may come back: those that saw a namespace and have not shut their controller down.
 *
 * A host's controllers reconnect and rescan each on its own, so there is a record for each path: an
 * NQN, a host identifier, and the addresses at both ends. Any but the NQN may change while the host
 * keeps its disks. A path that is new therefore starts from the latest record of its NQN.
 */
#include "nvme/target/records/known_hosts.h"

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
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

#define MAX_IN_SUBSYSTEM 4096
#define MAX_IN_TARGET 65536
#define PATH_SIZE (2 * TARGET_IP_SIZE + 16)
#define KEY "host/%" PRIu64

struct known_host {
	struct list in_subsystem, in_changed;
	struct subsystem_records *records;
	uint64_t id;	      /* unique in the target */
	uint64_t last_change; /* in terms of the records' `last_change` */
	uint64_t last_gain;   /* the last change that added a namespace */
	unsigned controller_count;
	struct seen_set seen;
	char nqn[TARGET_NQN_SIZE];
	uuid_t host_id;
	char path[PATH_SIZE];
};

static struct target_records *all_records(const struct known_host *host)
{
	return &host->records->target->records;
}

/* The record is encoded at the next Identify or tick, so once for any number of new namespaces. */
static void note_changed(struct known_host *host)
{
	host->last_change = ++all_records(host)->last_change;
	if (!list_is_linked(&host->in_changed))
		list_append(&all_records(host)->changed_hosts, &host->in_changed);
}

static struct known_host *create(struct subsystem_records *records)
{
	struct known_host *host = calloc(1, sizeof(*host));

	if (!host)
		return NULL;
	host->records = records;
	list_init(&host->in_changed);
	list_append(&records->known_hosts, &host->in_subsystem);
	records->known_host_count++;
	all_records(host)->known_host_count++;
	return host;
}

static void destroy(struct known_host *host)
{
	list_remove(&host->in_subsystem);
	list_remove(&host->in_changed);
	host->records->known_host_count--;
	all_records(host)->known_host_count--;
	free(host->seen.entries);
	free(host);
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

static struct known_host *oldest_absent(const struct subsystem_records *records,
					struct known_host *oldest)
{
	list_for_each(struct known_host, host, &records->known_hosts, in_subsystem) {
		if (!host->controller_count && (!oldest || host->last_change < oldest->last_change))
			oldest = host;
	}
	return oldest;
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
		    records->nqn, oldest->nqn);
	forget(oldest);
	subsystem_records_prune(records);
}

static bool has_same_nqn(const struct known_host *host, const struct known_host *other)
{
	return host != other && strcmp(host->nqn, other->nqn) == 0;
}

/*
 * The record that a new path starts from: the latest with the same addresses, or else the latest
 * that holds any namespace. Hosts without an NQN are matched by their identifier.
 */
static struct known_host *find_predecessor(const struct known_host *host)
{
	struct known_host *best = NULL;
	bool best_is_on_path = false;

	list_for_each(struct known_host, other, &host->records->known_hosts, in_subsystem) {
		if (!has_same_nqn(host, other) ||
		    (!*host->nqn && uuid_compare(host->host_id, other->host_id) != 0))
			continue;

		bool is_on_path = strcmp(host->path, other->path) == 0;

		if (!is_on_path && (best_is_on_path || !other->seen.count))
			continue;
		if (!best || is_on_path != best_is_on_path ||
		    other->last_change > best->last_change) {
			best = other;
			best_is_on_path = is_on_path;
		}
	}
	return best;
}

static struct known_host *find_or_add(const struct target_controller *controller)
{
	struct subsystem_records *records = controller->subsystem->records;
	const struct target_queue *queue = controller->admin_queue;
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "%s %s %u %u", queue->peer_address.host,
		 queue->local_address.host, queue->local_address.port,
		 (uint8_t)queue->local_address.transport);
	list_for_each(struct known_host, known, &records->known_hosts, in_subsystem) {
		if (uuid_compare(known->host_id, controller->host_id) == 0 &&
		    strcmp(known->nqn, controller->host->nqn) == 0 &&
		    strcmp(known->path, path) == 0)
			return known;
	}

	struct known_host *host = create(records);

	if (!host)
		return NULL;
	host->id = ++all_records(host)->last_change;
	memcpy(host->nqn, controller->host->nqn, sizeof(host->nqn));
	memcpy(host->path, path, sizeof(path));
	uuid_copy(host->host_id, controller->host_id);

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
	struct known_host *host = find_or_add(controller);

	controller->seen.count = 0;
	if (!host || !seen_copy(&controller->seen, &host->seen))
		return false;
	controller->known_host = host;
	controller->has_old_disks = host->seen.count;
	host->controller_count++;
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
	struct list *hosts = &host->records->known_hosts;

	list_for_each(struct known_host, other, hosts, in_subsystem) {
		if (*host->nqn && has_same_nqn(host, other) && other->seen.count) {
			note_changed(host);
			return;
		}
	}
	list_for_each_safe(struct known_host, other, hosts, in_subsystem) {
		if (has_same_nqn(host, other) && !other->controller_count && !other->seen.count)
			forget(other);
	}
	forget(host);
}

void known_host_leave(struct target_controller *controller, bool is_shut_down)
{
	struct known_host *host = controller->known_host;

	controller->known_host = NULL;
	if (!host || --host->controller_count)
		return;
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
	list_for_each(struct known_host, other, &host->records->known_hosts, in_subsystem) {
		const struct seen_namespace *seen = seen_find(&other->seen, state->namespace.nsid);

		if (seen && !data_is_same(&seen->data, &state->data) &&
		    uuid_compare(seen->data.name, state->data.name) == 0 &&
		    has_same_nqn(host, other) && strcmp(host->path, other->path) != 0)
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
				return host->nqn;
		}
	}
	return NULL;
}

static void put(const struct known_host *host)
{
	json_object *value = json_object_new_object();

	json_set_number(value, "id", host->id);
	json_set_number(value, "last_change", host->last_change);
	json_set_text(value, "subsystem", host->records->nqn);
	json_set_text(value, "nqn", host->nqn);
	record_set_uuid(value, "host_id", host->host_id);
	json_set_text(value, "path", host->path);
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
	struct known_host *host = records ? create(records) : NULL;
	struct target_records *all = &target->records;

	if (!host)
		return records ? error_set(error, -ENOMEM, "out of memory") : error->code;
	if (record_get_number(value, "id", 1, INT64_MAX, &host->id, error) ||
	    record_get_number(value, "last_change", host->id, INT64_MAX, &host->last_change,
			      error) ||
	    record_get_text(value, "nqn", host->nqn, sizeof(host->nqn), error) ||
	    record_get_uuid(value, "host_id", host->host_id, error) ||
	    record_get_text(value, "path", host->path, sizeof(host->path), error) ||
	    seen_decode(&host->seen, json_get(value, "seen"), error)) {
		destroy(host);
		return error->code;
	}
	all->last_change = all->stored_change = MAX(all->last_change, host->last_change);
	return 0;
}
