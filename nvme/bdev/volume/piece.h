/* SPDX-License-Identifier: BSD-3-Clause */
/* The children of a volume's I/O: those that a worker translates, and pieces, which go home. */
#pragma once

#include "nvme/bdev/volume/store.h"

/* Its worker's. */
struct volume_child {
	struct bdev_child core;
	struct volume *volume; /* NULL while it is free */
	uint8_t drains;	       /* that wait for it */
};

enum piece_kind {
	PIECE_WRITE,  /* within one cluster; without `data`, zeros within one granule */
	PIECE_COPY,   /* gives the volume a cluster of its own, unless `keeper` has it too */
	PIECE_CLEAR,  /* whole granules, in `count` clusters of one leaf */
	PIECE_SETTLE, /* waits until some granules can be read */
	PIECE_FLUSH,
};

struct piece {
	/* The sender sets these. `child.core.own_buffer` is a cluster's, where one may be needed.
	 */
	struct volume_child child;
	struct volume *volume;
	enum piece_kind kind;
	uint32_t index, count;
	uint32_t start, end; /* bytes within a cluster */
	uint8_t *data;
	const struct volume_map *keeper;
	bool must_be_durable;
	void (*done)(struct piece *piece); /* at the home, with `status` */

	nvme_status_t status;
	struct message message;
	struct store_waiter waiter;
	struct list in_locks, blocked;
	uint64_t failure_count; /* the store's, when it started */
	uint32_t cluster;
	uint16_t locked, added; /* granules */
	bool holds_new_cluster; /* which no entry names yet */
	bool is_checked, has_restarted;
};

/* At the home. */
void piece_start(struct piece *piece);

/* Whether a piece is at work on that cluster of the volume. */
bool piece_is_at(const struct volume *volume, uint32_t index);

/* On a worker. */
void drain_note_end(struct volume_store *store, struct volume_child *child);
void volume_retry_held(struct volume_store *store, struct bdev_thread *thread);
