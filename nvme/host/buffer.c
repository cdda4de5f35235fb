/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Memory for I/O. All buffers lie in one reserved range of addresses, which drives see at a fixed
 * offset, so finding a buffer's bus address takes an addition and no lock. Buffers are pinned only
 * while a drive is open or an RDMA target uses them. An inaccessible guard page follows each.
 */
#include "nvme/host/buffer.h"

#include "nvme/host/host.h"
#include "nvme/pci/vfio.h"
#include "nvmfx/list.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS)

struct buffer {
	struct list link;
	size_t offset, size;
};

static host_buffer_revoke_t *_Atomic revoke_hook;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all that follows */
static struct list buffers = {&buffers, &buffers};	 /* by offset */
static uint8_t *region_start;
static struct vfio_domain drives = {.region_size = HOST_REGION_SIZE,
				    .lock = PTHREAD_MUTEX_INITIALIZER};

static int reserve_region(struct error *error)
{
	if (region_start)
		return 0;

	void *start = mmap(NULL, HOST_REGION_SIZE, PROT_NONE, RESERVATION, -1, 0);

	if (start == MAP_FAILED)
		return error_set(error, -ENOMEM,
				 "cannot reserve addresses for buffers: %m; raise `ulimit -v`");
	region_start = start;
	return 0;
}

/* Links `buffer` into the first gap that holds it. */
static bool place(struct buffer *buffer, size_t page_size)
{
	struct list *successor = &buffers;

	list_for_each(struct buffer, other, &buffers, link) {
		if (buffer->offset + buffer->size < other->offset) {
			successor = &other->link;
			break;
		}
		buffer->offset = other->offset + other->size + page_size;
	}
	if (buffer->offset + buffer->size > HOST_REGION_SIZE)
		return false;
	list_append(successor, &buffer->link);
	return true;
}

static int pin(const struct buffer *buffer, struct error *error)
{
	return vfio_region_map(&drives, region_start + buffer->offset, buffer->offset, buffer->size,
			       error);
}

static void release(struct buffer *buffer)
{
	madvise(region_start + buffer->offset, buffer->size, MADV_DONTNEED);
	mprotect(region_start + buffer->offset, buffer->size, PROT_NONE);
	list_remove(&buffer->link);
	free(buffer);
}

static void *allocate(size_t size, struct error *error)
{
	size_t page_size = sysconf(_SC_PAGESIZE);
	struct buffer *buffer = size <= HOST_REGION_SIZE ? calloc(1, sizeof(*buffer)) : NULL;

	if (buffer)
		buffer->size = align_up(MAX(size, 1), page_size);
	if (!buffer || !place(buffer, page_size)) {
		free(buffer);
		error_set(error, -ENOMEM, "no room for a buffer of %zu bytes; use less", size);
		return NULL;
	}
	if (mprotect(region_start + buffer->offset, buffer->size, PROT_READ | PROT_WRITE))
		error_set(error, -ENOMEM, "no memory for a buffer of %zu bytes; use less", size);
	else if (!drives.container || !pin(buffer, error))
		return region_start + buffer->offset;
	release(buffer);
	return NULL;
}

void *nvmfx_buffer_allocate(size_t size, struct error *error)
{
	pthread_mutex_lock(&lock);

	void *memory = reserve_region(error) ? NULL : allocate(size, error);

	pthread_mutex_unlock(&lock);
	return memory;
}

bool host_buffer_find(const void *data, size_t length, struct iovec *found)
{
	*found = (struct iovec){0};
	pthread_mutex_lock(&lock);
	list_for_each(struct buffer, buffer, &buffers, link) {
		uint8_t *start = region_start + buffer->offset;

		if (length <= buffer->size &&
		    (uintptr_t)data - (uintptr_t)start <= buffer->size - length)
			*found = (struct iovec){start, buffer->size};
	}
	pthread_mutex_unlock(&lock);
	return found->iov_base;
}

void host_buffer_on_free(host_buffer_revoke_t *hook)
{
	revoke_hook = hook;
}

void nvmfx_buffer_free(void *buffer)
{
	host_buffer_revoke_t *hook = revoke_hook;

	if (hook)
		hook(buffer);
	pthread_mutex_lock(&lock);
	list_for_each(struct buffer, candidate, &buffers, link) {
		if (region_start + candidate->offset != buffer)
			continue;
		if (drives.container)
			vfio_region_unmap(&drives, candidate->offset, candidate->size);
		release(candidate);
		break;
	}
	pthread_mutex_unlock(&lock);
}

static struct pci_device *open_device(const char *address, struct error *error)
{
	bool buffers_are_pinned = drives.container;
	struct pci_device *device = vfio_device_open(&drives, address, error);

	if (!device || buffers_are_pinned)
		return device;
	list_for_each(struct buffer, buffer, &buffers, link) {
		if (pin(buffer, error)) {
			device->ops->close(device);
			return NULL;
		}
	}
	return device;
}

struct pci_device *host_device_open(const char *address, uintptr_t *region, struct error *error)
{
	pthread_mutex_lock(&lock);

	struct pci_device *device = reserve_region(error) ? NULL : open_device(address, error);

	*region = (uintptr_t)region_start;
	pthread_mutex_unlock(&lock);
	return device;
}

void host_device_close(struct pci_device *device)
{
	pthread_mutex_lock(&lock);
	device->ops->close(device);
	pthread_mutex_unlock(&lock);
}
