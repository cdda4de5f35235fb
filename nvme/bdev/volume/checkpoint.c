/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/volume/store.h"

#define ENCODING_BUDGET 16384	     /* entries in one poll */
#define MIN_JOURNAL_BYTES (16 * MIB) /* before a checkpoint is worth its flushes */

static size_t encode_step(struct checkpoint_encoder *encoder, uint8_t *out)
{
	const struct volume *volume = container_of(encoder->position, struct volume, in_store);

	if (!encoder->has_begun_volume) {
		encoder->has_begun_volume = true;
		memcpy(out, &volume->disk, sizeof(volume->disk));
		return sizeof(volume->disk);
	}
	if (encoder->next_leaf < map_leaf_count(&volume->map))
		return map_encode_leaf(&volume->map, encoder->next_leaf++, out);
	*encoder = (struct checkpoint_encoder){.position = encoder->position->next};
	memset(out, 0, sizeof(struct disk_extent));
	return sizeof(struct disk_extent);
}

bool checkpoint_encode(const struct volume_store *store, struct checkpoint_encoder *encoder,
		       uint8_t *buffer, size_t *filled, size_t limit)
{
	for (unsigned cost = 0;
	     encoder->position != &store->volumes && cost < ENCODING_BUDGET && *filled < limit;) {
		size_t size = encode_step(encoder, buffer + *filled);

		*filled += size;
		cost += size ? LEAF_ENTRIES : 16;
	}
	return encoder->position == &store->volumes;
}

static void end_job(struct volume_store *store, nvme_status_t status)
{
	store->checkpoint.step = CHECKPOINT_IDLE;
	store->journal.is_frozen = false;
	home_wake_all(store, &store->checkpoint.awaiting_end, status);
	home_wake_all(store, &store->journal.awaiting_room, status);
	home_kick(store);
}

/* Whether the job may go on after one of its writes. */
static bool check_write(struct volume_store *store, const struct bdev_io *io, const char *action)
{
	store->checkpoint.is_writing = false;
	if (io->status)
		store_fail(store, io->status, action);
	if (store->health == STORE_FAILED)
		end_job(store, store->failure);
	return store->health != STORE_FAILED;
}

static void end_superblock_write(struct bdev_io *io)
{
	struct volume_store *store = container_of(io, struct volume_store, checkpoint.io);

	if (check_write(store, io, "cannot write its superblock"))
		journal_await_own_flush(store, &store->checkpoint.waiter);
}

static void write_superblock(struct volume_store *store, enum checkpoint_step step)
{
	struct checkpoint *checkpoint = &store->checkpoint;

	checkpoint->step = step;
	checkpoint->is_writing = true;
	superblock_encode(&checkpoint->next, checkpoint->buffer);
	home_submit(store, &checkpoint->io, BDEV_WRITE,
		    checkpoint->doubtful_copy * METADATA_BLOCK_SIZE, METADATA_BLOCK_SIZE,
		    checkpoint->buffer, end_superblock_write);
}

static void await_flush(struct volume_store *store)
{
	store->checkpoint.step = CHECKPOINT_AWAITING_FLUSH;
	journal_await_own_flush(store, &store->checkpoint.waiter);
}

/* The checkpoint may have caught any change so far, so their records and data must be durable. */
static void await_journal(struct volume_store *store)
{
	struct checkpoint *checkpoint = &store->checkpoint;

	checkpoint->step = CHECKPOINT_AWAITING_JOURNAL;
	if (store->health == STORE_RECOVERING)
		home_wake(store, &checkpoint->waiter, NVME_SC_SUCCESS);
	else
		journal_await_write(store, &checkpoint->waiter);
}

static void resume_job(struct store_waiter *waiter)
{
	struct volume_store *store = container_of(waiter, struct volume_store, checkpoint.waiter);
	struct checkpoint *checkpoint = &store->checkpoint;

	if (waiter->status || store->health == STORE_FAILED) {
		end_job(store, store->failure);
	} else if (checkpoint->step == CHECKPOINT_AWAITING_JOURNAL) {
		checkpoint->next.durable_sequence = store->journal.written;
		await_flush(store);
	} else if (checkpoint->step == CHECKPOINT_AWAITING_FLUSH) {
		checkpoint->next.generation = ++store->last_generation;
		write_superblock(store, CHECKPOINT_FIRST_COPY);
	} else if (checkpoint->step == CHECKPOINT_FIRST_COPY) {
		pthread_mutex_lock(&store->catalog_lock);
		store->super = checkpoint->next;
		if (strcmp(store->label, store->super.name) != 0)
			memcpy(store->label, store->super.name, sizeof(store->label));
		pthread_mutex_unlock(&store->catalog_lock);
		checkpoint->doubtful_copy = !checkpoint->doubtful_copy;
		write_superblock(store, CHECKPOINT_SECOND_COPY);
	} else {
		checkpoint->doubtful_copy = 0;
		store->journal.obsolete = store->super.first_sequence;
		if (checkpoint->job != JOB_SAME_SUPERBLOCK)
			journal_settle(store, store->super.durable_sequence);
		end_job(store, NVME_SC_SUCCESS);
	}
}

