/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What served before and is missing now. Placeholders stand in for a file or drive, so hosts keep
 * their disk, and the call that opens it is made again until it succeeds. A key whose file is gone
 * gets a random secret, so its hosts cannot connect. Pending addresses are in server.h. retry.h
 * retries all three.
 */
#pragma once

#include "daemon/state/state.h"

/* A retry reads a pending key's file under this name. */
#define PENDING_TEMPORARY_KEY "(trial)"

typedef void pending_done_t(void *context, const struct error *failure);
typedef void retry_wake_t(void *context);

struct pending {
	struct list in_state;
	struct state *state;
	const char *method; /* this and `params`: the call that would make it */
	json_object *params;
	json_object *names;	 /* an array: its placeholders */
	json_object *mismatched; /* an array: those whose storage is not the recorded one */
	struct error cause;
	bool is_key;
	uint32_t lost_nsid; /* not 0: the controller is open, and lacks only this namespace */
	ino_t last_bound;   /* see binder_prepare() */
	bool is_superseded; /* its key is back, or a newer entry has its placeholder */
	bool is_due, is_being_tried;
	pending_done_t *done; /* of retry_now() */
	void *context;
	bool done_needs_new_attempt; /* the attempt under way began before retry_now() */
	retry_wake_t *wake;	     /* of retry_await_controller() */
	void *wake_context;
};

void pending_destroy(struct state *state);

/*
 * For a call that could not open its device, or found `mismatched` storage there. Returns the
 * call's result, or NULL if it must fail because the device has not served before.
 */
json_object *pending_add(struct state *state, const char *method, json_object *params,
			 json_object *mismatched, const struct error *cause);

/*
 * Puts placeholders in the places of all of a call's devices, which are unclaimed, and which the
 * caller must then close. Without memory it changes nothing, and returns NULL.
 */
struct pending *pending_take_over(struct state *state, const char *method, json_object *params,
				  struct bdev *const *devices, unsigned count,
				  const struct error *cause);

/* For a namespace that its drive no longer has. Does nothing if the drive never had it. */
void pending_add_namespace(struct state *state, json_object *params, const char *name);

/* For a key whose file cannot be read. On entry `error` says why. */
int pending_add_key(struct state *state, json_object *params, struct error *error);

/* A key with a random secret, or NULL. */
struct keyring_key *pending_add_unknown_key(struct keyring *keyring, const char *name,
					    const char *path, struct error *error);

struct pending *pending_of_bdev(const struct state *state, const struct bdev *placeholder);

/*
 * The entry that a call is retrying, found by the pointer `params`, or NULL. `state` may be NULL.
 */
struct pending *pending_of_attempt(const struct state *state, const json_object *params);

/* Puts the devices, which it takes unless it fails, in their placeholders' places. */
int pending_replace(struct pending *pending, struct bdev **bdevs, unsigned count,
		    struct error *error);

/* For a key whose file has been read as PENDING_TEMPORARY_KEY. */
void pending_revive_key(struct pending *pending);

void pending_note_failure(struct pending *pending, const struct error *failure);
bool pending_is_controller(const struct pending *pending);
bool pending_is_wanted(const struct pending *pending);
void pending_forget(struct pending *pending);

/* An array of {"kind", "name", "cause"}. */
json_object *pending_describe(const struct state *state);
