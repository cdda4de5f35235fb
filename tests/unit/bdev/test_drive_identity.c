/* SPDX-License-Identifier: BSD-3-Clause */
/* The identifiers that fake drives get from the state, when their own are not unique. */
#include "daemon/state/identity.h"
#include "nvme/bdev/pci/pci.h"
#include "tests/unit/support/bdev_rig.h"
#include "tests/unit/support/fake_drive.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define SLOT_1 "0000:01:00.0"
#define SLOT_2 "0000:02:00.0"
#define SLOT_3 "0000:03:00.0"
#define IN_THE_TABLE .vendor_id = 0x1e4b, .device_id = 0x1202

struct identifiers {
	uint8_t uuid[16], nguid[16], eui64[8];
};

struct exported {
	struct identifiers of[FAKE_NAMESPACES];
};

static const struct fake_namespace plausible = {
	.block_shift = 9, .uuid = {1, 2, 3}, .nguid = {4, 5, 6}, .eui64 = {7, 8, 9}};
static struct state records;

static int setup(void **state)
{
	records.store = store_open(NULL, &(struct error){0});
	return records.store ? bdev_rig_setup(state) : -1;
}

static int teardown(void **state)
{
	store_close(records.store);
	return bdev_rig_teardown(state);
}

/* Attaches the drive as bdev_nvme_attach_controller does, and detaches it again. */
static struct exported attach(struct bdev_rig *rig, const char *slot, struct fake_shape shape,
			      bool keeps_identifiers)
{
	static struct fake_drive fake;
	json_object *params = json_object_new_object();
	struct bdev *bdevs[FAKE_NAMESPACES];
	struct exported result = {0};

	json_set_text(params, "name", "Nvme0");
	json_set_text(params, "trtype", "PCIe");
	json_set_text(params, "traddr", slot);
	json_set_flag(params, "nvmfx_keep_identifiers", keeps_identifiers);
	fake_drive_init(&fake, shape, rig->region, BDEV_RIG_REGION_SIZE);

	int count = drive_open(rig->set, &fake.device,
			       &(struct bdev_options){.name = "Nvme0", .params = params}, bdevs,
			       ARRAY_SIZE(bdevs), &rig->error);

	assert_true(count > 0);

	json_object *saved = json_object_new_object();

	bdevs[0]->kind->describe(bdevs[0], saved);
	assert_int_equal(json_get_flag(saved, "nvmfx_keep_identifiers"), keeps_identifiers);
	json_object_put(saved);
	for (int i = 0; i < count; i++)
		assert_int_equal(identity_assign(&records, params, bdevs[i], false, &rig->error),
				 0);
	for (int i = 0; i < count; i++) {
		identity_remember(&records, params, bdev_rig_add(rig, bdevs[i]));
		memcpy(result.of[i].uuid, bdevs[i]->uuid, sizeof(bdevs[i]->uuid));
		memcpy(result.of[i].nguid, bdevs[i]->nguid, sizeof(bdevs[i]->nguid));
		memcpy(result.of[i].eui64, bdevs[i]->eui64, sizeof(bdevs[i]->eui64));
	}
	assert_int_equal(bdev_set_close_devices(rig->set, &rig->error), 0);
	fake_drive_destroy(&fake);
	json_object_put(params);
	return result;
}

static struct exported serve(struct bdev_rig *rig, const char *slot, struct fake_shape shape)
{
	return attach(rig, slot, shape, false);
}

static void expect_again(struct bdev_rig *rig, const char *slot, struct fake_shape shape,
			 const struct exported *before)
{
	const struct exported now = serve(rig, slot, shape);

	assert_memory_equal(&now, before, sizeof(now));
}

static void expect_own(const struct identifiers *given, const struct fake_namespace *own)
{
	assert_memory_equal(given->uuid, own->uuid, sizeof(own->uuid));
	assert_memory_equal(given->nguid, own->nguid, sizeof(own->nguid));
	assert_memory_equal(given->eui64, own->eui64, sizeof(own->eui64));
}

static void expect_replaced(const struct identifiers *given, const struct fake_namespace *own)
{
	assert_memory_not_equal(given->uuid, own->uuid, sizeof(own->uuid));
	assert_memory_not_equal(given->uuid, own->nguid, sizeof(own->nguid));
	assert_memory_equal(given->nguid, given->uuid, sizeof(given->uuid));
	assert_memory_equal(given->eui64, (uint8_t[8]){0}, sizeof(given->eui64));
}

static void forget_all(void)
{
	store_close(records.store);
	records.store = store_open(NULL, &(struct error){0});
}

/* Each has a state of its own, as on two machines. */
static void bogus_identifiers_give_way_to_the_serial_number(void **state)
{
	const struct fake_shape shapes[] = {
		{IN_THE_TABLE, .namespaces = {plausible}},
		{.namespaces = {{.block_shift = 9, .eui64 = {[7] = 1}}}},
		{.namespaces = {{.block_shift = 9, .nguid = {[7] = 1}, .eui64 = {7, 8, 9}}}},
		{.namespaces = {{.block_shift = 9, .uuid = {0xff, 0xff, 0xff, 0xff}}}},
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		struct fake_shape one = shapes[i], two = shapes[i];

		one.serial = "one";
		two.serial = "two";
		forget_all();

		const struct exported first = serve(*state, SLOT_1, one);

		forget_all();

		const struct exported second = serve(*state, SLOT_1, two);

		expect_replaced(&first.of[0], &one.namespaces[0]);
		expect_replaced(&second.of[0], &two.namespaces[0]);
		assert_memory_not_equal(first.of[0].uuid, second.of[0].uuid, 16);
		expect_again(*state, SLOT_2, one, &first);
	}
}

