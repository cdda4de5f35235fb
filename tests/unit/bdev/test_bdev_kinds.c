/* SPDX-License-Identifier: BSD-3-Clause */
/* What the daemon relies on in every row of the table of kinds, and how it finds a row. */
#include "nvme/bdev/core/backend.h"
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/kinds.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/bdev/pci/pci.h"
#include "nvme/bdev/placeholder/placeholder.h"
#include "tests/unit/support/bdev_rig.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define require(kind, condition)                                                                   \
	if (!(condition))                                                                          \
	fail_msg("the kind of %s needs: %s", (kind)->create_method, #condition)

static const struct rpc_param *find_param(const struct bdev_kind *kind, const char *name)
{
	for (const struct rpc_param *param = kind->create_params; param->name; param++) {
		if (strcmp(param->name, name) == 0)
			return param;
	}
	return NULL;
}

static void check_params(const struct bdev_kind *kind)
{
	const struct rpc_param *name = find_param(kind, "name");

	require(kind, kind->open_parts || (name && (name->required || kind->name_stem)));
	require(kind, kind->controller || kind->lies_on_bdevs || find_param(kind, "uuid"));
	require(kind, !kind->source_param || find_param(kind, kind->source_param));
	/* The create method has no struct for a parameter to be stored in. */
	for (const struct rpc_param *param = kind->create_params; param->name; param++)
		require(kind, param->is_not_stored || !param->size);
}

static void every_kind_is_complete(void **state)
{
	(void)state;
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const struct bdev_kind *kind = bdev_kinds[i];

		require(kind, kind->name && kind->product_name);
		require(kind, kind->create_method && kind->delete_method && kind->create_params);
		require(kind, (kind->open || kind->open_parts || kind->controller) &&
				      kind->describe && kind->submit);
		require(kind, kind->retention != BDEV_KEEPS_DATA || kind->source_param);
		require(kind, !kind->ns_prefix || (kind->parse_ns && kind->name_stem));
		require(kind, !kind->rescan_method || kind->measure);
		check_params(kind);
	}
}

static void no_row_hides_another(void **state)
{
	(void)state;
	for (size_t i = 0; bdev_kinds[i]; i++) {
		const struct bdev_kind *kind = bdev_kinds[i];

		require(kind,
			kind->accepts || bdev_kind_created_by(kind->create_method, NULL) == kind);
		require(kind, !kind->ns_prefix || bdev_kind_of_ns(kind->ns_prefix) == kind);
	}
	assert_ptr_equal(bdev_kind_of_ns("./ram:1M"), &bdev_aio_kind);
	assert_ptr_equal(bdev_kind_of_method("bdev_null_resize", NULL), &bdev_null_kind);
	assert_null(bdev_kind_created_by("bdev_null_resize", NULL));
	assert_null(bdev_kind_of_method("bdev_get_bdevs", NULL));
}

static void trtype_chooses_between_a_drive_and_a_remote_controller(void **state)
{
	json_object *params = json_tokener_parse("{'trtype': 'pcie', 'traddr': 'AF:0.1'}");
	struct bdev_rig *rig = *state;
	struct bdev_options options;

	assert_ptr_equal(bdev_kind_of_source(params), &bdev_pci_kind);
	assert_int_equal(bdev_options_check(&options, &bdev_pci_kind, params, &rig->error), 0);
	assert_string_equal(options.source, "0000:af:00.1");

	json_set_text(params, "trtype", "tcp");
	json_set_text(params, "traddr", "192.0.2.1");
	json_set_text(params, "subnqn", "nqn.2027-01.example:a");

	const struct bdev_kind *kind = bdev_kind_created_by(bdev_pci_kind.create_method, params);

	assert_ptr_equal(bdev_kind_of_source(params), kind);
	assert_int_equal(bdev_options_check(&options, kind, params, &rig->error), 0);
	assert_string_equal(options.location, "nqn.2027-01.example:a at 192.0.2.1 port 4420");
	json_object_put(params);
}

static void a_placeholder_answers_to_the_methods_of_the_missing_device(void **state)
{
	const struct bdev_options options = {.name = "a", .block_size = 512, .block_count = 1};
	struct bdev_rig *rig = *state;
	struct bdev *bdev = bdev_rig_add(
		rig, bdev_open_placeholder(&bdev_uring_kind, &options, NULL, NULL, &rig->error));

	assert_true(bdev_belongs_to(bdev, &bdev_uring_kind));
	assert_true(bdev_belongs_to(bdev, &bdev_aio_kind));
	assert_false(bdev_belongs_to(bdev, &bdev_ram_kind));
}

static struct {
	struct bdev_shared shared;
	bool fails;
	unsigned created, stopped, destroyed;
} counted;

static struct bdev_shared *create_counted(struct bdev_set *set, struct error *error)
{
	(void)set;
	if (counted.fails) {
		error_set(error, -ENOMEM, "not now");
		return NULL;
	}
	counted.created++;
	return &counted.shared;
}

static void stop_counted(struct bdev_shared *shared)
{
	(void)shared;
	counted.stopped++;
}

static void destroy_counted(struct bdev_shared *shared)
{
	(void)shared;
	counted.destroyed++;
}

static void what_devices_share_is_made_once_and_outlasts_them(void **state)
{
	static const struct bdev_shared_ops ops = {create_counted, stop_counted, destroy_counted};
	struct bdev_rig *rig = *state;
	struct bdev_set *set = bdev_set_create(1, rig->region, BDEV_RIG_REGION_SIZE, &rig->error);

	counted.fails = true;
	assert_null(bdev_set_get_shared(set, &ops, &rig->error));
	counted.fails = false;
	assert_ptr_equal(bdev_set_get_shared(set, &ops, &rig->error), &counted.shared);
	assert_ptr_equal(bdev_set_get_shared(set, &ops, &rig->error), &counted.shared);
	assert_int_equal(counted.created, 1);
	assert_int_equal(bdev_set_close_devices(set, &rig->error), 0);
	assert_int_equal(counted.stopped, 1);
	assert_int_equal(counted.destroyed, 0);
	bdev_set_destroy(set);
	assert_int_equal(counted.destroyed, 1);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, bdev_rig_setup, bdev_rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_kind_is_complete),
		TEST(no_row_hides_another),
		TEST(trtype_chooses_between_a_drive_and_a_remote_controller),
		TEST(a_placeholder_answers_to_the_methods_of_the_missing_device),
		TEST(what_devices_share_is_made_once_and_outlasts_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
