/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Copies a live namespace to another bdev, and keeps that in step. The namespace keeps its bdev,
 * and only its I/O takes a detour through a mirror of the two. A destination that fails or hangs
 * costs hosts no error. All of this is for the control thread.
 *
 * While a copy exists it has the destination claimed, and the namespace cannot be removed or
 * resized. A copy ends with the daemon, in an upgrade too, unless its owner starts it again.
 */
#pragma once

#include "daemon/rpc/call.h"

struct ns_copy;
struct parcel;

struct ns_copy_options {
	const struct target_namespace *namespace;
	struct bdev *destination;
	uint64_t max_rate;	     /* in bytes a second; 0: no limit */
	const char *record_path;     /* where progress outlasts the daemon; NULL: nowhere */
	bool overwrites;	     /* as in struct copy_needs */
	bool is_destination_checked; /* by ns_copy_check(), when the copy first began */
	/* A destination that fails or is reset is caught up when it is back: no NS_COPY_FAILED. */
	bool outlasts_failures;
};

enum ns_copy_state {
	NS_COPY_COPYING,
	NS_COPY_IN_STEP, /* the destination has every write that was acknowledged */
	NS_COPY_FAILED,	 /* for good: stop it, and start another */
};

struct ns_copy_progress {
	enum ns_copy_state state;
	uint64_t copied, total; /* bytes */
	unsigned failures;	/* how often the destination has been dropped */
	struct error cause;	/* of NS_COPY_FAILED, or of a copy that is stuck; else code 0 */
};

/* Runs once, from the loop, and never within the call that takes it. */
typedef void ns_copy_done_t(void *context, const struct error *failure);

/*
 * Refuses a namespace that is pending, shared or busy, and what copy_target_check() does. It does
 * not look at what the destination holds.
 */
int ns_copy_check(struct rpc_service *service, const struct ns_copy_options *options,
		  struct error *error);

/* Checks that too. It blocks only to read or make the file at `record_path`. */
struct ns_copy *ns_copy_start(struct rpc_service *service, const struct ns_copy_options *options,
			      struct error *error);

void ns_copy_get_progress(struct ns_copy *copy, struct ns_copy_progress *progress);
void ns_copy_set_rate(struct ns_copy *copy, uint64_t max_rate);

/*
 * Flushes the destination. It succeeds only if the copy is in step afterwards, and the destination
 * has lost nothing in a reset or a reconnection. One at a time.
 */
void ns_copy_flush(struct ns_copy *copy, ns_copy_done_t *done, void *context);

/*
 * Sends the namespace's I/O straight to its bdev again. At `done`, which may be NULL, the copy is
 * freed, and the destination is unclaimed and has no I/O. A flush under way ends first.
 */
void ns_copy_stop(struct ns_copy *copy, ns_copy_done_t *done, void *context);

/* The namespace and the copy exchange their devices: see nvme/target/detour.h. */
void ns_copy_swap(struct ns_copy *copy);

/* For an upgrade: ends the I/O of all copies. Repeat it while it fails with -EAGAIN. */
int ns_copies_pause(struct error *error);
void ns_copies_resume(void);

/* Once they are paused. See inherited.h. */
int ns_copies_save(struct parcel *parcel, struct error *error);

/* At a stop, when hosts' I/O has ended. Run the loop until it is true: then all are freed. */
bool ns_copies_end(void);
