/* SPDX-License-Identifier: BSD-3-Clause */
/* A store and its volumes, as the files of this folder see them. */
#pragma once

#include "nvme/bdev/core/child.h"
#include "nvme/bdev/volume/checkpoint.h"
#include "nvme/bdev/volume/journal.h"
#include "nvme/bdev/volume/space.h"

#define LOCK_BUCKETS 512

enum write_gate {
	GATE_OPEN,
	GATE_PAUSED, /* workers hold writes */
	GATE_CLOSED, /* they refuse them */
};

struct volume {
	struct bdev bdev;

	/* What workers read for each I/O, with the map's directory. */
	_Alignas(CACHE_LINE) struct volume_store *store;
	_Atomic uint64_t size;
	_Atomic enum write_gate gate;
	struct volume_map map;

	/* The home changes these under the catalog lock, and only for the call that has its turn.
	 */
	struct disk_volume disk;
	unsigned child_count;
	bool is_published; /* listings show it */
	struct list in_store;

	unsigned busy_count;  /* of inflations and decouplings; for the call that has its turn */
	bool flushes_first;   /* the home's: none of its writes may become unsettled */
	bool has_lost_writes; /* the home's: its next Flush fails */
};

/* One worker's part of a store. */
struct store_worker {
	_Alignas(CACHE_LINE) struct list held; /* writes for a paused volume */
	struct drain_leg for_space, for_call;
};

struct recovery {
	unsigned next_write; /* of the unsettled ones, to verify */
	bool is_verifying, is_reading;
	struct bdev_io io;
	struct store_waiter waiter;
	struct list awaiting_end;
};

struct volume_store {
	/* Fixed, or nearly so; workers read these. */
	struct bdev_stack stack; /* its children are for I/O that a worker translates */
	/* Never claimed. It has the children that go home, so that no other I/O waits for those. */
	struct bdev_stack pieces;
	struct bdev *base;
	struct bdev_thread *home;
	struct store_worker *workers;
	unsigned block_shift, base_shift;
	uint64_t salt; /* the superblock's */
	bool is_read_only;
	uint8_t *dma;
	char label[VOLUME_NAME_SIZE]; /* the name in messages; it changes under the catalog lock */

	/* A FUA write cannot go by itself: the record that maps its blocks may not be durable. */
	_Alignas(CACHE_LINE) atomic_bool has_unflushed_changes;

	/* The home's. */
	_Alignas(CACHE_LINE) struct bdev_channel channel;
	struct list ready;
	bool is_served; /* until then the thread that loads it stands in for the home */
	bool is_quiescing;
	struct message *quiet_message;
	_Atomic enum store_health health;
	_Atomic nvme_status_t failure;
	uint64_t failure_count;
	uint64_t base_resets;
	bool has_change_in_doubt; /* a failure undoes it, so no recovery may store it */
	uint64_t last_generation;
	EVP_CIPHER_CTX *granules_key;
	struct journal journal;
	struct space space;
	struct checkpoint checkpoint;
	struct recovery recovery;
	struct store_drain drain_for_space, drain_for_call;
	struct list locks[LOCK_BUCKETS]; /* of the pieces that are under way */

	/* The home changes these under the catalog lock. */
	pthread_mutex_t catalog_lock;
	struct disk_superblock super;
	struct list volumes; /* parents first */
	struct volume **by_id;
	unsigned volume_count;

	/* Blocking calls take turns, in the order of their coming. */
	pthread_mutex_t turn_lock;
	pthread_cond_t turn_ended;
	uint64_t next_ticket, current_ticket;
	uint32_t size_unit, max_volumes; /* the superblock's, for the call that has its turn */

	struct store_handover *handover; /* during an upgrade */
	void (*end_handover)(struct volume_store *store);
};

extern const struct bdev_upgrade_ops volume_upgrade_ops;

static inline struct volume *volume_of_map(const struct volume_map *map)
{
	return map ? container_of(map, struct volume, map) : NULL;
}

static inline struct volume *volume_parent(const struct volume *volume)
{
	return volume_of_map(volume->map.parent);
}

static inline uint64_t clusters_for(uint64_t size)
{
	return howmany(size, CLUSTER_SIZE);
}

/* store.c */

/* An empty store that is not served yet. */
struct volume_store *store_alloc(struct bdev_set *set, struct bdev *base,
				 const struct disk_superblock *super, struct error *error);
void store_free(struct volume_store *store);

void store_take_turn(struct volume_store *store);
void store_end_turn(struct volume_store *store);

/* Whether a blocking call has begun, and not ended. */
bool store_has_calls(struct volume_store *store);

/* For any thread. */
struct disk_superblock store_read_superblock(struct volume_store *store);

/* In its turn: refuses a read-only store, recovers a failed one, and waits for any checkpoint. */
int store_prepare_change(struct volume_store *store, struct error *error);

/* Says why the store has failed. Returns -EIO. */
int store_describe_failure(struct volume_store *store, struct error *error);

/* recovery.c */

void recovery_init(struct recovery *recovery);

/* Fails all that waits. `action` is for the log: "cannot write its journal". */
void store_fail(struct volume_store *store, nvme_status_t status, const char *action);

/* The same, and each volume's next Flush will fail. */
void store_fail_flush(struct volume_store *store, nvme_status_t status);

/* It also notices that the base may have lost its cache. */
bool store_is_healthy(struct volume_store *store);

/* For a store that is not healthy: until the next attempt has ended, with its status. */
void recovery_await(struct volume_store *store, struct store_waiter *waiter);
unsigned recovery_advance(struct volume_store *store);

/* catalog.c: the tree of volumes, for calls and for the journal's records alike. */

struct volume *catalog_alloc_volume(struct volume_store *store, const struct disk_volume *disk);
void catalog_free_volume(struct volume *volume);

static inline struct volume *catalog_by_id(const struct volume_store *store, uint32_t id)
{
	return id <= MAX_VOLUMES ? store->by_id[id] : NULL;
}

/* These two fail only for lack of memory, and then change nothing. */
int catalog_add(struct volume *volume);
int catalog_add_snapshot(struct volume *snapshot, struct volume *volume);

/* With a new parent, a sweep must follow, and the volume may share no leaf with the old one alone.
 */
void catalog_update(struct volume *volume, const struct disk_volume *disk);
int catalog_unshare_leaf(struct volume *volume, const struct volume *new_parent,
			 uint32_t leaf_index);

/* For a volume with at most one child. A sweep must follow, or catalog_put_back(). */
struct map_sweep catalog_remove(struct volume *volume);
void catalog_put_back(const struct map_sweep *sweep);

/* Gives its bdev its present size and protection, and lets listings show it. */
void catalog_publish(struct volume *volume);

/* bulk.c: long work on one volume's clusters, under its I/O. */

/* Zeroes what a volume that has shrunk still maps beyond its size. */
int volume_discard_tail(struct volume *volume, struct error *error);

/* Gives it copies of the clusters and leaves that it shares with its parent but not with `kept`. */
int volume_unshare(struct volume *volume, const struct volume *kept, struct error *error);
