/* SPDX-License-Identifier: BSD-3-Clause */
/* A namespace, as the rest of the daemon may read it. For the control thread. */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/target/core/limits.h"

#include <stdatomic.h>

struct target;
struct target_subsystem;

struct target_namespace {
	_Atomic(struct bdev *) bdev;
	_Atomic(struct bdev *) io_bdev; /* the same, but for a detour: see detour.h */
	_Atomic uint64_t block_count;	/* the device's, or `size_limit` if that is less */
	uint32_t block_size;
	uint32_t nsid;
	uint8_t uuid[16];
	uint8_t nguid[16];
	uint8_t eui64[8];
	bool is_shared; /* with another daemon, so no reservations and no fused commands */
	bool is_read_only;
	atomic_bool is_pending;	    /* its device is missing, and `bdev` is a placeholder */
	atomic_bool may_fail_over;  /* see failover.h */
	atomic_bool is_failed_over; /* so hosts are told that it is inaccessible here */
	bool is_masked;		    /* only `viewers` see it: see access.h */
	_Atomic uint32_t ana_group; /* 0 without ANA */
	unsigned viewer_count;
	struct list viewers;
	void *viewers_by_nqn;

	/* What keeps it the same disk to hosts after a move to another device. */
	uint64_t size_limit;	/* in blocks; 0: none */
	uint64_t instance_mask; /* its data's instance is the device's, XORed with this */
};

/* Whether it is inaccessible on every path, whatever states were set. */
static inline bool namespace_lacks_device(const struct target_namespace *namespace)
{
	return namespace->is_pending || namespace->is_failed_over;
}

/* A host that sees a masked namespace. */
struct namespace_viewer {
	struct list in_namespace;
	char nqn[TARGET_NQN_SIZE];
};

/* The namespace with the lowest NSID above `nsid`, or NULL. */
const struct target_namespace *
target_subsystem_next_namespace(const struct target_subsystem *subsystem, uint32_t nsid);

/* Both are NULL if no namespace has the device, or if that is being removed. */
const struct target_namespace *target_namespace_of_bdev(struct target *target,
							const struct bdev *bdev);
const struct target_subsystem *target_subsystem_of_bdev(struct target *target,
							const struct bdev *bdev);

struct namespace_viewer *namespace_find_viewer(const struct target_namespace *namespace,
					       const char *host_nqn);
bool namespace_is_visible_to(const struct target_namespace *namespace, const char *host_nqn);

/* Whether the host sees a namespace whose device is missing. */
bool namespace_is_pending_for(const struct target_subsystem *subsystem, const char *host_nqn);

/* Whether the namespace that had this NSID is still being removed. */
bool namespace_is_leaving(const struct target_subsystem *subsystem, uint32_t nsid);
