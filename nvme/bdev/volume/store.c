/* SPDX-License-Identifier: BSD-3-Clause */
/* A store's life, and the calls that change it as a whole. */
#include "nvme/bdev/volume/load.h"
#include "nvme/bdev/volume/piece.h"
#include "nvme/bdev/volume/probe.h"
#include "nvme/support/cache_lines.h"
#include "nvme/support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <uuid/uuid.h>

#define JOURNAL_MEMORY (JOURNAL_SLOTS * METADATA_BLOCK_SIZE)
#define STORE_DMA_SIZE (256 * KIB)
#define CHILDREN 1024 /* on each worker */
#define PIECES 256

static_assert(JOURNAL_MEMORY + CHECKPOINT_BUFFER_SIZE <= STORE_DMA_SIZE, "both must fit");

static int close_with_set(struct bdev_stack *stack, struct error *error)
{
	(void)error;
	store_free(volume_store_of(stack));
	return 0;
}

struct bdev_stack *volume_store_stack(struct volume_store *store)
{
	return &store->stack;
}

struct volume_store *volume_store_of(struct bdev_stack *stack)
{
	return stack && stack->close == close_with_set
		       ? container_of(stack, struct volume_store, stack)
		       : NULL;
}

static int allocate_parts(struct volume_store *store, struct bdev_set *set, struct error *error)
{
	store->stack = (struct bdev_stack){"volume store", store->label, CHILDREN,
					   sizeof(struct volume_child), .close = close_with_set};
	store->pieces = (struct bdev_stack){"volume store", store->label, .child_count = PIECES,
					    .child_size = sizeof(struct piece)};
	if (bdev_stack_init(&store->stack, set, &store->base, 1, error) < 0 ||
	    bdev_stack_init(&store->pieces, set, &store->base, 1, error) < 0)
		return error->code;
	store->workers = cache_lines_alloc(set->thread_count * sizeof(*store->workers));
	store->by_id = calloc(MAX_VOLUMES + 1, sizeof(struct volume *));
	store->journal.unsettled = calloc(MAX_UNSETTLED_WRITES, sizeof(struct unsettled_write));
	store->granules_key = granules_key_create(store->salt);
	if (!store->workers || !store->by_id || !store->journal.unsettled || !store->granules_key)
		return error_set(error, -ENOMEM, "out of memory");
	store->dma = bdev_dma_alloc(set, STORE_DMA_SIZE, error);
	return store->dma ? 0 : error->code;
}

/* The stores of a set take turns, by the place of their I/O memory. */
static struct bdev_thread *choose_home(const struct volume_store *store, struct bdev_set *set)
{
	size_t place = (size_t)(store->dma - (uint8_t *)set->dma_base) / STORE_DMA_SIZE;

	return bdev_set_thread(set, place % set->thread_count);
}

struct volume_store *store_alloc(struct bdev_set *set, struct bdev *base,
				 const struct disk_superblock *super, struct error *error)
{
	struct volume_store *store = cache_lines_alloc_zeroed(sizeof(*store));

	if (!store) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	store->base = base;
	store->block_shift = __builtin_ctz(super->block_size);
	store->base_shift = __builtin_ctz(base->block_size);
	store->is_read_only = base->is_read_only;
	store->base_resets = bdev_count_resets(base);
	store->super = *super;
	store->salt = super->salt;
	store->last_generation = super->generation;
	store->size_unit = super->size_unit;
	store->max_volumes = super->max_volumes;
	memcpy(store->label, super->name, sizeof(store->label));
	list_init(&store->volumes);
	pthread_mutex_init(&store->catalog_lock, NULL);
	pthread_mutex_init(&store->turn_lock, NULL);
	pthread_cond_init(&store->turn_ended, NULL);
	journal_init(store);
	space_init(&store->space);
	checkpoint_init(&store->checkpoint);
	recovery_init(&store->recovery);
	if (allocate_parts(store, set, error) < 0) {
		store_free(store);
		return NULL;
	}
	store->home = choose_home(store, set);
	store->journal.blocks = store->dma;
	store->checkpoint.buffer = store->dma + JOURNAL_MEMORY;
	home_init(store);
	return store;
}

