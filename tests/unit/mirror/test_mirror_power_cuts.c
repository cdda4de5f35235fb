/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Mirrors against a model, in seeded histories of I/O, faults of members and an operator's calls.
 * After every change of a device, the daemon is killed and the power is cut, on copies of the
 * devices. The next daemon gets all of them or only some, and may be cut short in its turn.
 *
 * NVMFX_SEED=N runs one history, and NVMFX_TRACE=1 prints it. NVMFX_SOAK runs many.
 */
#include "nvme/support/log.h"
#include "tests/unit/support/mirror_world.h"

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define ROUNDS 16
#define LATER_ROUNDS 3
#define CUTS_PER_LATER_HISTORY 400
#define CUTS_PER_CUT_RECOVERY 100
#define ALL_DISKS ((1U << MIRROR_WORLD_DISKS) - 1)
#define TIME_TO_RECOVER (900 * SECOND)

/* Each opening takes long under the sanitizer, and the plain build cuts everywhere. */
#ifdef __SANITIZE_ADDRESS__
#define CHANGES_PER_CUT 3
#else
#define CHANGES_PER_CUT 1
#endif

enum event {
	DIES,
	HANGS,
	FAILS_A_WRITE,
	FAILS_A_FLUSH,
	IS_RESET,
	GETS_A_BAD_BLOCK,
	IS_REMOVED,
	IS_FORGOTTEN,
	HEALS,
	IS_ADDED,
	SCRUB,
	SYNC,
	REST,
	RECOVERY,
	RESTART,
	EVENT_COUNT
};

static struct {
	unsigned events[EVENT_COUNT];
	unsigned cuts, second_cuts, cuts_in_recovery, cuts_while_filling;
	unsigned refusals, degraded_openings, losses_before_resync, switches;
	uint64_t lost_buffers, repaired_reads;
} seen;

static bool one_in(struct mirror_world *world, unsigned count)
{
	return chance_one_in(&world->chance, count);
}

static struct bdev *bdev_of(struct mirror_world *world, unsigned disk)
{
	return &world->disks[disk].lossy->bdev;
}

static int slot_of(struct mirror_world *world, unsigned disk)
{
	return mirror_find_member(world->mirror, bdev_of(world, disk));
}

static bool is_current(struct mirror_world *world, unsigned disk)
{
	return slot_of(world, disk) >= 0 && mirror_is_current(world->mirror, slot_of(world, disk));
}

static bool is_sound(struct mirror_world *world, unsigned disk)
{
	return !world->disks[disk].is_suspect && is_current(world, disk);
}

static struct mirror_info info_of(struct mirror_world *world)
{
	struct mirror_info info;

	mirror_get_info(world->mirror, &info);
	return info;
}

static void require_call(struct mirror_world *world, struct mirror_call *call)
{
	mirror_require(world, mirror_world_await(world, call) == 0, "%s", world->error.text);
}

/* Events. */

static bool can_do_without(struct mirror_world *world, unsigned disk)
{
	if (world->profile->is_move)
		return disk == 1;
	for (unsigned other = 0; other < MIRROR_WORLD_DISKS; other++)
		if (other != disk && is_sound(world, other))
			return true;
	return false;
}

static void remove_member(struct mirror_world *world, unsigned disk, bool forgets)
{
	struct mirror_call *call = mirror_world_call(world);

	mirror_remove(world->mirror, slot_of(world, disk), forgets, call);
	require_call(world, call);
}

static bool cause_mishap(struct mirror_world *world, enum event event, unsigned index)
{
	struct mirror_disk *disk = &world->disks[index];

	if (slot_of(world, index) < 0 || !can_do_without(world, index) ||
	    (event >= IS_REMOVED && world->profile->is_move))
		return false;
	disk->is_suspect = true;
	disk->is_dead |= event == DIES;
	disk->is_frozen |= event == HANGS;
	disk->fails_next_write |= event == FAILS_A_WRITE;
	disk->lossy->fails_next_flush |= event == FAILS_A_FLUSH;
	disk->may_have_lost_cache |= event == FAILS_A_FLUSH || event == IS_RESET;
	if (event == IS_RESET)
		lossy_bdev_reset(disk->lossy);
	if (event == GETS_A_BAD_BLOCK)
		disk->bad_block = mirror_world_first_block(world) +
				  chance_below(&world->chance, MIRROR_WORLD_BLOCKS);
	if (event >= IS_REMOVED)
		remove_member(world, index, event == IS_FORGOTTEN);
	return true;
}

