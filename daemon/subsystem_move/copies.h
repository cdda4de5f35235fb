/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Keeps a source's namespaces copied to the destination for as long as its record says `copying`,
 * also after a restart, an upgrade or a lost link. One is copied at a time, and those before it are
 * kept in step.
 */
#pragma once

#include "daemon/subsystem_move/record.h"

struct subsystem_copies;

struct subsystem_progress {
	uint64_t copied, total; /* bytes */
	bool is_in_step;
	bool is_active;	    /* some copy exists, and so the link is in use */
	unsigned failures;  /* of the destination, since the daemon started */
	struct error cause; /* why the copying stands still, if it does */
};

/* Goes on with the stored moves, once the namespaces exist and before hosts are served. */
int subsystem_copies_restore(struct rpc_service *service, struct error *error);

/* For an upgrade or a stop: while they are paused, no copy starts. */
void subsystem_copies_resume(struct rpc_service *service);
void subsystem_copies_pause(void);

/* Comes before a move is cancelled, since hosts then write without its copies. It blocks. */
int subsystem_copies_forget_progress(const struct state *state, const char *id,
				     struct error *error);

/* Follows a change of the record. */
void subsystem_copies_review(struct rpc_service *service, const char *nqn);

void subsystem_copies_get_progress(struct rpc_service *service, const char *nqn,
				   struct subsystem_progress *progress);

/*
 * Makes durable at the destination every write that has been acknowledged. `done` runs later,
 * unless this fails, as it does with -EAGAIN while the last flush is under way.
 */
typedef void subsystem_flushed_t(void *context, const struct error *failure);
int subsystem_copies_flush(struct rpc_service *service, const char *nqn, subsystem_flushed_t *done,
			   void *context, struct error *error);

/* Lets the flush go on without its `done`. */
void subsystem_copies_abandon_flush(const char *nqn);