void checkpoint_init(struct checkpoint *checkpoint)
{
	checkpoint->waiter.resume = resume_job;
	list_init(&checkpoint->awaiting_end);
}

static void begin_encoding(struct volume_store *store)
{
	struct checkpoint *checkpoint = &store->checkpoint;

	journal_seal(store);
	checkpoint->step = CHECKPOINT_ENCODING;
	checkpoint->encoder = (struct checkpoint_encoder){.position = store->volumes.next};
	checkpoint->filled = 0;
	checkpoint->is_encoded = checkpoint->must_restart = false;
	checkpoint->next.checkpoint_place = !store->super.checkpoint_place;
	checkpoint->next.checkpoint_bytes = 0;
	checkpoint->next.checkpoint_checksum = store->salt;
	checkpoint->next.first_sequence = store->journal.sealed;
	checkpoint->next.first_link = store->journal.link;
	home_kick(store);
}

void checkpoint_start(struct volume_store *store, enum checkpoint_job job,
		      const struct disk_superblock *next, struct store_waiter *waiter)
{
	struct checkpoint *checkpoint = &store->checkpoint;

	assert(checkpoint->step == CHECKPOINT_IDLE);
	checkpoint->job = job;
	checkpoint->next = *next;
	if (waiter)
		list_append(&checkpoint->awaiting_end, &waiter->in_list);
	store->journal.is_frozen = job == JOB_FROZEN_CHECKPOINT;
	if (job == JOB_SAME_SUPERBLOCK)
		await_flush(store);
	else if (job == JOB_SUPERBLOCK)
		await_journal(store);
	else
		begin_encoding(store);
}

static void end_extents_write(struct bdev_io *io)
{
	struct volume_store *store = container_of(io, struct volume_store, checkpoint.io);
	struct checkpoint *checkpoint = &store->checkpoint;
	size_t written = MIN(checkpoint->filled, CHECKPOINT_WRITE_SIZE);

	if (!check_write(store, io, "cannot write a checkpoint"))
		return;
	checkpoint->filled -= written;
	memmove(checkpoint->buffer, checkpoint->buffer + written, checkpoint->filled);
	home_kick(store);
}

static void write_extents(struct volume_store *store)
{
	struct checkpoint *checkpoint = &store->checkpoint;
	struct disk_superblock *next = &checkpoint->next;
	size_t size = MIN(checkpoint->filled, CHECKPOINT_WRITE_SIZE);
	size_t padded = align_up(size, METADATA_BLOCK_SIZE);
	uint64_t offset = next->checkpoint_bytes;

	/* Clusters that moved between volumes were caught twice. A full journal ends that. */
	if (offset + size > cluster_offset(next->area.checkpoint_size)) {
		if (store->journal.sealed == next->first_sequence && !store->journal.open_bytes)
			store_fail(store, NVME_SC_INTERNAL, "its checkpoint does not fit");
		checkpoint->must_restart = true;
		return;
	}
	memset(checkpoint->buffer + size, 0, padded - size);
	next->checkpoint_bytes += size;
	next->checkpoint_checksum =
		format_checksum(next->checkpoint_checksum, checkpoint->buffer, size);
	checkpoint->is_writing = true;
	home_submit(store, &checkpoint->io, BDEV_WRITE,
		    area_checkpoint_offset(&next->area, next->checkpoint_place) + offset, padded,
		    checkpoint->buffer, end_extents_write);
}

/* Opening reads both, so the journal may grow as long as the checkpoint, if it has the room. */
static bool is_due(const struct volume_store *store)
{
	uint64_t blocks = store->journal.sealed - store->journal.obsolete;

	return store->health == STORE_HEALTHY && !store->is_quiescing &&
	       (blocks >= area_journal_blocks(&store->super.area) / 2 ||
		blocks * METADATA_BLOCK_SIZE >=
			MAX(MIN_JOURNAL_BYTES, store->super.checkpoint_bytes));
}

unsigned checkpoint_advance(struct volume_store *store)
{
	struct checkpoint *checkpoint = &store->checkpoint;

	if (checkpoint->step == CHECKPOINT_IDLE && is_due(store))
		checkpoint_start(store, JOB_CHECKPOINT, &store->super, NULL);
	if (checkpoint->step != CHECKPOINT_ENCODING || checkpoint->is_writing)
		return 0;
	if (store->health == STORE_FAILED)
		end_job(store, store->failure);
	else if (store->is_quiescing && checkpoint->job == JOB_CHECKPOINT)
		end_job(store, NVME_SC_SUCCESS);
	else if (checkpoint->must_restart)
		begin_encoding(store);
	else if (checkpoint->is_encoded && !checkpoint->filled)
		await_journal(store);
	else if (checkpoint->is_encoded || checkpoint->filled >= CHECKPOINT_WRITE_SIZE)
		write_extents(store);
	else
		checkpoint->is_encoded =
			checkpoint_encode(store, &checkpoint->encoder, checkpoint->buffer,
					  &checkpoint->filled, CHECKPOINT_WRITE_SIZE);
	return 1;
}
