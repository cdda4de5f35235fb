/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What served before and is missing now. Placeholders stand in for a file or drive, so hosts keep
 * their disk, and the call that opens it is made again until it succeeds. A key whose file is gone
 * has a secret that nobody knows. The server keeps the addresses; retry.h retries them too.
 */
#pragma once

#include "daemon/state/state.h"

#define PENDING_TRIAL_KEY "(trial)"

typedef void pending_done_t(void *context, const struct error *failure);
typedef void retry_wake_t(void *context);

struct pending {
	struct list in_state;
	struct state *state;
	const char *method; /* this and `params`: the call that would make it */
	json_object *params;
	json_object *names;	/* an array: its placeholders */
	json_object *strangers; /* an array: those of them for which other storage was found */
	struct error cause;
	bool is_key;
	uint32_t lost_nsid; /* not 0: the controller is open, and lacks only this namespace */
	bool is_superseded;
	bool is_due, is_being_tried;
	pending_done_t *done; /* of retry_now() */
	void *context;
	bool done_needs_new_attempt;
	retry_wake_t *wake; /* of retry_await_controller() */
	void *sleeper;
};

void pending_destroy(struct state *state);

/*
 * For a call that could not open its device, or found `strangers` there. Returns what the call is
 * to answer, or NULL if it must fail because nothing of the kind has served before.
 */
json_object *pending_add(struct state *state, const char *method, json_object *params,
			 json_object *strangers, const struct error *cause);

/* For a namespace that its drive no longer has. Does nothing if it never had it. */
void pending_add_namespace(struct state *state, json_object *params, const char *name);

/* `error` holds the cause. */
int pending_add_key(struct state *state, json_object *params, struct error *error);

/* A key with a random secret, or NULL. */
struct keyring_key *pending_add_unknown_key(struct keyring *keyring, const char *name,
					    const char *path, struct error *error);

struct pending *pending_of_bdev(const struct state *state, const struct bdev *placeholder);

/* The one that a call with these very parameters is trying, or NULL. `state` may be NULL. */
struct pending *pending_of_attempt(const struct state *state, const json_object *params);

/* Puts the devices, which it takes unless it fails, in their placeholders' places. */
int pending_replace(struct pending *pending, struct bdev **bdevs, unsigned count,
		    struct error *error);

/* For a key whose file has been read as PENDING_TRIAL_KEY. */
void pending_revive_key(struct pending *pending);

void pending_note_failure(struct pending *pending, const struct error *failure);
bool pending_is_controller(const struct pending *pending);
bool pending_is_wanted(const struct pending *pending);
void pending_forget(struct pending *pending);

/* An array of {"kind", "name", "cause"}. */
json_object *pending_describe(const struct state *state);