static void the_second_drive_with_an_identifier_gets_others(void **state)
{
	static const struct fake_namespace twins[] = {
		{.block_shift = 9, .uuid = {1, 2, 3}, .nguid = {9, 5, 6}},
		{.block_shift = 9, .uuid = {9, 2, 3}, .nguid = {4, 5, 6}},
		{.block_shift = 9, .uuid = {9, 2, 3}, .eui64 = {7, 8, 9}},
	};
	const struct fake_shape one = {.serial = "one", .namespaces = {plausible}};

	for (size_t i = 0; i < ARRAY_SIZE(twins); i++) {
		const struct fake_shape two = {.serial = "two", .namespaces = {twins[i]}};

		forget_all();

		const struct exported first = serve(*state, SLOT_1, one);
		const struct exported second = serve(*state, SLOT_2, two);

		expect_own(&first.of[0], &plausible);
		expect_replaced(&second.of[0], &twins[i]);
		/* Neither the order nor the slot matters from then on. */
		expect_again(*state, SLOT_2, two, &second);
		expect_again(*state, SLOT_3, two, &second);
		expect_again(*state, "0000:04:00.0", one, &first);
	}
}

static void namespaces_of_one_drive_are_told_apart(void **state)
{
	const struct fake_shape shape = {
		.namespaces = {plausible, plausible, {.block_shift = 9, .eui64 = {7, 8, 9}}}};
	const struct exported first = serve(*state, SLOT_1, shape);

	expect_own(&first.of[0], &plausible);
	expect_replaced(&first.of[1], &shape.namespaces[1]);
	expect_replaced(&first.of[2], &shape.namespaces[2]);
	expect_again(*state, SLOT_1, shape, &first);
	expect_again(*state, SLOT_2, shape, &first);
}

static void a_recorded_identity_outlasts_a_new_entry_in_the_table(void **state)
{
	const struct fake_shape unlisted = {
		.namespaces = {plausible, {.block_shift = 9, .eui64 = {9, 8, 7}}}};
	const struct fake_shape listed = {IN_THE_TABLE,
					  .namespaces = {plausible, unlisted.namespaces[1]}};
	const struct exported first = serve(*state, SLOT_1, unlisted);

	expect_own(&first.of[0], &plausible);
	assert_memory_equal(first.of[1].eui64, unlisted.namespaces[1].eui64, 8);
	expect_again(*state, SLOT_1, listed, &first);
	expect_again(*state, SLOT_2, listed, &first);
}

/* With no record, as from a saved file on another machine. */
static void a_drive_without_identifiers_keeps_the_uuid_of_earlier_releases(void **state)
{
	const struct fake_shape shape = {IN_THE_TABLE, .serial = "one",
					 .namespaces = {{.block_shift = 9}}};
	const struct exported given = serve(*state, SLOT_1, shape);
	char text[UUID_STR_LEN];

	uuid_unparse_lower(given.of[0].uuid, text);
	assert_string_equal(text, "85660a5d-7bac-5b6d-b927-b403da0d2636");
}

static void a_drive_that_hosts_know_keeps_bogus_identifiers(void **state)
{
	const struct fake_shape shapes[] = {
		{IN_THE_TABLE, .namespaces = {plausible}},
		{.namespaces = {{.block_shift = 9,
				 .uuid = {0xff, 0xff},
				 .nguid = {[7] = 1},
				 .eui64 = {[7] = 1}}}},
	};

	for (size_t i = 0; i < ARRAY_SIZE(shapes); i++) {
		forget_all();

		const struct exported kept = attach(*state, SLOT_1, shapes[i], true);

		expect_own(&kept.of[0], &shapes[i].namespaces[0]);
		/* The record holds without the flag. */
		expect_again(*state, SLOT_1, shapes[i], &kept);
	}
}

static void a_drive_that_hosts_know_keeps_the_uuid_of_its_descriptor_list(void **state)
{
	const struct fake_shape shape = {
		.vendor_id = 0x1c5f, .device_id = 0x0555, .namespaces = {plausible}};
	const struct exported skipped = serve(*state, SLOT_1, shape);

	assert_memory_equal(skipped.of[0].uuid, plausible.nguid, sizeof(plausible.nguid));
	forget_all();

	const struct exported kept = attach(*state, SLOT_1, shape, true);

	expect_own(&kept.of[0], &plausible);
}

static void real_duplicates_are_never_kept(void **state)
{
	const struct fake_shape one = {
		IN_THE_TABLE, .serial = "one",
		.namespaces = {plausible, {.block_shift = 9, .eui64 = {7, 8, 9}}}};
	const struct fake_shape two = {IN_THE_TABLE, .serial = "two", .namespaces = {plausible}};
	const struct exported first = attach(*state, SLOT_1, one, true);
	const struct exported second = attach(*state, SLOT_2, two, true);

	expect_own(&first.of[0], &plausible);
	expect_replaced(&first.of[1], &one.namespaces[1]);
	expect_replaced(&second.of[0], &plausible);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(bogus_identifiers_give_way_to_the_serial_number),
		TEST(the_second_drive_with_an_identifier_gets_others),
		TEST(namespaces_of_one_drive_are_told_apart),
		TEST(a_recorded_identity_outlasts_a_new_entry_in_the_table),
		TEST(a_drive_without_identifiers_keeps_the_uuid_of_earlier_releases),
		TEST(a_drive_that_hosts_know_keeps_bogus_identifiers),
		TEST(a_drive_that_hosts_know_keeps_the_uuid_of_its_descriptor_list),
		TEST(real_duplicates_are_never_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
