/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A UUID promises a host the same data, so each belongs to one piece of storage, whatever path
 * leads there. The state records which storage has each UUID, and which UUID was last at each path
 * or address. A device that opens with the recorded storage gets the recorded identifiers. Other
 * storage is a mismatch: it is refused if a host could take it for the old disk, and otherwise gets
 * a new identity. A drive whose own identifiers are not unique starts with its `fallback_uuid`.
 *
 * `params` are those of the call that opens the device.
 */
#pragma once

#include "daemon/state/state.h"

/*
 * By UUID: the storage's id, its geometry and other identifiers, the "machine", the "earlier" UUID
 * at its path, and whether it is "named", a "base" of other bdevs, "released" (deleted) or
 * "replaced" (by a newer identity).
 */
#define IDENTITIES "identities"

/*
 * What the operator has decided about a mismatch, with nvmfx_adopt. While it is carried out,
 * `state->decisions` has it by the call's `name`, or by the bdev's for one namespace of a
 * controller that is open.
 */
enum identity_decision {
	DECISION_NONE,
	DECISION_ADOPT,		/* other storage is a copy, and takes the identity */
	DECISION_RENEW,		/* other storage gets an identity of its own */
	DECISION_ADOPT_EARLIER, /* it has a new identity, and takes the earlier one */
};

enum identity_decision identity_decision(const struct state *state, json_object *params);

/*
 * Gives a device that is open, and in no set yet, its identifiers. A mismatch fails with -ESTALE if
 * a host might take it for the old storage, or with `must_match`.
 */
int identity_assign(struct state *state, json_object *params, struct bdev *bdev, bool must_match,
		    struct error *error);

/* These record a device once it is in the set, and again when its size has changed. */
void identity_remember(struct state *state, json_object *params, const struct bdev *bdev);
void identity_remember_size(struct state *state, const struct bdev *bdev);

/* For a device whose bases have changed, as a mirror's do. */
void identity_remember_bases(struct state *state, const struct bdev *bdev);

/* The device was deleted on purpose, so a call may give its UUID to other storage. */
void identity_release(struct state *state, const char *uuid);

/* Whether the storage of a device that is in no set yet is on record. */
bool identity_has_served(const struct state *state, json_object *params, const struct bdev *bdev);

/* Whether it took the place of other storage, whose identity it could still adopt. */
bool identity_has_earlier(const struct state *state, const struct bdev *bdev);

/* The keys are the NSIDs that a drive had, or "0" for a file. The caller puts it. May be NULL. */
json_object *identity_list(const struct state *state, json_object *params);

/* The `storage_id` of a device that was last there, unless it was deleted. Empty without one. */
void identity_find_storage(const struct state *state, json_object *params,
			   char storage_id[BDEV_STORAGE_ID_SIZE]);

/* A placeholder with the recorded size and identifiers. Fails with -ENOENT without a record. */
struct bdev *identity_open_placeholder(const struct state *state, const struct bdev_kind *kind,
				       json_object *params, uint32_t number_in_call,
				       struct error *error);

/* An array of the identifiers as the records name them. One that is NULL or zero is left out. */
json_object *identity_name_identifiers(const uint8_t *uuid, const uint8_t *nguid,
				       const uint8_t *eui64);

/* Records that the identifiers in such an array belong to this device's storage. */
void identity_give_identifiers(struct state *state, json_object *identifiers,
			       const struct bdev *bdev);

/* Identifiers that a call gives a namespace belong to its storage too. `state` may be NULL. */
int identity_check_namespace(const struct state *state,
			     const struct target_namespace_options *options, struct error *error);
void identity_remember_namespace(struct state *state,
				 const struct target_namespace_options *options);

/*
 * For a namespace that is deleted: the first lists its identifiers beforehand, and the second then
 * frees them for other storage.
 */
void identity_list_identifiers(const struct target_namespace *namespace, json_object *identifiers);
void identity_release_identifiers(struct state *state, json_object *identifiers);
