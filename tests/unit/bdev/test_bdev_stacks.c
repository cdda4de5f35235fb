/* SPDX-License-Identifier: BSD-3-Clause */
/* Devices on devices: child I/Os when they run short, and splits, RAID and encryption on them. */
#include "nvme/auth/key.h"
#include "nvme/bdev/core/child.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/support/clock.h"
#include "tests/unit/support/drive_rig.h"
#include "tests/unit/support/lossy_bdev.h"
#include "tests/unit/support/slow_bdev.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define BLOCK 512
#define MANY 3000 /* more than any stack has children */

static struct rig_io ios[MANY];

static struct bdev *stack(struct bdev_rig *rig, const char *method, const char *text)
{
	struct secret key = {.xts = {XTS_MAX_KEY_SIZE}};
	json_object *params = json_tokener_parse(text);
	const struct bdev_kind *kind = bdev_kind_created_by(method, params);
	struct bdev *opened[BDEV_MAX_PARTS] = {0};
	struct bdev_options options;
	int count = 1;

	key.xts.bytes[0] = 1; /* its halves must differ */
	assert_int_equal(bdev_options_check(&options, kind, params, &rig->error), 0);
	options.keys[0] = &key;
	if (kind->open_parts)
		count = kind->open_parts(rig->set, &options, opened, &rig->error);
	else
		opened[0] = kind->open(rig->set, &options, &rig->error);
	assert_in_range(count, 1, BDEV_MAX_PARTS);
	for (int i = 0; i < count; i++)
		bdev_rig_add(rig, opened[i]);
	json_object_put(params);
	return opened[count - 1];
}

static struct bdev *encrypt(struct bdev_rig *rig, const struct bdev *base)
{
	char text[2 * BDEV_NAME_SIZE + 64];

	snprintf(text, sizeof(text), "{'name': '%s+', 'base_bdev_name': '%s', 'key_name': 'key'}",
		 base->name, base->name);
	return stack(rig, "bdev_crypto_create", text);
}

static struct bdev *open_ram(struct bdev_rig *rig, const char *name)
{
	const struct bdev_options options = {
		.name = name, .block_size = BLOCK, .block_count = 4 * MIB / BLOCK};

	return bdev_open_ram(rig->set, &options, &rig->error);
}

static struct slow_bdev *add_slow(struct bdev_rig *rig, const char *name)
{
	struct slow_bdev *slow = slow_bdev_wrap(open_ram(rig, name));

	bdev_rig_add(rig, &slow->bdev);
	return slow;
}

static struct lossy_bdev *add_lossy(struct bdev_rig *rig, const char *name, uint64_t block_count,
				    bool deallocated_reads_zeros)
{
	struct lossy_bdev *lossy = lossy_bdev_create(&(struct lossy_options){
		name, BLOCK, block_count, .seed = block_count, deallocated_reads_zeros});

	bdev_rig_add(rig, &lossy->bdev);
	return lossy;
}

/* Polls only when a worker would, so a lost wake-up leaves I/O undone. */
static void settle(struct bdev_rig *rig, struct lossy_bdev **devices, size_t count)
{
	for (bool has_worked = true; has_worked;) {
		has_worked = bdev_thread_needs_polling(rig->thread);
		if (has_worked)
			bdev_thread_poll(rig->thread, rig->now);
		for (size_t i = 0; i < count; i++)
			has_worked |= lossy_bdev_step(devices[i]);
	}
	bdev_thread_poll(rig->thread, rig->now);
}

static struct bdev_io transfer(enum bdev_operation operation, uint64_t first, uint64_t count)
{
	return (struct bdev_io){.operation = operation, .first_block = first, .block_count = count};
}

