/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/target/records/seen_set.h"

#include "nvme/parcel/members.h"
#include "nvme/support/error.h"
#include "nvme/target/core/controller_namespaces.h"
#include "nvme/target/core/limits.h"
#include "nvme/target/records/record.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static uint32_t place_of(const struct seen_set *set, uint32_t nsid)
{
	uint32_t low = 0, high = set->count;

	while (low < high) {
		uint32_t middle = (low + high) / 2;

		if (set->entries[middle].nsid < nsid)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct seen_namespace *seen_find(const struct seen_set *set, uint32_t nsid)
{
	uint32_t place = place_of(set, nsid);

	return place < set->count && set->entries[place].nsid == nsid ? &set->entries[place] : NULL;
}

struct seen_namespace *seen_find_or_add(struct seen_set *set, uint32_t nsid)
{
	struct seen_namespace *entry = seen_find(set, nsid);
	uint32_t place = place_of(set, nsid);

	if (entry)
		return entry;
	if (set->count == set->capacity) {
		uint32_t capacity = 2 * set->capacity + 1;
		void *entries = reallocarray(set->entries, capacity, sizeof(*entry));

		if (!entries)
			return NULL;
		set->entries = entries;
		set->capacity = capacity;
	}
	entry = &set->entries[place];
	memmove(entry + 1, entry, (set->count++ - place) * sizeof(*entry));
	*entry = (struct seen_namespace){.nsid = nsid};
	return entry;
}

void seen_remove(struct seen_set *set, uint32_t nsid)
{
	struct seen_namespace *entry = seen_find(set, nsid);

	if (entry)
		memmove(entry, entry + 1, (--set->count - (entry - set->entries)) * sizeof(*entry));
}

bool seen_copy(struct seen_set *copy, const struct seen_set *set)
{
	for (uint32_t i = 0; i < set->count; i++) {
		struct seen_namespace *entry = seen_find_or_add(copy, set->entries[i].nsid);

		if (!entry)
			return false;
		*entry = set->entries[i];
	}
	return true;
}

json_object *seen_encode(const struct seen_set *set)
{
	json_object *list = json_object_new_array();

	for (uint32_t i = 0; i < set->count; i++) {
		const struct seen_namespace *seen = &set->entries[i];
		json_object *item = json_append(list, json_object_new_object());

		json_set_number(item, "nsid", seen->nsid);
		record_set_uuid(item, "name", seen->data.name);
		json_set_number(item, "instance", seen->data.instance);
		json_set_number(item, "block_size", seen->data.block_size);
		record_set_uuid(item, "device", seen->device);
	}
	return list;
}

int seen_decode(struct seen_set *set, const json_object *list, struct error *error)
{
	if (!json_object_is_type(list, json_type_array))
		return error_set(error, -EBADMSG, "\"seen\" must be an array");
	for (size_t i = 0; i < json_count(list); i++) {
		const json_object *item = json_at(list, i);
		uint64_t nsid, block_size;

		if (record_get_number(item, "nsid", 1, TARGET_MAX_NAMESPACES, &nsid, error))
			return error->code;

		struct seen_namespace *seen = seen_find_or_add(set, nsid);

		if (!seen)
			return error_set(error, -ENOMEM, "out of memory");
		if (record_get_uuid(item, "name", seen->data.name, error) ||
		    record_get_number(item, "instance", 0, UINT64_MAX, &seen->data.instance,
				      error) ||
		    record_get_number(item, "block_size", 1, UINT32_MAX, &block_size, error) ||
		    record_get_uuid(item, "device", seen->device, error))
			return error->code;
		seen->data.block_size = block_size;
	}
	return 0;
}

/* Each controller has an entry for each namespace, so these are too many for a group each. */
struct saved_entry {
	uint32_t nsid, block_size;
	uint64_t instance;
	uuid_t name, device;
	uint8_t stage;
} __attribute__((packed));

PARCEL_OTHER_MEMBERS(struct seen_namespace, nsid, stage, data, device);
PARCEL_FIXED_VALUE(SEEN_RELEASED, 3);

void seen_save(const struct seen_set *set, struct parcel *parcel)
{
	struct saved_entry *saved = parcel_put_room(parcel, "seen", set->count * sizeof(*saved));

	for (uint32_t i = 0; saved && i < set->count; i++) {
		const struct seen_namespace *seen = &set->entries[i];

		saved[i] = (struct saved_entry){seen->nsid, seen->data.block_size,
						seen->data.instance, .stage = seen->stage};
		memcpy(saved[i].name, seen->data.name, sizeof(uuid_t));
		memcpy(saved[i].device, seen->device, sizeof(uuid_t));
	}
}

bool seen_load(struct seen_set *set, struct parcel_node *node)
{
	size_t size;
	const struct saved_entry *saved = parcel_get_bytes(node, "seen", &size);
	size_t count = size / sizeof(*saved);

	if (count && !(set->entries = calloc(count, sizeof(*set->entries))))
		return false;
	set->count = set->capacity = count;
	for (size_t i = 0; i < count; i++) {
		struct seen_namespace *seen = &set->entries[i];

		seen->nsid = saved[i].nsid;
		seen->stage = saved[i].stage;
		seen->data.instance = saved[i].instance;
		seen->data.block_size = saved[i].block_size;
		memcpy(seen->data.name, saved[i].name, sizeof(uuid_t));
		memcpy(seen->device, saved[i].device, sizeof(uuid_t));
	}
	return true;
}
