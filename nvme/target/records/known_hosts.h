/* SPDX-License-Identifier: BSD-3-Clause */
/* Hosts that may come back, and what each takes its NSIDs to hold. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"

struct known_host;
struct namespace_state;
struct parcel;
struct parcel_node;
struct seen_namespace;
struct seen_set;
struct subsystem_records;
struct target;
struct target_controller;
struct target_subsystem;

/* Joining gives a controller what its host has seen. It fails only for lack of memory. */
bool known_host_join(struct target_controller *controller);
void known_host_leave(struct target_controller *controller, bool is_shut_down);

/* These follow a controller's own set. The first fails only for lack of memory. */
bool known_host_note_seen(struct known_host *host, const struct seen_namespace *seen);
void known_host_note_released(struct known_host *host, const struct seen_namespace *seen);

/* Whether another path of that host has seen a namespace, and completed no shutdown since. */
bool known_host_has_disks_elsewhere(const struct known_host *host);

bool known_hosts_hold_nsid(const struct subsystem_records *records, uint32_t nsid);

/* Whether another path of that host holds other data that has the namespace's identifiers. */
bool known_host_has_same_identifiers_elsewhere(const struct known_host *host,
					       const struct namespace_state *state);

/* Gives the store the records that have changed. */
void known_hosts_put_changed(struct target *target);

/* The number of the last change that added a namespace to the record; 0 if none has in this run. */
uint64_t known_host_last_gain(const struct known_host *host);

void known_hosts_destroy(struct subsystem_records *records);
int known_host_restore(struct target *target, const json_object *value, struct error *error);

/* For an upgrade: a subsystem's records, and then which is each controller's. False is a failure.
 */
void known_hosts_save(const struct subsystem_records *records, struct parcel *parcel);
bool known_hosts_load(struct subsystem_records *records, struct parcel_node *saved);
void known_host_save_link(const struct target_controller *controller, struct parcel *parcel);
bool known_host_load_link(struct target_controller *controller, struct parcel_node *saved);

/* A host that saw the device with this UUID and has not shut its controller down, or NULL. */
const char *target_find_host_of_device(const struct target *target, const uint8_t uuid[16]);

/* Visits each path on which a host saw namespaces, and went without shutting its controller down.
 */
void target_subsystem_visit_absent_hosts(const struct target_subsystem *subsystem,
					 void (*visit)(void *context, const char *nqn,
						       const struct seen_set *seen),
					 void *context);
