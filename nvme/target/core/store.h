/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Where the target keeps what it must remember across a restart, beside its configuration: what
 * each host saw, which data had which NSID, reservations, and controller ids. For the control
 * thread.
 *
 * A record is a key and a value, both text. Only the target looks inside them. Without a store it
 * keeps its records for as long as it runs.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/list.h"

struct target_store_sync {
	/* Runs once, and never within `sync`. `error` is NULL if the records are durable. */
	void (*done)(struct target_store_sync *sync, const struct error *error);
	struct list in_store; /* the store's */
};

struct target_store {
	/*
	 * Copies a record, or with a NULL `value` deletes one. It does not block. The store makes
	 * the last value of each key durable soon, and after a failure it tries again by itself.
	 */
	void (*put)(struct target_store *store, const char *key, const char *value);

	/* Reports when all that has been put so far is durable, or the attempt has failed. */
	void (*sync)(struct target_store *store, struct target_store_sync *sync);
};
