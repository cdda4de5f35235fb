/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations and controller ids across restarts, and records that are damaged. */
#include "nvme/bdev/file/file.h"
#include "nvme/bdev/memory/memory.h"
#include "nvme/target/handover.h"
#include "tests/unit/support/fake_store.h"
#include "tests/unit/support/reservation_rig.h"

#include <errno.h>

static void a_fence_outlasts_a_crash_and_a_removal_without_ptpl(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	fake_export(disk, 1);

	struct node fenced = node_connect(1, 1, 1), holder = node_connect(2, 2, 1);

	assert_runs(fenced, REGISTER, 0, 10);
	assert_runs(holder, REGISTER, 0, 20);
	assert_runs(fenced, ACQUIRE(WERO), 10, 0);
	assert_runs(holder, ABORT(WERO), 20, 10);
	fake_crash();
	fake_export(disk, 1);
	fenced = node_connect(1, 1, 1);
	assert_int_equal(fake_write_block(fenced.io, 1, 0, 1)->status, CONFLICT);
	assert_int_equal(fake_write_block(node_connect_as("clone", 2, 1, 1).io, 1, 0, 1)->status,
			 CONFLICT);
	assert_int_equal(fake_write_block(node_connect(2, 2, 1).io, 1, 0, 1)->status, 0);
	assert_int_equal(node_report(fenced)->gen, 3);

	const struct target_namespace_options shared = {.bdev = disk, .is_shared = true};

	fake_unexport(1);
	disk->kind = &bdev_null_kind; /* RAM cannot be shared */
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &shared, &fake.error),
			 -EBUSY);
	disk->kind = &bdev_ram_kind;
	fenced.nsid = fake_export(disk, 5);
	assert_string_equal(node_summary(fenced), "3: 2=20*");
	fenced.nsid = fake_export(fake_open_lasting_disk(), 6);
	assert_string_equal(node_summary(fenced), "0:");
}

static void a_change_is_durable_before_it_counts_or_else_is_undone(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	fake_export(disk, 1);

	struct node holder = node_connect(1, 1, 1), other = node_connect(2, 2, 1);

	assert_runs(holder, REGISTER | PERSISTING, 0, 10);
	fake_store.is_stuck = true;

	struct fake_request *acquire = node_start(holder, ACQUIRE(WE), 10, 0);

	fake_settle();
	assert_int_equal(acquire->status, STILL_RUNNING);
	assert_int_equal(fake_write_block(other.io, 1, 0, 1)->status, 0);
	fake_store_commit();
	assert_int_equal(await_status(acquire), 0);

	fake_store.is_stuck = false;
	fake_store.fails = true;
	assert_int_equal(node_run(holder, RELEASE(WE), 10, 0), NVME_SC_INTERNAL);
	assert_int_equal(fake_write_block(other.io, 1, 0, 1)->status, CONFLICT);
	fake_store.fails = false;
	fake_restart();
	fake_export(disk, 1);
	other = node_connect(2, 2, 1);
	assert_string_equal(node_summary(other), "1: 1=10*");
	assert_int_equal(node_report(other)->ptpls, 1);
}

/* As read from a file of version 1, in which host 1 holds Write Exclusive. */
static void export_with_old_file(struct bdev *disk, uint32_t generation)
{
	static struct reservation_file file;
	const struct target_namespace_options options = {.bdev = disk, .reservation_file = &file};
	const uuid_t host_id = {1};

	file = (struct reservation_file){
		.path = "/nowhere/1.json",
		.table = {.type = WE, .persists = true, .generation = generation},
	};
	reservation_table_add(&file.table, (struct reservation_host){host_id, NULL}, 10)
		->is_holder = true;
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error), 1);
}

static void an_old_registrant_takes_the_first_nqn_for_good(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	export_with_old_file(disk, 7);
	assert_int_equal(fake_write_block(node_connect(1, 1, 1).io, 1, 0, 1)->status, 0);
	for (unsigned restarts = 0; restarts < 2; restarts++) {
		struct node clone = node_connect_as("clone", 1, 1, 1);

		assert_int_equal(fake_write_block(clone.io, 1, 0, 1)->status, CONFLICT);
		fake_restart();
		export_with_old_file(disk, 7);
	}
	assert_int_equal(fake_write_block(node_connect(1, 1, 1).io, 1, 0, 1)->status, 0);
}