void store_free(struct volume_store *store)
{
	if (!store)
		return;
	if (store->handover)
		store->end_handover(store);
	list_for_each_safe(struct volume, volume, &store->volumes, in_store)
		catalog_free_volume(volume);
	space_destroy(&store->space);
	bdev_dma_free(store->stack.set, store->dma);
	bdev_stack_destroy(&store->pieces);
	bdev_stack_destroy(&store->stack);
	pthread_mutex_destroy(&store->catalog_lock);
	pthread_mutex_destroy(&store->turn_lock);
	pthread_cond_destroy(&store->turn_ended);
	EVP_CIPHER_CTX_free(store->granules_key);
	free(store->journal.unsettled);
	free(store->by_id);
	free(store->workers);
	free(store);
}

void store_take_turn(struct volume_store *store)
{
	pthread_mutex_lock(&store->turn_lock);
	for (uint64_t ticket = store->next_ticket++; ticket != store->current_ticket;)
		pthread_cond_wait(&store->turn_ended, &store->turn_lock);
	pthread_mutex_unlock(&store->turn_lock);
}

void store_end_turn(struct volume_store *store)
{
	pthread_mutex_lock(&store->turn_lock);
	store->current_ticket++;
	pthread_cond_broadcast(&store->turn_ended);
	pthread_mutex_unlock(&store->turn_lock);
}

bool store_has_calls(struct volume_store *store)
{
	pthread_mutex_lock(&store->turn_lock);

	bool has_calls = store->next_ticket != store->current_ticket;

	/* While nobody has the turn, this lock keeps the list and the counts still. */
	for (const struct list *node = store->volumes.next; !has_calls && node != &store->volumes;
	     node = node->next)
		has_calls = container_of(node, struct volume, in_store)->busy_count;
	pthread_mutex_unlock(&store->turn_lock);
	return has_calls;
}

int store_describe_failure(struct volume_store *store, struct error *error)
{
	return error_set(error, -EIO,
			 "volume store %s: cannot write its metadata to bdev %s: %s; try again "
			 "when that works",
			 store->label, store->base->name, base_status_text(store->failure));
}

static void await_calm(struct home_call *call)
{
	struct volume_store *store = call->store;

	if (!store_is_healthy(store))
		recovery_await(store, &call->waiter);
	else if (store->checkpoint.step != CHECKPOINT_IDLE)
		list_append(&store->checkpoint.awaiting_end, &call->waiter.in_list);
	else
		home_call_end(call, 0);
}

int store_prepare_change(struct volume_store *store, struct error *error)
{
	if (store->is_read_only)
		return error_set(error, -EROFS, "volume store %s is on bdev %s, which is read-only",
				 store->label, store->base->name);
	return home_call(store, await_calm, NULL) ? store_describe_failure(store, error) : 0;
}

/* A new superblock. What is zero here stays as it is. */
struct superblock_edit {
	enum checkpoint_job job;
	const char *name;
	uint64_t device_size;
	uint32_t max_volumes;
	struct disk_area area;
};

static void end_edit(struct store_waiter *waiter)
{
	home_call_end(container_of(waiter, struct home_call, waiter), waiter->status ? -EIO : 0);
}

