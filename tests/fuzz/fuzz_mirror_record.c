/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A mirror's labels and records, on its members and in the state directory, made from the input
 * with the right checksums. They are mostly sound, and mostly steps of one history.
 *
 * A refusal has one of the documented codes, and writes nothing. A mirror that opens keeps its I/O
 * on its members, reads what was written, gets the members that it has in step, and opens again.
 */
#include "nvme/bdev/mirror/record.h"
#include "nvme/support/log.h"
#include "tests/fuzz/support/input.h"
#include "tests/unit/support/mirror_world.h"

#include <errno.h>
#include <uuid/uuid.h>

#define BLOCK_SIZE (4 * KIB)
#define VERSIONS 3
#define TIME_TO_FILL (300 * SECOND)

static struct mirror_record versions[VERSIONS];

static void draw_regions(struct regions *regions, const struct mirror_record *record)
{
	uint32_t count = record_region_count(record), first = pick(count);

	regions_clear(regions);
	if (one_in(2))
		regions_add_range(regions,
				  (struct region_range){first, first + 1 + pick(count - first)});
	if (one_in(32))
		twist(regions, sizeof(*regions));
}

static void draw_state(struct mirror_record *record)
{
	record->current = (~pick(ALL_SLOTS + 1) & record->used) ?: SLOT_BIT(0);
	record->generation += pick(2);
	record->sequence += pick(3);
	record->scrub = one_in(4) ? pick(MIRROR_SCRUB_REPAIR + 1) : MIRROR_SCRUB_NONE;
	record->scrubbed_blocks = pick(MIRROR_WORLD_BLOCKS + 1);
	record->history += one_in(16);
	draw_regions(&record->intent, record);
	for_each_slot(slot, record->used) {
		draw_regions(&record->missed[slot], record);
		record->slots[slot].written = one_in(8) ? pick(record->sequence + 2) : 0;
		record->slots[slot].stale_since = pick(record->generation + 2);
	}
}

static void draw_versions(const struct mirror_world *world)
{
	const struct mirror_profile *profile = world->profile;
	struct mirror_record *record = versions;

	*record = (struct mirror_record){
		.uuid = {1},
		.generation = 1,
		.sequence = 1,
		.block_count = MIRROR_WORLD_BLOCKS,
		.block_size = BLOCK_SIZE,
		.flags = record_flags_for(&(struct mirror_options){
			.has_superblock = profile->has_superblock, .is_move = profile->is_move}),
		.region_shift = PICK_OF(2, 0, 5, 7, 33, 41),
		.zone_shift = PICK_OF(1, 0, 6, 14),
	};
	for_each_slot(slot, SLOT_BIT(0) | (ALL_SLOTS & ~pick(ALL_SLOTS + 1))) {
		const struct bdev *bdev = &world->disks[slot].lossy->bdev;

		record_assign_slot(record, slot, bdev, bdev->uuid);
	}
	for (unsigned i = 0; i < VERSIONS; i++) {
		if (i)
			versions[i] = versions[i - 1];
		draw_state(&versions[i]);
	}
}

static void draw_record(struct mirror_record *record)
{
	*record = versions[VERSIONS - 1 - pick(VERSIONS)];
	if (one_in(8))
		twist(record, offsetof(struct mirror_record, slots));
	if (one_in(16))
		twist(record->slots, sizeof(record->slots));
	record_seal(record);
	if (one_in(16))
		twist(record, sizeof(record->seal));
}

static void draw_area(const struct mirror_world *world, unsigned disk)
{
	static struct mirror_record parts[AREA_PARTS];
	unsigned owner = one_in(16) ? pick(MIRROR_WORLD_DISKS) : disk;

	area_format(parts, RECORD_SIZE, versions->uuid, world->disks[owner].lossy->bdev.uuid);
	if (one_in(16))
		twist(parts, sizeof(struct disk_label));
	for (unsigned copy = 0; copy < RECORD_COPIES; copy++)
		if (!one_in(8))
			draw_record(&parts[1 + copy]);
	lossy_bdev_poke(world->disks[disk].lossy, 0, parts, sizeof(parts));
}