static void a_host_that_is_connected_already_presents_its_identifier(void **state)
{
	(void)state;
	struct node first = node_connect(1, 1, 1), clone = node_connect_as("clone", 1, 2, 1);

	export_with_old_file(fake_open_lasting_disk(), 7);
	assert_int_equal(fake_write_block(clone.io, 1, 0, 1)->status, CONFLICT);
	assert_int_equal(fake_write_block(first.io, 1, 0, 1)->status, 0);
}

static void a_file_that_missed_a_change_does_not_undo_it(void **state)
{
	(void)state;
	struct bdev *disk = fake_open_lasting_disk();

	export_with_old_file(disk, 7);
	fake_restart();
	fake_export(disk, 1);

	struct node other = node_connect(2, 1, 1);

	assert_runs(other, REGISTER, 0, 20);
	assert_runs(other, PREEMPT(WE), 20, 10);
	fake_restart();
	export_with_old_file(disk, 7);
	assert_string_equal(node_summary(node_connect(2, 1, 1)), "1: 2=20*");
	fake_restart();
	export_with_old_file(disk, 10);
	assert_string_equal(node_summary(node_connect(2, 1, 1)), "1: 1=10*");
}

static uint16_t take_cntlid(const char *nqn)
{
	struct fake_queue *admin = fake_open_queue();
	struct fake_connect connect = fake_admin_connect(nqn, FAKE_HOST);
	struct fake_request *command = fake_send_connect(admin, &connect);

	assert_int_equal(command->status, 0);
	fake_lose_queue(admin);
	fake_settle();
	return command->request.cqe.result;
}

static void controller_ids_go_on_after_a_crash_and_never_wait(void **state)
{
	(void)state;
	uint16_t last = 0;

	for (unsigned count = 1; count < 700; count *= 5) {
		fake_store.is_stuck = true;
		for (unsigned i = 0; i < count; i++) {
			uint16_t cntlid = take_cntlid(FAKE_SUBSYSTEM);

			assert_true(cntlid > last);
			last = cntlid;
			if (i % 100 == 99)
				fake_store_commit();
		}
		fake_crash();
	}
	assert_true(take_cntlid(FAKE_SUBSYSTEM) > last);
}

static void a_narrow_range_of_ids_moves_on_too(void **state)
{
	(void)state;
	for (unsigned run = 0; run < 5; run++) {
		fake_add_subsystem((struct target_subsystem_options){
			.nqn = "few", .allow_any_host = true, .min_cntlid = 9, .max_cntlid = 16});
		assert_int_equal(take_cntlid("few"), 9 + 3 * run % 8);
		fake_restart();
	}
}

static void ids_that_are_left_to_another_daemon_are_skipped(void **state)
{
	(void)state;
	struct target_subsystem *subsystem = target_find_subsystem(fake.target, FAKE_SUBSYSTEM);
	uint16_t taken = take_cntlid(FAKE_SUBSYSTEM), first, last;
	struct error error;

	assert_int_equal(target_subsystem_choose_other_cntlids(subsystem, &first, &last, &error),
			 0);
	assert_true(first > taken && last > first);
	target_subsystem_avoid_cntlids(subsystem, taken + 2, last);
	assert_int_equal(take_cntlid(FAKE_SUBSYSTEM), taken + 1);
	assert_int_equal(take_cntlid(FAKE_SUBSYSTEM), last + 1);
}

static nvme_status_t connect_from(const char *address)
{
	struct fake_connect connect = fake_admin_connect("first", FAKE_HOST);

	fake.peer = fake_address(address, 50000);
	return fake_send_connect(fake_open_queue(), &connect)->status;
}

