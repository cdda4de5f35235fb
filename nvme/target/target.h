/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The NVMe target: subsystems, their namespaces, hosts and listeners.
 *
 * All of it, controllers and admin queues too, belongs to one control thread and needs no lock.
 * Workers run I/O queues only (see queue.h), and read what they need without writing to it.
 */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/support/mailbox.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/core/listener.h"
#include "nvme/target/core/namespace.h"
#include "nvme/target/core/subsystem.h"
#include "nvme/target/core/text.h"

#include <netinet/in.h>

struct target;
struct target_thread;

/* The target starts with the discovery subsystem, which answers on every listening address. */
struct target *target_create(struct mailbox *control_mailbox, unsigned worker_count,
			     struct error *error);

/* Every queue must have been released, every removal done, and the workers stopped. */
void target_destroy(struct target *target);

/* Introduces worker `index`, before any queue exists. I/O queues run on what this returns. */
struct target_thread *target_add_worker(struct target *target, unsigned index,
					struct mailbox *mailbox, struct bdev_thread *bdevs);

/* TARGET_BOUNCE_MEMORY_SIZE bytes for Compare and Copy: page-aligned, in the bdevs' DMA region. */
void target_thread_set_bounce_buffers(struct target_thread *thread, void *memory);

/* `pass_time` is the worker's clock reading at the start of its current pass. */
void target_thread_set_clock(struct target_thread *thread, const uint64_t *pass_time);

/* `set_alarm` asks for one target_thread_wake() at `deadline`, in place of any it asked for. */
void target_thread_set_alarm(struct target_thread *thread,
			     void (*set_alarm)(void *context, uint64_t deadline), void *context);
void target_thread_wake(struct target_thread *thread);

/* Runs Keep Alive and the other timers. Call it every TARGET_TICK_MS. */
void target_tick(struct target *target, uint64_t now);

/* Before a tick: what hosts have sent in this last stretch of time may still be unread. */
void target_set_unheard_time(struct target *target, uint64_t duration);

struct target_subsystem_options {
	const char *nqn;
	const char *serial_number; /* NULL: derived from the NQN and the machine id */
	const char *model_number;  /* NULL: ours */
	bool allow_any_host;
	bool admits_first_address;  /* any host, but only from the first address that connects */
	bool reports_ana;	    /* as SPDK does: a namespace's group is by default its NSID */
	bool has_default_ana_group; /* ANA as Linux's target has it: by default, group 1 */
	uint32_t max_namespaces;    /* 0: the default */
	uint16_t min_cntlid, max_cntlid; /* 0: no bound */
};

struct target_subsystem *target_add_subsystem(struct target *target,
					      const struct target_subsystem_options *options,
					      struct error *error);

/* Linked by `in_target`, discovery first. */
struct list *target_subsystems(struct target *target);

/* An identifier that is given is kept exactly, even if zero. NULL takes the device's own. */
struct target_namespace_options {
	struct bdev *bdev;
	uint32_t nsid; /* 0: see records/nsids.c */
	const uint8_t *uuid, *nguid, *eui64;
	uint32_t ana_group; /* 0: the default */
	bool is_masked;
	bool is_pending; /* `bdev` only describes a device that is missing, and gets no I/O */
	uint64_t size_limit, instance_mask;		 /* see struct target_namespace */
	bool is_read_only, is_shared;			 /* it is so anyway if the device is */
	const struct reservation_file *reservation_file; /* already read; NULL: none persist */
};

/* Claims the device and tells connected hosts. Returns the NSID, or a negative errno. */
int target_subsystem_add_namespace(struct target_subsystem *subsystem,
				   const struct target_namespace_options *options,
				   struct error *error);

/*
 * Gives a pending namespace its device, which must have the placeholder's UUID and block size, and
 * tells connected hosts. Afterwards the placeholder is unclaimed and may be closed.
 */
int target_revive_namespace(struct target *target, struct bdev *placeholder, struct bdev *bdev,
			    struct error *error);

int target_subsystem_allow_host(struct target_subsystem *subsystem, const char *host_nqn,
				struct error *error);

