/* SPDX-License-Identifier: BSD-3-Clause */
#include "tests/unit/support/fake_store.h"

struct fake_store fake_store;

static void put(struct target_store *store, const char *key, const char *value)
{
	(void)store;
	if (value)
		json_set_text(fake_store.latest, key, value);
	else
		json_object_object_del(fake_store.latest, key);
}

static void replace(json_object **object, json_object *original)
{
	json_object_put(*object);
	*object = NULL;
	assert_int_equal(json_object_deep_copy(original, object, NULL), 0);
}

void fake_store_commit(void)
{
	static const struct error full = {.code = -1, .text = "the disk is full"};
	struct list syncs;

	if (!fake_store.fails)
		replace(&fake_store.durable, fake_store.latest);
	list_init(&syncs);
	list_move_all(&syncs, &fake_store.syncs);
	list_for_each_safe(struct target_store_sync, sync, &syncs, in_store)
		sync->done(sync, fake_store.fails ? &full : NULL);
}

static void commit_unless_stuck(struct message *message)
{
	(void)message;
	fake_store.is_posted = false;
	if (!fake_store.is_stuck)
		fake_store_commit();
}

static void begin_sync(struct target_store *store, struct target_store_sync *sync)
{
	(void)store;
	list_append(&fake_store.syncs, &sync->in_store);
	if (!fake_store.is_posted)
		mailbox_post(&fake.control_mailbox, &fake_store.commit, commit_unless_stuck);
	fake_store.is_posted = true;
}

void fake_crash(void)
{
	fake_store.is_stuck = true;
	fake_replace_target();
	fake_store.is_stuck = fake_store.fails = false;
	list_init(&fake_store.syncs);
	replace(&fake_store.latest, fake_store.durable);
	target_set_store(fake.target, &fake_store.store);
	json_object_object_foreach(fake_store.durable, key, value)
		assert_int_equal(target_restore_record(fake.target, key,
						       json_object_get_string(value), &fake.error),
				 0);
	fake.subsystem = fake_add_subsystem(
		(struct target_subsystem_options){.nqn = FAKE_SUBSYSTEM, .allow_any_host = true});
	fake_store_commit();
}

void fake_restart(void)
{
	fake_pass_time(TARGET_TICK_MS * MILLISECOND);
	fake_store_commit();
	fake_crash();
}

int fake_store_setup(void **state)
{
	fake_setup(state);
	fake_store = (struct fake_store){
		.store = {put, begin_sync},
		.durable = json_object_new_object(),
	};
	fake_crash();
	return 0;
}

int fake_store_teardown(void **state)
{
	fake_teardown(state);
	json_object_put(fake_store.latest);
	json_object_put(fake_store.durable);
	return 0;
}

struct bdev *fake_open_lasting_disk(void)
{
	struct bdev *bdev = fake_open_disk();

	bdev->instance = 0;
	bdev->uuid_origin = BDEV_UUID_GIVEN;
	return bdev;
}

int fake_export(struct bdev *bdev, uint32_t nsid)
{
	const struct target_namespace_options options = {.bdev = bdev, .nsid = nsid};
	int result = target_subsystem_add_namespace(fake.subsystem, &options, &fake.error);

	assert_true(result > 0);
	return result;
}

static void note_done(struct target_removal *removal)
{
	removal->done = NULL;
}

void fake_unexport(uint32_t nsid)
{
	static struct target_removal removal;

	removal = (struct target_removal){.done = note_done};
	assert_int_equal(
		target_subsystem_remove_namespace(fake.subsystem, nsid, &removal, &fake.error), 0);
	fake_settle();
	assert_null(removal.done);
}
