/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/format.h"

#include <errno.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <uuid/uuid.h>

#define MIN_VOLUMES 2048
#define EXTENTS_PER_CLUSTER 5
#define MIN_SPARE_EXTENTS 1024
#define MIN_JOURNAL_CLUSTERS 4
#define SMALL_JOURNAL_CLUSTERS 512
#define MAX_JOURNAL_CLUSTERS 65536
#define MAX_SEQUENCE ((uint64_t)1 << 62)
#define VOLUME_BYTES (sizeof(struct disk_volume) + sizeof(struct disk_extent))

EVP_CIPHER_CTX *granules_key_create(uint64_t salt)
{
	const uint64_t bytes[2] = {salt};
	EVP_CIPHER_CTX *key = EVP_CIPHER_CTX_new();

	if (key && EVP_EncryptInit_ex2(key, EVP_aes_128_gcm(), (const uint8_t *)bytes, NULL, NULL))
		return key;
	EVP_CIPHER_CTX_free(key);
	return NULL;
}

/* The nonce may repeat, since whoever can read a checksum can read the salt too. */
uint64_t granules_checksum(EVP_CIPHER_CTX *key, unsigned granules, const uint8_t *data,
			   uint32_t start)
{
	static const uint8_t nonce[12];
	uint64_t checksum = 0;
	int size;
	bool is_done = EVP_EncryptInit_ex2(key, NULL, NULL, nonce, NULL);

	while (granules && is_done) {
		unsigned run = granules & ~(granules + (granules & -granules));

		is_done = EVP_EncryptUpdate(key, NULL, &size, data + (granules_start(run) - start),
					    (int)(granules_end(run) - granules_start(run)));
		granules &= ~run;
	}
	/* With the key set, these have no cause to fail. If they do, nothing may match. */
	if (!is_done || !EVP_EncryptFinal_ex(key, (uint8_t *)&checksum, &size) ||
	    EVP_CIPHER_CTX_ctrl(key, EVP_CTRL_AEAD_GET_TAG, sizeof(checksum), &checksum) <= 0)
		arc4random_buf(&checksum, sizeof(checksum));
	return checksum;
}

void superblock_plan_area(struct disk_superblock *super)
{
	uint64_t clusters = superblock_clusters(super);
	uint64_t journal = MAX(MIN(clusters / 128, SMALL_JOURNAL_CLUSTERS), clusters / 4096);
	uint64_t extents = clusters * EXTENTS_PER_CLUSTER + MIN_SPARE_EXTENTS;

	super->max_volumes = MIN(MAX(clusters / 4, MIN_VOLUMES), MAX_VOLUMES);
	super->area.journal_size = MIN(MAX(journal, MIN_JOURNAL_CLUSTERS), MAX_JOURNAL_CLUSTERS);
	super->area.checkpoint_size =
		howmany(super->max_volumes * VOLUME_BYTES + extents * sizeof(struct disk_extent),
			CLUSTER_SIZE);
}

int64_t superblock_spare_extents(const struct disk_superblock *super)
{
	int64_t bytes = (int64_t)cluster_offset(super->area.checkpoint_size) -
			(int64_t)(super->max_volumes * VOLUME_BYTES);

	return bytes / (int64_t)sizeof(struct disk_extent) - superblock_clusters(super);
}

static uint64_t superblock_checksum(const uint8_t *block)
{
	const size_t field = offsetof(struct disk_superblock, checksum);
	const uint64_t zero = 0;
	uint64_t checksum = format_checksum(format_checksum(0, block, field), &zero, sizeof(zero));

	return format_checksum(checksum, block + field + sizeof(zero),
			       METADATA_BLOCK_SIZE - field - sizeof(zero));
}

void superblock_encode(const struct disk_superblock *super, uint8_t *block)
{
	struct disk_superblock *encoded = (struct disk_superblock *)block;

	memset(block, 0, METADATA_BLOCK_SIZE);
	*encoded = *super;
	memcpy(encoded->magic, STORE_MAGIC, sizeof(encoded->magic));
	encoded->version = VOLUME_FORMAT_VERSION;
	encoded->checksum = superblock_checksum(block);
}

