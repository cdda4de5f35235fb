/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One worker is a store's home. It alone changes maps, allocates and writes metadata, in short
 * steps between its other work, so none of that needs a lock. Other workers send it the I/O that
 * they cannot translate, and blocking calls send it their steps.
 */
#pragma once

#include "nvme/bdev/volume/device.h"

/* Something that waits at the home. It is resumed from the home's poll, never by who wakes it. */
struct store_waiter {
	struct list in_list;
	void (*resume)(struct store_waiter *waiter);
	uint64_t sequence;
	nvme_status_t status; /* not 0 if the store has failed */
};

enum store_health {
	STORE_HEALTHY,
	STORE_FAILED, /* the device may lack some of what memory has */
	STORE_RECOVERING,
};

void home_init(struct volume_store *store);

/* Has the home look for work in its next poll. */
void home_kick(struct volume_store *store);

/* Fails the waiter at once unless the store is healthy. */
void home_wait(struct volume_store *store, struct list *list, struct store_waiter *waiter);
void home_wake(struct volume_store *store, struct store_waiter *waiter, nvme_status_t status);
void home_wake_all(struct volume_store *store, struct list *list, nvme_status_t status);

/* Starts an I/O of the home's on the base. */
void home_submit(struct volume_store *store, struct bdev_io *io, enum bdev_operation operation,
		 uint64_t offset, uint64_t size, void *buffer, void (*done)(struct bdev_io *io));

/* A step of a blocking call. It ends the call itself, or has `waiter` woken, which does. */
struct home_call {
	struct message message;
	struct store_waiter waiter;
	struct volume_store *store;
	void (*run)(struct home_call *call);
	void *argument;
	int result;
	sem_t done;
};

/* Returns what home_call_end() was given. For a woken waiter that is -EIO or 0. */
int home_call(struct volume_store *store, void (*run)(struct home_call *call), void *argument);
void home_call_end(struct home_call *call, int result);

/* Ends the home's own work and starts no more. It handles the message when none of its I/O is left.
 */
void home_start_quiescing(struct volume_store *store, struct message *message,
			  void (*handle)(struct message *message));

/* Steps for home_call(): the same, and its undoing, which also starts a store that is new. */
void home_quiesce(struct home_call *call);
void home_unquiesce(struct home_call *call);

/* A visit to all workers at once, which may wait for some of the I/O that they have started. */
enum drain_owner {
	DRAIN_FOR_SPACE = 1 << 0, /* waits for all I/O that workers have translated */
	DRAIN_FOR_CALL = 1 << 1,  /* waits for all writes of one volume, if any is given */
};

struct drain_leg {
	struct message message;
	struct store_drain *drain;
	unsigned worker, awaited;
};

struct store_drain {
	struct volume_store *store;
	enum drain_owner owner;
	const struct volume *volume;
	unsigned unfinished;
	struct store_waiter *waiter;
};

/* Workers also try again the writes that they hold for a paused volume. It cannot fail. */
void drain_start(struct volume_store *store, enum drain_owner owner, const struct volume *volume,
		 struct store_waiter *waiter);
