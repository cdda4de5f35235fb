/* SPDX-License-Identifier: BSD-3-Clause */
#include "daemon/state/erasures.h"

#include <stdio.h>
#include <string.h>
#include <uuid/uuid.h>

#define ERASURES "erasures" /* by storage id and NSID: the UUID since the last one */
#define SUFFIX " erased "

struct erasure_key {
	char text[BDEV_STORAGE_ID_SIZE + sizeof(" nsid 4294967295")];
};

/* Some drives give all their namespaces the same identifiers. */
static struct erasure_key key_of(const char *storage_id, uint32_t nsid)
{
	struct erasure_key key;

	snprintf(key.text, sizeof(key.text), "%s nsid %u", storage_id, nsid);
	return key;
}

void erasures_note(struct store *store, const char *storage_id, uint32_t nsid, json_object *undo)
{
	const struct erasure_key key = key_of(storage_id, nsid);
	char text[UUID_STR_LEN];
	uuid_t uuid;

	uuid_generate_random(uuid);
	uuid_unparse_lower(uuid, text);
	json_set_text(undo, key.text, store_get(store, ERASURES, key.text));
	store_put(store, ERASURES, key.text, text);
}

void erasures_undo(struct store *store, const char *storage_id, uint32_t nsid, json_object *undo)
{
	const struct erasure_key key = key_of(storage_id, nsid);
	json_object *earlier;

	if (json_object_object_get_ex(undo, key.text, &earlier))
		store_put(store, ERASURES, key.text, json_object_get_string(earlier));
}

void erasures_apply(const struct store *store, struct bdev *bdev)
{
	const char *text =
		store_get(store, ERASURES, key_of(bdev->storage_id, bdev->drive_nsid).text);
	size_t length = strlen(bdev->storage_id);
	uuid_t uuid;

	/* Only a local drive has a fallback; a remote controller may report the same id. */
	if (uuid_is_null(bdev->fallback_uuid) || !text || uuid_parse(text, uuid) != 0)
		return;
	snprintf(bdev->storage_id + length, sizeof(bdev->storage_id) - length, SUFFIX "%s", text);
	uuid_copy(bdev->fallback_uuid, uuid);
	bdev_use_fallback_uuid(bdev);
	bdev->has_bogus_identifiers = false;
	/* So a host must look again even if the namespace is given its old identifiers. */
	memcpy(&bdev->instance, uuid, sizeof(bdev->instance));
}

static size_t length_without_suffix(const char *storage)
{
	const char *suffix = strstr(storage, SUFFIX);

	return suffix ? (size_t)(suffix - storage) : strlen(storage);
}

bool erasures_came_after(const char *storage, const struct bdev *bdev)
{
	size_t length = length_without_suffix(bdev->storage_id);

	return bdev->storage_id[length] && length == length_without_suffix(storage) &&
	       strncmp(storage, bdev->storage_id, length) == 0 &&
	       strcmp(storage, bdev->storage_id) != 0;
}
