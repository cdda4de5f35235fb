/* SPDX-License-Identifier: BSD-3-Clause */
/* A controller. It belongs to the control thread, except where a field says otherwise. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/support/visit.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/error_log.h"
#include "nvme/target/core/events.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/thread.h"

struct target_subsystem;

#define TARGET_NVME_VERSION (1 << NVME_VS_MJR_SHIFT | 4 << NVME_VS_MNR_SHIFT)
#define TARGET_DYNAMIC_CNTLID 0xffff
#define CONTROLLER_MAX_ABORTS 4

/* One host NQN in one subsystem. */
struct target_host {
	/* See ordering/write_hold.h. Every command loads this, so it has its own line. */
	_Alignas(CACHE_LINE) _Atomic uint64_t write_holds;

	_Alignas(CACHE_LINE) struct list
		controllers;  /* until they end, linked by `stale.in_host` */
	uint64_t last_serial; /* see struct stale_check */
	struct list in_reviews;
	unsigned changes_since_review;
	unsigned controller_count;
	char nqn[TARGET_NQN_SIZE];

	/* See fabrics/shutdown.c. */
	bool was_enabled;
	bool may_have_written_before; /* through a controller that went without a shutdown */
	atomic_bool has_written[];    /* by NSID - 1; workers set it, once */
};

/* How far the hold on a suspect's writes has got. See ordering/stale_controller.c. */
enum suspect_stage {
	SUSPECT_NOT_HELD,
	SUSPECT_IN_GRACE,	    /* another's write waits, but this may pass first */
	SUSPECT_FINISHING_RELEASED, /* waiting for writes that were just released to complete */
	SUSPECT_HOLD_DUE,	    /* the hold begins at the next review */
	SUSPECT_DRAINING,	    /* its new writes are held; waiting for those in a backend */
	SUSPECT_DRAINED,	    /* newer controllers may write */
};

/*
 * Whether the host still has this controller. A host's controllers have serial numbers, in the
 * order in which they connected. Each serial number here stands for that controller and all older
 * ones.
 */
struct stale_check {
	atomic_uint holds; /* enum hold_flag; workers use this, and no other field */
	struct list in_host;
	uint64_t serial;
	uint64_t alive_after;	/* the host still had this controller after those had connected */
	uint64_t checked_after; /* what `alive_after` becomes if the liveness check passes, or 0 */
	uint64_t grace_ends_at, fails_writes_at;
	uint64_t last_arrival_at;
	bool is_overdue;

	enum suspect_stage stage;
	struct write_drain drain;
	bool drain_is_running; /* perhaps for an earlier hold */
};

/* See ordering/controller_watch.c. */
struct controller_watch_entry {
	struct list in_watch;
	uint64_t due_tick;
	bool is_watched, has_asked_for_reports;

	/* Whoever sets the flag, on any thread, then has the pointer. */
	atomic_bool is_reported;
	struct target_controller *next_reported;
};

struct controller_features {
	uint32_t arbitration;
	uint32_t power_management;
	uint32_t over_temperature, under_temperature;
	uint32_t write_atomicity;
	uint32_t event_configuration;
	uint32_t keep_alive_ms;
	bool write_cache_enabled;
};

/* An Abort that goes from worker to worker in search of its command. */
struct controller_abort {
	struct worker_visit visit;
	struct target_controller *controller; /* NULL while this is free */
	struct target_request *request;	      /* NULL once answered */
	uint64_t deadline;
	uint16_t qid, cid;
	bool aborted;
	atomic_bool given_up;
};

/* Where the last read of the discovery log ended. It holds only for that generation. */
struct discovery_cursor {
	const struct target_subsystem *subsystem; /* NULL before the first read */
	uint64_t first_entry;			  /* that subsystem's */
	uint64_t generation, entry_count;
};

/* CIU and CIRN, which change whenever the controller becomes ready. */
struct controller_instance {
	uint8_t uniquifier;
	uint64_t random;
};

struct target_controller {
	/* Every write reads this, so it is on a line that is seldom written. */
	_Alignas(CACHE_LINE) atomic_bool write_through;
	struct ns_visibility visibility;   /* read as often, and written as seldom */
	struct target_limits queue_limits; /* `limits`, with the controller's own MDTS */

	_Alignas(CACHE_LINE) struct target_subsystem *subsystem;
	struct target_host *host;
	const struct target_limits *limits; /* of its transport */
	struct list in_subsystem;	    /* among its controllers, or its ended ones */
	struct list in_target;		    /* until it ends */
	uint16_t cntlid;
	uint8_t host_id[16];
	struct target_queue *admin_queue; /* NULL once released */
	struct list io_queues;		  /* until released, so the ending ones too */

	uint32_t configuration; /* CC */
	unsigned shutdown_status;
	bool ready, fatal, resetting, was_enabled, ended;
	uint64_t shutdown_number; /* 0 until its flushes start; see fabrics/shutdown.c */
	bool shutdown_has_failed;
	atomic_uint reservation_commands; /* under way, on any of its I/O queues */
	struct stale_check stale;
	struct controller_watch_entry watch;
	struct controller_instance instance;
	struct list cross_resets; /* those that it has been asked for; see admin/cross_reset.c */

	struct known_host *known_host; /* from its enabling until its shutdown or end */
	struct seen_set seen;
	bool has_old_disks;	   /* its host knew namespaces from an earlier controller */
	bool waits_for_other_path; /* see admin/stale_nsids.c */
	bool has_missed_identify;  /* see admin/identify_wait.c */

	uint32_t connect_keep_alive_ms;
	bool heard_from_host, keep_alive_restarted; /* since the last tick */
	struct list in_ticks;			    /* see tick_wheel.h */
	uint64_t last_heard_at, interval_began_at, io_completions_seen;

	struct controller_abort aborts[CONTROLLER_MAX_ABORTS];
	struct discovery_cursor discovery_cursor;
	struct controller_features features;
	struct controller_events events;
	struct error_log error_log;
};

/* NS_HIDDEN or an ANA state. On any thread, for an NSID from 1 to max_namespaces. */
static inline uint8_t controller_ns_state(const struct target_controller *controller, uint32_t nsid)
{
	/* Acquire: a pending namespace gets its device before it becomes usable. */
	return atomic_load_explicit(&controller->visibility.states[nsid - 1], memory_order_acquire);
}

/* Whether it takes admin commands and I/O queues. */
static inline bool controller_is_operational(const struct target_controller *controller)
{
	return controller->ready && !controller->fatal && !controller->resetting &&
	       !controller->ended && controller->shutdown_status == NVME_CSTS_SHST_NORMAL;
}

/* Makes it findable by its id. Returns false if there is no memory. */
bool controller_register(struct target_controller *controller);
void controller_unregister(struct target_controller *controller);

/* Among those that have not ended. */
struct target_controller *controller_find(const struct target_subsystem *subsystem,
					  uint16_t cntlid);

/* With `qid` 0, whether it has any. */
bool controller_has_io_queue(const struct target_controller *controller, uint16_t qid);

/* Whether every I/O queue has stopped, and has nothing left in a backend. */
bool controller_io_has_ended(const struct target_controller *controller);