/*
 * Also ends `admits_first_address`. Then target_enforce_access() disconnects those who lose access.
 */
void target_subsystem_allow_any_host(struct target_subsystem *subsystem, bool allow);

/* Sets the device's `rate_limits`. Those in MiB must fit 64 bits as bytes. */
void target_set_rate_limits(struct target *target, struct bdev *bdev,
			    const uint64_t limits[BDEV_LIMIT_COUNT]);

/* For a device whose reach may have changed: brings its namespace's ANA state in line. */
void target_review_reach(struct target *target, const struct bdev *bdev);

/* Gives the device a new size. Its namespace, if any, takes all of that, and tells its hosts. */
void target_resize_bdev(struct target *target, struct bdev *bdev, uint64_t block_count);

/* The second part of that alone, for a namespace that has a `size_limit`. */
void target_expand_namespace(struct target *target, const struct bdev *bdev);

/*
 * Removals. Each takes effect at once, and then waits for the I/O concerned that is in a backend:
 * never for a host, and holding up nothing else. The caller keeps this until `done`.
 */
struct target_removal {
	/* Runs once, from the control mailbox, unless the call that starts the removal fails. */
	void (*done)(struct target_removal *removal);
	uint64_t timeout; /* for a host or listener: stop waiting after so long; 0: never */
	bool timed_out;

	/* The target's. */
	struct message message;
	struct list in_target;
	struct target_subsystem *subsystem;
	const char *host_nqn;
	const struct target_address *address;
	bool concerns_unauthorized;
	uint64_t started_at;
};

/* Tells connected hosts. At `done` the device is unclaimed, has no I/O and may be closed. */
int target_subsystem_remove_namespace(struct target_subsystem *subsystem, uint32_t nsid,
				      struct target_removal *removal, struct error *error);

/*
 * The same for the namespace of a claimed device, once target_check_bdev_is_settled() agrees.
 * Several may share one `removal`, whose `done` then runs for each.
 */
void target_remove_bdev_namespace(struct target *target, const struct bdev *bdev,
				  struct target_removal *removal);

/* Fails with -EBUSY while the namespace is being moved, so that it cannot be removed or resized. */
int target_check_namespace_stays(const struct target_namespace *namespace, struct error *error);

/* The same, and also if the device, its namespace or the subsystem of that is being removed. */
int target_check_bdev_is_settled(struct target *target, const struct bdev *bdev,
				 struct error *error);

/* Only the latter, for a placeholder that is to give way to its device. */
int target_check_bdev_can_return(struct target *target, const struct bdev *bdev,
				 struct error *error);

/* These two disconnect the queues concerned. `host_nqn` and `address` must last until `done`. */
int target_subsystem_remove_host(struct target_subsystem *subsystem, const char *host_nqn,
				 struct target_removal *removal, struct error *error);
int target_subsystem_remove_listener(struct target_subsystem *subsystem,
				     const struct target_address *address,
				     struct target_removal *removal, struct error *error);

/*
 * Disconnects the hosts that the subsystem no longer allows, and the queues of a host with a key
 * that never authenticated. Returns false, and leaves `removal` alone, if there are none.
 */
bool target_enforce_access(struct target_subsystem *subsystem, struct target_removal *removal);

/* Not for discovery. At `done` the subsystem is gone and its devices are unclaimed. */
void target_delete_subsystem(struct target_subsystem *subsystem, struct target_removal *removal);

/* See struct target_referral. */
struct target_referral_options {
	const char *nqn; /* NULL for a discovery service */
	bool secure_channel;
	const struct target_address *listen_addresses;
	size_t listen_address_count;
};

/* Adding a referral again changes nothing. */
int target_add_referral(struct target *target, const struct target_address *address,
			const struct target_referral_options *options, struct error *error);
int target_remove_referral(struct target *target, const struct target_address *address,
			   const char *nqn, struct error *error);

/* NULL if there is none. `nqn` is as in the options. */
struct target_referral *target_find_referral(const struct target *target,
					     const struct target_address *address, const char *nqn);

/* Linked by `in_target`. */
struct list *target_referrals(struct target *target);
