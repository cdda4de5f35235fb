/* SPDX-License-Identifier: BSD-3-Clause */
/* All that the target keeps for a namespace, and how a worker finds it and holds it. */
#pragma once

#include "nvme/support/visit.h"
#include "nvme/target/core/counting.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/queue.h"
#include "nvme/target/core/request.h"
#include "nvme/target/core/status.h"
#include "nvme/target/core/thread.h"

#include <uuid/uuid.h>

struct namespace_state;
struct target;

#define NAMESPACE_IDENTIFIER_TYPES 3

struct namespace_identifier {
	enum nvme_ns_id_desc_nidt type;
	uint8_t length; /* 0 if the identifier is all zeros, which means none */
	const uint8_t *bytes;
	const struct namespace_state *owner;
};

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

/* What one worker has under way in one namespace. See namespace_removal.c. */
struct namespace_use {
	_Alignas(CACHE_LINE) uint32_t in_backend;
	uint32_t holds; /* those of `in_backend` that are no I/O */
	bool removal_waits;
	uint8_t bounce_buffers; /* this and the next two: see nvm/bounce_buffer.c */
	struct list bounce_waiters, in_waiting_uses;
};

/* See nvm/rate_limit.c. */
struct rate_limiter {
	_Alignas(CACHE_LINE) _Atomic uint64_t rates[BDEV_LIMIT_COUNT]; /* commands or bytes */
	atomic_uint generation;
	_Alignas(CACHE_LINE) _Atomic uint64_t reserved_until[BDEV_LIMIT_COUNT];
};

/* See reservation/reservations.h. All but `table` is the control thread's. */
struct reservations {
	_Atomic(struct reservation_table *) table;
	struct reservation_record *record; /* NULL until it has a table of its own */
	struct list changes;		   /* the first is under way */
	uint8_t masked_notices;
	void (*when_idle)(struct namespace_state *state);
	struct message became_idle;

	/* With a file. */
	char *path, *real_path;
	bool is_in_file; /* the last change went there too */
	struct list in_target;
};

/* See fabrics/shutdown.c. Each number is that of the latest shutdown which it holds for. */
struct namespace_flush {
	struct message message;
	struct bdev_io io;
	uint64_t wanted, begun, ended;
};

struct namespace_state {
	struct target_namespace namespace;
	uint64_t generation;	    /* unique, though NSIDs and addresses are reused */
	atomic_uint flags;	    /* enum namespace_flag */
	struct namespace_use *uses; /* by worker; they follow `counters` */
	struct target_subsystem *subsystem;
	struct namespace_identifier identifiers[NAMESPACE_IDENTIFIER_TYPES];
	struct data_identity data;
	struct bdev_claim claim;
	uint64_t added_at;
	uint16_t error_recovery_time;
	struct reservations reservations;
	struct namespace_flush flush;
	/* A private subsystem's namespace claims no device: it borrows another namespace's. */
	struct namespace_state *lender, *borrower;
	struct target_detour *detour;
	_Atomic uint64_t zeroes_promised_until; /* see detour.c */

	/* While it is being removed. */
	struct list in_leaving;
	struct worker_visit removal_visit;
	struct target_removal *removal; /* NULL if it goes with its subsystem */

	_Atomic(struct range_locks *) range_locks; /* NULL until its first fused pair */
	struct rate_limiter rate_limiter;

	io_counters_slot counters[];
};

static inline struct namespace_state *namespace_state(const struct target_namespace *namespace)
{
	return container_of(namespace, struct namespace_state, namespace);
}

/*
 * What takes a namespace's reads and writes off the plain path. A feature sets its flag only while
 * it is in use there, so a plain namespace pays one load for all of them.
 */
enum namespace_flag {
	/* These may refuse a command. */
	NS_WRITE_PROTECTED = 1 << 0,
	NS_RESERVED = 1 << 1,
	NS_HAD_PREEMPT_ABORT = 1 << 2,

	/* These may make it wait. */
	NS_RANGE_LOCKED = 1 << 3,
	NS_RATE_LIMITED = 1 << 4,
};

static inline unsigned namespace_flags(const struct target_namespace *namespace)
{
	/* Acquire: the state behind a flag was published before the flag was set. */
	return atomic_load_explicit(&namespace_state(namespace)->flags, memory_order_acquire);
}

/* On any thread. A command that has started already is unaffected: see ordering/write_drain.h. */
static inline void namespace_set_flag(struct namespace_state *state, enum namespace_flag flag,
				      bool is_set)
{
	if (is_set)
		atomic_fetch_or(&state->flags, flag);
	else
		atomic_fetch_and(&state->flags, ~(unsigned)flag);
}

/* NULL unless `nsid` is active. Safe on any thread that runs the connected queue. */
static inline struct target_namespace *queue_find_namespace(const struct target_queue *queue,
							    uint32_t nsid)
{
	if (unlikely(nsid - 1 >= queue->max_namespaces))
		return NULL;
	/* Acquire: the namespace was filled in before it was published. */
	return atomic_load_explicit(&queue->namespaces[nsid - 1], memory_order_acquire);
}

/* The namespace for which the request was prepared, or NULL if that has gone. */
static inline struct namespace_state *request_find_namespace(const struct target_request *request)
{
	struct target_namespace *found = queue_find_namespace(request->queue, request->sqe.nsid);

	return found && namespace_state(found)->generation == request->generation
		       ? namespace_state(found)
		       : NULL;
}

/* For an NSID that names no namespace. One that could (an inactive one) is only a bad field. */
static inline nvme_status_t refuse_nsid(const struct target_request *request)
{
	uint32_t nsid = request->sqe.nsid;
	bool is_valid = nsid != NVME_NSID_NONE && nsid <= request->queue->max_namespaces;

	return is_valid ? REFUSED(NVME_SC_INVALID_FIELD) : REFUSED(NVME_SC_INVALID_NS);
}

/* A worker holds a namespace for as long as it has I/O in its backend. */
static inline void namespace_get(const struct target_namespace *namespace,
				 const struct target_thread *thread)
{
	namespace_state(namespace)->uses[thread->index].in_backend++;
}

/* The namespace lasts at least until this worker next reads its mailbox. */
static inline void namespace_put(const struct target_namespace *namespace,
				 const struct target_thread *thread)
{
	struct namespace_state *state = namespace_state(namespace);
	struct namespace_use *use = &state->uses[thread->index];

	if (--use->in_backend == 0 && unlikely(use->removal_waits)) {
		use->removal_waits = false;
		/* By way of the mailbox, since the backend that completed is still on the stack. */
		worker_visit_repeat(&state->removal_visit);
	}
}

/* The same two for a command that needs its namespace between its I/Os as well. */
static inline void namespace_hold(const struct target_namespace *namespace,
				  const struct target_thread *thread)
{
	namespace_state(namespace)->uses[thread->index].holds++;
	namespace_get(namespace, thread);
}

static inline void namespace_release(const struct target_namespace *namespace,
				     const struct target_thread *thread)
{
	namespace_state(namespace)->uses[thread->index].holds--;
	namespace_put(namespace, thread);
}

/* Follows a change of the namespace's device, of its size, or of `size_limit`. */
static inline void namespace_update_size(struct target_namespace *namespace)
{
	uint64_t available = namespace->bdev->block_count;

	namespace->block_count = MIN(namespace->size_limit ?: available, available);
}

/* The namespace that exports the device, or NULL. For the control thread. */
struct namespace_state *namespace_of_bdev(struct target *target, const struct bdev *bdev);