/* A drive that has been away may have had no power, and nothing tells the mirror so. */
static bool heal(struct mirror_world *world, unsigned index)
{
	struct mirror_disk *disk = &world->disks[index];
	int slot = slot_of(world, index);

	if (!disk->is_suspect)
		return false;
	if (slot < 0 || (disk->is_dead && info_of(world).members[slot].state == MIRROR_FAILED)) {
		lossy_bdev_reset(disk->lossy);
		disk->lossy->resets--;
		disk->may_have_lost_cache = true;
	}
	disk->is_dead = disk->is_frozen = disk->fails_next_write = false;
	disk->lossy->fails_next_flush = false;
	disk->bad_block = NO_BAD_BLOCK;
	return true;
}

/* A spare replaces a missing member, or becomes one more. A former member returns. */
static bool add_member(struct mirror_world *world, unsigned disk)
{
	struct mirror_call *call = mirror_world_call(world);

	if (slot_of(world, disk) >= 0 || world->profile->is_move)
		return false;
	heal(world, disk);
	while (bdev_check_not_hung(bdev_of(world, disk), &world->error) < 0)
		mirror_world_step(world);
	mirror_add(world->mirror, bdev_of(world, disk), MIRROR_ANY_SLOT,
		   MIRROR_MAY_OVERWRITE | (one_in(world, 8) ? MIRROR_COPIES_ALL : 0), call);
	require_call(world, call);
	return true;
}

static bool start_scrub(struct mirror_world *world, enum mirror_scrub mode)
{
	struct mirror_call *call = mirror_world_call(world);

	if (world->profile->is_move)
		return false;
	mirror_scrub(world->mirror, mode, call);
	return mirror_world_await(world, call) == 0;
}

static void sync_mirror(struct mirror_world *world)
{
	struct mirror_call *call = mirror_world_call(world);
	uint32_t began_at = ++world->clock;

	mirror_sync(world->mirror, call);
	require_call(world, call);
	for (uint32_t at = 0; !world->store && at < MIRROR_WORLD_BLOCKS; at++)
		block_flush(&world->blocks[at], began_at);
}

static void forget_missing_members(struct mirror_world *world)
{
	for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++) {
		struct mirror_call *call = mirror_world_call(world);

		if (info_of(world).members[slot].state != MIRROR_MISSING)
			continue;
		mirror_remove(world->mirror, slot, true, call);
		require_call(world, call);
	}
}

static void await_calm(struct mirror_world *world)
{
	uint64_t deadline = world->now + TIME_TO_RECOVER;

	for (struct mirror_info info; info = info_of(world), !info.is_in_step || info.scrub;) {
		mirror_require(world, world->now < deadline, "the mirror does not get in step");
		mirror_world_rest(world, 1);
	}
}

/* With every fault gone, the mirror must get in step by itself, under I/O. */
static void recover(struct mirror_world *world)
{
	for (unsigned disk = 0; disk < MIRROR_WORLD_DISKS; disk++) {
		heal(world, disk);
		if (world->disks[disk].is_suspect && one_in(world, 2))
			add_member(world, disk);
	}
	forget_missing_members(world);
	while (info_of(world).member_count < 2)
		add_member(world, chance_below(&world->chance, MIRROR_WORLD_DISKS));
	world->io_budget = chance_below(&world->chance, 8);
	sync_mirror(world);
	await_calm(world);
	mirror_world_drain(world);
	sync_mirror(world);
	await_calm(world);
	for (unsigned disk = 0; disk < MIRROR_WORLD_DISKS; disk++)
		if (slot_of(world, disk) >= 0)
			world->disks[disk].is_suspect = world->disks[disk].may_have_lost_cache =
				false;
	if (!world->store)
		mirror_world_compare_members(world);
	if (one_in(world, 3) && start_scrub(world, MIRROR_SCRUB_CHECK)) {
		world->io_budget = 12;
		await_calm(world);
		mirror_require(world, !info_of(world).differing_blocks,
			       "a scrub finds differences between members that are in step");
	}
}

static void close_mirror(struct mirror_world *world)
{
	mirror_world_drain(world);
	seen.repaired_reads += info_of(world).repaired_reads;
	mirror_world_close(world);
}

static void restart(struct mirror_world *world)
{
	close_mirror(world);
	for (unsigned disk = 0; disk < MIRROR_WORLD_DISKS; disk++) {
		struct mirror_disk *each = &world->disks[disk];

		each->is_dead = each->is_frozen = each->fails_next_write = false;
		each->lossy->fails_next_flush = false;
	}
	while (bdev_set_check_not_hung(world->set, &world->error) < 0)
		mirror_world_step(world);
	mirror_require(world,
		       mirror_world_open(world, world->profile->is_move ? 3 : ALL_DISKS) == 0, "%s",
		       world->error.text);
}

