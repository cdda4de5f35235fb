/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Random histories of a volume store, with a kill and a power cut at every change to its device.
 *
 * Whatever is left must pass the checker, open, and match the model: after a kill it has every
 * acknowledged write and call, and after a power cut every flushed one, with each other block old
 * or new. Deleting its volumes must give all space back. Now and then that opening is cut at every
 * change too, and so is a further history.
 *
 * NVMFX_SEED repeats one run; NVMFX_SOAK makes many more.
 */
#include "nvme/support/log.h"
#include "tests/unit/support/volume_world.h"

#include <errno.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define GRANULE (4 * KIB)
#define ROUNDS 28
#define LATER_ROUNDS 4
#define CUTS_PER_CUT_OPENING 24
#define CUTS_PER_LATER_HISTORY 200

struct profile {
	uint32_t block_size;
	unsigned clusters; /* of the device */
	unsigned clusters_to_grow;
	bool is_wide, writes_through, deallocated_reads_zeros, has_faults;
};

enum call {
	CREATE,
	SNAPSHOT,
	CLONE,
	DELETE,
	MERGE,
	RESIZE,
	INFLATE,
	DECOUPLE,
	RENAME,
	PROTECT,
	CALL_COUNT
};

static const struct profile *profile;
static bool store_may_be_absent;

/* What the runs have come across, so that one which has stopped testing something is noticed. */
static struct {
	unsigned calls[CALL_COUNT];
	unsigned cuts, second_cuts, cuts_in_recovery, cuts_in_calls;
	unsigned checkpoints, lost_writes, refused_writes, faults;
	uint64_t journal_blocks;
} seen;

static bool one_in(struct world *world, unsigned count)
{
	return chance_one_in(&world->chance, count);
}

static void require_success(struct world *world, int result)
{
	world_require(world, result == 0, "%s", world->error.text);
}

static unsigned count_children(const struct model_facts *facts, int parent)
{
	unsigned count = 0;

	for (int i = 0; i < MODEL_VOLUMES; i++)
		count += facts[i].exists && facts[i].parent == parent;
	return count;
}

static uint32_t any_block_count(struct world *world)
{
	uint32_t unit = (one_in(world, 2) ? GRANULE : VOLUME_CLUSTER_SIZE) / profile->block_size;
	uint32_t most = model_max_blocks(world->model);

	return one_in(world, 2) ? most : (1 + chance_below(&world->chance, most / unit)) * unit;
}

static void clear_from(struct volume_model *model, int index, uint32_t first)
{
	for (uint32_t at = first; at < model_max_blocks(model); at++)
		block_set(&model->blocks[index][at], 0);
}

static void plan_new_volume(struct world *world, enum call call, int source, int index)
{
	struct volume_model *model = world->model;
	struct model_facts *facts = &model->after[index];

	*facts = (struct model_facts){.exists = true, .parent = MODEL_NONE};
	facts->identity = facts->name = ++model->clock;
	if (call == CREATE) {
		facts->is_thick = one_in(world, 4);
		facts->block_count = any_block_count(world);
		clear_from(model, index, 0);
		return;
	}
	facts->block_count = model->after[source].block_count;
	memcpy(model->blocks[index], model->blocks[source],
	       model_max_blocks(model) * sizeof(struct model_block));
	facts->parent = source;
	if (call == CLONE)
		return;
	facts->is_read_only = true;
	facts->parent = model->after[source].parent;
	model->after[source].parent = index;
	model->after[source].is_thick = false;
	world->snapshot = index;
	world->snapshot_source = source;
}

static bool is_possible(const struct model_facts *all, enum call call, int index, int unused)
{
	const struct model_facts *facts = &all[index];

	if (call <= CLONE && unused == MODEL_NONE)
		return false;
	if (call == CREATE || !facts->exists)
		return call == CREATE;
	if (call == DELETE || call == MERGE)
		return count_children(all, index) == (call == MERGE);
	if (call == INFLATE || call == DECOUPLE)
		return !facts->is_read_only && facts->parent != MODEL_NONE;
	return call == RENAME || facts->is_read_only == (call == CLONE);
}