static void start_edit_when_idle(struct store_waiter *waiter)
{
	struct home_call *call = container_of(waiter, struct home_call, waiter);
	const struct superblock_edit *edit = call->argument;
	struct volume_store *store = call->store;
	struct disk_superblock next = store->super;

	if (store->health != STORE_HEALTHY) {
		home_call_end(call, -EIO);
		return;
	}
	if (store->checkpoint.step != CHECKPOINT_IDLE) {
		waiter->resume = start_edit_when_idle;
		list_append(&store->checkpoint.awaiting_end, &waiter->in_list);
		return;
	}
	if (edit->name) {
		memset(next.name, 0, sizeof(next.name));
		memcpy(next.name, edit->name, strlen(edit->name));
	}
	next.device_size = edit->device_size ?: next.device_size;
	next.max_volumes = edit->max_volumes ?: next.max_volumes;
	if (edit->area.start)
		next.area = edit->area;
	waiter->resume = end_edit;
	checkpoint_start(store, edit->job, &next, waiter);
}

static void start_edit(struct home_call *call)
{
	start_edit_when_idle(&call->waiter);
}

static int edit_without_recovery(struct volume_store *store, struct superblock_edit edit,
				 struct error *error)
{
	return home_call(store, start_edit, &edit) ? store_describe_failure(store, error) : 0;
}

static int edit_superblock(struct volume_store *store, struct superblock_edit edit,
			   struct error *error)
{
	return store_prepare_change(store, error) ?: edit_without_recovery(store, edit, error);
}

struct disk_superblock store_read_superblock(struct volume_store *store)
{
	pthread_mutex_lock(&store->catalog_lock);

	struct disk_superblock super = store->super;

	pthread_mutex_unlock(&store->catalog_lock);
	return super;
}

static void visit_workers(struct home_call *call)
{
	drain_start(call->store, DRAIN_FOR_CALL, NULL, &call->waiter);
}

/* After this no thread touches the store, or has I/O on the base for it. */
static void stop_serving(struct volume_store *store)
{
	home_call(store, visit_workers, NULL);
	home_call(store, home_quiesce, NULL);
}

static int check_base(const struct bdev *base, uint32_t block_size, struct error *error)
{
	if (base->block_size > block_size)
		return error_set(
			error, -EINVAL,
			"its blocks of %u bytes are too large for the volume store; give it a "
			"block_size of %u",
			base->block_size, block_size);
	if (base->is_shared && !base->is_read_only)
		return error_set(
			error, -EBUSY,
			"it is shared with other daemons, and a volume store can have only "
			"one; create it without nvmfx_shared");
	return 0;
}

/*
 * What was loaded is made durable before anything builds on it. Records that were dropped must go
 * for good, since later blocks would vouch for them: that takes a checkpoint.
 *
 * A reset since the loading fails the opening. The data that was verified may have been only in the
 * device's cache, and a recovery would map it without another look.
 */
static int mend(struct volume_store *store, const struct load_report *report, struct error *error)
{
	if (report->choice.has_bad_copy)
		log_warning(
			"volume store %s: one of its two superblocks was torn or damaged, and is "
			"written again",
			store->label);
	if (report->lost_writes) {
		log_warning("volume store %s: %" PRIu64
			    " writes that were not flushed did not reach "
			    "bdev %s; their blocks read as before",
			    store->label, report->lost_writes, store->base->name);
		return edit_without_recovery(
			       store, (struct superblock_edit){.job = JOB_SAME_SUPERBLOCK}, error)
			       ?: edit_without_recovery(
					  store,
					  (struct superblock_edit){.job = JOB_FROZEN_CHECKPOINT},
					  error);
	}
	if (report->was_synced && !report->choice.copies_differ)
		return 0;
	return edit_without_recovery(store, (struct superblock_edit){.job = JOB_SUPERBLOCK}, error);
}

/* No checkpoint may start by itself before the superblocks are mended. */
static void start_quietly(struct home_call *call)
{
	call->store->is_served = call->store->is_quiescing = true;
	home_call_end(call, 0);
}

static int start_serving(struct volume_store *store, const struct load_report *report,
			 struct error *error)
{
	struct error ignored;

