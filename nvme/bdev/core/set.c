/* SPDX-License-Identifier: BSD-3-Clause */
/* A set of devices: its workers' polling, what its kinds share, and its registry. */
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/core/dma.h"
#include "nvme/bdev/core/stack.h"
#include "nvme/bdev/core/watchdog.h"
#include "nvme/support/log.h"
#include "nvme/support/numa.h"

#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <uuid/uuid.h>

#define DEFERRED_BUDGET 1 /* a step may take a millisecond */

unsigned bdev_thread_poll(struct bdev_thread *thread, uint64_t now)
{
	unsigned work = 0;

	if (unlikely(atomic_load_explicit(&thread->mailbox.newest, memory_order_relaxed)))
		work = mailbox_deliver(&thread->mailbox);
	for (unsigned i = 0; i < DEFERRED_BUDGET && !list_is_empty(&thread->deferred);
	     i++, work++) {
		struct bdev_io *io = list_first(&thread->deferred, struct bdev_io, waiting);

		list_remove(&io->waiting);
		io->bdev->submit(thread, io);
	}
	list_for_each_safe(struct bdev_channel, channel, &thread->channels, in_thread)
		work += channel->poll(channel, now);
	return work;
}

unsigned bdev_channel_recheck(struct bdev_channel *channel)
{
	unsigned count = 0;

	list_for_each_safe(struct bdev_io, io, &channel->waiting, waiting) {
		nvme_status_t status = bdev_io_recheck(io);

		if (!status)
			continue;
		list_remove(&io->waiting);
		count++;
		if (io->parts_in_flight)
			io->status = status;
		else
			bdev_io_complete(io, status);
	}
	return count;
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

void bdev_thread_set_numa_node(struct bdev_thread *thread, int node)
{
	thread->numa_node = node;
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
	list_init(&set->stacks);
	list_init(&set->shared);
	pthread_mutex_init(&set->shared_lock, NULL);
	list_init(&set->reach_changes);
	pthread_mutex_init(&set->reach_lock, NULL);
	for (; set->thread_count < thread_count; set->thread_count++) {
		struct bdev_thread *thread = &threads[set->thread_count];

		*thread = (struct bdev_thread){
			.index = set->thread_count, .numa_node = NUMA_NODE_UNKNOWN, .epoll_fd = -1};
		list_init(&thread->channels);
		list_init(&thread->deferred);
		thread->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		thread->mailbox.wake_fd = thread->wake_fd;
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

static void note_failure(const struct error *each, unsigned *failures, struct error *first)
{
	log_error("%s", each->text);
	if ((*failures)++ == 0)
		*first = *each;
}

static void close_level(struct bdev_set *set, unsigned level, unsigned *failures,
			struct error *first)
{
	struct error each;

	list_for_each_safe(struct bdev, bdev, &set->devices, in_set) {
		if (bdev_level(bdev) != level)
			continue;
		bdev_set_remove(set, bdev);
		if (bdev_close_checked(bdev, &each) < 0)
			note_failure(&each, failures, first);
	}
	list_for_each_safe(struct bdev_stack, stack, &set->stacks, in_set) {
		if (stack->level != level)
			continue;
		bdev_stack_release(stack);
		if (stack->close && stack->close(stack, &each) < 0)
			note_failure(&each, failures, first);
	}
}

int bdev_set_close_devices(struct bdev_set *set, struct error *error)
{
	unsigned failures = 0;
	struct error hung;

	if (set->device_count && bdev_set_check_not_hung(set, &hung) == -EBUSY)
		log_warning("stopping may have to wait: %s", hung.text);
	/* First, because the kernel may still be working on I/O that a worker left behind. */
	list_for_each(struct bdev_shared, shared, &set->shared, in_set) {
		if (shared->ops->stop)
			shared->ops->stop(shared);
	}
	for (unsigned level = BDEV_MAX_LEVEL + 1; level-- > 0;)
		close_level(set, level, &failures, error);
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
	bdev_set_free_dma(set);
	pthread_mutex_destroy(&set->shared_lock);
	pthread_mutex_destroy(&set->reach_lock);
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

/* Only shared storage can clash here, since opening any other a second time fails. */
static const struct bdev *find_same_storage(const struct bdev_set *set, const struct bdev *bdev)
{
	if (!bdev->is_shared || !bdev->open_id[0])
		return NULL;
	list_for_each(struct bdev, other, &set->devices, in_set) {
		if (other->is_shared &&
		    memcmp(other->open_id, bdev->open_id, sizeof(bdev->open_id)) == 0)
			return other;
	}
	return NULL;
}

static int join_stack(struct bdev *bdev, struct error *error)
{
	struct bdev_stack *stack = bdev->stack;

	if (!list_is_linked(&stack->in_set)) {
		if (bdev_stack_claim(stack, error) < 0)
			return error->code;
		stack->is_claiming_for_devices = true;
	}
	list_append(&stack->devices, &bdev->in_stack);
	return 0;
}

static void leave_stack(struct bdev *bdev)
{
	list_remove(&bdev->in_stack);
	if (bdev->stack->is_claiming_for_devices && list_is_empty(&bdev->stack->devices))
		bdev_stack_release(bdev->stack);
}

static void add_alias(struct bdev_set *set, struct bdev *bdev)
{
	if (*bdev->alias && !tsearch(bdev->alias, &set->by_alias, compare_names))
		log_warning("bdev %s cannot be found as %s: out of memory", bdev->name,
			    bdev->alias);
}

static void remove_alias(struct bdev_set *set, struct bdev *bdev)
{
	char **found = tfind(bdev->alias, &set->by_alias, compare_names);

	if (found && *found == bdev->alias)
		tdelete(bdev->alias, &set->by_alias, compare_names);
}

void bdev_set_change_alias(struct bdev_set *set, struct bdev *bdev, const char *alias)
{
	remove_alias(set, bdev);
	snprintf(bdev->alias, sizeof(bdev->alias), "%s", alias);
	add_alias(set, bdev);
}

int bdev_set_add(struct bdev_set *set, struct bdev *bdev, struct error *error)
{
	const struct bdev *twin = bdev_set_find_by_uuid(set, bdev->uuid);
	const struct bdev *alias = find_same_storage(set, bdev);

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
	if (bdev->stack && join_stack(bdev, error) < 0)
		return error->code;
	if (!tsearch(bdev->name, &set->by_name, compare_names) ||
	    !tsearch(bdev->uuid, &set->by_uuid, compare_uuids)) {
		tdelete(bdev->name, &set->by_name, compare_names);
		if (bdev->stack)
			leave_stack(bdev);
		return error_set(error, -ENOMEM, "%s: out of memory", bdev->name);
	}
	add_alias(set, bdev);
	set->device_count++;
	pthread_mutex_lock(&set->reach_lock);
	list_append(&set->devices, &bdev->in_set);
	list_init(&bdev->in_reach_changes);
	bdev->set = set;
	pthread_mutex_unlock(&set->reach_lock);
	return 0;
}

void bdev_set_remove(struct bdev_set *set, struct bdev *bdev)
{
	tdelete(bdev->name, &set->by_name, compare_names);
	tdelete(bdev->uuid, &set->by_uuid, compare_uuids);
	remove_alias(set, bdev);
	set->device_count--;
	if (bdev->stack)
		leave_stack(bdev);
	pthread_mutex_lock(&set->reach_lock);
	list_remove(&bdev->in_set);
	bdev->set = NULL;
	list_remove(&bdev->in_reach_changes);
	pthread_mutex_unlock(&set->reach_lock);
}

void bdev_report_reach(struct bdev *bdev)
{
	struct bdev_set *set = bdev->set;

	if (!set)
		return;
	pthread_mutex_lock(&set->reach_lock);
	if (bdev->set && !list_is_linked(&bdev->in_reach_changes))
		list_append(&set->reach_changes, &bdev->in_reach_changes);
	pthread_mutex_unlock(&set->reach_lock);
}

void bdev_set_report_reach(struct bdev_set *set, const char *source)
{
	pthread_mutex_lock(&set->reach_lock);
	list_for_each(struct bdev, bdev, &set->devices, in_set) {
		if (bdev->source == source && !list_is_linked(&bdev->in_reach_changes))
			list_append(&set->reach_changes, &bdev->in_reach_changes);
	}
	pthread_mutex_unlock(&set->reach_lock);
}

struct bdev *bdev_set_take_reach_change(struct bdev_set *set)
{
	struct bdev *bdev = NULL;

	pthread_mutex_lock(&set->reach_lock);
	if (!list_is_empty(&set->reach_changes))
		bdev = container_of(list_take_first(&set->reach_changes), struct bdev,
				    in_reach_changes);
	pthread_mutex_unlock(&set->reach_lock);

	const struct bdev_stack *above = bdev ? bdev_stack_above(bdev) : NULL;

	if (above)
		list_for_each(struct bdev, upper, &above->devices, in_stack)
			bdev_report_reach(upper);
	return bdev;
}

struct bdev *bdev_set_find(struct bdev_set *set, const char *name)
{
	char **found = tfind(name, &set->by_name, compare_names);

	if (found)
		return container_of(*found, struct bdev, name);
	found = tfind(name, &set->by_alias, compare_names);
	return found ? container_of(*found, struct bdev, alias) : NULL;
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
