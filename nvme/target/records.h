/* SPDX-License-Identifier: BSD-3-Clause */
/* The target's records, in memory and on their way to the store: see store.h. */
#pragma once

#include "nvme/support/json.h"
#include "nvme/target/store.h"

#include <uuid/uuid.h>

/* What a namespace holds. Two that are equal are the same data. */
struct data_identity {
	uuid_t name;	   /* a hash of the identifiers by which hosts know it */
	uint64_t instance; /* see struct bdev */
	uint32_t block_size;
};

static inline bool data_is_same(const struct data_identity *left, const struct data_identity *right)
{
	return uuid_compare(left->name, right->name) == 0 && left->instance == right->instance &&
	       left->block_size == right->block_size;
}

/* The data that last had an NSID. */
struct nsid_owner {
	uuid_t name;	  /* zero if none has */
	uuid_t bdev_name; /* a hash; zero unless the device's UUID is new at each start */
	bool is_from_earlier_run;
};

/* They may exist before their subsystem, and outlast it. */
struct subsystem_records {
	char nqn[TARGET_NQN_SIZE];
	struct list in_target;
	struct target *target;
	bool is_in_use;

	char first_address[TARGET_IP_SIZE]; /* may be empty */
	uint16_t reserved_cntlid;	    /* the last that may have been given out, or 0 */
	unsigned cntlids_left;
	struct nsid_owner *owners; /* by NSID - 1 */
	uint32_t owner_count;
	struct list known_hosts;
	unsigned known_host_count;
};

struct target_records {
	struct target_store *store; /* may be NULL */
	struct list subsystems;
	void *subsystems_by_nqn; /* a tsearch() tree */
	unsigned subsystem_count;

	/* See known_hosts.c and identify_wait.c. */
	unsigned known_host_count;
	struct list changed_hosts, waiting_requests;
	uint64_t last_change, syncing_change, stored_change;
	uint64_t sync_ticks; /* for which a request has waited */
	struct target_store_sync sync;
	bool is_syncing;
	bool has_refused; /* some controller may have `has_missed_identify` */
	uint64_t retry_at;

	/* See reservation_records.c. */
	struct list reservations;
	void *reservations_by_name; /* a tsearch() tree */
	unsigned reservation_count;
};

/* records.c */
void records_init(struct target_records *records);
void records_destroy(struct target *target);

/* Takes `value`. NULL deletes the record. */
void record_put(struct target *target, json_object *value, const char *key_format, ...)
	__attribute__((format(printf, 3, 4)));

/* Finds or makes them, for a new subsystem. NULL if there is no memory. */
struct subsystem_records *subsystem_records_get(struct target *target, const char *nqn);

/* Deletes them, unless their subsystem exists or a host may come back to it. */
void subsystem_records_prune(struct subsystem_records *records);

/* For restoring. Each of these fails with -EBADMSG and names the member. */
struct subsystem_records *record_get_subsystem(struct target *target, const json_object *value,
					       struct error *error);
int record_get_text(const json_object *value, const char *member, char *text, size_t size,
		    struct error *error);
int record_get_number(const json_object *value, const char *member, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct error *error);
int record_get_uuid(const json_object *value, const char *member, uuid_t uuid, struct error *error);
void record_set_uuid(json_object *value, const char *member, const uuid_t uuid);

/* controller_ids.c */
void cntlids_resume(struct target_subsystem *subsystem);
uint16_t cntlid_take(struct target_subsystem *subsystem); /* one must be free */
void cntlids_forget(struct subsystem_records *records);
int cntlids_restore(struct target *target, const json_object *value, struct error *error);

/* first_address.c */
struct target_queue;

bool first_address_admits(const struct target_subsystem *subsystem,
			  const struct target_queue *queue);
void first_address_note_connect(struct target_subsystem *subsystem,
				const struct target_queue *queue);
void first_address_note_device(struct target_subsystem *subsystem, const struct bdev *bdev);
void first_address_forget(struct subsystem_records *records);
int first_address_restore(struct target *target, const json_object *value, struct error *error);

/* nsids.c. Choosing returns the NSID, or a negative errno. */
struct namespace_state;

int nsid_choose(const struct namespace_state *state, uint32_t wanted, struct error *error);
void nsid_note_taken(const struct namespace_state *state);
void nsids_forget(struct subsystem_records *records);
int nsid_restore(struct target *target, const json_object *value, struct error *error);