/* Returns the field that is impossible, or NULL. */
static const char *find_bad_field(const struct disk_superblock *super)
{
	const struct disk_area *area = &super->area;

	if (super->version == 0)
		return "version";
	if (!is_power_of_two(super->block_size) || super->block_size < BDEV_MIN_BLOCK_SIZE ||
	    super->block_size > GRANULE_SIZE)
		return "block size";
	if (!format_is_name(super->name) || uuid_is_null(super->uuid))
		return "name or UUID";
	if (!super->size_unit || super->size_unit % GRANULE_SIZE ||
	    super->size_unit > MAX_SIZE_UNIT)
		return "size unit";
	if (super->device_size > VOLUME_MAX_SIZE || super->max_volumes > MAX_VOLUMES)
		return "size or limit on volumes";
	if (!area->start || area->journal_size < MIN_JOURNAL_CLUSTERS ||
	    area->journal_size > MAX_JOURNAL_CLUSTERS ||
	    area->start + area_size(area) > superblock_clusters(super) ||
	    superblock_spare_extents(super) < 0)
		return "metadata area";
	if (super->checkpoint_place > 1 ||
	    super->checkpoint_bytes > cluster_offset(area->checkpoint_size))
		return "checkpoint";
	if (super->first_sequence > super->durable_sequence ||
	    super->durable_sequence > MAX_SEQUENCE || super->generation > MAX_SEQUENCE)
		return "sequence number";
	return NULL;
}

int superblock_choose(const uint8_t *blocks, struct superblock_choice *choice, struct error *error)
{
	const struct disk_superblock *chosen = NULL;
	bool has_magic[SUPERBLOCK_COPIES], is_intact[SUPERBLOCK_COPIES];

	for (unsigned i = 0; i < SUPERBLOCK_COPIES; i++) {
		const uint8_t *block = blocks + i * METADATA_BLOCK_SIZE;
		const struct disk_superblock *super = (const struct disk_superblock *)block;

		has_magic[i] = memcmp(super->magic, STORE_MAGIC, sizeof(super->magic)) == 0;
		is_intact[i] = has_magic[i] && super->checksum == superblock_checksum(block);
		if (has_magic[i] && super->version > VOLUME_FORMAT_VERSION)
			return error_set(error, -EPROTONOSUPPORT,
					 "its volume store has format version %u, and this release "
					 "reads up to %d; use a newer nvmfxd",
					 super->version, VOLUME_FORMAT_VERSION);
		if (is_intact[i] && (!chosen || super->generation > chosen->generation)) {
			chosen = super;
			choice->other_copy = !i;
		}
	}
	if (!has_magic[0] && !is_intact[1])
		return error_set(error, -ENOENT, "it holds no volume store");
	/* No torn write does this. Whatever is there now may be wanted, so it is not repaired. */
	if (!has_magic[0])
		return format_damaged(error, "something has overwritten the first superblock");
	if (!chosen)
		return format_damaged(error, "both superblocks have a wrong checksum");
	if (find_bad_field(chosen))
		return format_damaged(error, "the superblock has an impossible %s",
				      find_bad_field(chosen));
	choice->super = *chosen;
	choice->has_bad_copy = !is_intact[choice->other_copy];
	choice->copies_differ =
		memcmp(blocks, blocks + METADATA_BLOCK_SIZE, METADATA_BLOCK_SIZE) != 0;
	return 0;
}

int format_check_name(const char *name, const char *noun, struct error *error)
{
	if (!name || !*name || strlen(name) >= VOLUME_NAME_SIZE)
		return error_set(error, -EINVAL, "a %s's name must be 1 to %d bytes long", noun,
				 VOLUME_NAME_SIZE - 1);
	return 0;
}

bool format_is_name(const char name[VOLUME_NAME_SIZE])
{
	return name[0] && !name[VOLUME_NAME_SIZE - 1];
}

int format_damaged(struct error *error, const char *format, ...)
{
	char cause[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	return error_set(error, -EBADMSG,
			 "its volume store is damaged: %s; nothing was written, so copy the device "
			 "before trying anything, or restore it from a backup",
			 cause);
}
