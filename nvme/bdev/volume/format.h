/* SPDX-License-Identifier: BSD-3-Clause */
/* What a store keeps on its device, as docs/reference/volume-format.md describes it. */
#pragma once

#include "nvme/bdev/volume/volume.h"

#include <isa-l/crc64.h>
#include <openssl/types.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define STORE_MAGIC "NVMFXVOL"
#define METADATA_BLOCK_SIZE (4 * KIB)
#define SUPERBLOCK_COPIES 2

#define CLUSTER_SHIFT 16
#define CLUSTER_SIZE VOLUME_CLUSTER_SIZE
#define CLUSTER_METADATA_BLOCKS (CLUSTER_SIZE / METADATA_BLOCK_SIZE)
#define MAX_CLUSTERS (VOLUME_MAX_SIZE >> CLUSTER_SHIFT)

/* A cluster has 16 granules. A mask has a bit for each. */
#define GRANULE_SHIFT 12
#define GRANULE_SIZE VOLUME_GRANULE_SIZE
#define ALL_GRANULES 0xffffU

#define LEAF_SHIFT 9
#define LEAF_ENTRIES (1U << LEAF_SHIFT)

#define MAX_VOLUMES 65536
#define MAX_SIZE_UNIT (1024 * MIB)

/* The journal, and after it the two places for a checkpoint. All are in clusters. */
struct disk_area {
	uint32_t start, journal_size, checkpoint_size;
};

struct disk_superblock {
	char magic[8];
	uint32_t version;
	uint32_t block_size;
	uint64_t checksum; /* of the whole block, with this as zero */
	uint64_t generation;
	uint64_t salt; /* goes into every other checksum, so that no earlier store's is valid */
	uint8_t uuid[16];
	char name[VOLUME_NAME_SIZE];
	uint64_t device_size; /* when the store was made or last grown */
	uint32_t size_unit;
	uint32_t max_volumes;
	struct disk_area area;
	uint32_t checkpoint_place;
	uint64_t checkpoint_bytes, checkpoint_checksum;
	uint64_t first_sequence, first_link; /* of the journal that follows the checkpoint */
	uint64_t durable_sequence;	     /* as in a journal block */
};

enum disk_volume_flags {
	DISK_VOLUME_THICK = 1 << 0,
	DISK_VOLUME_READ_ONLY = 1 << 1,
	DISK_VOLUME_SNAPSHOT = 1 << 2,
	DISK_VOLUME_UNFINISHED = 1 << 3,
	DISK_VOLUME_FLAGS = (1 << 4) - 1
};

struct disk_volume {
	uint32_t id, parent; /* from 1; 0 is none */
	uint32_t flags;
	uint32_t imported;   /* clusters, while it is unfinished */
	uint64_t content_id; /* 0 unless it was imported or made read-only */
	uint64_t size;
	uint64_t created_at;
	uint8_t uuid[16];
	char name[VOLUME_NAME_SIZE];
};

/* Entries of one leaf that differ from the parent's. A `count` of 0 ends a volume's extents. */
struct disk_extent {
	uint32_t index;
	uint32_t cluster; /* of the first; the others follow it. 0 for holes. */
	uint16_t granules;
	uint16_t count;
};

struct disk_journal_header {
	uint64_t checksum; /* of the rest of the header, and the records */
	uint64_t sequence;
	uint64_t link;		   /* the checksum of the block before */
	uint64_t durable_sequence; /* all blocks before that one are durable, with their data */
	uint64_t session;	   /* random, so that no block equals one that a crash has lost */
	uint32_t record_bytes;
	uint32_t reserved;
};

enum disk_record_type {
	RECORD_ADD = 1,	    /* the granules have data, which was durable before this was written */
	RECORD_ADD_CHECKED, /* the same, if the data has the checksum or a later block vouches for
			       it */
	RECORD_CLEAR,	    /* the granules of `count` clusters read as zeros */
	/* A disk_volume follows each of these. */
	RECORD_CREATE,
	RECORD_SNAPSHOT, /* of `volume` */
	RECORD_UPDATE,
	RECORD_DELETE,
};

struct disk_record {
	uint16_t type;
	uint16_t granules;
	uint32_t volume;
	uint32_t index; /* of a cluster in the volume */
	union {
		uint32_t cluster; /* on the device */
		uint32_t count;
	};
	uint64_t checksum;
};

