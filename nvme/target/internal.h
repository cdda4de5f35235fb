/* SPDX-License-Identifier: BSD-3-Clause */
/* What the files of the target share about its configuration, threads and queues. */
#pragma once

#include "nvme/support/visit.h"
#include "nvme/target/authentication.h"
#include "nvme/target/counting.h"
#include "nvme/target/queue.h"
#include "nvme/target/records.h"
#include "nvme/target/reservations.h"

#include <stdlib.h>
#include <string.h>

/* Statuses that a retry cannot change. */
#define REFUSED(code) (NVME_STATUS(NVME_SCT_GENERIC, code) | NVME_SC_DNR)
#define REFUSED_SPECIFIC(code) (NVME_STATUS(NVME_SCT_CMD_SPECIFIC, code) | NVME_SC_DNR)

#define STATUS_COMPARE_FAILED (NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_COMPARE_FAILED) | NVME_SC_DNR)

#define TARGET_NVME_VERSION (1 << NVME_VS_MJR_SHIFT | 4 << NVME_VS_MNR_SHIFT)
#define TARGET_DYNAMIC_CNTLID 0xffff

/* Zeroed memory on cache lines of its own, or NULL. `size` is a multiple of CACHE_LINE. */
static inline void *allocate_aligned(size_t size)
{
	void *memory = aligned_alloc(CACHE_LINE, size);

	return memory ? memset(memory, 0, size) : NULL;
}

#define BOUNCE_BUFFER_COUNT 16

/* See scratch.h. */
struct bounce_buffers {
	void *free[BOUNCE_BUFFER_COUNT];
	unsigned free_count;
	bool is_serving;
	struct list waiters;
};

struct target_thread {
	_Alignas(CACHE_LINE) struct target *target;
	struct mailbox *mailbox;
	struct bdev_thread *bdevs;
	unsigned index;
	struct coarse_clock clock;

	struct list writes_in_backend, drains; /* see barrier.h */
	uint64_t writes_begun;

	struct bounce_buffers bounce_buffers;
	struct target_request *write_past_locks; /* see exclusion.c */
	struct list waiting_queues;		 /* see wait.h */
	void (*set_alarm)(void *context, uint64_t deadline);
	void *alarm_context;
	uint64_t alarm_at;

	struct message recheck;
	atomic_bool recheck_is_posted;
};

struct target {
	struct mailbox *control_mailbox;
	struct target_thread *workers;
	struct mailbox **worker_mailboxes;
	unsigned worker_count;

	struct list subsystems;
	unsigned subsystem_count;
	void *subsystems_by_nqn;  /* a tsearch() tree */
	void *identifiers;	  /* a tsearch() tree of struct namespace_identifier */
	void *namespaces_by_bdev; /* a tsearch() tree, whose keys are their `bdev` fields */
	uint64_t last_namespace_generation;
	struct list reservation_files; /* the namespaces that have one */
	struct target_subsystem *discovery;
	uint64_t discovery_generation;
	struct list ports;
	uint16_t port_count, last_port_id;
	struct list referrals;
	unsigned referral_count;
	struct list removals; /* those that wait for queues */

	struct target_records records;
	struct authenticator authenticator;
	struct list controllers;
	struct message write_waits; /* see doubt.c */
	atomic_bool write_waits_is_posted;
	struct list counted_hosts;
	unsigned counted_host_count;
	uint64_t started_at, now;
	uint8_t machine_id[16];
};

/* On any thread. `done` runs from `home`. */
static inline void target_visit_workers(const struct target *target, struct worker_visit *visit,
					worker_visit_step *run, struct mailbox *home,
					worker_visit_step *done)
{
	*visit = (struct worker_visit){
		.workers = target->worker_mailboxes,
		.worker_count = target->worker_count,
		.run = run,
		.home = home,
		.done = done,
	};
	worker_visit_start(visit);
}

/* One host NQN in one subsystem. Every write reads `write_holds`, so it has a line to itself. */
struct target_host {
	_Alignas(CACHE_LINE) _Atomic uint64_t write_holds; /* see fence.c */
	_Alignas(CACHE_LINE) struct list in_subsystem;
	struct list controllers; /* until they end; this and the next: see doubt.h */
	uint64_t last_serial;
	unsigned controller_count;
	char nqn[TARGET_NQN_SIZE];
};

/* One worker's hold on one namespace. See namespace_removal.c. */
struct namespace_use {
	_Alignas(CACHE_LINE) uint32_t in_backend;
	bool removal_waits;
	uint8_t bounce_buffers;
};

/* See rate_limit.c. */
struct rate_limiter {
	_Alignas(CACHE_LINE) _Atomic uint64_t rates[BDEV_LIMIT_COUNT]; /* commands or bytes */
	atomic_uint generation;
	_Alignas(CACHE_LINE) _Atomic uint64_t reserved_until[BDEV_LIMIT_COUNT];
};

#define NAMESPACE_IDENTIFIER_TYPES 3

struct namespace_identifier {
	enum nvme_ns_id_desc_nidt type;
	uint8_t length; /* 0 if the identifier is all zeros, which means none */
	const uint8_t *bytes;
	const struct namespace_state *owner;
};

