/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/move/identifiers.h"

#include "daemon/state/identity.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* By identifier, instance and storage: where the namespace went. */
#define LOST_IDENTIFIERS "lost_identifiers"

#define OTHER_DAEMON "another daemon, in subsystem " /* and its NQN */

struct row_name {
	char text[UUID_STR_LEN + 32 + BDEV_STORAGE_ID_SIZE];
};

/* A file has another UUID under another path, and a placeholder has no `storage_id`. */
enum row_kind {
	BY_UUID,
	BY_STORAGE,
	ROW_KINDS
};

static struct row_name row_name(json_object *identifier, const struct bdev *bdev,
				enum row_kind kind)
{
	char uuid[UUID_STR_LEN];
	struct row_name name;

	uuid_unparse_lower(bdev->uuid, uuid);
	snprintf(name.text, sizeof(name.text), "%s %" PRIx64 " %s",
		 json_object_get_string(identifier), bdev->instance,
		 kind == BY_STORAGE && *bdev->storage_id ? bdev->storage_id : uuid);
	return name;
}

/* With a NULL `place`, the device has the namespace's identifiers again. */
static void put_loss(struct state *state, const struct target_namespace *namespace,
		     const struct bdev *bdev, const char *place)
{
	json_object *identifiers = json_object_new_array();

	identity_list_identifiers(namespace, identifiers);
	for (size_t i = 0; i < json_count(identifiers); i++)
		for (enum row_kind kind = 0; kind < ROW_KINDS; kind++)
			store_put(state->store, LOST_IDENTIFIERS,
				  row_name(json_at(identifiers, i), bdev, kind).text, place);
	json_object_put(identifiers);
}

void identifiers_note_move(struct state *state, const struct target_namespace *namespace,
			   const struct bdev *old)
{
	const struct bdev *bdev = namespace->bdev;
	json_object *identifiers = json_object_new_array();

	put_loss(state, namespace, bdev, NULL);
	if (old)
		put_loss(state, namespace, old, bdev->source ?: bdev->name);
	identity_list_identifiers(namespace, identifiers);
	identity_give_identifiers(state, identifiers, bdev);
	json_object_put(identifiers);
}

void identifiers_note_departure(struct state *state, const struct target_subsystem *subsystem)
{
	char place[sizeof(OTHER_DAEMON) + TARGET_NQN_SIZE];

	snprintf(place, sizeof(place), OTHER_DAEMON "%s", subsystem->nqn);
	for (const struct target_namespace *each = target_subsystem_next_namespace(subsystem, 0);
	     each; each = target_subsystem_next_namespace(subsystem, each->nsid))
		put_loss(state, each, each->bdev, place);
}

static bool is_other_daemon(const char *place)
{
	return strncmp(place, OTHER_DAEMON, strlen(OTHER_DAEMON)) == 0;
}

void identifiers_forget_departure(struct state *state, const char *nqn)
{
	model_for_each(name, value, store_find_section(state->store, LOST_IDENTIFIERS)) {
		const char *place = json_object_get_string(value);

		if (is_other_daemon(place) && strcmp(place + strlen(OTHER_DAEMON), nqn) == 0)
			store_put(state->store, LOST_IDENTIFIERS, name, NULL);
	}
}

/* Where the namespace went that took one of these from the device, or NULL. Each may be NULL. */
static const char *find_loss(const struct state *state, const struct bdev *bdev,
			     const uint8_t *uuid, const uint8_t *nguid, const uint8_t *eui64)
{
	json_object *identifiers = identity_name_identifiers(uuid, nguid, eui64);
	const char *place = NULL;

	for (size_t i = 0; i < json_count(identifiers); i++)
		for (enum row_kind kind = 0; kind < ROW_KINDS && !place; kind++)
			place = store_get(state->store, LOST_IDENTIFIERS,
					  row_name(json_at(identifiers, i), bdev, kind).text);
	json_object_put(identifiers);
	return place;
}

int identifiers_avoid_lost(const struct state *state, struct target_namespace_options *options,
			   uint8_t renewed[16], struct error *error)
{
	static const uint8_t no_eui64[NVME_NIDT_EUI64_LEN];
	const struct bdev *bdev = options->bdev;

	if (!state || !store_find_section(state->store, LOST_IDENTIFIERS))
		return 0;

	const char *place = find_loss(state, bdev, options->uuid, options->nguid, options->eui64);

	if (place)
		return error_set(
			error, -ESTALE,
			"%.200s: the namespace with these identifiers has moved to %.300s, "
			"and this has its old data; name that, or leave the identifiers out",
			bdev->name, place);
	place = find_loss(state, bdev, options->uuid ? NULL : bdev->uuid,
			  options->nguid ? NULL : bdev->nguid, options->eui64 ? NULL : bdev->eui64);
	if (!place)
		return 0;
	if (is_other_daemon(place))
		return error_set(
			error, -ESTALE,
			"%.200s: has the old data of a namespace that has moved to %.300s; to "
			"export that, give it other identifiers, as with `nvmfxd ns add --uuid`",
			bdev->name, place);
	log_warning(
		"bdev %s has the old data of a namespace that has moved to %s, so it is exported "
		"with other identifiers",
		bdev->name, place);
	/* Derived, so that they are the same at the next start of a daemon that stores no objects.
	 */
	uuid_copy(renewed, bdev->uuid);
	do {
		uuid_t last;

		uuid_copy(last, renewed);
		uuid_generate_sha1(renewed, last, LOST_IDENTIFIERS, strlen(LOST_IDENTIFIERS));
	} while (find_loss(state, bdev, renewed, renewed, NULL));
	options->uuid = options->uuid ?: renewed;
	options->nguid = options->nguid ?: renewed;
	options->eui64 = options->eui64 ?: no_eui64;
	return 0;
}
