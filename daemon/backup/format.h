/* SPDX-License-Identifier: BSD-3-Clause */
/* The files of `nvmfxd volume export`, as docs/reference/backup-format.md describes them. */
#pragma once

#include "nvme/bdev/volume/transfer/transfer.h"

#include <isa-l/crc64.h>
#include <unistd.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define BACKUP_MAGIC "NVMFXBAK"
#define BACKUP_VERSION 1
#define BACKUP_MAX_DATA MIB /* of one record */
#define MANIFEST_SUFFIX ".manifest"
#define PARTIAL_SUFFIX ".partial"

enum backup_kind {
	BACKUP_MANIFEST = 1, /* the records' data is in a raw image beside it */
	BACKUP_DIFFERENCE,   /* each record's data follows it */
};

struct backup_snapshot {
	uint64_t content_id; /* see struct volume_info */
	uint64_t size;
	uint64_t created_at;
	char name[BDEV_ALIAS_SIZE]; /* only for people */
};

struct backup_header {
	char magic[8];
	uint32_t version;
	uint32_t kind;
	uint32_t block_size;
	uint32_t reserved;
	struct backup_snapshot snapshot, base; /* a manifest's `base` is zeros */
	uint64_t checksum;
};

enum backup_record_type {
	BACKUP_DATA = 1,
	BACKUP_ZEROS,
	BACKUP_END, /* its `offset` is the snapshot's size */
};

struct backup_record {
	uint32_t type;
	uint32_t reserved;
	uint64_t offset, size;
	uint64_t data_checksum;
	uint64_t checksum; /* starts from the one before, so no record can be lost or moved */
};

static_assert(sizeof(struct backup_header) == 336 && sizeof(struct backup_record) == 40,
	      "the format has no padding");

static inline uint64_t backup_checksum(uint64_t seed, const void *bytes, size_t size)
{
	return crc64_ecma_refl(seed, bytes, size);
}

static inline uint64_t backup_header_checksum(const struct backup_header *header)
{
	return backup_checksum(0, header, offsetof(struct backup_header, checksum));
}

static inline uint64_t backup_record_checksum(const struct backup_record *record, uint64_t link)
{
	return backup_checksum(link, record, offsetof(struct backup_record, checksum));
}

static inline bool backup_is_zero_granule(const uint8_t *granule)
{
	return !granule[0] && memcmp(granule, granule + 1, VOLUME_GRANULE_SIZE - 1) == 0;
}

/* The size of the first granules of `data` that are all zeros, or that all are not. */
static inline size_t backup_measure_run(const uint8_t *data, size_t size, bool is_zeros)
{
	size_t run = 0;

	while (run < size && backup_is_zero_granule(data + run) == is_zeros)
		run += VOLUME_GRANULE_SIZE;
	return run;
}

/* A place between two records. */
struct backup_position {
	uint64_t in_file;
	uint64_t in_volume; /* where the last record ended */
	uint64_t link;	    /* its checksum, or the header's */
	uint64_t data_size; /* of all records so far */
};

static inline struct backup_position backup_first_position(const struct backup_header *header)
{
	return (struct backup_position){.in_file = sizeof(*header), .link = header->checksum};
}

static inline void backup_pass_record(struct backup_position *position,
				      const struct backup_header *header,
				      const struct backup_record *record)
{
	uint64_t data_size = record->type == BACKUP_DATA ? record->size : 0;

	position->in_file += sizeof(*record) + (header->kind == BACKUP_DIFFERENCE ? data_size : 0);
	position->in_volume = record->offset + record->size;
	position->link = record->checksum;
	position->data_size += data_size;
}