static void run_round(struct bdev_rig *rig, struct bdev *top, struct lossy_bdev **devices,
		      uint8_t *model, struct chance *chance)
{
	size_t count = 0;

	for (uint64_t first = 0; first < top->block_count && count < MANY; count++) {
		uint64_t length = 1 + chance_below(chance, chance_one_in(chance, 20) ? 700 : 12);
		struct bdev_io io = transfer(chance_below(chance, BDEV_DEALLOCATE + 1), first,
					     MIN(length, top->block_count - first));
		uint8_t *expected = model + first * BLOCK;

		io.buffer = rig->region + first * BLOCK;
		io.may_deallocate = chance_one_in(chance, 2);
		pattern_fill(io.buffer, io.block_count * BLOCK, chance_next(chance));
		if (io.operation == BDEV_WRITE)
			memcpy(expected, io.buffer, io.block_count * BLOCK);
		else if (io.operation != BDEV_READ && io.operation != BDEV_FLUSH)
			memset(expected, 0, io.block_count * BLOCK);
		bdev_rig_submit(rig, top, &ios[count], io);
		first += io.block_count;
	}
	settle(rig, devices, 3);
	for (size_t i = 0; i < count; i++) {
		const struct bdev_io *io = &ios[i].io;

		assert_int_equal(ios[i].completions, 1);
		assert_int_equal(io->status, 0);
		/* For a write, this shows that its buffer was left alone. */
		if (io->operation == BDEV_READ || io->operation == BDEV_WRITE)
			assert_true(memcmp(io->buffer, model + io->first_block * BLOCK,
					   bdev_io_size(io)) == 0);
	}
}

/* Each level of encryption needs buffers while those above it hold theirs. */
static void the_tallest_stack_follows_its_model(void **state)
{
	struct bdev_rig *rig = *state;
	struct lossy_bdev *devices[] = {add_lossy(rig, "a", 4099, true),
					add_lossy(rig, "b", 5000, true),
					add_lossy(rig, "c", 4001, true)};
	struct chance chance = {1};

	stack(rig, "bdev_split_create", "{'base_bdev': 'c', 'split_count': 2}");
	stack(rig, "bdev_raid_create",
	      "{'name': 'd', 'raid_level': 'concat', 'strip_size_kb': 1, "
	      "'base_bdevs': ['cp1', 'cp0']}");

	struct bdev *top = stack(rig, "bdev_raid_create",
				 "{'name': 'e', 'raid_level': 'raid0', 'strip_size_kb': 2, "
				 "'base_bdevs': ['a', 'd', 'b']}");

	while (bdev_level(top) < BDEV_MAX_LEVEL)
		top = encrypt(rig, top);

	uint8_t *model = calloc(top->block_count, BLOCK);

	bdev_rig_submit(rig, top, ios, transfer(BDEV_WRITE_ZEROES, 0, top->block_count));
	settle(rig, devices, 3);
	for (unsigned round = 0; round < 6; round++)
		run_round(rig, top, devices, model, &chance);
	free(model);
}

static bool survives_power_cuts(struct lossy_bdev *lossy, uint64_t block)
{
	uint8_t now[BLOCK], later[BLOCK];
	bool survives = true;

	lossy_bdev_peek(lossy, block, now);
	assert_true(now[0] != LOSSY_OLD_BYTE || memcmp(now, now + 1, BLOCK - 1) != 0);
	for (uint64_t seed = 0; seed < 32; seed++) {
		struct lossy_bdev *next = lossy_bdev_after_power_cut(lossy, seed);

		lossy_bdev_peek(next, block, later);
		survives &= memcmp(now, later, BLOCK) == 0;
		bdev_close(&next->bdev);
	}
	return survives;
}

static void flush_and_fua_reach_every_member(void **state)
{
	struct bdev_rig *rig = *state;
	struct lossy_bdev *devices[] = {add_lossy(rig, "a", 64, true),
					add_lossy(rig, "b", 64, true)};
	struct bdev *top = encrypt(rig, stack(rig, "bdev_raid_create",
					      "{'name': 'c', 'raid_level': 'raid0', "
					      "'strip_size_kb': 1, 'base_bdevs': ['a', 'b']}"));
	struct bdev_io forced = transfer(BDEV_WRITE, 4, 4);

	assert_true(top->has_write_cache);
	forced.force_unit_access = true;
	pattern_fill(rig->region, 4UL * BLOCK, 1);
	bdev_rig_submit(rig, top, &ios[0], transfer(BDEV_WRITE, 0, 4));
	bdev_rig_submit(rig, top, &ios[1], forced);
	settle(rig, devices, 2);
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		assert_false(survives_power_cuts(devices[i], 0));
		assert_true(survives_power_cuts(devices[i], 2));
	}
	bdev_rig_submit(rig, top, ios, transfer(BDEV_FLUSH, 0, 0));
	settle(rig, devices, 2);
	assert_true(survives_power_cuts(devices[0], 0) && survives_power_cuts(devices[1], 0));
}