	home_call(store, start_quietly, NULL);
	if (store->is_read_only)
		return 0;
	if (mend(store, report, error) < 0) {
		stop_serving(store);
		return error->code;
	}
	home_call(store, home_unquiesce, NULL);
	/* A crash may have come between a volume's shrinking and this. */
	list_for_each(struct volume, volume, &store->volumes, in_store) {
		if (!volume->child_count)
			volume_discard_tail(volume, &ignored);
	}
	return 0;
}

struct volume_store *volume_store_open(struct bdev_set *set, struct bdev *base, struct error *error)
{
	struct load_report report;
	struct volume_store *store = store_load(set, base, &report, error);

	if (!store || check_base(base, store->super.block_size, error) < 0)
		error_prefix(error, "bdev %s", base->name);
	else if (start_serving(store, &report, error) == 0)
		return store;
	store_free(store);
	return NULL;
}

static int check_new_base(const struct bdev *base, struct error *error)
{
	if (base->is_read_only)
		return error_set(error, -EROFS, "it is read-only");
	if (base->retention == BDEV_STORES_NOTHING)
		return error_set(error, -EINVAL,
				 "it stores nothing; use a RAM disk, file or drive");
	if (base_size(base) < MIB)
		return error_set(error, -ENOSPC, "a volume store needs at least 1 MiB");
	return check_base(base, GRANULE_SIZE, error);
}

static int check_blank(struct bdev_set *set, struct bdev *base, struct error *error)
{
	struct volume_probe probe;

	if (volume_probe(set, base, true, &probe, error) < 0)
		return error->code;
	if (probe.content != VOLUME_CONTENT_NONE)
		return error_set(error, -EEXIST, "bdev %s: %s", base->name, probe.description);
	return 0;
}

static int plan_store(struct disk_superblock *super, const struct bdev *base,
		      const struct volume_store_options *options, struct error *error)
{
	*super = (struct disk_superblock){.block_size = base->block_size,
					  .device_size = MIN(base_size(base), VOLUME_MAX_SIZE),
					  .size_unit = options->size_unit ?: CLUSTER_SIZE,
					  .area.start = 1};
	if (format_check_name(options->name, "volume store", error) < 0)
		return error->code;
	if (super->size_unit % GRANULE_SIZE || super->size_unit > MAX_SIZE_UNIT)
		return error_set(error, -EINVAL,
				 "a cluster size of %u is not a multiple of 4 KiB up to 1 GiB",
				 super->size_unit);
	if (check_new_base(base, error) < 0)
		return error_prefix(error, "bdev %s", base->name);
	memcpy(super->name, options->name, strlen(options->name));
	if (uuid_is_null(options->uuid))
		uuid_generate_random(super->uuid);
	else
		uuid_copy(super->uuid, options->uuid);
	arc4random_buf(&super->salt, sizeof(super->salt));
	super->checkpoint_checksum = super->salt;
	superblock_plan_area(super);
	return 0;
}

struct volume_store *volume_store_create(struct bdev_set *set, struct bdev *base,
					 const struct volume_store_options *options,
					 struct error *error)
{
	struct disk_superblock super;

	if (plan_store(&super, base, options, error) < 0 ||
	    (!options->overwrites && check_blank(set, base, error) < 0))
		return NULL;
	if (device_format(set, base, &super, options, error) < 0) {
		error_prefix(error, "bdev %s", base->name);
		return NULL;
	}
	return volume_store_open(set, base, error);
}

int volume_store_sync(struct volume_store *store, struct error *error)
{
	if (store->is_read_only)
		return 0;
	store_take_turn(store);

	int result = edit_superblock(store, (struct superblock_edit){.job = JOB_SUPERBLOCK}, error);

	store_end_turn(store);
	return result;
}

int volume_store_close(struct volume_store *store, struct error *error)
{
	int result = volume_store_sync(store, error);

	stop_serving(store);
	store_free(store);
	return result;
}

