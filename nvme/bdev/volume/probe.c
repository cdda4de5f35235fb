/* SPDX-License-Identifier: BSD-3-Clause */
/* What a device holds, and making it hold an empty store or nothing. */
#include "nvme/bdev/volume/probe.h"

#include "nvme/bdev/volume/load.h"
#include "nvme/signature.h"

#include <errno.h>
#include <stdio.h>
#include <uuid/uuid.h>

#define SPDK_MAGIC "SPDKBLOB"
/* No signature that libblkid knows is further from an end. */
#define SIGNATURE_REACH (2 * MIB + 256 * KIB)

static int read_for_signatures(void *context, void *blocks, uint64_t offset, uint32_t length,
			       struct error *error)
{
	const struct base_device *device = context;

	for (size_t at = 0; at < length; at += device->buffer_size) {
		size_t size = MIN(length - at, device->buffer_size);

		if (base_device_read(device, offset + at, size, error) < 0)
			return error->code;
		memcpy((uint8_t *)blocks + at, device->buffer, size);
	}
	return 0;
}

static int probe_others(struct base_device *device, struct volume_probe *probe, struct error *error)
{
	const struct nvmfx_namespace geometry = {.block_size = device->base->block_size,
						 .block_count = device->base->block_count};
	const struct signature_disk disk = {
		.ns = &geometry, .read = read_for_signatures, .context = device};
	int result = signature_check_absent(&disk, error);

	if (result != -EEXIST)
		return result;
	probe->content = VOLUME_CONTENT_OTHER;
	snprintf(probe->description, sizeof(probe->description), "%.150s", error->text);
	return 0;
}

static void probe_start(const uint8_t *blocks, struct volume_probe *probe)
{
	struct superblock_choice choice;
	struct error cause;
	int result = superblock_choose(blocks, &choice, &cause);

	if (memcmp(blocks, SPDK_MAGIC, strlen(SPDK_MAGIC)) == 0) {
		probe->content = VOLUME_CONTENT_SPDK;
		strcpy(probe->description, "it holds SPDK's volumes, which nvmfxd cannot read");
	} else if (result == 0) {
		probe->content = VOLUME_CONTENT_STORE;
		memcpy(probe->name, choice.super.name, sizeof(probe->name));
		uuid_copy(probe->uuid, choice.super.uuid);
		probe->device_size = choice.super.device_size;
		snprintf(probe->description, sizeof(probe->description), "it holds volume store %s",
			 probe->name);
	} else if (result != -ENOENT) {
		probe->content = VOLUME_CONTENT_STORE;
		snprintf(probe->description, sizeof(probe->description),
			 "it holds a %s volume store",
			 result == -EBADMSG ? "damaged" : "newer release's");
	}
}

int volume_probe(struct bdev_set *set, struct bdev *base, bool is_thorough,
		 struct volume_probe *probe, struct error *error)
{
	struct base_device device;
	int result =
		base_device_open(&device, set, base, error) ?: load_superblocks(&device, error);

	*probe = (struct volume_probe){0};
	if (result == 0)
		probe_start(device.buffer, probe);
	if (result == 0 && is_thorough && probe->content == VOLUME_CONTENT_NONE)
		result = probe_others(&device, probe, error);
	base_device_close(&device);
	return result < 0 ? error_prefix(error, "bdev %s", base->name) : 0;
}

/* It is only a hint, so a failure changes nothing. */
static void deallocate_all(const struct base_device *device)
{
	struct error ignored;

	if (device->base->can_deallocate)
		base_device_run(device, BDEV_DEALLOCATE,
				&(struct base_range){.size = base_size(device->base)}, 1, &ignored);
}

/* A crash leaves a whole store or none: the second superblock alone would look like damage. */
static int wipe(const struct base_device *device, bool deallocates, struct error *error)
{
	uint64_t size = base_size(device->base), reach = MIN(size, SIGNATURE_REACH);

	if (base_device_wipe(device, METADATA_BLOCK_SIZE, METADATA_BLOCK_SIZE, error) < 0 ||
	    base_device_wipe(device, 0, METADATA_BLOCK_SIZE, error) < 0)
		return error->code;
	if (deallocates)
		deallocate_all(device);
	return base_device_wipe(device, 0, reach, error)
		       ?: base_device_wipe(device, size - reach, reach, error);
}

/* All but the first sector of a superblock is zeros, so over zeros its write cannot tear. */
static int write_superblocks(const struct base_device *device, const struct disk_superblock *super,
			     struct error *error)
{
	if (base_device_wipe(device, 0, SUPERBLOCK_COPIES * METADATA_BLOCK_SIZE, error) < 0)
		return error->code;
	superblock_encode(super, device->buffer);
	for (unsigned i = 0; i < SUPERBLOCK_COPIES; i++) {
		struct base_range range = {i * METADATA_BLOCK_SIZE, METADATA_BLOCK_SIZE,
					   device->buffer};

		if (base_device_run(device, BDEV_WRITE, &range, 1, error) < 0 ||
		    base_device_run(device, BDEV_FLUSH, &(struct base_range){0}, 1, error) < 0)
			return error->code;
	}
	return 0;
}

int device_format(struct bdev_set *set, struct bdev *base, const struct disk_superblock *super,
		  const struct volume_store_options *options, struct error *error)
{
	struct base_device device;
	int result = base_device_open(&device, set, base, error);

	if (result == 0 && options->overwrites)
		result = wipe(&device, options->deallocates, error);
	else if (result == 0 && options->deallocates)
		deallocate_all(&device);
	result = result ?: write_superblocks(&device, super, error);
	base_device_close(&device);
	return result;
}

int device_erase(struct bdev_set *set, struct bdev *base, struct error *error)
{
	struct base_device device;
	int result = base_device_open(&device, set, base, error) ?: wipe(&device, true, error);

	base_device_close(&device);
	return result;
}