static void encryption_deallocates_only_where_that_gives_zeros(void **state)
{
	struct bdev_rig *rig = *state;
	struct lossy_bdev *lossy = add_lossy(rig, "a", 64, false);
	struct bdev *top = encrypt(rig, &lossy->bdev);

	assert_false(top->can_deallocate);
	bdev_rig_submit(rig, top, ios, transfer(BDEV_DEALLOCATE, 0, 64));
	assert_int_equal(ios[0].completions, 1);
	assert_int_equal(lossy->command_count, 0);
}

static void a_part_that_fails_fails_the_whole_once_all_have_ended(void **state)
{
	struct bdev_rig *rig = *state;
	struct slow_bdev *one = add_slow(rig, "a"), *other = add_slow(rig, "b");
	struct bdev *raid = stack(rig, "bdev_raid_create",
				  "{'name': 'c', 'raid_level': 'raid0', 'strip_size_kb': 1, "
				  "'base_bdevs': ['a', 'b']}");

	bdev_rig_submit(rig, raid, ios, transfer(BDEV_READ, 1, 2));
	slow_bdev_finish(other, NVME_SC_INTERNAL);
	assert_int_equal(ios[0].completions, 0);
	slow_bdev_finish(one, 0);
	assert_int_equal(ios[0].completions, 1);
	assert_int_equal(ios[0].io.status, NVME_SC_INTERNAL);
}

static void zeros_are_omitted_only_for_a_whole_read(void **state)
{
	const struct bdev_options options = {.name = "a", .block_size = BLOCK, .block_count = 64};
	struct bdev_rig *rig = *state;
	struct bdev_io read = transfer(BDEV_READ, 0, 2);

	bdev_rig_add(rig, bdev_null_kind.open(rig->set, &options, &rig->error));
	bdev_rig_add(rig, open_ram(rig, "b"));

	struct bdev *top = encrypt(rig, stack(rig, "bdev_raid_create",
					      "{'name': 'c', 'raid_level': 'raid0', "
					      "'strip_size_kb': 1, 'base_bdevs': ['a', 'b']}"));

	read.may_omit_zeros = true;
	bdev_rig_submit(rig, top, ios, read);
	assert_true(ios[0].io.has_omitted_zeros);
	memset(rig->region, 1, 3UL * BLOCK);
	read.block_count = 3;
	bdev_rig_submit(rig, top, ios, read);
	assert_false(ios[0].io.has_omitted_zeros);
	assert_null(memchr(rig->region, 1, 3UL * BLOCK));
}

static nvme_status_t verdict;

static nvme_status_t give_verdict(const struct bdev_io *io)
{
	assert_in_range((uintptr_t)io, (uintptr_t)ios, (uintptr_t)&ios[MANY - 1]);
	return verdict;
}

static void a_hung_base_holds_up_no_other_and_unwanted_io_stops_waiting(void **state)
{
	struct bdev_rig *rig = *state;
	struct slow_bdev *hung = add_slow(rig, "a");
	struct bdev *stuck = encrypt(rig, encrypt(rig, &hung->bdev));
	struct bdev *healthy = encrypt(rig, bdev_rig_add(rig, open_ram(rig, "b")));
	struct bdev_io write = transfer(BDEV_WRITE, 0, 128);
	unsigned ended = 0;

	write.recheck = give_verdict;
	verdict = 0;
	for (size_t i = 0; i < MANY; i++)
		bdev_rig_submit(rig, stuck, &ios[i], write);
	assert_false(bdev_thread_needs_polling(rig->thread));
	bdev_rig_write(rig, healthy, 0, 4096, 7);
	bdev_rig_expect(rig, healthy, 0, 4096, 7);

	unsigned sent = hung->waiting_count;

	verdict = NVME_SC_ABORT_QUEUE;
	assert_int_equal(bdev_io_recheck(slow_bdev_oldest(hung)), verdict);
	bdev_thread_poll(rig->thread, rig->now += SECOND);
	for (size_t i = 0; i < MANY; i++)
		ended += ios[i].completions && ios[i].io.status == verdict;
	assert_int_equal(ended, MANY - sent);
	for (; sent; sent--)
		slow_bdev_finish(hung, 0);
	bdev_thread_poll(rig->thread, rig->now);
	assert_int_equal(hung->waiting_count, 0);
	for (size_t i = 0; i < MANY; i++)
		assert_int_equal(ios[i].completions, 1);
}

