/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mirror's record, as it is stored. Numbers are little-endian.
 *
 * An area, at the start of a member or in a file, has three parts of equal size: a member's label,
 * and two copies of the record. A record is always written whole, over the older copy.
 */
#pragma once

#include "nvme/bdev/mirror/mirror.h"
#include "nvme/bdev/mirror/regions.h"

#define RECORD_SIZE (16 * KIB)
#define RECORD_COPIES 2
#define AREA_PARTS (1 + RECORD_COPIES)
#define LABEL_SIZE 512
#define MAX_ZONES 4096

#define ALL_SLOTS ((1U << MIRROR_MAX_MEMBERS) - 1)
#define SLOT_BIT(slot) (1U << (slot))

/* Declares `slot`, and visits each one in a mask, which it reads only once. */
#define for_each_slot(slot, mask)                                                                  \
	for (unsigned slot##_left = (mask), slot;                                                  \
	     slot##_left && ((slot) = __builtin_ctz(slot##_left), 1);                              \
	     slot##_left &= slot##_left - 1)

/* This much stays the same in every version, as do the sizes that the checksums cover. */
struct disk_seal {
	char magic[8];
	uint32_t checksum; /* CRC32C of all that follows it */
	uint32_t version;
};

struct disk_label {
	struct disk_seal seal;
	uint8_t mirror_uuid[16];
	uint8_t member_id[16];
	uint8_t zeros[LABEL_SIZE - 48];
};

struct record_slot {
	char name[BDEV_NAME_SIZE];
	uint8_t uuid[16];     /* the device's, for people */
	uint8_t id[16];	      /* as in its label, or from its UUID. Zero matches no device. */
	uint64_t written;     /* the last sequence that it is known to have stored, or 0 */
	uint64_t stale_since; /* the first generation of those in which it has not been current */
};

enum record_flags {
	RECORD_HAS_SUPERBLOCK = 1 << 0,
	RECORD_IS_MOVE = 1 << 1,
	RECORD_FLAGS = (1 << 2) - 1
};

struct mirror_record {
	struct disk_seal seal;
	uint8_t uuid[16];
	uint64_t history;    /* random, and new after an operator's override */
	uint64_t generation; /* rises when the members change, or which of them are current */
	uint64_t sequence;   /* rises with each record */
	uint64_t block_count;
	uint32_t block_size;
	uint8_t flags;
	uint8_t region_shift, zone_shift; /* of blocks in a region, and of regions in a zone */
	uint8_t used, current, lasting;	  /* masks of slots; the last of devices that keep data */
	uint8_t scrub;			  /* enum mirror_scrub */
	uint8_t zeros[5];
	uint64_t scrubbed_blocks, differing_blocks, repaired_blocks, scrubbed_at;
	struct record_slot slots[MIRROR_MAX_MEMBERS];
	uint8_t header_zeros[4096 - 112 - MIRROR_MAX_MEMBERS * sizeof(struct record_slot)];

	struct regions intent; /* that may be written, or have writes that are not flushed */
	/* Where each member may differ from the current members that miss nothing. */
	struct regions missed[MIRROR_MAX_MEMBERS];
	uint8_t end_zeros[RECORD_SIZE - 4096 - (1 + MIRROR_MAX_MEMBERS) * sizeof(struct regions)];
};

static_assert(sizeof(struct disk_label) == LABEL_SIZE, "a label cannot be torn");
static_assert(sizeof(struct mirror_record) == RECORD_SIZE, "the record has no padding");

static inline uint8_t record_flags_for(const struct mirror_options *options)
{
	return (options->has_superblock ? RECORD_HAS_SUPERBLOCK : 0) |
	       (options->is_move ? RECORD_IS_MOVE : 0);
}

/* The size of each part of an area, on a device with such blocks. */
static inline size_t area_part_size(uint32_t block_size)
{
	return MAX(RECORD_SIZE, block_size);
}

static inline uint32_t record_region_count(const struct mirror_record *record)
{
	return ((record->block_count - 1) >> record->region_shift) + 1;
}

static inline struct region_range record_all_regions(const struct mirror_record *record)
{
	return (struct region_range){0, record_region_count(record)};
}

static inline uint32_t record_zone_count(const struct mirror_record *record)
{
	return ((record_region_count(record) - 1) >> record->zone_shift) + 1;
}

static inline struct region_range record_zone_regions(const struct mirror_record *record,
						      uint32_t zone)
{
	return (struct region_range){
		zone << record->zone_shift,
		MIN((zone + 1) << record->zone_shift, record_region_count(record))};
}

/* From `block_count` and `block_size`. The least sizes are in bytes, and 0 for the defaults. */
void record_choose_regions(struct mirror_record *record, uint32_t region_size, uint32_t zone_size);

/* Sets the magic, the version and the checksum. */
void record_seal(struct mirror_record *record);

/* Returns 0, -ENOENT for what is no record, -EBADMSG or -EPROTONOSUPPORT. */
int record_check(const struct mirror_record *record);

bool record_is_newer(const struct mirror_record *record, const struct mirror_record *other);

/* Whether `other` is of a mirror that went on without the members that `newest` has as current. */
bool record_has_diverged(const struct mirror_record *newest, const struct mirror_record *other);

/* The slot with that id, or -1. */
int record_find_slot(const struct mirror_record *record, const uint8_t id[16]);

/* The id of a member that has no label. */
void member_id_of_device(const struct bdev *bdev, uint8_t id[16]);

/* Gives a slot to a device that has none of the data. */
void record_assign_slot(struct mirror_record *record, unsigned slot, const struct bdev *bdev,
			const uint8_t id[16]);

/* Notes what the slot's device is called now. */
void record_name_slot(struct mirror_record *record, unsigned slot, const struct bdev *bdev);

/* What an area holds. The pointers are into its bytes, and NULL for what is not valid. */
struct area {
	const struct disk_label *label;
	const struct mirror_record *record; /* the newer copy */
	int label_result, record_result;    /* as record_check() returns */
	unsigned next_copy;		    /* the one to write next */
	bool is_blank;
};

/* `bytes` has AREA_PARTS parts, and is aligned for a record. */
void area_read(struct area *area, const void *bytes, size_t part_size);

/* Makes an area with a label and no record. */
void area_format(void *bytes, size_t part_size, const uint8_t mirror_uuid[16],
		 const uint8_t member_id[16]);

/* The slot that a member's area shows it to have, or -1. It is none if the member has diverged. */
int area_find_slot(const struct area *area, const struct mirror_record *record);

/* Whether the member in that slot has lost records that it once had, as an old copy of it has. */
bool area_is_rolled_back(const struct area *area, const struct mirror_record *record,
			 unsigned slot);

bool is_all_zeros(const void *bytes, size_t size);
