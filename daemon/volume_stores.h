/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What a server keeps about its volume stores. The open stores themselves are found through the
 * set's stacks, and those that are not open through daemon/state/volumes.h. All for the control
 * thread.
 */
#pragma once

#include "nvme/bdev/volume/volume.h"

struct volume_stores {
	struct bdev_set *set;
	bool examines_only_named; /* bdev_auto_examine is off */
	json_object *named;	  /* as keys, the bdevs that bdev_examine has named */
	struct list jobs;
	json_object *warnings; /* by a store's UUID, what the log last said of its space */
	int lock_fd;	       /* see volume_stores_lock() */
};

/* A call that works on a thread. What it names stays open until it ends. */
struct volume_job {
	struct list in_stores;
	struct volume_store *store; /* each may be NULL */
	struct volume *volume;
	const char *new_store_name;
	bool is_exclusive; /* it deletes `volume`, or without one `store` */
	bool is_examining;
};

void volume_stores_init(struct volume_stores *stores, struct bdev_set *set);

/* Takes a zeroed one too. */
void volume_stores_destroy(struct volume_stores *stores);

/* The open store after `previous`, or with NULL the first. NULL after the last. */
struct volume_store *volume_stores_next(const struct volume_stores *stores,
					struct volume_store *previous);

#define volume_stores_for_each(store, stores)                                                      \
	for (struct volume_store * (store) = volume_stores_next(stores, NULL); (store);            \
	     (store) = volume_stores_next(stores, store))

/* The open store on this device, or NULL. */
static inline struct volume_store *volume_store_on(const struct bdev *bdev)
{
	return volume_store_of(bdev_stack_above(bdev));
}

/* A job that works on a device without a store claims it by a stack with this `noun`. */
extern const char volume_job_noun[];

static inline bool volume_stores_is_held(const struct bdev *bdev)
{
	return bdev_stack_above(bdev) && bdev_stack_above(bdev)->noun == volume_job_noun;
}

/* Lists the job, or fails with -EBUSY if it clashes with another. list_remove() ends it. */
int volume_stores_start_job(struct volume_stores *stores, struct volume_job *job,
			    struct error *error);

/* Fails with -EBUSY while a job works on the store. */
int volume_stores_check_idle(const struct volume_stores *stores, const struct volume_store *store,
			     struct error *error);

/* Fails unless a store may take this name. `job`, which may be NULL, is the one that asks. */
int volume_stores_check_name(const struct volume_stores *stores, const char *name,
			     const struct volume_job *job, struct error *error);

/*
 * Keeps this machine's other daemons from a store on a remote controller. Local storage has its own
 * lock. Fails with -EBUSY.
 */
int volume_stores_lock(struct volume_stores *stores, const uint8_t uuid[16], struct error *error);
void volume_stores_unlock(struct volume_stores *stores, const uint8_t uuid[16]);

/* The bytes that the store's thin volumes would still take if hosts wrote all of them. */
uint64_t volume_store_demand(struct volume_store *store);

/* Logs the stores that are filling. Call it every few seconds. */
void volume_stores_review(struct volume_stores *stores);

/* Before the workers stop. It blocks, and logs what fails. */
void volume_stores_sync(struct volume_stores *stores);