static void parents_without_a_child_are_served_in_order(void **state)
{
	struct bdev_rig *rig = *state;
	struct slow_bdev *slow = add_slow(rig, "a");
	struct bdev *part = stack(rig, "bdev_split_create", "{'base_bdev': 'a', 'split_count': 2}");

	for (size_t i = 0; i < MANY; i++)
		bdev_rig_submit(rig, part, &ios[i], transfer(BDEV_READ, i, 1));
	assert_in_range(slow->waiting_count, 1, MANY - 1);
	for (size_t i = 0; i < MANY; i++) {
		assert_int_equal(slow_bdev_oldest(slow)->first_block, part->block_count + i);
		slow_bdev_finish(slow, 0);
		assert_int_equal(ios[i].completions, 1);
		bdev_thread_poll(rig->thread, rig->now);
	}
}

static enum bdev_reach say_lost(const struct bdev *bdev)
{
	(void)bdev;
	return BDEV_LOST;
}

static void the_loss_of_a_base_is_passed_upward(void **state)
{
	struct bdev_rig *rig = *state;
	struct slow_bdev *slow = add_slow(rig, "a");
	struct bdev *middle = encrypt(rig, &slow->bdev), *top = encrypt(rig, middle);

	assert_int_equal(bdev_get_reach(top), BDEV_REACHABLE);
	slow->kind.get_reach = say_lost;
	bdev_report_reach(&slow->bdev);
	assert_int_equal(bdev_get_reach(top), BDEV_LOST);
	assert_ptr_equal(bdev_set_take_reach_change(rig->set), &slow->bdev);
	assert_ptr_equal(bdev_set_take_reach_change(rig->set), middle);
	assert_ptr_equal(bdev_set_take_reach_change(rig->set), top);
	assert_null(bdev_set_take_reach_change(rig->set));
}

static void a_base_that_needs_aligned_buffers_is_refused(void **state)
{
	struct bdev_rig *rig = *state;
	struct bdev *base = bdev_rig_add(rig, open_ram(rig, "a"));
	struct bdev_stack refused = {"bdev", "b", .child_count = 1};

	base->buffer_alignment = 4096;
	assert_true(bdev_stack_init(&refused, rig->set, &base, 1, &rig->error) < 0);
	bdev_rig_expect_error(rig, -EINVAL, "aligned to 4096");
}

/* After the first strip, each child's buffer starts within a page. */
static void a_drive_reaches_the_buffers_of_children(void **state)
{
	struct bdev_rig *rig = *state;

	attach(rig, (struct fake_shape){0});
	stack(rig, "bdev_split_create",
	      "{'base_bdev': 'Nvme0n1', 'split_count': 2, 'split_size_mb': 2}");

	struct bdev *top =
		encrypt(rig, stack(rig, "bdev_raid_create",
				   "{'name': 'a', 'raid_level': 'raid0', 'strip_size_kb': 16, "
				   "'base_bdevs': ['Nvme0n1p0', 'Nvme0n1p1']}"));

	for (uint64_t first = 1; first < 8; first++) {
		bdev_rig_write(rig, top, first, 300 + first, first);
		bdev_rig_expect(rig, top, first, 300 + first, first);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, bdev_rig_setup, bdev_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_tallest_stack_follows_its_model),
		TEST(flush_and_fua_reach_every_member),
		TEST(encryption_deallocates_only_where_that_gives_zeros),
		TEST(a_part_that_fails_fails_the_whole_once_all_have_ended),
		TEST(zeros_are_omitted_only_for_a_whole_read),
		TEST(a_hung_base_holds_up_no_other_and_unwanted_io_stops_waiting),
		TEST(parents_without_a_child_are_served_in_order),
		TEST(the_loss_of_a_base_is_passed_upward),
		TEST(a_base_that_needs_aligned_buffers_is_refused),
		DRIVE_TEST(a_drive_reaches_the_buffers_of_children),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
