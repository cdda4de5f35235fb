/* SPDX-License-Identifier: BSD-3-Clause */
/* The set, its threads and its registry, and what all backends share. */
#include "nvme/bdev/core/backend.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define MIN_BLOCK_SIZE 512
#define MAX_BLOCK_SIZE (64 * KIB)
#define DEFERRED_BUDGET 1 /* a step may take a millisecond */

void bdev_submit(struct bdev_thread *thread, struct bdev *bdev, struct bdev_io *io)
{
	io->bdev = bdev;
	io->status = NVME_SC_SUCCESS;
	io->progress = 0;
	io->parts_in_flight = 0;
	io->step = 0;
	bdev->ops->submit(thread, io);
}

bool bdev_get_health(struct bdev *bdev, struct bdev_health *health)
{
	if (!bdev->ops->get_health)
		return false;
	bdev->ops->get_health(bdev, health);
	return true;
}

unsigned bdev_thread_poll(struct bdev_thread *thread, uint64_t now)
{
	unsigned work = 0;

	for (; work < DEFERRED_BUDGET && !list_is_empty(&thread->deferred); work++) {
		struct bdev_io *io = list_first(&thread->deferred, struct bdev_io, waiting);

		list_remove(&io->waiting);
		io->bdev->ops->submit(thread, io);
	}
	list_for_each_safe(struct bdev_channel, channel, &thread->channels, in_thread)
		work += channel->poll(channel, now);
	return work;
}

bool bdev_thread_needs_polling(const struct bdev_thread *thread)
{
	list_for_each(struct bdev_channel, channel, &thread->channels, in_thread) {
		if (!channel->needs_polling || channel->needs_polling(channel))
			return true;
	}
	return !list_is_empty(&thread->deferred);
}

int bdev_thread_wake_fd(const struct bdev_thread *thread)
{
	return thread->wake_fd;
}

void bdev_thread_set_epoll(struct bdev_thread *thread, int epoll_fd)
{
	thread->epoll_fd = epoll_fd;
}

struct bdev_set *bdev_set_create(unsigned thread_count, void *dma_base, size_t dma_size,
				 struct error *error)
{
	struct bdev_set *set = calloc(1, sizeof(*set));
	struct bdev_thread *threads = aligned_alloc(CACHE_LINE, thread_count * sizeof(*threads));

	if (!set || !threads) {
		free(set);
		free(threads);
		error_set(error, -ENOMEM, "cannot set up block devices: out of memory");
		return NULL;
	}
	*set = (struct bdev_set){.threads = threads, .dma_base = dma_base, .dma_size = dma_size};
	list_init(&set->devices);
	list_init(&set->shared);
	pthread_mutex_init(&set->shared_lock, NULL);
	for (; set->thread_count < thread_count; set->thread_count++) {
		struct bdev_thread *thread = &threads[set->thread_count];

		*thread = (struct bdev_thread){.index = set->thread_count, .epoll_fd = -1};
		list_init(&thread->channels);
		list_init(&thread->deferred);
		thread->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		if (thread->wake_fd < 0) {
			error_set(error, -errno, "cannot set up block devices: eventfd: %m");
			bdev_set_destroy(set);
			return NULL;
		}
	}
	return set;
}

static struct bdev_shared *
find_or_create_shared(struct bdev_set *set, const struct bdev_shared_ops *ops, struct error *error)
{
	list_for_each(struct bdev_shared, shared, &set->shared, in_set) {
		if (shared->ops == ops)
			return shared;
	}

	struct bdev_shared *created = ops->create(set, error);

	if (created) {
		created->ops = ops;
		list_append(&set->shared, &created->in_set);
	}
	return created;
}

struct bdev_shared *bdev_set_get_shared(struct bdev_set *set, const struct bdev_shared_ops *ops,
					struct error *error)
{
	pthread_mutex_lock(&set->shared_lock);

	struct bdev_shared *shared = find_or_create_shared(set, ops, error);

	pthread_mutex_unlock(&set->shared_lock);
	return shared;
}

int bdev_set_close_devices(struct bdev_set *set, struct error *error)
{
	unsigned failures = 0;
	struct error each;

	/* First, because the kernel may still be working on I/O that a worker left behind. */
	list_for_each(struct bdev_shared, shared, &set->shared, in_set) {
		if (shared->ops->stop)
			shared->ops->stop(shared);
	}
	list_for_each_safe(struct bdev, bdev, &set->devices, in_set) {
		bdev_set_remove(set, bdev);
		if (bdev_close_checked(bdev, &each) == 0)
			continue;
		log_error("%s", each.text);
		if (failures++ == 0)
			*error = each;
	}
	if (failures > 1)
		error_prefix(error, "%u devices failed, as the log shows; the first", failures);
	return failures ? error->code : 0;
}

void bdev_set_destroy(struct bdev_set *set)
{
	struct error logged;

	if (!set)
		return;
	bdev_set_close_devices(set, &logged);
	list_for_each_safe(struct bdev_shared, shared, &set->shared, in_set)
		shared->ops->destroy(shared);
	for (unsigned i = 0; i < set->thread_count; i++)
		close(set->threads[i].wake_fd);
	pthread_mutex_destroy(&set->shared_lock);
	free(set->threads);
	free(set);
}

struct bdev_thread *bdev_set_thread(struct bdev_set *set, unsigned index)
{
	return &set->threads[index];
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(left, right);
}

static int compare_uuids(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(uuid_t));
}