static void restart_for_first_address(enum bdev_retention retention)
{
	struct bdev *disk = fake_open_disk();

	fake_restart();
	fake.subsystem = fake_add_subsystem(
		(struct target_subsystem_options){.nqn = "first", .admits_first_address = true});
	disk->retention = retention;
	fake_export(disk, 0);
}

static void the_first_address_keeps_its_claim_as_long_as_the_data_lasts(void **state)
{
	(void)state;
	const nvme_status_t refused = SPECIFIC_RETRY(NVME_SC_CONNECT_INVALID_HOST);

	restart_for_first_address(BDEV_LOSES_DATA);
	assert_int_equal(connect_from("192.0.2.10"), 0);
	assert_int_equal(connect_from("192.0.2.11"), refused);
	restart_for_first_address(BDEV_LOSES_DATA);
	assert_int_equal(connect_from("192.0.2.11"), 0);
	restart_for_first_address(BDEV_KEEPS_DATA);
	assert_int_equal(connect_from("192.0.2.10"), refused);
	assert_int_equal(connect_from("192.0.2.11"), 0);
}

static void removal_done(struct target_removal *removal)
{
	(void)removal;
}

static void delete_subsystem(void)
{
	static struct target_removal removal = {.done = removal_done};

	target_delete_subsystem(fake.subsystem, &removal);
	fake_settle();
}

static void a_deleted_subsystem_leaves_records_only_for_hosts_that_may_return(void **state)
{
	(void)state;
	fake_export(fake_open_lasting_disk(), 1);
	delete_subsystem();
	assert_int_equal(json_object_object_length(fake_store.latest), 0);

	fake_restart();
	fake_export(fake_open_lasting_disk(), 1);
	node_connect(1, 1, 1);
	delete_subsystem();
	fake_restart();
	assert_int_equal(fake_export(fake_open_lasting_disk(), 0), 2);
}

static void assert_refused(const char *key, const char *value, const char *cause)
{
	assert_true(target_restore_record(fake.target, key, value, &fake.error) < 0);
	assert_non_null(strstr(fake.error.text, key));
	assert_non_null(strstr(fake.error.text, cause));
}

static void a_damaged_record_is_refused_with_its_key_and_the_cause(void **state)
{
	(void)state;
	unsigned count = 0;

	fake_export(fake_open_lasting_disk(), 1);
	assert_runs(node_connect(1, 1, 1), REGISTER, 0, 10);
	fake_restart();
	fake_replace_target();
	assert_refused("volume/1", "{}", "does not know");
	json_object_object_foreach(fake_store.durable, key, text) {
		json_object *value = json_tokener_parse(json_object_get_string(text));

		assert_refused(key, "{\"id\": ", "no JSON object");
		json_object_object_foreach(value, member, good) {
			json_object *copy = json_tokener_parse(json_object_get_string(text));

			json_set(copy, member, json_object_new_int(-1));
			if (good && strcmp(member, "is_in_file") != 0)
				assert_refused(key, json_object_to_json_string(copy), member);
			json_object_put(copy);
		}
		json_object_put(value);
		count++;
	}
	assert_int_equal(count, 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		STORE_TEST(a_fence_outlasts_a_crash_and_a_removal_without_ptpl),
		STORE_TEST(a_change_is_durable_before_it_counts_or_else_is_undone),
		STORE_TEST(an_old_registrant_takes_the_first_nqn_for_good),
		STORE_TEST(a_host_that_is_connected_already_presents_its_identifier),
		STORE_TEST(a_file_that_missed_a_change_does_not_undo_it),
		STORE_TEST(controller_ids_go_on_after_a_crash_and_never_wait),
		STORE_TEST(a_narrow_range_of_ids_moves_on_too),
		STORE_TEST(ids_that_are_left_to_another_daemon_are_skipped),
		STORE_TEST(the_first_address_keeps_its_claim_as_long_as_the_data_lasts),
		STORE_TEST(a_deleted_subsystem_leaves_records_only_for_hosts_that_may_return),
		STORE_TEST(a_damaged_record_is_refused_with_its_key_and_the_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