struct namespace_state {
	struct target_namespace namespace;
	uint64_t generation;	    /* tells it from others that have had its NSID or its address */
	atomic_uint flags;	    /* enum namespace_flag */
	struct namespace_use *uses; /* by worker; they follow `counters` */
	struct target_subsystem *subsystem;
	struct namespace_identifier identifiers[NAMESPACE_IDENTIFIER_TYPES];
	struct data_identity data;
	uint64_t added_at;
	uint16_t error_recovery_time;
	struct reservations reservations;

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

/* text.c */
bool nqn_field_is_valid(const char field[NVME_NQN_LENGTH]);
int ascii_check(const char *what, const char *text, size_t max_length, struct error *error);
void ascii_pad(char *field, size_t size, const char *text);

/* subsystem.c */
void subsystem_destroy(struct target_subsystem *subsystem); /* but for what has a reference */
void subsystem_drop_reference(struct target_subsystem *subsystem);
bool subsystem_allows_host(const struct target_subsystem *subsystem, const char *host_nqn,
			   const struct target_queue *queue);

/* listener.c */
bool subsystem_listens_for(const struct target_subsystem *subsystem,
			   const struct target_queue *queue);
struct target_listener *subsystem_find_listener(const struct target_subsystem *subsystem,
						const struct target_address *address,
						struct error *error);
const struct target_listener *subsystem_listener_for(const struct target_subsystem *subsystem,
						     const struct target_queue *queue);
bool address_serves(const struct target_address *address, const struct target_queue *queue);
uint16_t port_find_id(const struct target *target, const struct target_address *address);
void listeners_destroy(struct target_subsystem *subsystem);

/* namespace.c */
struct namespace_state *namespace_of_bdev(struct target *target, const struct bdev *bdev);
bool namespace_is_pending_for(const struct target_subsystem *subsystem, const char *host_nqn);
void namespace_destroy(struct namespace_state *state);
void namespaces_destroy(struct target_subsystem *subsystem);

/* namespace_removal.c. A worker holds a namespace for as long as it has I/O in its backend. */
void namespace_start_removal(struct namespace_state *state, struct target_removal *removal);
bool namespace_is_leaving(const struct target_subsystem *subsystem, uint32_t nsid);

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

/* removal.c. Cutting off concerns one host, one address, or with neither the whole subsystem. */
void removal_cut_off(struct target_removal *removal, struct target_subsystem *subsystem,
		     const char *host_nqn, const struct target_address *address);
void removals_advance(struct target *target);
void removal_note_namespace_gone(struct target_subsystem *subsystem);

/* queue.c: `drained` waits for every reference. Dropping one may be the last look at the queue. */
static inline void queue_take_reference(struct target_queue *queue)
{
	queue->references++;
}

static inline void queue_drop_reference(struct target_queue *queue)
{
	if (--queue->references == 0 && unlikely(queue->stopped)) {
		atomic_store(&queue->is_drained, true);
		queue->ops->drained(queue);
	}
}

/* Hands a request back. Without a reference, neither it nor its queue may be used afterwards. */
void request_complete(struct target_request *request, nvme_status_t status);

/* fence.c. A host's `write_holds` counts ending queues, and above them controllers that doubt.c
 * holds.
 */
#define WRITE_HOLD_ONE_CONTROLLER (1ULL << 32)
bool write_hold_concerns(const struct target_queue *queue);

/* Nonzero while the writes of any of the host's controllers may have to wait. */
static inline uint64_t host_write_holds(const struct target_host *host)
{
	/* Acquire: the writes behind a hold that has ended did so before the caller's begins. */
	return atomic_load_explicit(&host->write_holds, memory_order_acquire);
}

static inline bool write_hold_applies(const struct target_queue *queue)
{
	return host_write_holds(queue->host) && write_hold_concerns(queue);
}

void write_holds_recheck(struct target *target);
void write_hold_begin(struct target_queue *queue);
void write_hold_note_writes_ended(struct target_queue *queue);
void write_hold_wait(struct target_request *request, request_resume_t *resume);
void write_hold_review(struct target_queue *queue);

/* rate_limit.c */
void thread_wake_by(struct target_thread *thread, uint64_t deadline);

/* io.c */
nvme_status_t io_prepare(struct target_request *request);
void io_execute(struct target_request *request);
void io_fail(struct target_request *request, nvme_status_t status);
void io_resume(struct target_request *request, nvme_status_t status);
uint32_t io_command_effects(uint8_t opcode);

/* For an NSID that names no namespace. One that could (an inactive one) is only a bad field. */
static inline nvme_status_t refuse_nsid(const struct target_request *request)
{
	uint32_t nsid = request->sqe.nsid;
	bool is_valid = nsid != NVME_NSID_NONE && nsid <= request->queue->max_namespaces;

	return is_valid ? REFUSED(NVME_SC_INVALID_FIELD) : REFUSED(NVME_SC_INVALID_NS);
}

/* The fuse and PSDT bits of an admin or I/O command: not fused, and one of the two SGL forms. */
static inline bool sqe_flags_are_valid(const struct nvme_sqe *sqe)
{
	unsigned flags = sqe->flags & (NVME_SQE_FUSE_MASK | NVME_SQE_PSDT_MASK);

	return flags == NVME_SQE_PSDT_SGL || flags == NVME_SQE_PSDT_SGL << 1;
}
