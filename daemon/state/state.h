/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What outlasts the daemon. A host keeps its disk and its waiting writes across our restart, so a
 * restart must not change what an NSID means or who may write. All for the control thread.
 *
 *   directory, database, store   where it is kept, and how it becomes durable
 *   restore                      a start: the stored objects, with the edits of the flags or file
 *   changes, undo                a call that changes something is stored before its reply
 *   drain                        whether the daemon is drained, and which hosts it had then
 *   devices                      the block devices as calls, for the store and for saved files
 *   identity                     which storage each UUID belongs to
 *   pending, retry               what served before and is missing now
 */
#pragma once

#include "daemon/config/model.h"
#include "daemon/config/plan.h"
#include "daemon/state/directory.h"
#include "daemon/state/store.h"

#include <uuid/uuid.h>

struct state {
	struct state_directory directory;
	struct store *store;
	struct target_store target_store;
	struct rpc_service *service;
	bool keeps_objects;	     /* not with --empty, or without a directory */
	struct plan_history history; /* until the start is complete */
	char machine[UUID_STR_LEN];  /* a hash of /etc/machine-id; empty without one */
	char config_file[PATH_MAX];  /* the real path of the one that was loaded, or empty */
	char open_by_default[TARGET_NQN_SIZE]; /* the flags' subsystem, if none of them names hosts
						*/

	char new_save_id[UUID_STR_LEN]; /* of the last save, unless that id was known */
	char loaded_save_id[UUID_STR_LEN];

	struct list pending;
	unsigned attempt_count, retry_round;
	struct loop_timer retry;
	struct loop_task next_attempts;
	json_object *decisions; /* see identity.h */
};

/* `given` and `rpc_socket` are the flags, or NULL. Close it after a failure too. */
int state_open(struct state *state, const char *given, const char *rpc_socket, bool is_empty,
	       struct error *error);
void state_close(struct state *state);

/* In place of state_open(), for a successor, which inherits the directory and the store. */
void state_init(struct state *state);

/* Made once for each state directory. */
const char *state_default_nqn(struct state *state);

/*
 * A new machine id changes the default NQN. If `edited` names the former one, this renames the
 * stored subsystem back to that.
 */
void state_follow_former_nqn(struct state *state, json_object *edited);

/* Gives the target its records, and a way to store them. */
int state_attach(struct state *state, struct rpc_service *service, struct error *error);

/* Stores an object of `model`, or deletes it if that lacks it. */
void state_put_object(struct state *state, json_object *model, enum model_section section,
		      const char *name);

/* Makes the stored sections up to `last` equal to those of `model`. */
void state_put_sections(struct state *state, json_object *model, enum model_section last);

/* If the store is incomplete, tries to put all objects in it anew. */
void state_catch_up(struct state *state);

/*
 * Remembers the running model under a `save_id`, for a file that is being saved. When a file with
 * that id is loaded, only what differs from that model counts as an edit. The service need not have
 * a state.
 */
int state_note_save(struct rpc_service *service, char save_id[UUID_STR_LEN], struct error *error);

/* Drops the last save's model if it could not be stored, so that it does not use the reserve. */
void state_forget_save(struct state *state);

/* What `config` said when it was last applied or saved. The caller puts it. NULL on failure. */
json_object *state_find_base(struct state *state, const struct config *config, struct error *error);

/* Ends the start: stores what is running, and that `config` has been applied. It blocks. */
int state_begin(struct state *state, const struct config *config, struct error *error);

/* restore.c. Ends early, with -EINTR, if a stop is requested. After a failure, stop. */
int state_restore(struct state *state, const struct plan *plan, struct error *error);

/* restore.c. For a successor that has its keys and devices: makes the rest of `model`. */
int state_restore_inherited(struct state *state, json_object *model, struct error *error);

/* changes.c. As rpc_call_start(), and what the call changes is durable before `done`. */
void state_call_start(struct rpc_service *service, const char *method, json_object *params,
		      rpc_done_t *done, void *context);

/* What a change has left, so that it can be taken back later. The owner puts the three objects. */
struct change_record {
	bool is_final;		     /* it has taken effect, and cannot be undone */
	json_object *inverse;	     /* the calls that undo it, or NULL */
	json_object *before, *after; /* or else its models for state_undo(), or NULL */
};

/* The same, and it fills `record`, which is zeroed, before `done`. */
void state_call_start_recorded(struct rpc_service *service, const char *method, json_object *params,
			       struct change_record *record, rpc_done_t *done, void *context);

/*
 * undo.c. Appends the calls that lead from the model `after` back to `before`. What no call can
 * take back, a new transport or size, it undoes at once.
 */
void state_undo(struct rpc_service *service, json_object *before, json_object *after,
		json_object *calls);
