/* SPDX-License-Identifier: BSD-3-Clause */
/* What is remembered of one subsystem. The records may exist before it does, and outlast it. */
#pragma once

#include "nvme/support/error.h"
#include "nvme/support/json.h"
#include "nvme/target/core/limits.h"
#include "nvmfx/list.h"

#include <uuid/uuid.h>

struct parcel;
struct parcel_node;
struct target;

/* The data that last had an NSID. */
struct nsid_owner {
	uuid_t name;	  /* zero if none has */
	uuid_t bdev_name; /* a hash; zero unless the device's UUID is new at each start */
	bool is_from_earlier_run;
};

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
	struct list known_hosts, absent_hosts;
	bool has_unsorted_hosts;
	void *hosts_by_key, *host_groups; /* tsearch() trees */
	unsigned known_host_count;
};

/* Finds or makes them, for a new subsystem. NULL if there is no memory. */
struct subsystem_records *subsystem_records_get(struct target *target, const char *nqn);

/* The same for a stored record that names its subsystem. */
struct subsystem_records *record_get_subsystem(struct target *target, const json_object *value,
					       struct error *error);

/* Deletes them from the store too, unless their subsystem exists or a host may come back to it. */
void subsystem_records_prune(struct subsystem_records *records);

/* Frees those of all subsystems, and leaves the store alone. */
void subsystem_records_destroy_all(struct target *target);

/* For an upgrade. Loading replaces all, leaves the store alone, and fails for lack of memory. */
void subsystem_records_save_all(const struct target *target, struct parcel *parcel);
bool subsystem_records_load_all(struct target *target, struct parcel_node *saved);
