/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One life of a daemon that has a volume store on a lossy device, with hosts that do random I/O and
 * hold it to a model. One thread plays the workers, the device and the caller, in an order that the
 * seed decides. A world may be made within another's step, to see what a crash would leave.
 */
#pragma once

#include "tests/unit/support/lossy_bdev.h"
#include "tests/unit/support/volume_model.h"

#define WORLD_THREADS 2
#define WORLD_DEPTH 3 /* of worlds within worlds */
#define WORLD_IOS 12

struct world_io {
	struct bdev_io io;
	struct world *world;
	bool is_busy;
	bool is_in_doubt; /* the device has lost its cache since it began */
	int volume;
	uint32_t first, count; /* modelled blocks */
	uint32_t value, began_at;
};

struct world {
	struct world *outer;
	unsigned depth;
	const char *origin; /* for messages */
	struct chance chance;
	struct bdev_set *set;
	uint8_t *buffers;
	struct lossy_bdev *device;
	struct volume_store *store;
	struct volume *volumes[MODEL_VOLUMES];
	struct volume_model *model;
	struct error error;
	bool is_in_call;

	/* I/O starts by itself while the world is stepped, as long as this lasts. */
	unsigned io_budget;
	uint32_t io_limits[MODEL_VOLUMES]; /* the modelled blocks that it may touch */
	int snapshot, snapshot_source;	   /* of a call that is under way, or MODEL_NONE */
	bool may_have_lost_cache;	   /* so a superseded value may be back */
	bool may_fail;			   /* the device has had faults */

	struct world_io ios[WORLD_IOS];
	unsigned busy_count;
	bool must_poll[WORLD_THREADS];
	uint32_t last_full_at;
	uint64_t now, idle_steps, refused_writes;
};

#define world_require(world, condition, ...)                                                       \
	((condition) ? (void)0 : world_fail(world, __VA_ARGS__))

/* Fails the test, and says how it came to this world. */
void world_fail(const struct world *world, const char *format, ...) PRINTF_LIKE(2);

/* The caller has set `outer`, `origin`, `chance`, `device` and `model`. Ending closes the device.
 */
void world_begin(struct world *world);
void world_end(struct world *world);

/* Frees what worlds of one depth share. */
void worlds_clean_up(void);

/* Takes a store that is open, and those of its volumes that are in the model. */
void world_take_store(struct world *world, struct volume_store *store);
void world_take_volume(struct world *world, int index, struct volume *volume);

/* These wait for I/O to end, and take out of the set what is about to be deleted or closed. */
void world_drop_volume(struct world *world, int index);
void world_drop_store(struct world *world);

/* Steps until the budget is spent, and until the volume, or with MODEL_NONE any, has no I/O. */
void world_spend_budget(struct world *world);
void world_drain(struct world *world, int index);

/* Runs one I/O, outside the model. A read or write uses world_buffer(). */
nvme_status_t world_run(struct world *world, struct volume *volume, struct bdev_io io);
uint8_t *world_buffer(const struct world *world);

enum world_lesson {
	LEARNS_NOTHING,
	LEARNS_CURRENT, /* what was read is the latest, though perhaps not durable */
	LEARNS_DURABLE,
};

/* Reads all of a volume that has no writes under way, and holds it to the model. */
void world_verify(struct world *world, int index, uint32_t block_count, enum world_lesson lesson);

/* For when the device has lost its cache under the open store. */
void world_doubt(struct world *world);