/* Sets the model's `after`, and keeps I/O off what the call takes away. */
static void plan(struct world *world, enum call call, int index, int unused)
{
	struct model_facts *after = world->model->after, *facts = &after[index];

	if (call <= CLONE) {
		plan_new_volume(world, call, index, unused);
	} else if (call == DELETE || call == MERGE) {
		world_drop_volume(world, index);
		for (int i = 0; i < MODEL_VOLUMES; i++)
			if (after[i].parent == index)
				after[i].parent = facts->parent;
		facts->exists = false;
	} else if (call == RESIZE) {
		uint32_t count = any_block_count(world);

		if (count < facts->block_count) {
			world->io_limits[index] = count;
			world_drain(world, index);
		}
		facts->block_count = count;
	} else if (call == INFLATE || call == DECOUPLE) {
		facts->is_thick = call == INFLATE;
		facts->parent = call == INFLATE ? MODEL_NONE : after[facts->parent].parent;
	} else if (call == RENAME) {
		facts->name = ++world->model->clock;
	} else {
		world_drain(world, index);
		facts->is_read_only = true;
	}
}

static int make_volume(struct world *world, enum call call, struct volume *source, int index)
{
	const struct model_facts *facts = &world->model->after[index];
	char name[VOLUME_NAME_SIZE];
	struct volume_options options = {.name = name};
	struct volume *volume;

	model_name(facts, name);
	model_uuid(facts, options.uuid);
	if (call == CREATE) {
		options.size = model_size(world->model, facts->block_count);
		options.is_thick = facts->is_thick;
		volume = volume_create(world->store, &options, &world->error);
	} else {
		volume = (call == CLONE ? volume_clone : volume_snapshot)(source, &options,
									  &world->error);
	}
	if (!volume)
		return world->error.code;
	world_take_volume(world, index, volume);
	return 0;
}

static int make_call(struct world *world, enum call call, struct volume *volume, int index,
		     int unused)
{
	const struct model_facts *facts = &world->model->after[index];
	struct error *error = &world->error;
	char name[VOLUME_NAME_SIZE];

	switch (call) {
	case DELETE:
	case MERGE:
		if (volume_delete(volume, error) == 0)
			return 0;
		world_take_volume(world, index, volume);
		return error->code;
	case RESIZE:
		return volume_resize(volume, model_size(world->model, facts->block_count), error);
	case INFLATE:
		return volume_inflate(volume, error);
	case DECOUPLE:
		return volume_decouple(volume, error);
	case RENAME:
		model_name(facts, name);
		return volume_rename(volume, name, error);
	case PROTECT:
		return volume_set_read_only(volume, error);
	default:
		return make_volume(world, call, volume, unused);
	}
}

/* A fault of the device may fail one attempt, and the attempt to recover from it another. */
static void sync_store(struct world *world)
{
	for (unsigned failures = 0; volume_store_sync(world->store, &world->error) < 0; failures++)
		world_require(world, world->may_fail && failures < 3, "%s", world->error.text);
}

static void open_volumes_to_io(struct world *world)
{
	for (int i = 0; i < MODEL_VOLUMES; i++) {
		const struct model_facts *facts = &world->model->after[i];

		world->io_limits[i] = facts->exists ? facts->block_count : 0;
		if (!facts->exists)
			continue;
		clear_from(world->model, i, facts->block_count);
		volume_bdev(world->volumes[i])->block_count =
			model_size(world->model, facts->block_count) / profile->block_size;
	}
}

static void conclude_call(struct world *world, enum call call, int result, int unused)
{
	struct volume_model *model = world->model;
	bool may_need_space =
		call == CREATE || call == RESIZE || call == INFLATE || call == DECOUPLE;

	world->snapshot_source = MODEL_NONE;
	if (result < 0) {
		world_require(world, result == -ENOSPC ? may_need_space : world->may_fail,
			      "call %d: %s", call, world->error.text);
		/* Until something later is durable, a crash may bring the change back. */
		if (result != -ENOSPC)
			sync_store(world);
		memcpy(model->after, model->before, sizeof(model->after));
	} else {
		seen.calls[call]++;
		memcpy(model->before, model->after, sizeof(model->before));
		if (call <= CLONE)
			world_verify(world, unused, model->after[unused].block_count,
				     LEARNS_DURABLE);
	}
	open_volumes_to_io(world);
}