struct disk_change {
	struct disk_record record;
	struct disk_volume volume;
};

static_assert(sizeof(struct disk_superblock) == 192 && sizeof(struct disk_volume) == 120 &&
		      sizeof(struct disk_extent) == 12 && sizeof(struct disk_record) == 24 &&
		      sizeof(struct disk_journal_header) == 48,
	      "the format has no padding");

#define JOURNAL_RECORD_BYTES (METADATA_BLOCK_SIZE - sizeof(struct disk_journal_header))

static inline uint64_t format_checksum(uint64_t seed, const void *bytes, size_t size)
{
	return crc64_ecma_refl(seed, bytes, size);
}

static inline uint64_t journal_block_checksum(const struct disk_journal_header *header,
					      uint64_t salt)
{
	return format_checksum(salt, &header->sequence,
			       sizeof(*header) - sizeof(header->checksum) + header->record_bytes);
}

static inline uint64_t cluster_offset(uint64_t cluster)
{
	return cluster << CLUSTER_SHIFT;
}

static inline uint32_t superblock_clusters(const struct disk_superblock *super)
{
	return super->device_size >> CLUSTER_SHIFT;
}

static inline uint64_t area_size(const struct disk_area *area)
{
	return area->journal_size + 2 * (uint64_t)area->checkpoint_size;
}

static inline uint64_t area_journal_blocks(const struct disk_area *area)
{
	return (uint64_t)area->journal_size * CLUSTER_METADATA_BLOCKS;
}

static inline uint64_t area_journal_offset(const struct disk_area *area, uint64_t sequence)
{
	return cluster_offset(area->start) +
	       sequence % area_journal_blocks(area) * METADATA_BLOCK_SIZE;
}

static inline uint64_t area_checkpoint_offset(const struct disk_area *area, unsigned place)
{
	return cluster_offset((uint64_t)area->start + area->journal_size +
			      (uint64_t)place * area->checkpoint_size);
}

/* The mask of the granules that bytes `start` to `end` of a cluster touch. */
static inline unsigned granules_touched(uint32_t start, uint32_t end)
{
	return (2U << ((end - 1) >> GRANULE_SHIFT)) - (1U << (start >> GRANULE_SHIFT));
}

/* The bytes of a cluster from the first granule of a mask that is not empty, to its last. */
static inline uint32_t granules_start(unsigned granules)
{
	return (uint32_t)__builtin_ctz(granules) << GRANULE_SHIFT;
}

static inline uint32_t granules_end(unsigned granules)
{
	return (uint32_t)(32 - __builtin_clz(granules)) << GRANULE_SHIFT;
}

/*
 * The checksum of a RECORD_ADD_CHECKED is a GMAC. Hosts choose the data, and two blocks that have
 * the same CRC have it under every salt, so a CRC would let one host's old bytes pass for
 * another's.
 */

/* For one thread at a time. NULL on failure. Free it with EVP_CIPHER_CTX_free(). */
EVP_CIPHER_CTX *granules_key_create(uint64_t salt);

/* `data` is at byte `start` of the cluster. */
uint64_t granules_checksum(EVP_CIPHER_CTX *key, unsigned granules, const uint8_t *data,
			   uint32_t start);

/* Sets `max_volumes` and the area's sizes to suit `device_size`. */
void superblock_plan_area(struct disk_superblock *super);

/* How many extents a checkpoint has room for, beyond one for each cluster. It may be negative. */
int64_t superblock_spare_extents(const struct disk_superblock *super);

/* Fills a metadata block. */
void superblock_encode(const struct disk_superblock *super, uint8_t *block);

struct superblock_choice {
	struct disk_superblock super;
	bool copies_differ;
	bool has_bad_copy;
	unsigned other_copy; /* than the one that was chosen */
};

/* From the device's first two metadata blocks. Fails as volume_store_open() does. */
int superblock_choose(const uint8_t *blocks, struct superblock_choice *choice, struct error *error);

int format_check_name(const char *name, const char *noun, struct error *error);
bool format_is_name(const char name[VOLUME_NAME_SIZE]);

/* Fails with -EBADMSG. */
int format_damaged(struct error *error, const char *format, ...) PRINTF_LIKE(2);