/* Only a shared store can clash here: opening another a second time fails. */
static const struct bdev *find_same_store(const struct bdev_set *set, const struct bdev *bdev)
{
	if (!bdev->is_shared || bdev->kind != BDEV_FILE)
		return NULL;
	list_for_each(struct bdev, other, &set->devices, in_set) {
		if (other->is_shared && memcmp(other->store, bdev->store, sizeof(bdev->store)) == 0)
			return other;
	}
	return NULL;
}

int bdev_set_add(struct bdev_set *set, struct bdev *bdev, struct error *error)
{
	const struct bdev *twin = bdev_set_find_by_uuid(set, bdev->uuid);
	const struct bdev *alias = find_same_store(set, bdev);

	if (bdev_set_find(set, bdev->name))
		return error_set(error, -EEXIST, "%s: a device has that name; choose another",
				 bdev->name);
	if (alias)
		return error_set(error, -EBUSY, "%s: this daemon has it open already; use bdev %s",
				 bdev->source, alias->name);
	if (twin)
		return error_set(error, -EEXIST, "%s: device %s has the same UUID; choose another",
				 bdev->name, twin->name);
	if (set->device_count == BDEV_MAX_DEVICES)
		return error_set(error, -ENOSPC,
				 "%s: the limit of %d devices is reached; delete some", bdev->name,
				 BDEV_MAX_DEVICES);
	if (!tsearch(bdev->name, &set->by_name, compare_names) ||
	    !tsearch(bdev->uuid, &set->by_uuid, compare_uuids)) {
		tdelete(bdev->name, &set->by_name, compare_names);
		return error_set(error, -ENOMEM, "%s: out of memory", bdev->name);
	}
	list_append(&set->devices, &bdev->in_set);
	set->device_count++;
	return 0;
}

void bdev_set_remove(struct bdev_set *set, struct bdev *bdev)
{
	tdelete(bdev->name, &set->by_name, compare_names);
	tdelete(bdev->uuid, &set->by_uuid, compare_uuids);
	list_remove(&bdev->in_set);
	set->device_count--;
}

struct bdev *bdev_set_find(struct bdev_set *set, const char *name)
{
	char **found = tfind(name, &set->by_name, compare_names);

	return found ? container_of(*found, struct bdev, name) : NULL;
}

struct bdev *bdev_set_find_by_uuid(struct bdev_set *set, const uint8_t uuid[16])
{
	uint8_t **found = tfind(uuid, &set->by_uuid, compare_uuids);

	return found ? container_of(*found, struct bdev, uuid) : NULL;
}

struct list *bdev_set_devices(struct bdev_set *set)
{
	return &set->devices;
}

struct bdev *bdev_open_sibling(struct bdev *bdev, const char *name, uint32_t nsid,
			       struct error *error)
{
	struct bdev *sibling = bdev->ops->open_sibling(bdev, name, nsid, error);

	if (!sibling)
		error_prefix(error, "%s", bdev->source);
	return sibling;
}

int bdev_close_checked(struct bdev *bdev, struct error *error)
{
	return bdev->ops->close(bdev, error);
}

void bdev_close(struct bdev *bdev)
{
	struct error error;

	if (bdev && bdev_close_checked(bdev, &error) < 0)
		log_error("%s", error.text);
}

static int check_geometry(const struct bdev *bdev, struct error *error)
{
	if (!is_power_of_two(bdev->block_size) || bdev->block_size < MIN_BLOCK_SIZE ||
	    bdev->block_size > MAX_BLOCK_SIZE)
		return error_set(error, -EINVAL,
				 "%s: block size %u is not a power of two from %d to %zu",
				 bdev->name, bdev->block_size, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE);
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

int bdev_init(struct bdev *bdev, const struct bdev_options *options, struct error *error)
{
	size_t name_length = options->name ? strlen(options->name) : 0;

	if (name_length == 0 || name_length >= BDEV_NAME_SIZE)
		return error_set(error, -EINVAL, "a device's name must be 1 to %d bytes long",
				 BDEV_NAME_SIZE - 1);
	memcpy(bdev->name, options->name, name_length + 1);
	if (options->product_name)
		bdev->product_name = options->product_name;
	bdev->is_read_only = options->is_read_only;
	bdev->is_shared = options->is_shared;
	bdev->keeps_allocation = options->keeps_allocation;
	bdev->block_count = options->block_count;
	bdev->block_size = options->block_size;
	bdev->physical_block_size = options->physical_block_size ?: options->block_size;
	bdev->uuid_origin = uuid_is_null(options->uuid) ? BDEV_UUID_RANDOM : BDEV_UUID_GIVEN;
	if (uuid_is_null(options->uuid))
		uuid_generate_random(bdev->uuid);
	else
		uuid_copy(bdev->uuid, options->uuid);
	memcpy(bdev->nguid, bdev->uuid, sizeof(bdev->nguid));
	list_init(&bdev->in_set);
	return check_geometry(bdev, error);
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

void bdev_identify_drive(struct bdev *bdev, const struct nvme_id_ctrl *controller)
{
	char nguid[UUID_STR_LEN];

	/* Where the namespace has no NGUID, this one comes from its UUID, or EUI-64 and NSID. */
	uuid_unparse_lower(bdev->nguid, nguid);
	bdev_set_storage_id(bdev, "nvme serial %.*s nguid %s", (int)sizeof(controller->sn),
			    controller->sn, nguid);
	bdev->uuid_origin = BDEV_UUID_DRIVE;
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