static void make_any_call(struct world *world)
{
	static const enum call calls[] = {CREATE, SNAPSHOT, SNAPSHOT, SNAPSHOT, CLONE,	  CLONE,
					  DELETE, DELETE,   MERGE,    MERGE,	RESIZE,	  RESIZE,
					  RENAME, PROTECT,  INFLATE,  INFLATE,	DECOUPLE, DECOUPLE};
	const struct model_facts *facts = world->model->before;
	int index, unused = MODEL_NONE;
	enum call call;

	for (int i = 0; i < MODEL_VOLUMES; i++)
		unused = facts[i].exists ? unused : i;
	do {
		call = calls[chance_below(&world->chance, ARRAY_SIZE(calls))];
		index = (int)chance_below(&world->chance, MODEL_VOLUMES);
	} while (!is_possible(facts, call, index, unused));

	struct volume *volume = world->volumes[index];

	plan(world, call, index, unused);
	world->io_budget = chance_below(&world->chance, 8);
	world->is_in_call = true;
	conclude_call(world, call, make_call(world, call, volume, index, unused), unused);
	world->is_in_call = false;
}

static void cause_fault(struct world *world)
{
	world->may_fail = true;
	if (one_in(world, 2)) {
		world->device->fails_next_flush = true;
		return;
	}
	lossy_bdev_reset(world->device);
	world_doubt(world);
	seen.faults++;
}

static void grow_store(struct world *world)
{
	struct lossy_bdev *device = world->device;
	uint64_t room = device->options.block_count - device->bdev.block_count;

	device->bdev.block_count +=
		one_in(world, 2) ? room : MIN(room, 5 * VOLUME_CLUSTER_SIZE / profile->block_size);
	world->io_budget = 4;
	require_success(world, volume_store_grow(world->store, &world->error));
}

static void run_history(struct world *world, unsigned rounds)
{
	open_volumes_to_io(world);
	for (unsigned round = 0; round < rounds; round++) {
		make_any_call(world);
		world->io_budget = chance_below(&world->chance, 24);
		world_spend_budget(world);
		if (profile->has_faults && one_in(world, 4)) {
			cause_fault(world);
			world->io_budget = chance_below(&world->chance, 12);
			world_spend_budget(world);
		}
		if (profile->clusters_to_grow && one_in(world, 12))
			grow_store(world);
		if (one_in(world, 12))
			sync_store(world);
	}
	world_drain(world, MODEL_NONE);
	world->device->fails_next_flush = false;
	sync_store(world);
	for (int i = 0; i < MODEL_VOLUMES; i++)
		if (world->volumes[i])
			world_verify(world, i, world->io_limits[i], LEARNS_NOTHING);
	seen.refused_writes += world->refused_writes;
}

/* Every cluster that is said to be free can be had, and shows nothing of its past. */
static void use_all_space(struct world *world, uint64_t capacity)
{
	const struct volume_options options = {.name = "filler", .size = capacity};
	struct volume *volume = volume_create(world->store, &options, &world->error);
	uint64_t cluster_blocks = VOLUME_CLUSTER_SIZE / profile->block_size;
	uint8_t *bytes = world_buffer(world);

	world_require(world, volume, "%s", world->error.text);
	for (uint64_t at = 0; at < capacity / profile->block_size; at += cluster_blocks) {
		const struct bdev_io write = {BDEV_WRITE, .first_block = at, .block_count = 1};
		const struct bdev_io read = {BDEV_READ, .first_block = at,
					     .block_count = cluster_blocks};

		memset(bytes, 0, profile->block_size);
		bytes[0] = 1;
		world_require(world,
			      !world_run(world, volume, write) && !world_run(world, volume, read),
			      "an empty store has less space than it says");
		world_require(world,
			      !bytes[1] &&
				      memcmp(bytes + 1, bytes + 2, VOLUME_CLUSTER_SIZE - 2) == 0,
			      "a new volume shows old bytes");
	}
	world_drain(world, MODEL_NONE);
	require_success(world, volume_delete(volume, &world->error));
}