static bool cause(struct mirror_world *world, enum event event, unsigned disk)
{
	static const char *const names[EVENT_COUNT] = {
		"dies",	    "hangs",	       "fails a write", "fails a flush",
		"is reset", "has a bad block", "is removed",	"is forgotten",
		"heals",    "is added",	       "scrub",		"sync",
		"rest",	    "recovery",	       "restart"};

	mirror_world_trace(world, "if it can be, Disk%u: %s", disk, names[event]);
	switch (event) {
	case HEALS:
		return heal(world, disk);
	case IS_ADDED:
		return add_member(world, disk);
	case SCRUB:
		return start_scrub(world, MIRROR_SCRUB_REPAIR);
	case SYNC:
		sync_mirror(world);
		return true;
	case REST:
		mirror_world_rest(world, chance_below(&world->chance, 100 * SECOND));
		return true;
	case RECOVERY:
		recover(world);
		return true;
	case RESTART:
		restart(world);
		return true;
	default:
		return cause_mishap(world, event, disk);
	}
}

static void cause_any_event(struct mirror_world *world)
{
	for (;;) {
		enum event event = chance_below(&world->chance, EVENT_COUNT);
		unsigned first = chance_below(&world->chance, MIRROR_WORLD_DISKS);

		world->io_budget = chance_below(&world->chance, 6);
		for (unsigned i = 0; i < MIRROR_WORLD_DISKS; i++) {
			if (cause(world, event, (first + i) % MIRROR_WORLD_DISKS)) {
				seen.events[event]++;
				return;
			}
		}
	}
}

static void run_history(struct mirror_world *world, unsigned rounds)
{
	for (unsigned round = 0; round < rounds; round++) {
		mirror_world_work(world, chance_below(&world->chance, 16));
		cause_any_event(world);
		if (one_in(world, 6))
			mirror_world_verify(world);
	}
	recover(world);
	mirror_world_verify(world);
}

/* Crashes. */

static void cut_everywhere(struct mirror_world *world);

/* NOLINTBEGIN(misc-no-recursion): no deeper than MIRROR_WORLD_DEPTH. */

/* What was read must stay, though the member that it came from goes before the others have it. */
static void lose_a_member(struct mirror_world *world)
{
	unsigned first = one_in(world, 2) ? 0 : chance_below(&world->chance, MIRROR_WORLD_DISKS);
	bool is_in_step = info_of(world).is_in_step;

	for (unsigned i = 0; i < MIRROR_WORLD_DISKS; i++) {
		if (cause(world, DIES, (first + i) % MIRROR_WORLD_DISKS)) {
			seen.losses_before_resync += !is_in_step;
			return;
		}
	}
}

static void examine(struct mirror_world *world, bool lives_on)
{
	if (lives_on) {
		run_history(world, LATER_ROUNDS);
	} else if (!world->never_copies && one_in(world, 4)) {
		recover(world);
		mirror_world_verify(world);
	} else {
		mirror_world_verify(world);
		lose_a_member(world);
		mirror_world_verify(world);
	}
	close_mirror(world);
}

static unsigned choose_present(struct mirror_world *world)
{
	if (world->profile->is_move)
		return 3;
	if (one_in(world, 2))
		return ALL_DISKS;
	if (one_in(world, 4))
		return 1 + chance_below(&world->chance, ALL_DISKS);
	return 1U << chance_below(&world->chance, MIRROR_WORLD_DISKS);
}

/* With the state directory to vouch for it, one member that is current is enough. */
static bool must_open(struct mirror_world *outer, unsigned present)
{
	if (present == ALL_DISKS || outer->profile->is_move)
		return true;
	if (!outer->profile->has_state_directory || !outer->device)
		return false;
	for (unsigned disk = 0; disk < MIRROR_WORLD_DISKS; disk++)
		if (present & 1U << disk && is_sound(outer, disk))
			return true;
	return false;
}

static void cut(struct mirror_world *outer, bool loses_power)
{
	struct mirror_world world = {
		.outer = outer,
		.profile = outer->profile,
		.origin = loses_power ? "after a power cut" : "after a kill",
		.chance = {chance_next(&outer->chance)},
		.is_made = outer->is_made,
	};
	bool lives_on = !outer->depth && one_in(&world, CUTS_PER_LATER_HISTORY);
	unsigned present = choose_present(&world);

	/* The copy must not win the race against the next fault every time. */
	world.never_copies = !lives_on && one_in(&world, 2);
	mirror_world_crash_disks(&world, loses_power);
	mirror_world_begin(&world);
	if (lives_on || (!outer->depth && one_in(&world, CUTS_PER_CUT_RECOVERY)))
		world.changed = cut_everywhere;

	/* A move may switch to its target whenever that is said to be current. */
	if (world.profile->is_move && outer->device && is_sound(outer, 1)) {
		mirror_world_verify_disk(&world, 1);
		seen.switches++;
	}

	int result = mirror_world_open(&world, present);

	if (result == 0) {
		struct mirror_info info = info_of(&world);

		seen.degraded_openings += info.current_count < info.member_count;
		world.is_made = true;
		examine(&world, lives_on);
	} else if (outer->is_made) {
		mirror_require(&world,
			       (result == -ESTALE || result == -ENOENT || result == -EBADMSG) &&
				       !must_open(outer, present),
			       "with disks %#x: %s", present, world.error.text);
		seen.refusals += result == -ESTALE;
	}
	seen.lost_buffers += world.lost_buffers;
	mirror_world_end(&world);
}