int volume_store_delete(struct volume_store *store, struct error *error)
{
	struct bdev_set *set = store->stack.set;
	struct bdev *base = store->base;

	stop_serving(store);
	store_free(store);
	if (check_new_base(base, error) < 0 || device_erase(set, base, error) < 0)
		return error_prefix(error, "bdev %s", base->name);
	return 0;
}

int volume_store_rename(struct volume_store *store, const char *name, struct error *error)
{
	if (format_check_name(name, "volume store", error) < 0)
		return error->code;
	store_take_turn(store);

	int result = edit_superblock(store, (struct superblock_edit){JOB_SUPERBLOCK, .name = name},
				     error);

	/* One durable copy is enough. */
	if (result == -EIO && strcmp(store->label, name) == 0)
		result = 0;
	store_end_turn(store);
	return result;
}

struct growth {
	struct disk_superblock before, after;
	bool frees_old_area;
	uint64_t extras;
};

static void widen_space(struct home_call *call)
{
	struct growth *growth = call->argument;

	growth->extras = call->store->space.extras;
	home_call_end(call, space_widen(&call->store->space, superblock_clusters(&growth->after)));
}

static void add_space(struct home_call *call)
{
	const struct growth *growth = call->argument;
	const struct disk_area *area = &growth->after.area, *old = &growth->before.area;
	uint32_t first = superblock_clusters(&growth->before);

	if (area->start == first)
		first += area_size(area);
	space_add(call->store, first, superblock_clusters(&growth->after) - first);
	if (growth->frees_old_area)
		space_add(call->store, old->start, area_size(old));
	home_wake_all(call->store, &call->store->space.awaiting_clusters, NVME_SC_SUCCESS);
	home_call_end(call, 0);
}

/* The metadata stays where it is until the store has more than doubled. Then it moves to the end.
 */
static int plan_growth(struct growth *growth, struct superblock_edit *edit, struct error *error)
{
	uint32_t before = superblock_clusters(&growth->before);
	uint32_t after = superblock_clusters(&growth->after);
	int64_t spare = superblock_spare_extents(&growth->after) - (int64_t)growth->extras;
	struct disk_superblock moved = growth->after;

	*edit = (struct superblock_edit){JOB_SUPERBLOCK, .device_size = growth->after.device_size};
	if (spare >= after)
		return 0;
	superblock_plan_area(&moved);
	moved.area.start = before;
	if (area_size(&moved.area) <= after - before) {
		edit->job = JOB_FROZEN_CHECKPOINT;
		edit->area = moved.area;
		edit->max_volumes = moved.max_volumes;
	} else if (spare < after / 4) {
		return error_set(error, -ENOSPC,
				 "volume store %s needs room for more metadata; grow its device by "
				 "another %" PRIu64 " MiB",
				 moved.name, cluster_offset(area_size(&moved.area)) / MIB + 1);
	}
	return 0;
}

static int grow(struct volume_store *store, struct error *error)
{
	struct growth growth = {.before = store_read_superblock(store)};
	struct superblock_edit edit;

	growth.after = growth.before;
	growth.after.device_size = MIN(base_size(store->base), VOLUME_MAX_SIZE);
	if (growth.after.device_size <= growth.before.device_size)
		return 0;
	if (home_call(store, widen_space, &growth) < 0)
		return error_set(error, -ENOMEM, "volume store %s: out of memory", store->label);
	if (plan_growth(&growth, &edit, error) < 0)
		return error->code;

	int result = edit_superblock(store, edit, error);

	/* One durable copy is enough, but the other may still name the old area. */
	growth.after = store_read_superblock(store);
	if (growth.after.device_size == growth.before.device_size)
		return result;
	growth.frees_old_area = result == 0 && edit.area.start;
	store->max_volumes = growth.after.max_volumes;
	return home_call(store, add_space, &growth);
}

int volume_store_grow(struct volume_store *store, struct error *error)
{
	store_take_turn(store);

	int result = grow(store, error);

	store_end_turn(store);
	return result;
}