/* Deletes the volumes, children first, and closes the store. */
static void require_no_leak(struct world *world)
{
	struct volume_store_info info;
	unsigned count;
	struct volume_info *volumes = volume_list(world->store, &count);

	world->device->changed = NULL;
	world_drop_store(world);
	while (count--)
		require_success(world, volume_delete(volumes[count].volume, &world->error));
	free(volumes);
	volume_store_get_info(world->store, &info);
	world_require(world, !info.used && info.available == info.capacity,
		      "space has leaked: %lu bytes are used, and %lu of %lu available", info.used,
		      info.available, info.capacity);
	if (!world->depth || one_in(world, 32))
		use_all_space(world, info.capacity);
	require_success(world, volume_store_close(world->store, &world->error));
}

static const struct model_facts *find_facts(struct world *world, const struct volume_info *volumes,
					    unsigned count)
{
	const struct volume_model *model = world->model;

	if (model_matches(model, model->after, volumes, count))
		return model->after;
	world_require(world, model_matches(model, model->before, volumes, count),
		      "its %u volumes are neither those before the last call, nor those after it",
		      count);
	return model->before;
}

/* Returns false if there is no store yet. */
static bool run_checker(struct world *world, struct volume_check *check)
{
	int result = volume_check(world->set, &world->device->bdev, check, &world->error);

	if (result == -ENOENT && store_may_be_absent)
		return false;
	require_success(world, result);
	find_facts(world, check->volumes, check->volume_count);
	world_require(world, !world->device->change_count, "the checker has written");
	free(check->volumes);
	seen.lost_writes += check->lost_writes;
	if (world->depth == 1 && !world->may_have_lost_cache) {
		seen.checkpoints += check->journal_blocks + 8 < seen.journal_blocks;
		seen.journal_blocks = check->journal_blocks;
	}
	return true;
}

static void cut_everywhere(struct lossy_bdev *device);

/* NOLINTBEGIN(misc-no-recursion): no deeper than WORLD_DEPTH. */

static void examine_store(struct world *world, const struct volume_check *check, bool lives_on)
{
	struct volume_model *model = world->model;
	struct model_facts facts[MODEL_VOLUMES];
	struct volume_store_info info;
	char name[VOLUME_NAME_SIZE];
	unsigned count;

	if (lives_on || (world->depth == 1 && one_in(world, CUTS_PER_CUT_OPENING)))
		world->device->changed = cut_everywhere;
	world_take_store(world, volume_store_open(world->set, &world->device->bdev, &world->error));
	volume_store_get_info(world->store, &info);
	/* Opening may finish a call that frees space. */
	world_require(world, info.used <= check->store.used, "the checker counts less space");

	struct volume_info *volumes = volume_list(world->store, &count);

	memcpy(facts, find_facts(world, volumes, count), sizeof(facts));
	free(volumes);
	for (int i = 0; i < MODEL_VOLUMES; i++) {
		if (!facts[i].exists)
			continue;
		model_name(&facts[i], name);
		world_take_volume(world, i, volume_find(world->store, name));
		world_verify(world, i, facts[i].block_count,
			     lives_on ? LEARNS_CURRENT : LEARNS_NOTHING);
	}
	if (lives_on) {
		/* What this daemon has shown stays, unless the power fails before it is flushed. */
		memcpy(model->before, facts, sizeof(facts));
		memcpy(model->after, facts, sizeof(facts));
		world->may_have_lost_cache = false;
		run_history(world, LATER_ROUNDS);
	}
	require_no_leak(world);
}

static void cut(struct world *outer, bool loses_power)
{
	uint64_t seed = chance_next(&outer->chance);
	struct world world = {
		.outer = outer,
		.origin = loses_power ? "after a power cut" : "after a kill",
		.chance = {seed},
		.device = (loses_power ? lossy_bdev_after_power_cut
				       : lossy_bdev_after_kill)(outer->device, seed),
		.model = outer->model,
		.may_have_lost_cache = loses_power || outer->may_have_lost_cache,
	};
	bool lives_on = !outer->depth && one_in(&world, CUTS_PER_LATER_HISTORY);
	struct volume_model copy;
	struct volume_check check;

	if (lives_on) {
		model_duplicate(&copy, outer->model);
		world.model = &copy;
	}
	world_begin(&world);
	if (run_checker(&world, &check))
		examine_store(&world, &check, lives_on);
	world_end(&world);
	if (lives_on)
		model_destroy(&copy);
}

