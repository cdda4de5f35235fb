/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/mirror/record.h"

#include "nvme/support/crc32c.h"

#include <errno.h>
#include <uuid/uuid.h>

#define LABEL_MAGIC "NVMFXMIR"
#define RECORD_MAGIC "NVMFXREC"
#define DEFAULT_REGION_SIZE (64 * KIB)
#define DEFAULT_ZONE_SIZE (16 * MIB)
#define MAX_REGION_SHIFT 41 /* for 8 EiB of the smallest blocks */
#define MAX_ZONE_SHIFT 14
#define MAX_COUNTER (UINT64_MAX / 2) /* so that counting on never wraps */

bool is_all_zeros(const void *bytes, size_t size)
{
	return !*(const uint8_t *)bytes && memcmp(bytes, (const uint8_t *)bytes + 1, size - 1) == 0;
}

static uint32_t checksum_of(const void *sealed, size_t size)
{
	const size_t start = offsetof(struct disk_seal, version);

	return crc32c((const uint8_t *)sealed + start, size - start);
}

static void seal(void *sealed, size_t size, const char *magic)
{
	struct disk_seal *seal = sealed;

	memcpy(seal->magic, magic, sizeof(seal->magic));
	seal->version = MIRROR_FORMAT_VERSION;
	seal->checksum = checksum_of(sealed, size);
}

static int check_seal(const void *sealed, size_t size, const char *magic)
{
	const struct disk_seal *seal = sealed;

	if (memcmp(seal->magic, magic, sizeof(seal->magic)) != 0)
		return -ENOENT;
	if (seal->checksum != checksum_of(sealed, size) || !seal->version)
		return -EBADMSG;
	return seal->version > MIRROR_FORMAT_VERSION ? -EPROTONOSUPPORT : 0;
}

void record_choose_regions(struct mirror_record *record, uint32_t region_size, uint32_t zone_size)
{
	uint64_t size = record->block_size;

	for (record->region_shift = 0;
	     size < (region_size ?: DEFAULT_REGION_SIZE) ||
	     (record->block_count - 1) >> record->region_shift >= MAX_REGIONS;
	     size *= 2)
		record->region_shift++;
	for (record->zone_shift = 0;
	     record->zone_shift < MAX_ZONE_SHIFT &&
	     (size < (zone_size ?: DEFAULT_ZONE_SIZE) || record_zone_count(record) > MAX_ZONES);
	     size *= 2)
		record->zone_shift++;
}

void record_seal(struct mirror_record *record)
{
	seal(record, sizeof(*record), RECORD_MAGIC);
}

static bool has_valid_geometry(const struct mirror_record *record)
{
	return is_power_of_two(record->block_size) && record->block_size >= BDEV_MIN_BLOCK_SIZE &&
	       record->block_size <= BDEV_MAX_BLOCK_SIZE && record->block_count &&
	       record->block_count <= (uint64_t)INT64_MAX / record->block_size &&
	       record->region_shift <= MAX_REGION_SHIFT && record->zone_shift <= MAX_ZONE_SHIFT &&
	       (record->block_count - 1) >> record->region_shift < MAX_REGIONS &&
	       record_zone_count(record) <= MAX_ZONES;
}

static bool lies_within(const struct regions *regions, const struct mirror_record *record)
{
	struct region_range beyond = {record_region_count(record), MAX_REGIONS};

	return beyond.first == beyond.end || !regions_have_any(regions, beyond);
}

static bool is_valid_slot(const struct mirror_record *record, unsigned slot)
{
	const struct record_slot *entry = &record->slots[slot];

	if (!(record->used & SLOT_BIT(slot)))
		return is_all_zeros(entry, sizeof(*entry)) &&
		       regions_are_empty(&record->missed[slot]);
	return memchr(entry->name, '\0', sizeof(entry->name)) &&
	       (uuid_is_null(entry->id) || record_find_slot(record, entry->id) == (int)slot) &&
	       lies_within(&record->missed[slot], record);
}

int record_check(const struct mirror_record *record)
{
	int result = check_seal(record, sizeof(*record), RECORD_MAGIC);

	if (result < 0)
		return result;
	if (!has_valid_geometry(record) || uuid_is_null(record->uuid) ||
	    record->flags & ~RECORD_FLAGS || record->used & ~ALL_SLOTS || !record->current ||
	    (record->current | record->lasting) & ~record->used ||
	    record->generation > MAX_COUNTER || record->sequence > MAX_COUNTER ||
	    record->scrub > MIRROR_SCRUB_REPAIR || record->scrubbed_blocks > record->block_count ||
	    !lies_within(&record->intent, record))
		return -EBADMSG;
	for_each_slot(slot, ALL_SLOTS)
		if (!is_valid_slot(record, slot))
			return -EBADMSG;
	return 0;
}

