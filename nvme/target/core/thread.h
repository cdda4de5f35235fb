/* SPDX-License-Identifier: BSD-3-Clause */
/* What the target keeps for each worker. */
#pragma once

#include "nvme/support/visit.h"
#include "nvme/target/core/review_wheel.h"
#include "nvmfx/list.h"

struct target_request;

/* See nvm/bounce_buffer.h. */
struct bounce_buffers {
	uint8_t *memory;
	uint64_t free_large, free_small; /* bitmaps */
	bool is_serving;
	struct list waiting_uses; /* of namespaces, which take turns */
};

/* See ordering/write_drain.h. */
struct write_drain {
	/* Asked on each worker, of any command that modifies data. */
	bool (*concerns)(const struct write_drain *drain, const struct target_request *write);

	/* Runs once, from `home`, and never within write_drain_start(). */
	void (*done)(struct write_drain *drain);
	struct mailbox *home;

	/* The drain's own. */
	struct worker_visit visit;
	struct target *target;
	struct list in_thread;
	uint64_t last_write; /* the newest that the current worker had begun when the drain came */
};

/* The time as of a recent completion. See counting.h. */
struct coarse_clock {
	const uint64_t *pass_time;
	uint64_t reading;
	unsigned uses_left;
};

struct target_thread {
	_Alignas(CACHE_LINE) struct target *target;
	struct mailbox *mailbox;
	struct bdev_thread *bdevs;
	unsigned index;
	struct coarse_clock clock;

	struct list writes_in_backend, drains; /* see ordering/write_drain.h */
	uint64_t writes_begun;

	struct bounce_buffers bounce_buffers;
	struct target_request *write_past_locks; /* see ordering/range_lock.c */
	struct list waiting_queues;		 /* see wait.h */
	void (*set_alarm)(void *context, uint64_t deadline);
	void *alarm_context;
	uint64_t alarm_at;

	struct message recheck; /* of the held writes */
	atomic_bool recheck_is_posted;

	struct review_wheel reviews;
};
