/* SPDX-License-Identifier: BSD-3-Clause */
/* One device, whatever its kind: its geometry, its identifiers and its statuses. */
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uuid/uuid.h>

void bdev_submit(struct bdev_thread *thread, struct bdev *bdev, struct bdev_io *io)
{
	bdev_io_start(io, bdev);
	bdev->submit(thread, io);
}

bool bdev_get_health(struct bdev *bdev, struct bdev_health *health)
{
	if (!bdev->kind->get_health)
		return false;
	bdev->kind->get_health(bdev, health);
	return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
enum bdev_reach bdev_get_reach(const struct bdev *bdev)
{
	if (bdev->kind->get_reach)
		return bdev->kind->get_reach(bdev);
	return bdev->stack ? bdev_stack_get_reach(bdev->stack) : BDEV_REACHABLE;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than BDEV_MAX_LEVEL. */
uint64_t bdev_count_resets(const struct bdev *bdev)
{
	uint64_t count = 0;

	if (bdev->kind->count_resets)
		return bdev->kind->count_resets(bdev);
	for (unsigned i = 0; bdev->stack && i < bdev->stack->base_count; i++)
		count += bdev_count_resets(bdev->stack->bases[i]);
	return count;
}

bool bdev_has_failed(struct bdev *bdev)
{
	struct bdev_health health;

	return bdev_get_reach(bdev) != BDEV_REACHABLE ||
	       (bdev_get_health(bdev, &health) && health.has_failed);
}

struct bdev *bdev_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
			       struct error *error)
{
	struct bdev *sibling = bdev->kind->controller->open_sibling(bdev, name, nsid, error);

	if (!sibling)
		error_prefix(error, "%s", bdev->source);
	return sibling;
}

void bdev_prepare_close(struct bdev *bdev)
{
	if (bdev->kind->prepare_close)
		bdev->kind->prepare_close(bdev);
}

int bdev_close_checked(struct bdev *bdev, struct error *error)
{
	free(bdev->histogram);
	if (bdev->kind->close)
		return bdev->kind->close(bdev, error);
	free(bdev);
	return 0;
}

void bdev_close(struct bdev *bdev)
{
	struct error error;

	if (bdev && bdev_close_checked(bdev, &error) < 0)
		log_error("%s", error.text);
}

static int check_geometry(const struct bdev *bdev, struct error *error)
{
	if (!is_power_of_two(bdev->block_size) || bdev->block_size < BDEV_MIN_BLOCK_SIZE ||
	    bdev->block_size > BDEV_MAX_BLOCK_SIZE)
		return error_set(
			error, -EINVAL, "%s: block size %u is not a power of two from %d to %zu",
			bdev->name, bdev->block_size, BDEV_MIN_BLOCK_SIZE, BDEV_MAX_BLOCK_SIZE);
	if (!is_power_of_two(bdev->physical_block_size) ||
	    bdev->physical_block_size < bdev->block_size)
		return error_set(error, -EINVAL,
				 "%s: physical block size %u is not a power of two of at least %u",
				 bdev->name, bdev->physical_block_size, bdev->block_size);
	if (bdev->block_count == 0)
		return error_set(error, -EINVAL, "%s: the size must be at least one %u-byte block",
				 bdev->name, bdev->block_size);
	if (bdev->block_count > (uint64_t)INT64_MAX / bdev->block_size)
		return error_set(error, -EINVAL,
				 "%s: %" PRIu64
				 " blocks are too many; the size must be under 8 EiB",
				 bdev->name, bdev->block_count);
	return 0;
}

int bdev_init(struct bdev *bdev, const struct bdev_kind *kind, const struct bdev_options *options,
	      struct error *error)
{
	size_t name_length = options->name ? strlen(options->name) : 0;

	if (name_length == 0 || name_length >= BDEV_NAME_SIZE)
		return error_set(error, -EINVAL, "a device's name must be 1 to %d bytes long",
				 BDEV_NAME_SIZE - 1);
	memcpy(bdev->name, options->name, name_length + 1);
	bdev->kind = kind;
	bdev->submit = kind->submit;
	bdev->retention = kind->retention;
	bdev->is_remote = kind->is_remote;
	bdev->is_read_only = options->is_read_only;
	bdev->is_shared = options->is_shared;
	bdev->block_count = options->block_count;
	bdev->block_size = options->block_size;
	bdev->physical_block_size = options->physical_block_size ?: options->block_size;
	bdev->uuid_origin = uuid_is_null(options->uuid) ? BDEV_UUID_RANDOM : BDEV_UUID_GIVEN;
	if (uuid_is_null(options->uuid))
		uuid_generate_random(bdev->uuid);
	else
		uuid_copy(bdev->uuid, options->uuid);
	memcpy(bdev->nguid, bdev->uuid, sizeof(bdev->nguid));
	if (kind->retention == BDEV_LOSES_DATA)
		arc4random_buf(&bdev->instance, sizeof(bdev->instance));
	list_init(&bdev->in_set);
	return check_geometry(bdev, error);
}

void *bdev_alloc(size_t size, const struct bdev_kind *kind, const struct bdev_options *options,
		 struct error *error)
{
	struct bdev *bdev = calloc(1, size);

	if (!bdev)
		error_set(error, -ENOMEM, "cannot create a device: out of memory");
	else if (bdev_init(bdev, kind, options, error) == 0)
		return bdev;
	free(bdev);
	return NULL;
}

void bdev_assign_uuid(struct bdev *bdev, const uint8_t uuid[16])
{
	if (uuid_compare(bdev->uuid, uuid) == 0)
		return;
	uuid_copy(bdev->uuid, uuid);
	memcpy(bdev->nguid, uuid, sizeof(bdev->nguid));
	memset(bdev->eui64, 0, sizeof(bdev->eui64));
	bdev->uuid_origin = BDEV_UUID_GIVEN;
}

void bdev_use_fallback_uuid(struct bdev *bdev)
{
	uuid_copy(bdev->uuid, bdev->fallback_uuid);
	memcpy(bdev->nguid, bdev->fallback_uuid, sizeof(bdev->nguid));
	memset(bdev->eui64, 0, sizeof(bdev->eui64));
}

void bdev_set_storage_id(struct bdev *bdev, const char *format, ...)
{
	char text[BDEV_STORAGE_ID_SIZE], *out = bdev->storage_id;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (const char *in = text; *in; in++) {
		if (*in != ' ' || (in[1] && in[1] != ' '))
			*out++ = *in >= ' ' && *in <= '~' ? *in : '?';
	}
	*out = '\0';
}

void bdev_derive_uuid(uint8_t uuid[16], const char *text)
{
	/* Arbitrary, and fixed for good: changing it would change every derived identifier. */
	static const uuid_t name_space = {0x6b, 0x1d, 0x52, 0xe7, 0x90, 0x3c, 0x4f, 0x0a,
					  0xb5, 0x48, 0x2e, 0xc1, 0x77, 0xd9, 0x06, 0xf3};

	uuid_generate_sha1(uuid, name_space, text, strlen(text));
}

nvme_status_t bdev_status_from_errno(int code, enum bdev_operation operation)
{
	switch (code) {
	case 0:
		return NVME_SC_SUCCESS;
	case ENOSPC:
	case EDQUOT:
	case EFBIG:
		return NVME_SC_CAP_EXCEEDED | NVME_SC_DNR;
	case EROFS:
	case EPERM:
	case EACCES:
		return NVME_STATUS(NVME_SCT_MEDIA, NVME_SC_ACCESS_DENIED) | NVME_SC_DNR;
	case EIO:
	case ENODATA:
	case EILSEQ:
	case EBADMSG:
		return NVME_STATUS(NVME_SCT_MEDIA, operation == BDEV_READ ? NVME_SC_READ_ERROR
									  : NVME_SC_WRITE_FAULT);
	case ENODEV:
	case ENXIO:
		return NVME_SC_INTERNAL | NVME_SC_DNR;
	default:
		return NVME_SC_INTERNAL;
	}
}