bool record_is_newer(const struct mirror_record *record, const struct mirror_record *other)
{
	if (record->generation != other->generation)
		return record->generation > other->generation;
	return record->sequence > other->sequence;
}

int record_find_slot(const struct mirror_record *record, const uint8_t id[16])
{
	for_each_slot(slot, uuid_is_null(id) ? 0 : record->used)
		if (uuid_compare(record->slots[slot].id, id) == 0)
			return (int)slot;
	return -1;
}

/* In one history, no record has a member as current in a generation in which it was stale. */
bool record_has_diverged(const struct mirror_record *newest, const struct mirror_record *other)
{
	bool contradicts = false;

	if (newest->history != other->history)
		return true;
	for_each_slot(own, other->current) {
		int slot = record_find_slot(newest, other->slots[own].id);

		if (slot >= 0 && newest->current & SLOT_BIT(slot))
			return false;
		contradicts |= slot >= 0 && newest->slots[slot].stale_since <= other->generation;
	}
	return contradicts;
}

void member_id_of_device(const struct bdev *bdev, uint8_t id[16])
{
	uuid_copy(id, bdev->uuid);
	for (unsigned i = 0; i < sizeof(bdev->instance); i++)
		id[i] ^= (uint8_t)(bdev->instance >> 8 * i);
}

void record_name_slot(struct mirror_record *record, unsigned slot, const struct bdev *bdev)
{
	struct record_slot *entry = &record->slots[slot];

	memset(entry->name, 0, sizeof(entry->name));
	memcpy(entry->name, bdev->name, strlen(bdev->name));
	uuid_copy(entry->uuid, bdev->uuid);
	record->lasting &= ~SLOT_BIT(slot);
	if (bdev->retention == BDEV_KEEPS_DATA)
		record->lasting |= SLOT_BIT(slot);
}

void record_assign_slot(struct mirror_record *record, unsigned slot, const struct bdev *bdev,
			const uint8_t id[16])
{
	record->used |= SLOT_BIT(slot);
	uuid_copy(record->slots[slot].id, id);
	record->slots[slot].written = 0;
	record_name_slot(record, slot, bdev);
	regions_add_range(&record->missed[slot], record_all_regions(record));
}

void area_read(struct area *area, const void *bytes, size_t part_size)
{
	*area = (struct area){.label_result = check_seal(bytes, LABEL_SIZE, LABEL_MAGIC),
			      .record_result = -ENOENT,
			      .is_blank = is_all_zeros(bytes, AREA_PARTS * part_size)};
	if (area->label_result == 0)
		area->label = bytes;
	for (unsigned copy = 0; copy < RECORD_COPIES; copy++) {
		const struct mirror_record *record =
			(const void *)((const uint8_t *)bytes + (1 + copy) * part_size);
		int result = record_check(record);

		if (result == -EPROTONOSUPPORT) {
			area->record = NULL;
			area->record_result = result;
			return;
		}
		if (result == 0 && (!area->record || record_is_newer(record, area->record))) {
			area->record = record;
			area->record_result = 0;
			area->next_copy = !copy;
		} else if (result == -EBADMSG && !area->record) {
			area->record_result = result;
		}
	}
}

void area_format(void *bytes, size_t part_size, const uint8_t mirror_uuid[16],
		 const uint8_t member_id[16])
{
	struct disk_label *label = memset(bytes, 0, AREA_PARTS * part_size);

	uuid_copy(label->mirror_uuid, mirror_uuid);
	uuid_copy(label->member_id, member_id);
	seal(label, LABEL_SIZE, LABEL_MAGIC);
}

int area_find_slot(const struct area *area, const struct mirror_record *record)
{
	if (!area->label || uuid_compare(area->label->mirror_uuid, record->uuid) != 0 ||
	    area->record_result == -EPROTONOSUPPORT ||
	    (area->record && record_has_diverged(record, area->record)))
		return -1;
	return record_find_slot(record, area->label->member_id);
}

bool area_is_rolled_back(const struct area *area, const struct mirror_record *record, unsigned slot)
{
	return (area->record ? area->record->sequence : 0) < record->slots[slot].written;
}