static void cut_everywhere(struct lossy_bdev *device)
{
	struct world *world = device->context;

	if (device->failed_flushes) {
		device->failed_flushes = 0;
		world_doubt(world);
		seen.faults++;
	}
	seen.cuts++;
	seen.second_cuts += world->depth > 0;
	seen.cuts_in_recovery += world->depth && !world->store;
	seen.cuts_in_calls += world->is_in_call;
	if (!world->depth || one_in(world, 4))
		cut(world, false);
	cut(world, true);
}

/* NOLINTEND(misc-no-recursion) */

static void run_seed(unsigned seed, unsigned rounds)
{
	const struct volume_store_options options = {
		.name = "store", .size_unit = GRANULE, .deallocates = seed % 2};
	uint64_t cluster_blocks = VOLUME_CLUSTER_SIZE / profile->block_size;
	struct volume_model model;
	char origin[64];
	struct world world = {
		.origin = origin,
		.chance = {seed * 1000003ULL + profile->clusters},
		.device = lossy_bdev_create(&(struct lossy_options){
			"lossy", profile->block_size,
			(profile->clusters + profile->clusters_to_grow) * cluster_blocks, seed,
			profile->deallocated_reads_zeros, profile->writes_through}),
		.model = &model,
	};

	snprintf(origin, sizeof(origin), "with NVMFX_SEED=%u", seed);
	model_init(&model, profile->block_size, profile->is_wide);
	world.device->bdev.block_count = profile->clusters * cluster_blocks;
	world.device->changed = cut_everywhere;
	world_begin(&world);
	store_may_be_absent = true;
	world_take_store(&world, volume_store_create(world.set, &world.device->bdev, &options,
						     &world.error));
	store_may_be_absent = false;
	run_history(&world, rounds);
	require_no_leak(&world);
	world_end(&world);
	model_destroy(&model);
}

static void run_profile(void **state)
{
	const char *chosen = getenv("NVMFX_SEED");

	profile = *state;
	if (chosen)
		run_seed(strtoul(chosen, NULL, 10), ROUNDS);
	for (unsigned seed = 0; !chosen && seed < (getenv("NVMFX_SOAK") ? 100 : 1); seed++)
		run_seed(seed, ROUNDS);
	worlds_clean_up();
}

/* Few of its writes can tear, so this takes many seeds. */
static void a_cut_while_it_is_made_leaves_a_store_or_none(void **state)
{
	static const struct profile small_blocks = {2048, .clusters = 20};

	(void)state;
	profile = &small_blocks;
	for (unsigned seed = 0; seed < 64; seed++)
		run_seed(seed, 0);
	worlds_clean_up();
}

static void the_histories_had_everything(void **state)
{
	(void)state;
	print_message("cut at %u changes: %u in calls, %u after an earlier cut, %u of those while "
		      "opening; %u checkpoints, %u refused writes, %u faults\n",
		      seen.cuts, seen.cuts_in_calls, seen.second_cuts, seen.cuts_in_recovery,
		      seen.checkpoints, seen.refused_writes, seen.faults);
	if (getenv("NVMFX_SEED"))
		return;
	for (enum call call = 0; call < CALL_COUNT; call++)
		assert_true(seen.calls[call]);
	assert_true(seen.cuts_in_calls && seen.second_cuts && seen.cuts_in_recovery);
	assert_true(seen.checkpoints && seen.lost_writes && seen.refused_writes && seen.faults);
}

#define PROFILE(title, ...)                                                                        \
	{                                                                                          \
		.name = (title), .test_func = run_profile, .initial_state = &(struct profile)      \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}

int main(void)
{
	const struct CMUnitTest tests[] = {
		PROFILE("a store with room", 4096, .clusters = 96),
		PROFILE("a full store", 4096, .clusters = 26, .deallocated_reads_zeros = true),
		PROFILE("small blocks", 512, .clusters = 32),
		PROFILE("large volumes in a store that grows", 4096, .clusters = 28, 700,
			.is_wide = true),
		PROFILE("a device without a cache", 2048, .clusters = 30, .writes_through = true),
		PROFILE("a device that loses its cache", 4096, .clusters = 40, .has_faults = true),
		cmocka_unit_test(a_cut_while_it_is_made_leaves_a_store_or_none),
		cmocka_unit_test(the_histories_had_everything),
	};

	/* Each opening would otherwise have the kernel map and clear its memory anew. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	log_set_level(LOG_LEVEL_ERROR);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