static void cut_everywhere(struct mirror_world *world)
{
	if (world->changes % CHANGES_PER_CUT)
		return;
	seen.cuts++;
	seen.second_cuts += world->depth > 0;
	if (world->device) {
		struct mirror_info info = info_of(world);

		seen.cuts_in_recovery += world->depth && info.copy_total;
		for (unsigned slot = 0; slot < MIRROR_MAX_MEMBERS; slot++)
			seen.cuts_while_filling += info.members[slot].state == MIRROR_FILLING;
	}
	if (!world->depth || one_in(world, 4))
		cut(world, false);
	cut(world, true);
}

/* NOLINTEND(misc-no-recursion) */

static void run_seed(const struct mirror_profile *profile, unsigned seed, bool has_cuts)
{
	char origin[64];
	struct mirror_world world = {.profile = profile, .origin = origin};

	snprintf(origin, sizeof(origin), "with NVMFX_SEED=%u", seed);
	world.chance.state = seed * 1000003ULL + profile->member_count * 8 +
			     profile->has_superblock * 4 + profile->has_state_directory * 2 +
			     profile->is_move;
	mirror_world_make_disks(&world);
	mirror_world_begin(&world);
	/* The volumes' own test cuts the making of a store. */
	world.changed = has_cuts && !profile->has_volume_store ? cut_everywhere : NULL;
	mirror_world_create(&world);
	world.is_made = true;
	world.changed = has_cuts ? cut_everywhere : NULL;
	run_history(&world, has_cuts ? ROUNDS : 4 * ROUNDS);
	close_mirror(&world);
	seen.lost_buffers += world.lost_buffers;
	mirror_world_end(&world);
}

/* Histories without cuts cost little, so only every sixteenth has them. */
static void run_profile(void **state)
{
	const char *chosen = getenv("NVMFX_SEED");
	unsigned first = chosen ? strtoul(chosen, NULL, 10) : 0;
	unsigned end = chosen ? first + 1 : 16 * (getenv("NVMFX_SOAK") ? 10 : 1);

	for (unsigned seed = first; seed < end; seed++)
		run_seed(*state, seed, seed % 16 == 15);
	mirror_worlds_clean_up();
}

static void the_histories_had_everything(void **state)
{
	(void)state;
	print_message(
		"cut at %u changes: %u while filling, %u after an earlier cut, %u of those in "
		"recovery; %u refusals, %u degraded openings, %u losses before the resync, "
		"%u switches; %" PRIu64 " buffers lost, %" PRIu64 " reads repaired\n",
		seen.cuts, seen.cuts_while_filling, seen.second_cuts, seen.cuts_in_recovery,
		seen.refusals, seen.degraded_openings, seen.losses_before_resync, seen.switches,
		seen.lost_buffers, seen.repaired_reads);
	if (getenv("NVMFX_SEED") || CHANGES_PER_CUT > 1)
		return;
	for (enum event event = 0; event < EVENT_COUNT; event++)
		assert_true(seen.events[event]);
	assert_true(seen.cuts_while_filling && seen.second_cuts && seen.cuts_in_recovery);
	assert_true(seen.refusals && seen.degraded_openings && seen.losses_before_resync);
	assert_true(seen.switches && seen.lost_buffers && seen.repaired_reads);
}

#define PROFILE(title, ...)                                                                        \
	{                                                                                          \
		.name = (title), .test_func = run_profile,                                         \
		.initial_state = &(struct mirror_profile)                                          \
		{                                                                                  \
			__VA_ARGS__                                                                \
		}                                                                                  \
	}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		PROFILE("the state directory", 4096, 2, .has_state_directory = true,
			.deallocated_reads_zeros = true),
		PROFILE("a superblock", 4096, 2, .has_superblock = true),
		PROFILE("both, on three members", 4096, 3, .has_superblock = true,
			.has_state_directory = true, .deallocated_reads_zeros = true),
		PROFILE("small blocks, with the first's data", 512, 3, .has_state_directory = true,
			.keeps_first = true),
		PROFILE("a move", 4096, 2, .has_state_directory = true, .keeps_first = true,
			.is_move = true, .deallocated_reads_zeros = true),
		PROFILE("a volume store", 4096, 2, .has_superblock = true,
			.has_state_directory = true, .has_volume_store = true),
		cmocka_unit_test(the_histories_had_everything),
	};

	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	/* Each opening would otherwise have the kernel map and clear its memory anew. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	log_set_level(LOG_LEVEL_ERROR);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
