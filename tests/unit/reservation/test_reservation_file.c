/* SPDX-License-Identifier: BSD-3-Clause */
/* Reservations that persist: what reaches the disk, when, and what a slow or failing disk does. */
#include "nvme/target/reservation/reservations.h"
#include "tests/unit/support/reservation_rig.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NSID 2

static char folder[PATH_MAX / 2];
static struct reservation_file file;
static struct node node;

/* A write syncs twice: the new file, and after the rename its folder. */
static pthread_mutex_t disk = PTHREAD_MUTEX_INITIALIZER;
static unsigned syncs, failing_sync;

int fsync(int fd)
{
	pthread_mutex_lock(&disk);

	bool fails = ++syncs == failing_sync;

	pthread_mutex_unlock(&disk);
	errno = EIO;
	return fails ? -1 : (int)syscall(SYS_fdatasync, fd);
}

static const struct reservation_table *on_disk(uint32_t nsid)
{
	snprintf(file.path, sizeof(file.path), "%s/%u.json", folder, nsid);
	assert_int_equal(reservation_file_read(&file, &fake.error), 0);
	return &file.table;
}

static void add_persistent_disk(uint32_t nsid)
{
	struct target_namespace_options options = {
		.bdev = fake_open_disk(),
		.nsid = nsid,
		.reservation_file = &file,
	};

	options.bdev->uuid_origin = BDEV_UUID_GIVEN;
	on_disk(nsid);
	assert_int_equal(target_subsystem_add_namespace(fake.subsystem, &options, &fake.error),
			 nsid);
}

static int set_up(void **state)
{
	fake_setup(state);
	snprintf(folder, sizeof(folder), "%s/nvmfx-test-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	assert_non_null(mkdtemp(folder));
	syncs = failing_sync = 0;
	add_persistent_disk(NSID);
	node = node_connect(1, 1, NSID);
	return 0;
}

static int tear_down(void **state)
{
	for (uint32_t nsid = NSID; nsid <= NSID + 1; nsid++) {
		on_disk(nsid);
		unlink(file.path);
	}
	return fake_teardown(state) || rmdir(folder); /* which fails if anything was left behind */
}

static void only_what_persists_is_written(void **state)
{
	(void)state;
	assert_runs(node, REGISTER, 0, 10);
	assert_runs(node, ACQUIRE(EA), 10, 0);
	assert_int_equal(syncs, 0);
	assert_int_equal(node_report(node)->ptpls, 0);

	assert_runs(node, REPLACE | PERSISTING, 10, UINT64_MAX);
	assert_int_equal(syncs, 2);
	assert_int_equal(node_report(node)->ptpls, 1);
	assert_int_equal(on_disk(NSID)->type, EA);
	assert_int_equal(on_disk(NSID)->generation, 2);
	assert_true(on_disk(NSID)->registrants[0].key == UINT64_MAX);

	assert_int_equal(node_run(node, REPLACE | FORGETTING, 10, 11), CONFLICT);
	assert_runs(node, ACQUIRE(EA), UINT64_MAX, 0);
	assert_int_equal(syncs, 2);
	assert_runs(node, REPLACE | FORGETTING, UINT64_MAX, 12);
	assert_int_equal(on_disk(NSID)->count, 0);
	assert_string_equal(node_summary(node), "2: 1=12*");
}

static void a_failed_write_changes_nothing(void **state)
{
	(void)state;
	struct node other = node_connect(2, 2, NSID);

	assert_runs(node, REGISTER | PERSISTING, 0, 10);
	assert_runs(other, REGISTER, 0, 20);

	const struct reservation_table before = *on_disk(NSID);

	for (unsigned step = 1; step <= 2; step++) {
		failing_sync = syncs + step;
		assert_int_equal(node_run(other, CLEAR, 20, 0), NVME_SC_INTERNAL);
		assert_true(reservation_table_equals(on_disk(NSID), &before));
		assert_string_equal(node_summary(node), "0: 1=10 2=20");
		assert_int_equal(node_report(node)->gen, 2);
		assert_int_equal(node_notification(node)->rnlpt, 0);
	}
	assert_runs(other, CLEAR, 20, 0);
	assert_true(on_disk(NSID)->persists && on_disk(NSID)->count == 0);
}

static bool is_removed;

static void note_removal(struct target_removal *removal)
{
	(void)removal;
	is_removed = true;
}

static void a_slow_file_holds_up_its_command_and_its_namespaces_removal_alone(void **state)
{
	(void)state;
	struct target_removal removal = {.done = note_removal};
	struct node elsewhere = node_connect(2, 2, 1);

	pthread_mutex_lock(&disk);

	struct fake_request *command = node_start(node, REGISTER | PERSISTING, 0, 10);

	fake_settle();
	assert_int_equal(fake_write_block(node.io, NSID, 0, 1)->status, 0);
	assert_runs(elsewhere, REGISTER, 0, 20);
	target_subsystem_remove_namespace(fake.subsystem, NSID, &removal, &fake.error);
	fake_settle();

	bool waited = command->status == STILL_RUNNING && !is_removed;

	assert_int_equal(target_check_reservation_file_is_free(fake.target, &file, &fake.error),
			 -EBUSY);
	pthread_mutex_unlock(&disk);
	assert_true(waited);
	assert_int_equal(await_status(command), 0);
	assert_true(is_removed);
	assert_int_equal(on_disk(NSID)->count, 1);
	assert_int_equal(target_check_reservation_file_is_free(fake.target, &file, &fake.error), 0);
}

static nvme_status_t set_persistence(uint32_t nsid, bool persists)
{
	struct nvme_sqe sqe = set_feature_sqe(NVME_FEAT_FID_RESV_PERSIST, persists);

	return await_status(fake_submit(node.admin, for_namespace(sqe, nsid), NULL, 0));
}

static bool persists(uint32_t nsid)
{
	struct nvme_sqe sqe = get_feature_sqe(NVME_FEAT_FID_RESV_PERSIST, 0);
	bool answer = fake_result(node.admin, for_namespace(sqe, nsid));

	assert_int_equal(on_disk(nsid)->persists, answer);
	return answer;
}

static void the_feature_sets_persistence_for_one_namespace_or_all(void **state)
{
	(void)state;
	add_persistent_disk(NSID + 1);
	assert_runs(node, REGISTER, 0, 10);
	assert_int_equal(set_persistence(NSID, true), 0);
	assert_true(persists(NSID) && !persists(NSID + 1));
	assert_int_equal(on_disk(NSID)->count, 1);
	assert_int_equal(node_report(node)->gen, 1);
	assert_int_equal(set_persistence(NVME_NSID_ALL, false), 0);
	assert_false(persists(NSID));

	/* Namespace 1 has no file, and needs none. */
	assert_int_equal(set_persistence(1, true), 0);
	assert_int_equal(set_persistence(NVME_NSID_ALL, true), 0);
	assert_true(persists(NSID) && persists(NSID + 1));
	assert_int_equal(set_persistence(4, true), INVALID_FIELD);
}

#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		FILE_TEST(only_what_persists_is_written),
		FILE_TEST(a_failed_write_changes_nothing),
		FILE_TEST(a_slow_file_holds_up_its_command_and_its_namespaces_removal_alone),
		FILE_TEST(the_feature_sets_persistence_for_one_namespace_or_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
