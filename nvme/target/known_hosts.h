/* SPDX-License-Identifier: BSD-3-Clause */
/* What hosts take each NSID to be, and what follows when it is something else. */
#pragma once

#include "nvme/target/internal.h"

/* How far a host has got in letting go of data that has left its NSID. See stale_nsids.c. */
enum seen_stage {
	SEEN_HELD,
	SEEN_OMITTED,  /* it has read a list without the NSID */
	SEEN_NOTIFIED, /* and an event has been reported since */
	SEEN_RELEASED, /* and it has begun another scan */
};

struct seen_namespace {
	uint32_t nsid;
	enum seen_stage stage;
	struct data_identity data;
	uuid_t device; /* the bdev's UUID */
};

struct seen_set {
	struct seen_namespace *entries; /* by ascending NSID */
	uint32_t count, capacity;
};

struct known_host;

/* seen_set.c. Adding and copying fail only for lack of memory. */
struct seen_namespace *seen_find(const struct seen_set *set, uint32_t nsid);
struct seen_namespace *seen_find_or_add(struct seen_set *set, uint32_t nsid);
void seen_remove(struct seen_set *set, uint32_t nsid);
bool seen_copy(struct seen_set *copy, const struct seen_set *set);
json_object *seen_encode(const struct seen_set *set);
int seen_decode(struct seen_set *set, const json_object *list, struct error *error);

/* known_hosts.c. Joining gives a controller what its host has seen, unless memory is short. */
bool known_host_join(struct target_controller *controller);
void known_host_leave(struct target_controller *controller, bool is_shut_down);

/* Follows the controller's own set. Noting fails only for lack of memory. */
bool known_host_note_seen(struct known_host *host, const struct seen_namespace *seen);
void known_host_note_released(struct known_host *host, const struct seen_namespace *seen);

bool known_hosts_hold_nsid(const struct subsystem_records *records, uint32_t nsid);

/* Whether another path of that host holds other data that has the namespace's identifiers. */
bool known_host_has_same_identifiers_elsewhere(const struct known_host *host,
					       const struct namespace_state *state);

/* Gives the store the records that have changed. */
void known_hosts_put_changed(struct target *target);

/* The latest change that added to what the host has seen; 0 if none has in this run. */
uint64_t known_host_last_gain(const struct known_host *host);

void known_hosts_destroy(struct subsystem_records *records);
int known_host_restore(struct target *target, const json_object *value, struct error *error);

/* identify_wait.c. For a command that has succeeded: returns STATUS_PENDING if it must wait. */
nvme_status_t identify_await_store(struct target_request *request);
void identify_wait_tick(struct target *target);

/* stale_nsids.c. If the controller may see the namespace, this notes that it has. */
bool stale_nsids_admit(struct target_controller *controller,
		       const struct target_namespace *namespace);

/* When a controller is enabled. Fails only for lack of memory. */
bool stale_nsids_join(struct target_controller *controller);

/* Whether the NSID is listed, though it stays inactive until the host identifies it. */
bool stale_nsid_is_offered(const struct target_controller *controller, uint32_t nsid);

/* What the host does. A list covers the NSIDs above `after`, up to `last`. */
void stale_nsids_before_list(struct target_controller *controller, uint32_t after);
void stale_nsids_after_list(struct target_controller *controller, uint32_t after, uint32_t last);
void stale_nsids_note_event(struct target_controller *controller);
void stale_nsids_note_log_read(struct target_controller *controller);
void stale_nsids_note_identify(struct target_controller *controller, uint32_t nsid);

void stale_nsids_tick(struct target_controller *controller);