/* The record may call any of them current, so all have the same data. */
static void make_disks(struct mirror_world *world)
{
	uint64_t first = mirror_world_first_block(world);
	uint8_t bytes[BLOCK_SIZE];

	mirror_world_make_disks(world);
	for (unsigned disk = 0; disk <= MIRROR_WORLD_DISKS; disk++)
		bdev_assign_uuid(&world->disks[disk].lossy->bdev, (uint8_t[16]){2, disk});
	for (uint64_t at = first; at < first + MIRROR_WORLD_BLOCKS; at++) {
		lossy_bdev_peek(world->disks[0].lossy, at, bytes);
		for (unsigned disk = 1; disk < MIRROR_WORLD_DISKS; disk++)
			lossy_bdev_poke(world->disks[disk].lossy, at * BLOCK_SIZE, bytes,
					BLOCK_SIZE);
	}
	draw_versions(world);
	for (unsigned disk = 0; world->profile->has_superblock && disk < MIRROR_WORLD_DISKS; disk++)
		draw_area(world, disk);
	draw_area(world, MIRROR_WORLD_DISKS);
}

static bool is_filling(struct mirror_world *world)
{
	struct mirror_info info;

	mirror_get_info(world->mirror, &info);
	for_each_slot(slot, ALL_SLOTS)
		if (info.members[slot].bdev &&
		    (info.members[slot].state != MIRROR_CURRENT || info.members[slot].bytes_behind))
			return true;
	return false;
}

static void use_and_close(struct mirror_world *world)
{
	uint64_t deadline = world->now + TIME_TO_FILL;

	if (world->device->block_count == MIRROR_WORLD_BLOCKS) {
		mirror_world_work(world, pick(8));
		mirror_world_verify(world);
	}
	while (is_filling(world)) {
		mirror_require(world, world->now < deadline, "a member does not get in step");
		mirror_world_rest(world, 1);
	}
	mirror_world_compare_members(world);
	mirror_world_close(world);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input_begin(data, size);
	log_set_level(LOG_LEVEL_ERROR);

	struct mirror_profile profile = {BLOCK_SIZE, .member_count = 1,
					 .has_superblock = !one_in(3)};

	profile.has_state_directory = !profile.has_superblock || one_in(2);
	profile.is_move = !profile.has_superblock && one_in(3);

	struct mirror_world world = {.profile = &profile, .origin = "from the input"};
	unsigned present = (ALL_SLOTS & ~pick(ALL_SLOTS + 1)) ?: ALL_SLOTS;

	make_disks(&world);
	if (one_in(8) && !profile.is_move)
		world.forced_member = &world.disks[__builtin_ctz(present)].lossy->bdev;
	for (unsigned disk = 0; disk <= MIRROR_WORLD_DISKS; disk++)
		world.disks[disk].lossy->bytes_written = 0;
	mirror_world_begin(&world);

	int result = mirror_world_open(&world, present);

	if (result == 0) {
		use_and_close(&world);
		world.forced_member = NULL;
		result = mirror_world_open(&world, present);
		if (result == 0)
			use_and_close(&world);
		/* A member that was left out may have a record of another history. */
		mirror_require(&world,
			       result == 0 || (profile.has_superblock &&
					       strstr(world.error.text, "used apart")),
			       "%s", world.error.text);
	} else {
		mirror_require(&world,
			       result == -ENOENT || result == -ESTALE || result == -EBADMSG ||
				       result == -EPROTONOSUPPORT,
			       "%s", world.error.text);
		for (unsigned disk = 0; disk <= MIRROR_WORLD_DISKS; disk++)
			assert_int_equal(world.disks[disk].lossy->bytes_written, 0);
	}
	mirror_world_end(&world);
	return 0;
}
